"""Matches clicks and impressions to their slates, and conversions to clicks, each once."""

import msgspec
import numpy as np

from streamrec.bandit.features import COLUMNS
from streamrec.bandit.reward import REWARDS
from streamrec.bandit.rows import ROW_BYTES, current_rows, slot_rows, unpack_rows
from streamrec.events import Click, Conversion, Impression
from streamrec.hashes import hash_ids
from streamrec.ranking import scanners
from streamrec.ranking.dwell import join_waiting, lengthen
from streamrec.ranking.index import Indexer
from streamrec.ranking.point_in_time import rows_as_of
from streamrec.ranking.reading import Choices
from streamrec.readers import conversions
from streamrec.readers.changes import Seen, Touched, apply
from streamrec.readers.partition import EARLY, Readers, visit_key
from streamrec.readers.reader import Reader
from streamrec.readers.slates import OpenSlate, Report
from streamrec.state.codec import pack
from streamrec.state.labels import OTHER, PINNED
from streamrec.state.messages import Arrival, Merge
from streamrec.state.outcomes import (
    Choice,
    Clicked,
    Dropped,
    Outcome,
    Read,
    Relabelled,
    Shown,
    Slots,
    Touch,
    VisitRecord,
)

MAX_REPORTED = 500  # articles that can count as shown for one visit
MAX_WAITING = 100  # events that can wait for one visit
MAX_RIVALS = 63  # slots that a click is compared with
SAME_READ = 60.0  # seconds by which a page's visit may come before the click that led to it
WAITING_COST = 0.25  # of a slate against the reader's cap, for an impression that has to wait


def _size(event: object) -> int:
    """How many articles a click or an impression names."""
    return len(event.article_ids) if isinstance(event, Impression) else 1


class Attribution:
    """Gathers a step's packed outcomes and its messages, for the ranker to take."""

    def __init__(self, indexer: Indexer) -> None:
        self.indexer, self.settings = indexer, indexer.settings
        self.outcomes: list[bytes] = []
        self.messages: list[Arrival] = []  # for the rankers of other readers
        self._hybrid, self._choices = self.settings.bandit == "hybrid", Choices()
        self._reward = REWARDS[self.settings.reward]

    def end_step(self) -> tuple[list[bytes], list[Arrival]]:
        gathered, self.outcomes, self.messages = (self.outcomes, self.messages), [], []
        self._choices.end_step()
        return gathered

    def emit(self, outcome: Outcome) -> None:
        self.outcomes.append(pack(outcome))

    def drop(self, event: object, cause: str) -> None:
        self.emit(Dropped(type(event).__name__.lower(), cause, _size(event)))

    def read(self, reader: Reader, read: Read, counts: bool, outside: bool, now: float) -> None:
        """Log a read that `reader` has just taken in. One from outside our slates is a choice."""
        self.emit(read if counts else Read(read.user_id, read.article_id, read.time))
        # With no id, it may well be a crawler's, and says nothing about taste.
        teaches = counts and read.counts and outside and read.user_id and self._hybrid
        if teaches and (choice := self._choices.of(self.indexer, reader, read, now)):
            self.emit(choice)

    def convert(self, table: Readers, event: Conversion, time: float) -> None:
        reader = table.reader(event.user_id)
        if reader.joined_to and not reader.former_ids:
            event = msgspec.structs.replace(event, user_id=reader.joined_to)
            self.messages.append(Arrival(event, time))
            return
        if any(event.conversion_id == known.conversion_id for known in reader.conversions):
            self.drop(event, "duplicate")
            return
        apply(reader, event, time, self.settings.reader_cap)
        self.emit(reader.conversions[-1])
        self._credit(reader)
        table.save(event.user_id, reader)

    def _credit(self, reader: Reader) -> None:
        self.outcomes += map(pack, conversions.credit(reader, self.settings.conversion_window))

    def release(self, table: Readers, now: float) -> None:
        """Take the clicks from mail that have been held for long enough."""
        for arrival, by_scanner in scanners.released(table):
            if by_scanner:
                self.drop(arrival.event, "scanner")
            else:
                self.receive(table, arrival, now, screened=True)

    def receive(self, table: Readers, arrival: Arrival, now: float, screened: bool = False) -> None:
        """Handle a click or an impression as it comes."""
        event = arrival.event
        assert isinstance(event, Click | Impression)
        reader, key = table.reader(event.user_id), visit_key(event.user_id, event.visit_id or "")
        slate, cap = table.slate(key) if event.visit_id else None, self.settings.reader_cap
        if self._take_repeat(table, key, slate, arrival):
            return
        if slate and isinstance(event, Click):
            if slate.served.visit.mail and not screened:
                if not scanners.hold(table, key, arrival):
                    self.drop(event, "over_cap")
                return
            event.site = event.site or slate.served.visit.site
        if slate and slate.page and not event.user_id:  # all that is known of them
            apply(reader, Click(slate.page), slate.served.visit.arrival, cap)
        if (read := apply(reader, event, arrival.time, cap)) and isinstance(event, Click):
            self.read(reader, read, event.learn, not event.visit_id, now)
        if slate:
            self._match(slate, reader, arrival, now, waited=False)
            if isinstance(event, Click) and event.article_id not in slate.clicked:
                # It earned nothing, but a repeat of it must not count as another read.
                slate.clicked = [*slate.clicked[-MAX_REPORTED:], event.article_id]
            table.save_slate(key, pack(slate), slate.served.visit)
        elif event.visit_id:
            self._hold(table, key, reader, arrival)
        table.save(event.user_id, reader)

    def _take_repeat(
        self, table: Readers, key: bytes, slate: OpenSlate | None, arrival: Arrival
    ) -> bool:
        """Whether this event has come before. All that a repeat can add is reading time."""
        event, waiting = arrival.event, table.waiting(EARLY, key)
        assert isinstance(event, Click | Impression)
        if isinstance(event, Impression):
            event.timestamp = None
            if slate or all(other.event != event for other in waiting):
                return False
        elif not slate:
            if (longer := join_waiting(waiting, event)) is None:
                return False
            if longer:
                table.save_waiting(EARLY, key, waiting)
                return True
        elif event.article_id not in slate.clicked:
            return False
        elif arrival.time - slate.served.visit.arrival > self.window(slate):
            self.drop(event, "late" if event.dwell_ms else "duplicate")
            return True
        elif self._dwell(slate, event):
            table.save_slate(key, pack(slate), slate.served.visit)
            return True
        self.drop(event, "duplicate")
        return True

    def window(self, slate: OpenSlate) -> float:
        return slate.served.visit.window or self.settings.attribution_window

    def _dwell(self, slate: OpenSlate, click: Click) -> bool:
        """Returns whether the click's reading time grew."""
        if dwelt := lengthen(slate, click):
            self.emit(dwelt)
            if dwelt.before_ms < self._reward.chosen_ms <= dwelt.ms:
                self._choose(slate, click.article_id)
        return bool(dwelt)

    def _choose(self, slate: OpenSlate, article_id: str) -> None:
        if self._hybrid and article_id not in slate.chosen:
            slate.chosen.append(article_id)
            if choice := _choice(slate, article_id):
                self.emit(choice)

    def _hold(self, table: Readers, key: bytes, reader: Reader, arrival: Arrival) -> None:
        """Keep an event until its visit comes."""
        event, waiting = arrival.event, table.waiting(EARLY, key)
        assert isinstance(event, Click | Impression)
        held = sum(_size(a.event) for a in [*waiting, arrival])
        too_many = held > MAX_REPORTED or len(waiting) >= MAX_WAITING
        cap = self.settings.reader_cap
        if too_many or not (
            reader.spend_on_click(event.article_id, cap)
            if isinstance(event, Click)
            else reader.spend(WAITING_COST, cap)
        ):
            self.drop(event, "over_cap")
        else:
            table.save_waiting(EARLY, key, [*waiting, arrival])

    def open_late(
        self, table: Readers, key: bytes, slate: OpenSlate, reader: Reader, new: bool, now: float
    ) -> None:
        """Log and keep a slate that events are waiting for. `new` is for one ranked just now."""
        early, visit, slots = table.waiting(EARLY, key), slate.served.visit, slate.served.slots
        table.save_waiting(EARLY, key, [])
        times = [visit.arrival]
        for arrival in early:
            if isinstance(arrival.event, Click):
                first_reads = dict(reader.reads_since(arrival.time - SAME_READ))
                times += arrival.time, first_reads.get(arrival.event.article_id, arrival.time)
        if times[1:]:
            slate.shown_by = min(times)
            if new and slots.rows:
                positions = {name: place for place, name in enumerate(slots.article_ids, 1)}
                slots.rows = rows_as_of(self.indexer, slate, reader, positions, len(positions), now)
        self.emit(slate.served)
        for arrival in early:
            self._match(slate, reader, arrival, now, waited=True)
        table.save_slate(key, pack(slate), visit)

    def _match(
        self, slate: OpenSlate, reader: Reader, arrival: Arrival, now: float, waited: bool
    ) -> None:
        """Apply an event that is not a repeat to its slate."""
        event, visit = arrival.event, slate.served.visit
        assert isinstance(event, Click | Impression)
        if abs(arrival.time - visit.arrival) > self.window(slate):
            self.drop(event, "late" if arrival.time > visit.arrival else "unmatched")
            return
        if isinstance(event, Impression):
            if visit.shown:  # all its slots have counted already
                self.drop(event, "not_expected")
            else:
                positions = event.slots or range(1, len(event.article_ids) + 1)
                seen = dict(zip(event.article_ids, positions, strict=True))
                self._report(slate, reader, seen, event.policy, now)
        elif not (event.learn or visit.unlearned or _admitted(visit, event.article_id)):
            self.drop(event, "address_cap")
        elif not (
            waited  # and was charged for then
            or visit.unlearned
            or reader.spend_on_click(event.article_id, self.settings.reader_cap)
        ):
            self.drop(event, "over_cap")
        else:
            self._click(slate, reader, event, arrival.time, now)

    def _click(
        self, slate: OpenSlate, reader: Reader, click: Click, time: float, now: float
    ) -> None:
        article_id, visit, served = click.article_id, slate.served.visit, slate.served.slots
        if visit.mail and not slate.reports:  # so it has been opened
            places = {name: place for place, name in enumerate(served.article_ids, 1)}
            self._report(slate, reader, places, None, now)
        if not visit.shown and not any(article_id in r.slots.article_ids for r in slate.reports):
            ours = article_id in served.article_ids
            position = served.article_ids.index(article_id) + 1 if ours else 1
            self._report(slate, reader, {article_id: position}, None, now, implied=True)
        for report in slate.seen():
            if article_id in (ids := report.slots.article_ids):
                slot = report.slots.take([ids.index(article_id)])
                self.emit(Clicked(visit, slot, report.implied, time))
                # Where no reading time comes, to wait for one would leave the network untrained.
                timed = click.dwell_ms or self.indexer.snapshot.shared.reading_times.arrive
                if not self._reward.chosen_ms or not timed:
                    self._choose(slate, article_id)
                slate.clicked.append(article_id)
                slate.dwell[article_id] = 0
                self._dwell(slate, click)
                if click.user_id:
                    self._touch(reader, visit, click, time)
                return
        self.drop(click, "unmatched")

    def _touch(self, reader: Reader, visit: VisitRecord, click: Click, time: float) -> None:
        happened = min(max(click.timestamp or time, visit.arrival), time)
        capped = [click.article_id] if click.article_id in (visit.capped or ()) else None
        touch = Touch(msgspec.structs.replace(visit, capped=capped), click.article_id, happened)
        apply(reader, Touched.of(touch, self.settings), time, self.settings.reader_cap)
        self._credit(reader)
        # A later slate may be someone else's, on a shared device.
        if reader.joined_to and click.user_id and visit.arrival <= reader.joined_at:
            packed = conversions.with_touch(b"", touch, happened)
            late = Merge(reader.joined_to, click.user_id, [], touches=packed)
            self.messages.append(Arrival(late, time))

    def _report(
        self,
        slate: OpenSlate,
        reader: Reader,
        positions: dict[str, int],
        policy: str | None,
        now: float,
        implied: bool = False,
    ) -> None:
        """Count as shown those of these articles that have not been reported for this visit."""
        visit, served = slate.served.visit, slate.served.slots
        for report in slate.reports:
            slots = report.slots
            if report.implied and (position := positions.get(slots.article_ids[0])):
                report.implied, slots.positions = False, [position]
                slots.policy = policy or slots.policy
                self.emit(Relabelled(visit, slots))
        reported = {i for report in slate.reports for i in report.slots.article_ids}
        new, room = [i for i in positions if i not in reported], MAX_REPORTED - len(reported)
        served_ids = set(served.article_ids)
        ours = _as_shown(served, [i for i in new[:room] if i in served_ids], positions)
        others = [i for i in new[:room] if i not in served_ids]
        theirs, unknown = None, "unknown_article" if visit.capped is None else "not_expected"
        if others and visit.capped is None:  # or a page could have any story passed over
            theirs = self._chosen_elsewhere(slate, reader, others, positions, now)
        for cause, count in (
            ("duplicate", len(positions) - len(new)),
            ("over_cap", len(new[room:])),
            (unknown, len(others) - (len(theirs.article_ids) if theirs else 0)),
        ):
            if count:
                self.emit(Dropped("impression", cause, count))
        if parts := [slots for slots in (ours, theirs) if slots]:
            for slots in parts:
                slots.policy = policy or slots.policy
                self.emit(Shown(visit, slots, implied))
                slate.reports.append(Report(slots, implied))
            if visit.unlearned != "preview" and not visit.mail:
                ids = [article_id for slots in parts for article_id in slots.article_ids]
                apply(reader, Seen(hash_ids(ids).tobytes()), now, self.settings.reader_cap)

    def _chosen_elsewhere(
        self,
        slate: OpenSlate,
        reader: Reader,
        article_ids: list[str],
        positions: dict[str, int],
        now: float,
    ) -> Slots | None:
        """Slots for those of another system's articles that the catalog knows."""
        entries = self.indexer.catalog.entries
        known = {i: positions[i] for i in article_ids if i in entries and entries[i].state.article}
        if not known:
            return None
        rows = b""
        if slate.served.visit.teaches:
            rows = rows_as_of(self.indexer, slate, reader, known, len(positions), now)
        model, unknown = self.indexer.model.id, np.full(len(known), np.nan, np.float32).tobytes()
        places = list(known.values())
        return Slots(model, OTHER, list(known), bytes(len(known)), unknown, rows, COLUMNS, places)


def _admitted(visit: VisitRecord, article_id: str) -> bool:
    """A slot that counted against its address keeps its click, or its click rate would fall."""
    return visit.capped is not None and article_id not in visit.capped


def _as_shown(served: Slots, article_ids: list[str], positions: dict[str, int]) -> Slots | None:
    """These articles of our own slate, in the positions that the page really gave them."""
    if not article_ids:
        return None
    slots = served.take([served.article_ids.index(article_id) for article_id in article_ids])
    places = [positions[article_id] for article_id in article_ids]
    if rows := current_rows(slots.rows, slots.columns):
        _, x, z = unpack_rows(rows)
        rows = slot_rows(
            x[0].astype("f"), z.astype("f"), np.array(places), len(positions)
        ).tobytes()
    return msgspec.structs.replace(slots, rows=rows, columns=COLUMNS, positions=places)


def _choice(slate: OpenSlate, article_id: str) -> Choice | None:
    """A click beside the other slots that were seen and not clicked, if there were any."""
    chosen, others = b"", []
    for report in slate.seen():
        slots = report.slots
        rows = current_rows(slots.rows, slots.columns)
        for i, (name, reason) in enumerate(zip(slots.article_ids, slots.reasons, strict=True)):
            fair = reason != PINNED and name not in (slate.served.visit.capped or ())
            if fair and (name == article_id or name not in slate.clicked):
                row = rows[i * ROW_BYTES : (i + 1) * ROW_BYTES]
                if name == article_id:
                    chosen = row
                else:
                    others.append(row)
    if not chosen or not others:
        return None
    return Choice(b"".join([chosen, *others[:MAX_RIVALS]]), COLUMNS)
