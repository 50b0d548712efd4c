"""Turns what readers read, wherever they found it, into batches and into visits to validate on.

Each read is predicted from those before it, against what other readers read at about that time. So
a story's popularity is the same on both sides, and the network can only gain by knowing the reader.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from streamrec.datasets.records import LoggedVisit, Reading
from streamrec.nrms.examples import TrainingBatch

_RUN = 16  # reads that are predicted together, so that their titles are encoded once
_RIVALS, _VALIDATION_RIVALS = 31, 9
_MOST_VALIDATED = 5000
_NEARBY = 200  # reads on each side, from which a validation visit's rivals are drawn


def readings_of(
    timed: Sequence[Reading], visits: Iterable[LoggedVisit], most: int
) -> list[Reading]:
    """The timed ones, and each other reader's newest `most` reads, dated by their first visit."""
    known, found = {reading.user_id for reading in timed}, dict[str, dict[str, float]]()
    for visit in visits:
        if visit.user_id and visit.user_id not in known:
            reads = found.setdefault(visit.user_id, {})
            for article_id in visit.history[-most:]:
                reads.setdefault(article_id, visit.time)
    untimed = (Reading(user, tuple(reads), tuple(reads.values())) for user, reads in found.items())
    return [*timed, *untimed]


def _titled(reading: Reading, titles: Mapping[str, str]) -> dict[str, float]:
    """When each article that has a title was first read."""
    reads: dict[str, float] = {}
    for article_id, time in zip(reading.articles, reading.times, strict=True):
        if article_id in titles:
            reads.setdefault(article_id, time)
    return reads


class Sequences:
    """The reads from `start` and before `end` that follow another, in runs of one reader's."""

    def __init__(
        self,
        readings: Iterable[Reading],
        titles: Mapping[str, str],
        start: float = -math.inf,
        end: float = math.inf,
    ) -> None:
        runs = []
        for reading in readings:
            reads = _titled(reading, titles)
            names, times = [titles[name] for name in reads], list(reads.values())
            wanted = [n for n in range(1, len(times)) if start <= times[n] < end]
            for first in wanted[::_RUN]:
                last, lead = min(first + _RUN, wanted[-1] + 1), min(first, _RUN // 2)
                runs.append((times[first], lead, names[first - lead : last]))
        self._runs = [run[1:] for run in sorted(runs, key=lambda run: run[0])]

    def __len__(self) -> int:
        return sum(len(titles) - lead for lead, titles in self._runs)

    def titles(self) -> list[str]:
        return list(dict.fromkeys(title for _, titles in self._runs for title in titles))

    def steps(self, batch_size: int, rng: np.random.Generator) -> list[NDArray[np.int64]]:
        """Groups of runs from about one time. A run costs about as much as two clicks."""
        size = max(2, batch_size // 2)
        order = np.argsort(np.arange(len(self._runs)) + rng.uniform(0, 4 * size, len(self._runs)))
        return np.array_split(order, max(1, len(order) // size)) if len(order) > 1 else []

    def batch(self, runs: NDArray[np.int64], _: int, rng: np.random.Generator) -> TrainingBatch:
        rows: dict[str, int] = {}
        histories, targets, owners = [], [], []
        for run in runs.tolist():
            lead, titles = self._runs[run]
            numbers = [rows.setdefault(title, len(rows)) for title in titles]
            for place in range(lead, len(numbers)):
                histories.append(numbers[:place])
                targets.append(numbers[place])
                owners.append(run)
        longest, read, owner = max(map(len, histories)), np.array(targets), np.array(owners)
        padded = np.array([history + [-1] * (longest - len(history)) for history in histories])
        rivals = rng.integers(len(read), size=(len(read), _RIVALS))
        unfair = (owner[rivals] == owner[:, None]) | (read[rivals] == read[:, None])
        lifts = np.pad(unfair * np.float32(-1e4), [(0, 0), (1, 0)])
        return TrainingBatch(list(rows), padded, np.column_stack([read, read[rivals]]), lifts)


def as_visits(
    readings: Iterable[Reading], titles: Mapping[str, str], start: float, end: float
) -> list[LoggedVisit]:
    """Some of this period's reads, each as a click among articles that others read just then."""
    reads = []
    for reading in readings:
        names = tuple(times := _titled(reading, titles))
        found = ((times[name], reading.user_id, names, n) for n, name in enumerate(names))
        reads += [read for read in found if start <= read[0] < end]
    reads.sort(key=lambda read: read[:2])
    followers = [place for place, read in enumerate(reads) if read[3]]
    rng, visits = np.random.default_rng(0), []
    for place in followers[:: 1 + len(followers) // _MOST_VALIDATED]:
        time, user_id, names, n = reads[place]
        nearby = range(max(0, place - _NEARBY), min(place + _NEARBY, len(reads)))
        drawn = (reads[other] for other in rng.choice(nearby, 2 * _VALIDATION_RIVALS))
        rivals = [*dict.fromkeys(its[k] for _, _, its, k in drawn if its[k] not in names)]
        shown = (names[n], *rivals[:_VALIDATION_RIVALS])
        visits.append(LoggedVisit("", user_id, time, names[:n], shown, shown[:1]))
    return visits
