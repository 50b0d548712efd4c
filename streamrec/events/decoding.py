"""From the bytes on an input topic to an event, or to the reason why they are not one."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from typing import Any, NamedTuple

from msgspec import structs

from streamrec.events import FILTERS, INPUT_TYPES, Article, Click, Event, Impression, Visit
from streamrec.events.changes import MARKS, unwrap
from streamrec.events.column_types import name_unchanged, plain_fields
from streamrec.events.fields import KINDS, bare_name, names_in_widgets
from streamrec.events.json_schemas import json_schema
from streamrec.events.json_values import parse_object, repaired
from streamrec.events.refusals import CAUSES, BadEvent, NoEvent, Unusable

__all__ = ["CAUSES", "BadEvent", "decode", "decode_strictly", "json_schema", "understand"]

SIZE_LIMITS = dict.fromkeys(INPUT_TYPES, 256 * 1024) | {"article-published": 1024 * 1024}

# A producer may use these names for something of its own, so a misshapen one refuses no event.
_FORGIVEN = frozenset(
    {"summary", "image_url", "author", "repeatable", "mode", "widgets", "entitlements"}
    | {"context", "history", "previous_user_id", "learn", "dwell_ms", "mail", "needs_url"}
    | {"language", "languages", "authors", "reports_impressions", "unchanged", "site", "headlines"}
)
# The same goes for other spellings of a name, unless ignoring it could serve a barred article.
_GUARDS = frozenset(
    {"status", "entitlement", "published_at", "expires_at", "updated_at", "section", "tags"}
    | {"placement", "candidates", "exclude", "sections", "sites"}
    | {name for name in FILTERS if name.startswith("exclude_")}
)


class Ignored(NamedTuple):
    """A known field that was left out of an event."""

    topic: str
    field: str
    cause: str  # misshapen, placeholder or implausible
    message: str  # "field: why"


@dataclass(slots=True)
class Notes:
    """What decoding left out. One may be passed to many calls, which add to it."""

    ignored: list[Ignored] = field(default_factory=list)
    unknown: set[str] = field(default_factory=set)  # names that were not read


@dataclass(frozen=True, slots=True)
class _Plan:
    event_type: type[Event]
    # The name comes with its reader, since a struct matches its own string of it fastest.
    readers: dict[str, tuple[str, Callable[[Any, tzinfo], Any]]]
    spellings: dict[str, str]  # each name, by its bare name
    required: tuple[str, ...]
    forgiven: frozenset[str]


def _plan(topic: str) -> _Plan:
    known = structs.fields(INPUT_TYPES[topic])
    return _Plan(
        INPUT_TYPES[topic],
        {field.name: (field.name, KINDS[field.name].read) for field in known},
        {bare_name(field.name): field.name for field in known},
        tuple(field.name for field in known if field.required),
        _FORGIVEN | {"tags"} if topic == "page-visit" else _FORGIVEN,
    )


_PLANS = {topic: _plan(topic) for topic in INPUT_TYPES}


def decode(
    topic: str, value: bytes | None, zone: tzinfo = UTC, notes: Notes | None = None
) -> Event:
    """Understand one record of an input topic, given by its default name.

    Times with no offset are read in `zone`. What is left out is added to `notes`. Whatever the
    bytes, this raises only BadEvent.

    >>> click = decode("click", b'{"article_id": 7, "userId": "u1", "via": "search"}')
    >>> click.article_id, click.user_id
    ('7', 'u1')
    """
    try:
        sent = parse_object(value, SIZE_LIMITS[topic])
    except BadEvent as error:
        if topic == "article-published" and value and error.cause == "not_json":
            with suppress(BadEvent):
                sent = parse_object(repaired(value), SIZE_LIMITS[topic])
                if is_sound_retraction(event := understand(topic, sent, zone)):
                    return event
        raise
    return understand(topic, sent, zone, notes)


def is_sound_retraction(event: object) -> bool:
    """Whether an event from `repaired` JSON may be used: no other field stops a retraction."""
    return (
        type(event) is Article and event.status == "retracted" and "\ufffd" not in event.article_id
    )


def decode_strictly(
    topic: str,
    value: bytes | None,
    zone: tzinfo = UTC,
    notes: Notes | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Event:
    """`decode` for a sender who can be told at once: any misshapen field raises BadEvent.

    A retraction still passes. `defaults` fills in fields that are absent.

    >>> decode_strictly("page-visit", b"{}", defaults={"visit_id": "made-up"}).visit_id
    'made-up'
    """
    sent = parse_object(value, SIZE_LIMITS[topic])
    return understand(topic, sent, zone, notes, defaults, strict=True)


def understand(
    topic: str,
    sent: dict[str, Any],
    zone: tzinfo = UTC,
    notes: Notes | None = None,
    defaults: Mapping[str, Any] | None = None,
    strict: bool = False,
    tracked: bool = False,
) -> Event:
    """The event that these JSON values make, in a change feed's envelope or not.

    Raises only BadEvent. A `tracked` click is a tracker's page view, whose reader may be anonymous.
    """
    plan = _PLANS[topic]
    readers, event_type = plan.readers, plan.event_type
    if event_type is Article:
        sent = name_unchanged(sent)
    found = dict(defaults) if defaults else {}
    problems = unknown = None
    for key, value in sent.items():
        if key in readers:
            name, read = readers[key]
        elif (name := plan.spellings.get(bare_name(key), "")) and _lacks(sent, name):
            read = readers[name][1]
        else:
            unknown = unknown or []
            unknown.append(key)
            continue
        if value is not None:
            try:
                if (understood := read(value, zone)) is not None:
                    found[name] = understood
            except ValueError as error:
                problems = problems or []
                problems.append((key, name, error))

    if unknown:
        if not MARKS.isdisjoint(unknown) and (row := _changed_row(topic, sent)) is not None:
            inner = {key: value for key, value in row.items() if key not in MARKS}
            return understand(topic, inner, zone, notes, defaults, strict, tracked)
        if notes:
            notes.unknown.update(unknown)
    if problems:
        _judge(topic, sent, problems, found.get("status") == "retracted", strict, notes)
    for name in plan.required:
        if name not in found:
            raise BadEvent(f"{name}: is required, but is missing, null or empty", "missing_field")

    event = event_type(**found)
    if type(event) is Visit:
        if event.widgets and notes:
            notes.unknown.update(key for key, name in names_in_widgets(sent).items() if not name)
    elif type(event) is Click:
        if event.user_id is None and event.visit_id is None:
            if not tracked:
                raise BadEvent(
                    "user_id or visit_id: a click needs at least one of them", "missing_field"
                )
            event.visit_id = ""  # a read that belongs to no slate and no reader
    elif type(event) is Article:
        if not (event.title or event.status == "retracted" or "title" in (event.unchanged or ())):
            raise BadEvent("title: is required, but is missing, null or blank", "missing_field")
    elif type(event) is Impression and event.slots is not None:
        slots, shown = len(event.slots), len(event.article_ids)
        if slots != shown:
            raise BadEvent(f"slots: has {slots} entries, but article_ids has {shown}")
    return event


def _lacks(sent: dict[str, Any], name: str) -> bool:
    """Whether the documented name leaves room for another spelling, as a zero date does."""
    try:
        return sent.get(name) is None or KINDS[name].read(sent[name], UTC) is None
    except ValueError:
        return False


def _judge(
    topic: str,
    sent: dict[str, Any],
    problems: list[tuple[str, str, ValueError]],
    retraction: bool,
    strict: bool,
    notes: Notes | None,
) -> None:
    """Refuse the event for a field that could not be read, or note that it was left out."""
    plan = _PLANS[topic]
    for key, name, problem in problems:
        message = f"{name}: {problem}"[:300]
        harmless = name in plan.forgiven or (key != name and name not in _GUARDS)
        if name == "widgets":  # their filters would go with them
            harmless = _GUARDS.isdisjoint(filter(None, names_in_widgets(sent).values()))
        passes = isinstance(problem, Unusable) or retraction or (harmless and not strict)
        if name in plan.required or not passes:
            raise BadEvent(message)
        if notes:
            cause = problem.cause if isinstance(problem, Unusable) else "misshapen"
            notes.ignored.append(Ignored(topic, name, cause, message))


def _changed_row(topic: str, sent: dict[str, Any]) -> dict[str, Any] | None:
    if "__deleted" not in sent and "__op" not in sent and _PLANS[topic].required[0] in sent:
        return None  # an event that has a field of its own with such a name
    change = unwrap(sent)
    if not change.deleted:
        return plain_fields(change.row) if change.envelope else change.row
    if topic != "article-published":
        raise NoEvent("the record is a deletion, and only an article can be taken back")
    ids = {key: value for key, value in change.row.items() if bare_name(key) == "articleid"}
    return plain_fields(ids) | {"status": "retracted"}
