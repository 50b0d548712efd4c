"""The ranker's step: readers' events in; recommendations, state changes and outcomes out."""

import math
from collections import Counter
from dataclasses import dataclass, field

import msgspec

from streamrec.bandit.reward import REWARDS
from streamrec.bandit.snapshot import Snapshot
from streamrec.catalog.catalog import Catalog
from streamrec.events import Click, Conversion, Impression, Recommendation, Visit
from streamrec.nrms.model import Model
from streamrec.ranking import accounts
from streamrec.ranking.attribution import Attribution
from streamrec.ranking.headlines import unannounced
from streamrec.ranking.index import Indexer
from streamrec.ranking.rank import rank
from streamrec.ranking.request import Request, Want
from streamrec.ranking.slates import note_served, recommendation
from streamrec.readers import conversions
from streamrec.readers.changes import apply, signs_in
from streamrec.readers.partition import EARLY, Readers, visit_key
from streamrec.readers.reader import Reader
from streamrec.readers.slates import OpenSlate, pack_new_slate
from streamrec.settings import Settings
from streamrec.state.codec import pack
from streamrec.state.messages import (
    Answered,
    Arrival,
    Erase,
    Handover,
    Merge,
    Prefer,
    Progress,
    Slate,
)
from streamrec.state.outcomes import Dropped, Served, Tested, VisitRecord
from streamrec.times import format_time

_ANNOUNCE_EVERY, _MOST_ANNOUNCED = 1.0, 100
_json = msgspec.json.Encoder().encode
_RECOMMENDATION = msgspec.json.Decoder(Recommendation)


class Answer(msgspec.Struct, gc=False):
    """A record of `recommendations`, and what is counted of it."""

    key: bytes
    value: bytes
    cause: Arrival
    policy: str
    stale: bool
    short: bool
    reasons: bytes
    slate_key: bytes
    due: float  # committed after this, it is stale; infinite if it is already, or has been served


@dataclass
class Effects:
    """All that one step did. It must be committed together or not at all."""

    answers: list[Answer] = field(default_factory=list)
    state: dict[int, dict[bytes, bytes | None]] = field(default_factory=dict)  # by partition
    outcomes: list[bytes] = field(default_factory=list)  # each one packed
    messages: list[Arrival] = field(default_factory=list)  # for the rankers of other readers
    evicted: Counter[tuple[str, str]] = field(default_factory=Counter)

    def recommendations(self) -> list[Recommendation]:
        """The answers as a consumer reads them."""
        return [_RECOMMENDATION.decode(answer.value) for answer in self.answers]


class Ranker:
    """Owns the readers of some partitions. Fill `partitions` before sending their events."""

    def __init__(self, settings: Settings, model: Model) -> None:
        self.settings = settings
        self.catalog, self.snapshot = Catalog(model.id, model.dim), Snapshot(model.id)
        self.indexer = Indexer(settings, model, self.catalog, self.snapshot)
        self.partitions: dict[int, Readers] = {}
        self._attribution = Attribution(self.indexer)
        self._announced_at = -math.inf

    def step(self, arrivals: list[tuple[int, Arrival]], now: float) -> Effects:
        """Apply events in order, each with its partition."""
        effects, attribution, timestamp = Effects(), self._attribution, format_time(now)
        for partition, arrival in arrivals:
            table, event, time = self.partitions[partition], arrival.event, arrival.time
            erased = bool(table.erasures) and _is_erased(table, arrival)
            if isinstance(event, Visit | Answered):
                self._visit(table, arrival, erased, effects, timestamp, now)
            elif isinstance(event, Click | Impression | Conversion):
                if erased:
                    attribution.drop(event, "erased")
                elif isinstance(event, Conversion):
                    attribution.convert(table, event, time)
                else:
                    attribution.receive(table, arrival, now)
            elif isinstance(event, Progress):
                table.note(event)
                attribution.release(table, now)
            elif isinstance(event, Prefer) and not erased:
                apply(reader := table.reader(event.user_id), event, time, self.settings.reader_cap)
                table.save(event.user_id, reader)
            elif isinstance(event, Erase):
                gone, messages = accounts.erase(table, event, time)
                attribution.outcomes += map(pack, gone)
                attribution.messages += messages
            elif isinstance(event, Handover) and not erased:
                attribution.messages += accounts.hand_over(table, event, time)
            elif isinstance(event, Merge) and not erased:
                attribution.outcomes += map(pack, accounts.merge(table, event, time))
        for partition in sorted({partition for partition, _ in arrivals}):
            table = self.partitions[partition]
            for arrival in table.evict(effects.evicted):
                lost = table.overflowed_at > arrival.time - self.settings.attribution_window
                attribution.drop(arrival.event, "overload" if lost else "unmatched")
            effects.state[partition], table.changes = table.changes, {}
        outcomes, effects.messages = attribution.end_step()
        effects.outcomes = [*map(pack, self._announcements(now)), *outcomes]
        return effects

    def _announcements(self, now: float) -> list[Tested]:
        """The learner reads no catalog, so rankers tell it of each test until it has heard."""
        if 0 <= now - self._announced_at < _ANNOUNCE_EVERY:
            return []
        self._announced_at, indexer = now, self.indexer
        if not self.catalog.facts["tested"].any():
            return []
        listing, trials = indexer.listing(now), self.snapshot.trials
        tests = unannounced(self.catalog, listing, trials, indexer.model.space, now)
        return tests[:_MOST_ANNOUNCED]

    def _visit(
        self,
        table: Readers,
        arrival: Arrival,
        erased: bool,
        effects: Effects,
        timestamp: str,
        now: float,
    ) -> None:
        """Answer a visit, or record the slates with which the api role has answered it."""
        event, time, settings = arrival.event, arrival.time, self.settings
        assert isinstance(event, Visit | Answered)
        visit, answered = (event, None) if isinstance(event, Visit) else (event.visit, event)
        request = self.indexer.plans().request(visit, time)
        if self._is_repeat(table, request, time):
            self._attribution.emit(Dropped("visit", "duplicate"))
            return
        deadline = settings.max_visit_age if visit.deadline_ms is None else visit.deadline_ms / 1000
        stale = now - time > deadline and not answered
        due = math.inf if stale or answered else time + deadline

        # 1. Change the reader. A preview changes only a copy.
        stored = visit.learn and not erased
        reader = Reader() if erased else table.reader(visit.user_id)
        if not stored:
            reader = reader.copy()
        elif (previous_id := signs_in(reader, visit)) and visit.user_id:
            self._attribution.messages.append(Arrival(Handover(previous_id, visit.user_id), time))
        site = request.wants[0].site  # which its placement may have given
        page = visit if site == visit.site else msgspec.structs.replace(visit, site=site)
        if (read := apply(reader, page, time, settings.reader_cap)) and stored:
            self._attribution.read(reader, read, not answered or answered.read_counts, True, now)

        # 2. Decide whether the visit teaches.
        unlearned = "erased" if erased else "stale" if stale else None if stored else "preview"
        if not unlearned and not reader.spend(len(request.wants), settings.reader_cap):
            unlearned = "over_cap"
        if not unlearned and self.snapshot.shared.tracker_is_down(time) and not visit.mail:
            unlearned = "no_clicks"

        # 3. Rank, answer, and keep each slate for its clicks.
        if answered:
            slates, timestamp = answered.slates, answered.timestamp
        else:
            slates = rank(self.indexer.index(now), _unclicked(table, request, reader), request, now)
        for want, slate in zip(request.wants, slates, strict=True):
            slots, key = slate.slots, (visit.user_id or visit.visit_id).encode()
            value = _json(recommendation(visit, reader, want, slate, timestamp, stale))
            counted = slots.policy, stale, len(slots.reasons) < want.rules.slots, slots.reasons
            effects.answers.append(Answer(key, value, arrival, *counted, want.key, due))
            cause = unlearned or _passed_limit(table, want, slate, time)
            served = self._served(visit, want, slate, time, cause)
            served.visit.converted = conversions.kinds_of(reader, want.entitlements, time) or None
            self._open(
                table, want.key, OpenSlate(served, visit.article_id), reader, not answered, now
            )
            if not stale:
                note_served(reader, want, slate, now, settings.reader_cap)
        if stored:
            table.save(visit.user_id, reader)

    def _is_repeat(self, table: Readers, request: Request, time: float) -> bool:
        """An id that comes again after the attribution window is a new visit's."""
        for want in request.wants:
            if earlier := table.slate(want.key):
                if time - earlier.served.visit.arrival <= self._attribution.window(earlier):
                    return True
                table.close_slate(want.key)
        return False

    def _served(
        self, visit: Visit, want: Want, slate: Slate, time: float, unlearned: str | None
    ) -> Served:
        names = ("", None) if unlearned == "erased" else (want.visit_id, visit.user_id)
        rivals = slate.choices, slate.matching_rivals
        visibility = self.snapshot.visibility(want.placement, visit.user_id)
        record = VisitRecord(
            time, unlearned, *names, want.placement, want.shown, *rivals, visibility, slate.placed
        )
        record.usual_worth = REWARDS[self.settings.reward].usual(self.snapshot.shared.reading_times)
        record.capped, record.site = slate.capped, want.site
        record.window, record.mail = want.window, want.mail
        slots = slate.slots if record.teaches else msgspec.structs.replace(slate.slots, rows=b"")
        return Served(record, slots, slate.causes)

    def _open(
        self, table: Readers, key: bytes, slate: OpenSlate, reader: Reader, new: bool, now: float
    ) -> None:
        """Log a slate, keep it for its clicks, and apply those that came before it."""
        visit, attribution = slate.served.visit, self._attribution
        if visit.unlearned == "erased":
            attribution.emit(slate.served)
        elif table.waiting(EARLY, key):
            attribution.open_late(table, key, slate, reader, new, now)
        else:
            attribution.outcomes.append(packed := pack(slate.served))
            table.save_slate(key, pack_new_slate(packed, slate.page), visit)


def _is_erased(table: Readers, arrival: Arrival) -> bool:
    """A link in a mail from before the erasure must not bring the id back, whenever it is used."""
    event, time = arrival.event, arrival.time
    if not (user_id := getattr(event, "user_id", None)):
        return False
    if isinstance(event, Click) and event.is_from_mail:
        time = time if table.slate(visit_key(user_id, event.visit_id or "")) else -math.inf
    return table.is_erased(user_id, time)


def _passed_limit(table: Readers, want: Want, slate: Slate, time: float) -> str | None:
    if slate.over_address_cap or slate.named_by_page:
        return "preview" if slate.named_by_page else "address_cap"
    return None if table.has_room(time, want.window) else "overload"


def _unclicked(table: Readers, request: Request, reader: Reader) -> Reader:
    """Without the clicks on this very visit that overtook it, which would bar their articles."""
    if not table.early:
        return reader
    early = [arrival.event for want in request.wants for arrival in table.waiting(EARLY, want.key)]
    clicked = [event.article_id for event in early if isinstance(event, Click)]
    return reader.without(clicked) if clicked else reader
