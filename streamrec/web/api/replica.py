"""Answers visits from state that other roles write. It has no Kafka, and is used by two threads.

The serving thread only ranks, from `index`. Whatever changes or searches the catalog and the bandit
runs `aside`, on another thread, and swaps in a new index when it is done.
"""

import asyncio
import secrets
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec

from streamrec.bandit.snapshot import Snapshot
from streamrec.catalog.catalog import Catalog
from streamrec.events import Click, Impression, Visit
from streamrec.nrms.model import Model
from streamrec.ranking.index import Indexer
from streamrec.ranking.rank import rank
from streamrec.ranking.reasons import reasons_for
from streamrec.ranking.slates import recommendation
from streamrec.readers.changes import Assigned, Seen, apply
from streamrec.readers.reader import Reader
from streamrec.settings import Settings
from streamrec.state.codec import pack
from streamrec.state.messages import Answered
from streamrec.times import format_time
from streamrec.web.api.addresses import Addresses
from streamrec.web.api.cards import Cards
from streamrec.web.api.readers import FollowedReaders

# Answers are kept for a caller who retries.
_REMEMBERED_BYTES, _REMEMBERED_FOR = 16 * 2**20, 60.0
# For how long work aside may keep the interpreter from the serving thread. Python's own is 5 ms.
_SWITCH_INTERVAL = 0.0001
_json = msgspec.json.Encoder().encode
_Result = TypeVar("_Result")
_Event = TypeVar("_Event", bound=Visit | Click | Impression)


class Answer(msgspec.Struct, gc=False):
    answered: Answered  # for the reader's ranker
    slates: bytes  # for the caller: a JSON list of recommendations, with cards
    size: int  # about the bytes of `answered`
    given_at: float
    shown: bool  # as in a Request
    sites: list[str | None]  # of each slate


class Replica:
    def __init__(self, settings: Settings, model: Model, started_at: float) -> None:
        self.settings, self._started_at = settings, started_at
        self.catalog, self.snapshot = Catalog(model.id, model.dim), Snapshot(model.id)
        self.indexer = Indexer(settings, model, self.catalog, self.snapshot)
        self.readers, self._lock = FollowedReaders(settings.reader_cap), threading.Lock()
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

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For another thread than the serving one to use the catalog and the bandit."""
        with self._lock:
            usual = sys.getswitchinterval()
            sys.setswitchinterval(_SWITCH_INTERVAL)
            try:
                yield
            finally:
                sys.setswitchinterval(usual)

    async def consult(self, work: Callable[[float], _Result]) -> _Result:
        """Run this aside, given the time. What it changes is served once this returns."""

        def run() -> _Result:
            with self.aside():
                result = work(now := time.time())
                self.refresh(now)
                return result

        return await asyncio.to_thread(run)

    def answer(self, visit: Visit, reasons: bool, now: float, address: bytes = b"") -> Answer:
        """A visit that comes again gets the answer that it had.

        `reasons` adds each item's why. `address` is that of a caller with no key.
        """
        visit = self.admitted(visit, address, now) if address else visit
        if earlier := self._earlier_answer(visit):
            return earlier
        if not visit.user_id or not visit.learn:
            answer = self.preview(visit, None, reasons, now)
        else:
            reader = self.readers.apply(visit.user_id, visit, now)
            answer = self._rank(visit, reader, None, reasons, now)
            if answer.shown:
                shown = b"".join([slate.hashes for slate in answer.answered.slates])
                apply(reader, Seen(shown), now, self.settings.reader_cap)
            for slate in answer.answered.slates:
                if slate.slots.headlines:
                    apply(reader, Assigned(slate.slots.headlines), now, self.settings.reader_cap)
        if address and visit.learn:
            answered, allowance = answer.answered, self._addresses.allowance(address, now)
            page = visit.article_id
            answered.read_counts = not page or allowance.takes_read(page, clicked=False)
            for slate in answered.slates:
                allowance.limit(slate)
        if self._answers.setdefault((visit.user_id, visit.visit_id), answer) is answer:
            self._answer_bytes += answer.size
        return answer

    def admitted(self, event: _Event, address: bytes, now: float) -> _Event:
        """An event with no key, less what its address has had enough of.

        Past their allowance new ids are anonymous, or they could push out every real reader.
        """
        allowance, changes = self._addresses.allowance(address, now), dict[str, Any]()
        if event.user_id and event.user_id not in self.readers:
            allowance.new_readers_left -= 1
            if allowance.new_readers_left < 0:
                changes = {"user_id": None, "visit_id": event.visit_id or secrets.token_hex(16)}
        if isinstance(event, Click) and not allowance.takes_read(event.article_id, clicked=True):
            changes["learn"] = False
        return msgspec.structs.replace(event, **changes) if changes else event

    def preview(self, visit: Visit, variant: str | None, reasons: bool, now: float) -> Answer:
        """No stored reader changes."""
        reader = self.readers.reader(visit.user_id, now).copy() if visit.user_id else Reader()
        apply(reader, visit, now, self.settings.reader_cap)
        return self._rank(visit, reader, variant, reasons, now)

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
        self, visit: Visit, reader: Reader, variant: str | None, reasons: bool, now: float
    ) -> Answer:
        index, timestamp, rendered = self.index, format_time(now), list[Any]()
        request, listing = index.plans.request(visit, now, variant), index.listing
        slates = rank(index, reader, request, now)
        for want, slate in zip(request.wants, slates, strict=True):
            why = reasons_for(self.catalog, listing.archive, reader, slate, now) if reasons else []
            rendered.append(recommendation(visit, want, slate, timestamp, False))
            rendered[-1].items = msgspec.Raw(self._cards.added_to(slate, listing, want.site, why))
        answered, text = Answered(visit, slates, timestamp), _json(rendered)
        sites = [want.site for want in request.wants]
        return Answer(answered, text, len(pack(visit)) + len(text), now, request.shown, sites)

    def _earlier_answer(self, visit: Visit) -> Answer | None:
        """None too if one of its articles has been retracted, locked or revised since."""
        earlier = self._answers.get((visit.user_id, visit.visit_id))
        if not earlier or earlier.answered.visit != visit:
            return None
        listing, slates = (
            self.index.listing,
            zip(earlier.answered.slates, earlier.sites, strict=True),
        )
        cards = (self._cards.of(slate, listing, site) for slate, site in slates)
        unchanged = all(card and card in earlier.slates for its in cards for card in its)
        return earlier if unchanged else None
