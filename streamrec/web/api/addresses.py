"""Lets one address teach about as much as one reader, whatever ids its pages make up.

Everything is still served. Whether a slot teaches is decided before anyone knows if it will be
clicked, so an office full of readers loses weight and adds no bias. Addresses are held in this
process's memory alone, for an hour.
"""

from collections import OrderedDict
from itertools import zip_longest

from msgspec import Struct, field

from streamrec.readers.assignments import chosen_keys
from streamrec.readers.reader import MAX_RECENT
from streamrec.settings import HOUR
from streamrec.state.labels import PINNED
from streamrec.state.messages import Slate

MOST_SLOTS, MOST_SHOWINGS = 200, 3  # that teach: in all, and of one article

_MOST_ADDRESSES = 100_000


class Allowance(Struct, gc=False):
    """What one address has done in this hour. Articles are known by the hashes of their ids."""

    since: float
    slates_left: int
    new_readers_left: int
    slots_left: int = MOST_SLOTS
    showings: dict[int, int] = field(default_factory=dict)
    reads: dict[int, bool] = field(default_factory=dict)  # whether each was clicked

    def takes_read(self, article_id: str, clicked: bool) -> bool:
        """The first visit to an article's page counts, and the first click on it."""
        before = self.reads.get(key := hash(article_id))
        first = len(self.reads) < MAX_RECENT if before is None else clicked and not before
        if first:
            self.reads[key] = clicked
        return first

    def limit(self, slate: Slate) -> None:
        """Mark the slots that teach nothing, or the whole slate, which is then in no experiment."""
        self.slates_left -= 1
        slate.over_address_cap, slate.capped = self.slates_left < 0, []
        slots = slate.slots
        for article_id, reason, tested in zip_longest(
            slots.article_ids, slots.reasons, chosen_keys(slots.headlines)
        ):
            shown = self.showings.get(key := hash(article_id), 0)
            if not self.slots_left or shown >= MOST_SHOWINGS or key in self.reads:
                slate.capped.append(article_id)
            elif reason != PINNED or tested:
                self.showings[key], self.slots_left = shown + 1, self.slots_left - 1


class Addresses:
    def __init__(self, reader_cap: int) -> None:
        self._cap = reader_cap
        self._allowances: OrderedDict[bytes, Allowance] = OrderedDict()  # the oldest first

    def allowance(self, address: bytes, now: float) -> Allowance:
        self.expire(now)
        return self._allowances.setdefault(address, Allowance(now, self._cap, self._cap))

    def expire(self, now: float) -> None:
        held = self._allowances
        while held and (
            len(held) > _MOST_ADDRESSES or next(iter(held.values())).since < now - HOUR
        ):
            held.popitem(last=False)
