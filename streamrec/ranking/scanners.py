"""Tells a mail scanner's clicks from a reader's: it follows nearly every link within seconds.

Its first click looks like anyone's, so clicks from mail are held until the inputs have gone past
them by BURST_GAP. Until then they count for nothing.
"""

from collections.abc import Iterator

from streamrec.events import Click
from streamrec.readers.partition import HELD, SLATE, Readers
from streamrec.state.messages import Arrival

BURST_GAP = 10.0  # seconds without a click, which end a burst
_NEARLY_ALL = 0.8
_MOST_HELD = 500  # for one slate


def hold(table: Readers, slate_key: bytes, click: Arrival) -> bool:
    """Returns whether there was room."""
    if fits := len(held := table.waiting(HELD, slate_key)) < _MOST_HELD:
        table.save_waiting(HELD, slate_key, sorted([*held, click], key=lambda each: each.time))
    return fits


def released(table: Readers) -> Iterator[tuple[Arrival, bool]]:
    """Takes out the clicks whose burst has ended, and says of each whether a scanner made it."""
    due = [key for key, held in table.held.items() if held[-1].time + BURST_GAP < table.watermark]
    for key in due:
        held, slate = table.held[key], table.slate(SLATE + key[1:])
        table.save_waiting(HELD, key, [])
        links = set(slate.served.slots.article_ids if slate else ())
        for burst in _bursts(held):
            followed = links & {a.event.article_id for a in burst if isinstance(a.event, Click)}
            by_scanner = len(followed) >= max(2, _NEARLY_ALL * len(links))
            yield from ((arrival, by_scanner) for arrival in burst)


def _bursts(clicks: list[Arrival]) -> Iterator[list[Arrival]]:
    start = 0
    for end in range(1, len(clicks) + 1):
        if end == len(clicks) or clicks[end].time - clicks[end - 1].time > BURST_GAP:
            yield clicks[start:end]
            start = end
