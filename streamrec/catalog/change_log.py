"""One log of all editors' changes, and the undoing of any entry in it.

A value is seen as parts: a placement's settings and boosts, or an article's pins by placement.
Undoing puts back only the parts that the entry changed, and only if nobody has changed them since.
"""

import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from streamrec.catalog import edits
from streamrec.catalog.arms import HeadlineEdit
from streamrec.catalog.catalog import (
    CHANGE,
    EDITOR_KEY,
    HEADLINE_CHANGE,
    PIN_CHANGE,
    TAKEDOWN,
    Catalog,
)
from streamrec.catalog.history import Change, Conflict
from streamrec.catalog.placements import EVERYWHERE, TARGETS, Placement, public
from streamrec.times import format_time

LISTED = 50
KINDS = {
    CHANGE: "placement",
    PIN_CHANGE: "pins",
    TAKEDOWN: "takedown",
    HEADLINE_CHANGE: "headlines",
    EDITOR_KEY: "key",
}

Parts = dict[tuple[str, ...], Any]  # each one's name begins with its field
_WHOLE = ("whole",)


class Difference(Struct):
    field: Annotated[str, Meta(examples=["count", "boost", "pin", "whole"])]
    before: Any
    after: Any
    title: Annotated[str | None, Meta(description="Of a boost's article.")] = None


class LogEntry(Struct):
    id: str
    kind: Annotated[str, Meta(examples=[*KINDS.values()])]
    name: Annotated[str, Meta(description="The placement, the article or the key's holder.")]
    title: str | None
    changed_at: edits.Time
    editor: Annotated[str | None, Meta(description="Null for the shared key.")]
    action: str
    differences: list[Difference]
    cannot_undo: Annotated[str | None, Meta(description="Why not. Null if it can be undone.")]


class LogPage(Struct):
    """The newest first."""

    entries: list[LogEntry]
    total: int


def page(catalog: Catalog, placement: str | None, offset: int, now: float) -> LogPage:
    kinds = [CHANGE] if placement else KINDS
    found = [(kind, c) for kind in kinds for c in catalog.histories[kind].changes(placement)]
    found.sort(key=lambda pair: -pair[1].version)
    return LogPage([_entry(catalog, *pair, now) for pair in found[offset:][:LISTED]], len(found))


def named_by(entry_id: str) -> tuple[bytes, str, int] | None:
    """The kind, the name and the version.

    >>> named_by("pins:17:https://a.example/1")
    (b'q', 'https://a.example/1', 17)
    """
    match = re.fullmatch(r"(\w+):([0-9]{1,18}):(.+)", entry_id, re.DOTALL)
    kind = match and next((kind for kind, word in KINDS.items() if word == match[1]), None)
    return (kind, match[3], int(match[2])) if match and kind else None


def undo(catalog: Catalog, kind: bytes, name: str, version: int, now: float) -> edits.Edit:
    history = catalog.histories[kind]
    if not (change := history.at(name, version)):
        raise Conflict("entry: is not in the log")
    parts = _undone(catalog, kind, change, now)
    if kind == PIN_CHANGE:
        return edits.set_pins(catalog, name, "undo", list(parts.values()), now)
    if kind == TAKEDOWN:
        return edits.set_taken_down(catalog, name, bool(parts), now)
    if kind == CHANGE:
        fields = {key[0]: value for key, value in parts.items() if len(key) == 1 and key != _WHOLE}
        boosts = [boost for key, its in parts.items() if key[0] == "boost" for boost in its]
        placement = Placement(**fields, boosts=boosts or None) if parts else None
        return edits.set_placement(catalog, name, placement, now, "undo")
    return edits.Edit(kind, [history.change(history.latest(name), "undo", parts.get(_WHOLE), now)])


def _undone(catalog: Catalog, kind: bytes, change: Change[Any], now: float) -> Parts:
    """The present parts, with this change taken back. Raises Conflict."""
    changes = catalog.histories[kind].changes(change.name)
    if kind == EDITOR_KEY:
        raise Conflict("entry: keys are given and withdrawn by whoever runs the service")
    if change == changes[0] and change.previous:
        raise Conflict("entry: what came before it is no longer kept")
    before, after = (_parts(kind, each, now) for each in (_preceding(changes, change), change))
    present = _parts(kind, changes[-1], now)
    if not (touched := _differing(before, after)):
        raise Conflict("entry: it has run out, or changed nothing")
    if not touched & _differing(before, present):
        raise Conflict("entry: it has been undone already")
    # To make or delete a placement touches all of it.
    watched = {*present, *after, _WHOLE} if _WHOLE in touched else touched | {_WHOLE}
    if moved := watched & _differing(after, present):
        later = (c for c in changes if c.version > change.version)
        first = next(c for c in later if moved & _differing(after, _parts(kind, c, now)))
        raise Conflict(f"entry: {first.editor or 'someone'} has changed the same thing since")
    kept = {key: value for key, value in present.items() if key not in touched}
    return kept | {key: before[key] for key in before if key in touched}


def _preceding(changes: list[Change[Any]], change: Change[Any]) -> Change[Any]:
    place = changes.index(change)
    return changes[place - 1] if place else Change(change.name, 0, "", None, 0)


def _differing(one: Parts, other: Parts) -> set[tuple[str, ...]]:
    return {key for key in one.keys() | other.keys() if one.get(key) != other.get(key)}


def _parts(kind: bytes, change: Change[Any], now: float) -> Parts:
    """Without the pins and boosts that have run out."""
    if (value := change.value) is None:
        return {}
    if kind == PIN_CHANGE:
        return {("pin", pin.placement or ""): pin for pin in value if pin.until > now}
    if kind != CHANGE:
        return {_WHOLE: value}
    fields = msgspec.structs.asdict(value) | {"boosts": None}
    parts: Parts = {(name,): given for name, given in fields.items() if given is not None}
    for boost in (boost for boost in value.boosts or () if boost.holds(now)):
        target = next(name for name in TARGETS if getattr(boost, name))
        parts.setdefault(("boost", target, getattr(boost, target)), []).append(boost)
    return parts if change.name == EVERYWHERE else parts | {_WHOLE: True}


def _entry(catalog: Catalog, kind: bytes, change: Change[Any], now: float) -> LogEntry:
    def title(article_id: str) -> str | None:
        return entry.title if (entry := catalog.entries.get(article_id)) else None

    earlier = _preceding(catalog.histories[kind].changes(change.name), change)
    before, after = (_parts(kind, each, change.time) for each in (earlier, change))
    differences = [
        Difference(
            key[0],
            _shown(key[0], before.get(key)),
            _shown(key[0], after.get(key)),
            title(key[2]) if key[1:2] == ("article_id",) and key[0] == "boost" else None,
        )
        for key in sorted(_differing(before, after) if kind != EDITOR_KEY else ())
    ]
    try:
        _undone(catalog, kind, change, now)
        obstacle = None
    except Conflict as error:
        obstacle = str(error).partition(": ")[2]
    headline = None if kind in (CHANGE, EDITOR_KEY) else title(change.name)
    made = format_time(change.time), change.editor, change.action
    entry_id = f"{KINDS[kind]}:{change.version}:{change.name}"
    return LogEntry(entry_id, KINDS[kind], change.name, headline, *made, differences, obstacle)


def _shown(field: str, value: Any) -> Any:
    if value is not None and field == "pin":
        return edits.PinnedSlot(value.slot, value.placement, format_time(value.until))
    if value is not None and field in ("boost", "variants"):
        return list(map(public, value))
    if isinstance(value, HeadlineEdit):
        titles = [each.title or each.image_url for each in value.headlines or ()]
        return {"headlines": titles, "winner": value.winner, "withdrawn": len(value.withdrawn)}
    return value
