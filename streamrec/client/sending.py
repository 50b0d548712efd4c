"""Turns the client's arguments into Kafka records, checked as the service will check them."""

import operator
import uuid
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple, TypedDict

import msgspec

from streamrec.events import Article, Visit
from streamrec.events.decoding import BadEvent, decode_strictly

Id = str | int
Time = datetime | float | str


def _plain(value: Any) -> Any:
    """For what msgspec cannot write by itself: other mappings than dict, and numpy's integers."""
    return dict(value) if isinstance(value, Mapping) else operator.index(value)


_encode = msgspec.json.Encoder(enc_hook=_plain).encode


class WidgetOptions(TypedDict, total=False):
    """What one slate is asked for with, by a visit or by one of its `widgets`."""

    placement: str | None
    mode: str | None
    count: int | None
    candidates: Collection[Id] | None
    exclude: Collection[Id] | None
    sections: Collection[str] | None
    tags: Collection[str] | None
    authors: Collection[str] | None
    languages: Collection[str] | None
    exclude_sections: Collection[str] | None
    exclude_tags: Collection[str] | None
    exclude_authors: Collection[str] | None
    exclude_languages: Collection[str] | None


class VisitOptions(WidgetOptions, total=False):
    """A visit's optional fields, and `headers` for Kafka record headers."""

    visit_id: Id | None
    site: str | None
    deadline_ms: float | None
    article_id: Id | None
    widgets: Sequence[WidgetOptions] | None
    entitlements: Collection[str] | None
    context: Mapping[str, str] | None
    history: Sequence[Id] | None
    previous_user_id: Id | None
    learn: bool | None
    reports_impressions: bool | None
    mail: bool | None
    needs_url: bool | None
    timestamp: Time | None
    headers: Mapping[str, str | bytes] | None


class Record(NamedTuple):
    topic: str  # the default name
    key: str | None
    value: bytes
    headers: Any
    # Of a visit alone:
    visit_id: str = ""
    user_id: str | None = None
    slate_ids: tuple[str, ...] = ()  # the `visit_id` of each recommendation that it asks for


def event_record(topic: str, /, **fields: Any) -> Record:
    headers = dict(fields.pop("headers", None) or {})
    try:
        value = _encode({name: sent for name, sent in fields.items() if sent is not None})
    except (TypeError, ValueError) as error:
        raise BadEvent(f"a field cannot be written as JSON: {error}") from None
    event = decode_strictly(topic, value)
    key = (
        event.article_id
        if isinstance(event, Article)
        else event.user_id or getattr(event, "visit_id", None)
    )
    if not isinstance(event, Visit):
        return Record(topic, key, value, headers)
    slate_ids = tuple(f"{event.visit_id}:{index}" for index in range(len(event.widgets or ())))
    return Record(
        topic, key, value, headers, event.visit_id, event.user_id, slate_ids or (event.visit_id,)
    )


def visit_record(user_id: Id | None, options: VisitOptions, wait: float | None = None) -> Record:
    # The service ignores unknown fields, so a misspelt filter would go unnoticed.
    if unknown := options.keys() - VisitOptions.__optional_keys__:
        raise TypeError(f"a visit has no option {min(unknown)!r}")
    widgets = options.get("widgets")
    for widget in widgets if isinstance(widgets, Sequence) else ():
        if isinstance(widget, dict) and (
            unknown := widget.keys() - WidgetOptions.__optional_keys__
        ):
            raise TypeError(f"a widget has no option {min(unknown)!r}")
    given = {name: value for name, value in options.items() if value is not None}
    defaults = {"visit_id": uuid.uuid4().hex, "deadline_ms": wait and wait * 1000}
    return event_record("page-visit", user_id=user_id, **defaults | given)
