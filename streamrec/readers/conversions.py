"""A reader's conversions, and the clicks to which they may be credited.

The choice of click depends only on which clicks there are. So it is made again whenever a click or
a conversion comes, and any order of the two gives the same result.
"""

from collections.abc import Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from streamrec.events import SUBSCRIPTION, Conversion
from streamrec.readers.reader import Reader
from streamrec.settings import DAY, MINUTE
from streamrec.state.outcomes import Converted, Touch

MOST_TOUCHES, MOST_CONVERSIONS = 16, 100
LASTS = 366 * DAY  # for this long, a reader is not steered to the same kind of conversion again
_OVERTAKEN_BY = 10 * MINUTE  # a click may reach us this long after the conversion that it led to

_TOUCHES = msgspec.msgpack.Decoder(list[Touch])


def unpack_touches(packed: bytes) -> list[Touch]:
    return _TOUCHES.decode(packed) if packed else []


def with_touch(packed: bytes, touch: Touch, since: float) -> bytes:
    touches = sorted([*unpack_touches(packed), touch], key=lambda each: each.time)
    return msgspec.msgpack.encode([each for each in touches if each.time >= since][-MOST_TOUCHES:])


def with_another(
    held: tuple[Converted, ...], event: Conversion, arrival: float
) -> tuple[Converted, ...]:
    time = min(event.timestamp or arrival, arrival)
    new = Converted(event.conversion_id, event.user_id, event.kind, event.article_id, time)
    return (*held, new)[-MOST_CONVERSIONS:]


def repeats(held: tuple[Converted, ...], more: tuple[Converted, ...]) -> list[Converted]:
    known = {each.conversion_id for each in held}
    return [each for each in more if each.conversion_id in known]


def joined(held: tuple[Converted, ...], more: tuple[Converted, ...]) -> tuple[Converted, ...]:
    again = repeats(held, more)
    return (*(each for each in more if each not in again), *held)[-MOST_CONVERSIONS:]


def kinds_of(reader: Reader, entitlements: Sequence[str], now: float) -> list[str]:
    """The kinds that this reader has already. Any entitlement counts as a subscription."""
    if not reader.conversions:
        return [SUBSCRIPTION] if entitlements else []
    kinds = {each.kind for each in reader.conversions if now - each.time < LASTS}
    return sorted(kinds | {SUBSCRIPTION} if entitlements else kinds)


def credit(reader: Reader, window: float) -> list[Converted]:
    """Give each conversion its best click. Returns the outcomes that correct the log."""
    if not (reader.conversions and reader.touches):
        return []
    touches, held, outcomes = unpack_touches(reader.touches), [], list[Converted]()
    for old in reader.conversions:
        fitting = [touch for touch in (old.touch, *touches) if touch and _fits(old, touch, window)]
        best = max(fitting, key=partial(_merit, old), default=old.touch)
        held.append(replace(old, touch=best))
        if best is not old.touch:
            outcomes += replace(old, count=-1), held[-1]
    reader.conversions = tuple(held)
    return outcomes


def _fits(conversion: Converted, touch: Touch, window: float) -> bool:
    if touch.time <= conversion.time:
        return conversion.time - touch.time <= window
    could_have_led = touch.visit.arrival <= conversion.time
    in_time = touch.time - conversion.time <= min(window, _OVERTAKEN_BY)
    return in_time and (could_have_led or touch.article_id == conversion.article_id)


def _merit(conversion: Converted, touch: Touch) -> tuple[bool, bool, float]:
    """The named article first, and then the last click before it, or else the first after."""
    delay = conversion.time - touch.time
    return touch.article_id == conversion.article_id, delay >= 0, -abs(delay)
