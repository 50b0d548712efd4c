"""Answers visits from state that other roles write. It has no Kafka, and is used by two threads.

The serving thread only ranks, from `index`. Whatever changes or searches the catalog and the bandit
runs `aside`, on another thread, and swaps in a new index when it is done.
"""

import asyncio
import secrets
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from streamrec.bandit.snapshot import Snapshot
from streamrec.catalog.catalog import Catalog
from streamrec.events import Click, Impression, Visit
from streamrec.nrms.model import Model
from streamrec.ranking.index import Index, Indexer
from streamrec.ranking.rank import rank
from streamrec.ranking.reasons import reasons_for
from streamrec.ranking.request import Want
from streamrec.ranking.slates import note_served, recommendation
from streamrec.readers.changes import apply
from streamrec.readers.reader import Reader
from streamrec.settings import Settings
from streamrec.state.codec import pack
from streamrec.state.labels import GIVEN
from streamrec.state.messages import Answered
from streamrec.times import format_time
from streamrec.web.api.addresses import Addresses
from streamrec.web.api.aside import Aside
from streamrec.web.api.cards import Cards
from streamrec.web.api.readers import FollowedReaders
from streamrec.web.api.stories import StorySearch
from streamrec.web.live.overview import Control, Overview

# Answers are kept for a caller who retries.
_REMEMBERED_BYTES, _REMEMBERED_FOR = 16 * 2**20, 60.0
_json = msgspec.json.Encoder().encode
_Result = TypeVar("_Result")
_Event = TypeVar("_Event", bound=Visit | Click | Impression)


class Answer(msgspec.Struct, gc=False):
    answered: Answered  # for the reader's ranker
    slates: bytes  # for the caller: a JSON list of recommendations, with cards
    size: int  # about the bytes of `answered`
    given_at: float
    wants: list[Want]


class Replica:
    def __init__(
        self, settings: Settings, model: Model, started_at: float, control: Control | None = None
    ) -> None:
        self.settings, self._started_at, self.aside = settings, started_at, Aside()
        self.catalog = Catalog(model.id, model.dim)
        self.snapshot = Snapshot(model.id, self.aside.give_way)
        self.indexer = Indexer(settings, model, self.catalog, self.snapshot)
        self.overview = Overview(self.catalog, self.snapshot, control)
        self.search = StorySearch(self.catalog, self.aside)
        self.readers = FollowedReaders(settings.reader_cap)
        self._addresses, self._cards = Addresses(settings.reader_cap), Cards()
        self._answers: OrderedDict[tuple[str | None, str], Answer] = OrderedDict()
        self._answer_bytes = 0
        self.refresh(started_at)

    def refresh(self, now: float) -> None:
        """Swap in an index of the catalog and the bandit as they are now. Call it `aside`."""
        self.index = self.indexer.index(now)
        self._heard_at = max(self.catalog.heartbeats.values(), default=0) or self._started_at

    def too_stale(self, now: float) -> float:
        """The catalog's age, if the articles role has been silent for --api-max-staleness."""
        age, limit = now - self._heard_at, self.settings.api_max_staleness
        return age if 0 < limit < age else 0

    async def consult(self, work: Callable[[float], _Result]) -> _Result:
        """Run this aside, given the time."""

        def run() -> _Result:
            with self.aside:
                return work(time.time())

        return await asyncio.to_thread(run)

    def answer(self, visit: Visit, reasons: bool, now: float, address: bytes = b"") -> Answer:
        """A visit that comes again gets the answer that it had.

        `reasons` adds each item's why. `address` is that of a caller with no key.
        """
        visit = self.admitted(visit, address, now) if address else visit
        if earlier := self._earlier_answer(visit):
            return earlier
        if not visit.user_id or not visit.learn:
            answer = self.preview(self.index, visit, None, reasons, now)
        else:
            reader = self.readers.apply(visit.user_id, visit, now)
            answer = self._rank(self.index, visit, reader, None, reasons, now)
            for want, slate in zip(answer.wants, answer.answered.slates, strict=True):
                note_served(reader, want, slate, now, self.settings.reader_cap)
        if address and visit.learn:
            answered, allowance = answer.answered, self._addresses.allowance(address, now)
            page = visit.article_id
            answered.read_counts = not page or allowance.takes_read(page, clicked=False)
            for want, slate in zip(answer.wants, answered.slates, strict=True):
                # Whoever chooses the articles could have a rival's passed over, again and again.
                # A page that editors laid out teaches nothing but its headlines.
                slate.named_by_page = want.candidates is not None and want.policy != GIVEN
                if not slate.named_by_page:
                    allowance.limit(slate)
        if self._answers.setdefault((visit.user_id, visit.visit_id), answer) is answer:
            self._answer_bytes += answer.size
        return answer

    def admitted(self, event: _Event, address: bytes, now: float) -> _Event:
        """An event with no key, less what its address has had enough of.

        Past their allowance new ids are anonymous, or they could push out every real reader.
        """
        allowance, changes = self._addresses.allowance(address, now), dict[str, Any]()
        if event.user_id and not self.admits(event.user_id, address, now):
            changes = {"user_id": None, "visit_id": event.visit_id or secrets.token_hex(16)}
        if isinstance(event, Click) and not allowance.takes_read(event.article_id, clicked=True):
            changes["learn"] = False
        return msgspec.structs.replace(event, **changes) if changes else event

    def admits(self, user_id: str, address: bytes, now: float) -> bool:
        """Whether the reader is known, or this address may still bring a new one."""
        if user_id in self.readers:
            return True
        allowance = self._addresses.allowance(address, now)
        allowance.new_readers_left -= 1
        return allowance.new_readers_left >= 0

    def preview(
        self, index: Index, visit: Visit, variant: str | None, reasons: bool, now: float
    ) -> Answer:
        """No stored reader changes."""
        reader = self.readers.reader(visit.user_id, now).copy() if visit.user_id else Reader()
        apply(reader, visit, now, self.settings.reader_cap)
        return self._rank(index, visit, reader, variant, reasons, now)

    def expire(self, now: float) -> None:
        """Call it often: it is what bounds the memory of recent readers and answers."""
        self.readers.expire(now)
        self._addresses.expire(now)
        while self._answers and (
            self._answer_bytes > _REMEMBERED_BYTES
            or next(iter(self._answers.values())).given_at < now - _REMEMBERED_FOR
        ):
            self._answer_bytes -= self._answers.popitem(last=False)[1].size

    def _rank(
        self,
        index: Index,
        visit: Visit,
        reader: Reader,
        variant: str | None,
        reasons: bool,
        now: float,
    ) -> Answer:
        timestamp, rendered = format_time(now), list[Any]()
        request, listing = index.plans.request(visit, now, variant), index.listing
        slates = rank(index, reader, request, now)
        for want, slate in zip(request.wants, slates, strict=True):
            why = reasons_for(self.catalog, listing.archive, reader, slate, now) if reasons else []
            rendered.append(recommendation(visit, reader, want, slate, timestamp, False))
            rendered[-1].items = msgspec.Raw(self._cards.added_to(slate, listing, want.site, why))
        answered, text = Answered(visit, slates, timestamp), _json(rendered)
        return Answer(answered, text, len(pack(visit)) + len(text), now, request.wants)

    def _earlier_answer(self, visit: Visit) -> Answer | None:
        """None too if one of its articles has been retracted, locked or revised since."""
        earlier = self._answers.get((visit.user_id, visit.visit_id))
        if not earlier or earlier.answered.visit != visit:
            return None
        slates = zip(earlier.answered.slates, earlier.wants, strict=True)
        cards = (self._cards.of(slate, self.index.listing, want.site) for slate, want in slates)
        unchanged = all(card and card in earlier.slates for its in cards for card in its)
        return earlier if unchanged else None
