"""From a request's body to events and pins, or to a refusal that names the field."""

import asyncio
from codecs import BOM_UTF8
from datetime import UTC, tzinfo
from functools import cache
from itertools import takewhile
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from streamrec.catalog import placements
from streamrec.catalog.catalog import Pin
from streamrec.catalog.placements import EVERYWHERE, BadPlacement, Placement
from streamrec.events import Event
from streamrec.events.decoding import SIZE_LIMITS, BadEvent, Notes, understand
from streamrec.events.fields import KINDS
from streamrec.events.json_values import parse_object
from streamrec.settings import DAY
from streamrec.times import parse_duration
from streamrec.web.api.refusal import Refusal

MAX_BODY = 8 * 2**20
MAX_EVENTS = 1000
MAX_PIN_SECONDS = 3650 * DAY
_BODY_WAIT = 10.0

_Struct = TypeVar("_Struct", bound=msgspec.Struct)


async def read_body(request: web.BaseRequest, limit: int) -> bytes:
    """Any Content-Type will do, since a beacon's is text/plain."""
    content, body = request.content, bytearray()
    try:
        if content.is_eof():  # it came with the headers
            body += content.read_nowait(limit + 1)
        if not content.at_eof():
            async with asyncio.timeout(_BODY_WAIT):
                while not content.at_eof() and max(len(body), request.content_length or 0) <= limit:
                    body += await content.readany()
    except TimeoutError:
        raise Refusal(408, f"body: did not arrive within {_BODY_WAIT:g} seconds") from None
    except (HttpProcessingError, web.RequestPayloadError, ConnectionError):
        raise Refusal(400, "body: is cut short, or not encoded as its headers say") from None
    if max(len(body), request.content_length or 0) > limit:
        raise Refusal(413, f"body: is over the limit of {limit:,} bytes")
    return bytes(body)


@cache
def _array_of(limit: int) -> type[msgspec.Struct]:
    """A list would be decoded whole before its length was checked. This stops at the limit."""
    entries = [(f"entry_{number}", msgspec.Raw, msgspec.Raw()) for number in range(limit)]
    return msgspec.defstruct("Array", entries, array_like=True, forbid_unknown_fields=True)


def split_array(body: bytes, limit: int) -> list[bytes] | None:
    """Each entry as it was sent, or None if the body is no array."""
    body = body.removeprefix(BOM_UTF8).lstrip()
    if not body.startswith(b"["):
        return None
    try:
        entries = msgspec.json.decode(body, type=_array_of(limit))
    except msgspec.ValidationError:
        raise Refusal(413, f"body: has too many events; the limit is {limit:,}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refusal(400, f"body: {error}") from None
    return list(map(bytes, takewhile(len, msgspec.structs.astuple(entries))))


def _refusal(error: BadEvent) -> Refusal:
    whole = error.cause in ("not_json", "too_large")
    return Refusal(413 if error.cause == "too_large" else 400, "body: " * whole + str(error))


def read_event(
    topic: str,
    value: bytes,
    zone: tzinfo,
    defaults: dict[str, Any] | None = None,
    notes: Notes | None = None,
) -> tuple[Event, dict[str, Any]]:
    """The event, and the JSON that it came from."""
    try:
        sent = parse_object(value, SIZE_LIMITS[topic])
        return understand(topic, sent, zone, notes, defaults, strict=True), sent
    except BadEvent as error:
        raise _refusal(error) from None


def read_field(name: str, value: Any, like: str | None = None) -> Any:
    """A value outside any event, under the rules of the event field of that name, or of `like`."""
    try:
        return None if value is None else KINDS[like or name].read(value, UTC)
    except ValueError as error:
        raise Refusal(400, f"{name}: {error}") from None


def read_object(body: bytes) -> dict[str, Any]:
    try:
        return parse_object(body, MAX_BODY)
    except BadEvent as error:
        raise _refusal(error) from None


def read_struct(body: bytes, kind: type[_Struct]) -> _Struct:
    try:
        return msgspec.convert(read_object(body), kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Refusal(400, f"body: {error}") from None


def read_placement(sent: Any, name: str, zone: tzinfo) -> Placement:
    try:
        return placements.read_placement(sent, name, zone)
    except BadPlacement as error:
        raise Refusal(400, str(error)) from None


def read_pin(article_id: str, body: bytes, now: float) -> Pin:
    sent = read_object(body)
    slot, placement = read_field("slot", sent.get("slot"), "count"), sent.get("placement")
    if slot is None or sent.get("seconds") is None:
        raise Refusal(400, f"{'slot' if slot is None else 'seconds'}: is required")
    try:
        seconds = parse_duration(sent["seconds"])
    except ValueError as error:
        raise Refusal(400, f"seconds: {error}") from None
    if not 0 < seconds <= MAX_PIN_SECONDS:
        raise Refusal(400, "seconds: must be more than 0 and at most ten years")
    placement = read_field("placement", placement)
    return Pin(article_id, slot, None if placement == EVERYWHERE else placement, now, now + seconds)
