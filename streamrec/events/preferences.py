"""What a reader follows and mutes, and how that is read from JSON and changed."""

from datetime import UTC
from typing import Any

from msgspec import Struct, structs

from streamrec.events.fields import KINDS, MAX_ID, bare_name
from streamrec.events.refusals import expected

MOST_CHOICES = 200  # in each list


class Subjects(Struct, frozen=True):
    sections: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    authors: tuple[str, ...] = ()


class Muted(Subjects, frozen=True):
    articles: tuple[str, ...] = ()


class Preferences(Struct, frozen=True):
    """A mute goes over a follow."""

    follow: Subjects = Subjects()
    mute: Muted = Muted()


NOTHING = Preferences()


def read_preferences(sent: Any) -> Preferences:
    """Raises ValueError, with the field. A misspelt one would mute nothing, so it is refused.

    >>> read_preferences({"Mute": {"tags": ["Gossip", "gossip"]}}).mute.tags
    ('gossip',)
    """
    parts = _fields(sent, Preferences, "")
    follow, mute = _lists(parts, "follow", Subjects), _lists(parts, "mute", Muted)
    return Preferences(Subjects(**follow), Muted(**mute))


def _fields(sent: Any, kind: type[Struct], path: str) -> dict[str, Any]:
    if type(sent) is not dict:
        raise ValueError(f"{path.rstrip('.') or 'body'}: {expected('an object', sent)}")
    for name in sent:
        if bare_name(name) not in (known := kind.__struct_fields__):
            raise ValueError(f"{path}{name[:40]}: is not one of {', '.join(known)}")
    return {bare_name(name): value for name, value in sent.items() if value is not None}


def _lists(parts: dict[str, Any], part: str, kind: type[Struct]) -> dict[str, tuple[str, ...]]:
    lists = {}
    for name, sent in _fields(parts.get(part, {}), kind, f"{part}.").items():
        try:
            read = KINDS["exclude" if name == "articles" else name].read
            labels = lists[name] = tuple(dict.fromkeys(read(sent, UTC)))
            if len(labels) > MOST_CHOICES:
                raise ValueError(f"has {len(labels):,} entries; the limit is {MOST_CHOICES}")
            if any(len(label) > MAX_ID for label in labels):
                raise ValueError(f"has an entry of over {MAX_ID} characters")
        except ValueError as error:
            raise ValueError(f"{part}.{name}: {error}") from None
    return lists


def changed(
    held: Preferences | None, add: Preferences, remove: Preferences | None
) -> Preferences | None:
    """With no `remove`, nothing of `held` stays. A full list forgets its oldest entry."""
    held = held if held and remove else NOTHING

    def lists(*parts: Subjects) -> list[tuple[str, ...]]:
        return [
            tuple(dict.fromkeys([*(one for one in old if one not in gone), *new]))[-MOST_CHOICES:]
            for old, new, gone in zip(*map(structs.astuple, parts), strict=True)
        ]

    remove = remove or NOTHING
    follow = Subjects(*lists(held.follow, add.follow, remove.follow))
    result = Preferences(follow, Muted(*lists(held.mute, add.mute, remove.mute)))
    return None if result == NOTHING else result
