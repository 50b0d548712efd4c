"""Rebuilds visits from the service's outcomes, and writes them as a MIND folder, with the reads."""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from streamrec.catalog.catalog import Catalog
from streamrec.datasets.readings import READS, gathered, write_reads
from streamrec.datasets.records import LoggedVisit, Reading
from streamrec.readers.partition import Readers
from streamrec.readers.reader import MAX_HISTORY
from streamrec.state.labels import PINNED
from streamrec.state.outcomes import (
    Clicked,
    Erased,
    Outcome,
    Read,
    Served,
    Shown,
    Slots,
    VisitRecord,
)
from streamrec.times import format_time

FILES = ("news.tsv", "behaviors.tsv", READS)


@dataclass(slots=True)
class _Visit:
    reads_before: int  # how many of the reader's reads were logged before the slate
    shown: list[str]
    clicked: tuple[str, ...] = ()


@dataclass(slots=True)
class _Trail:
    """What the log holds of one reader, or of all anonymous ones."""

    reads: list[tuple[float, str]] = field(default_factory=list)
    visits: dict[tuple[float, str], _Visit] = field(default_factory=dict)  # by arrival and id


class Exporter:
    """Give `add` every outcome in the log's order, then take the `readings` and the `visits`.

    `stored` must have been read before the outcomes were. Then any read in it that the log lacks
    is older than the log, and cannot be from a visit's future. `leaving` are readers whose erasure
    is still queued.
    """

    def __init__(
        self,
        stored: Readers,
        leaving: Iterable[str] = (),
        since: float = -math.inf,
        until: float = math.inf,
    ) -> None:
        self._stored, self._leaving, self._since, self._until = stored, set(leaving), since, until
        self._trails: dict[str | None, _Trail] = {}
        self._erased: set[str] = set()
        self.left_out: Counter[str] = Counter()  # visits, by cause

    def add(self, outcome: Outcome) -> None:
        if isinstance(outcome, Erased):
            self.left_out["erased"] += len(self._trails.pop(outcome.user_id, _Trail()).visits)
            self._erased.add(outcome.user_id)
        elif isinstance(outcome, Read):
            if outcome.user_id and not self._is_erased(outcome.user_id, outcome.time):
                read = outcome.time, sys.intern(outcome.article_id)
                self._trail(outcome.user_id).reads.append(read)
        elif isinstance(outcome, Served):
            self._open(outcome.visit, outcome.slots)
        elif isinstance(outcome, Shown | Clicked):
            record, trail = outcome.visit, self._trails.get(outcome.visit.user_id)
            if trail and (visit := trail.visits.get((record.arrival, record.visit_id))):
                if isinstance(outcome, Shown):
                    visit.shown += _unpinned(outcome.slots)
                else:
                    visit.clicked += tuple(_unpinned(outcome.slots))

    def _is_erased(self, user_id: str | None, time: float) -> bool:
        return user_id in self._leaving or self._stored.is_erased(user_id, time)

    def _trail(self, user_id: str | None) -> _Trail:
        if user_id not in self._trails:
            self._trails[user_id] = _Trail()
        return self._trails[user_id]

    def _open(self, record: VisitRecord, slots: Slots) -> None:
        if not self._since <= record.arrival < self._until:
            return
        if not record.teaches or self._is_erased(record.user_id, record.arrival):
            self.left_out[record.unlearned or ("mail" if record.mail else "erased")] += 1
            return
        trail = self._trail(record.user_id)
        visit = _Visit(len(trail.reads), _unpinned(slots) if record.shown else [])
        trail.visits[record.arrival, record.visit_id] = visit

    def readings(self) -> list[Reading]:
        return gathered(
            (user_id or "", article_id, time)
            for user_id, trail in self._trails.items()
            for time, article_id in trail.reads
            if self._since <= time < self._until
        )

    def visits(self) -> list[LoggedVisit]:
        """In time order. Takes them out of the exporter."""
        visits: list[LoggedVisit] = []
        while self._trails:
            visits += self._with_histories(*self._trails.popitem())
        return sorted(visits, key=lambda visit: (visit.time, visit.visit_id))

    def _with_histories(self, user_id: str | None, trail: _Trail) -> Iterator[LoggedVisit]:
        stored = [] if user_id in self._erased else self._stored.reader(user_id).reads()
        logged = {article_id for _, article_id in trail.reads}
        history = dict.fromkeys(sys.intern(read) for read in stored if read not in logged)
        # By time; within one millisecond, by the order in which the ranker took them.
        reads = [(time, place, read) for place, (time, read) in enumerate(trail.reads)]
        reads.sort(reverse=True)
        latest = tuple(history)
        for (arrival, visit_id), visit in sorted(trail.visits.items(), key=lambda pair: pair[0]):
            waiting = len(reads)
            while reads and reads[-1][:2] < (arrival, visit.reads_before):
                read = reads.pop()[2]
                history.pop(read, None)
                history[read] = None
                if len(history) > MAX_HISTORY:
                    del history[next(iter(history))]
            if len(reads) < waiting:
                latest = tuple(history)
            if not visit.shown:
                self.left_out["nothing_shown"] += 1
                continue
            # A click can be stamped before its own visit, and would then give the label away.
            leaks = any(article_id in history for article_id in visit.clicked)
            known = tuple(a for a in latest if a not in visit.clicked) if leaks else latest
            yield LoggedVisit(visit_id, user_id, arrival, known, tuple(visit.shown), visit.clicked)


def _unpinned(slots: Slots) -> list[str]:
    pairs = zip(slots.article_ids, slots.reasons, strict=True)
    return [sys.intern(article_id) for article_id, reason in pairs if reason != PINNED]


def write_mind(
    folder: Path, visits: list[LoggedVisit], catalog: Catalog, readings: Sequence[Reading] = ()
) -> tuple[int, int]:
    """Replace the folder's files, once all are complete.

    Returns how many articles have a title, and how many have none because they were retracted or
    have left the catalog.
    """
    ids = {article_id for visit in visits for article_id in visit.history + visit.candidates}
    ids.update(*(reading.articles for reading in readings))
    names = {article_id: quote(article_id, safe="") for article_id in sorted(ids)}
    news = []
    for article_id, name in names.items():
        entry = catalog.entries.get(article_id)
        if entry and (article := entry.state.article) and not entry.state.retracted:
            section, title = _field(article.section or ""), _field(entry.title)
            news.append(f"{name}\t{section}\t\t{title}\t\t\t[]\t[]\n")

    def row(visit: LoggedVisit) -> str:
        fields = (
            quote(visit.visit_id, safe=""),
            quote(visit.user_id or "", safe=""),
            format_time(visit.time),
            " ".join(map(names.__getitem__, visit.history)),
            " ".join(f"{names[a]}-{a in visit.clicked:d}" for a in visit.candidates),
        )
        return "\t".join(fields) + "\n"

    folder.mkdir(parents=True, exist_ok=True)
    partials = [folder / f".{name}.partial" for name in FILES]
    try:
        for partial, lines in zip(partials[:2], (news, map(row, visits)), strict=True):
            with partial.open("w", encoding="utf-8", newline="") as file:
                file.writelines(lines)
        write_reads(partials[2], readings)
        for partial, name in zip(partials, FILES, strict=True):
            partial.replace(folder / name)
    finally:
        for partial in partials:
            partial.unlink(missing_ok=True)
    return len(news), len(ids) - len(news)


def _field(text: str) -> str:
    """One line with no tab. Readers take a field in quotes as quoted, so such a one is quoted."""
    text = " ".join(text.replace("\0", " ").split())
    if text.startswith('"') and text.endswith('"'):
        return '"' + text.replace('"', '""') + '"'
    return text
