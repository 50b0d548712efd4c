"""Turns logged visits into the batches that the network trains on."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.datasets.records import LoggedVisit
from streamrec.nrms.readers import Vectors


class TrainingBatch(NamedTuple):
    """Distinct titles, and rows of them. Column 0 of `candidates` is the clicked article."""

    titles: list[str]
    histories: NDArray[np.int64]  # [B, at most `history`], -1 for padding
    candidates: NDArray[np.int64]  # [B, 1 + K]
    lifts: Vectors  # [B, 1 + K]: the candidates' popularity at the time


class Examples:
    """The visits that can teach or test a ranking: those with a history, a click and a non-click.

    An article with no entry in `titles` counts as absent, as it would in the live catalog.
    `lifts` has `click_lifts` for each visit.
    """

    def __init__(
        self,
        visits: Sequence[LoggedVisit],
        lifts: Sequence[Vectors],
        titles: Mapping[str, str],
        history: int,
    ) -> None:
        self._titles = titles
        self._history = history
        usable = [n for n, v in enumerate(visits) if all(self.outcomes(v)) and self.history(v)]
        self.visits = [visits[n] for n in usable]
        self._lifts = [lifts[n] for n in usable]
        # One example for each click: its visit, and which of that visit's clicks it is.
        clicks = (
            (row, click)
            for row, visit in enumerate(self.visits)
            for click in range(sum(article in titles for article in visit.clicked))
        )
        self._clicks = np.fromiter(clicks, np.dtype((np.int32, 2)))

    def __len__(self) -> int:
        return len(self._clicks)

    def history(self, visit: LoggedVisit) -> list[str]:
        """The newest titles read, oldest first. The page being read is one, as it is live."""
        read = visit.history
        if visit.article_id is not None and visit.article_id not in read[-1:]:
            read = (*read, visit.article_id)
        return [self._titles[a] for a in read if a in self._titles][-self._history :]

    def outcomes(self, visit: LoggedVisit) -> tuple[list[int], list[int]]:
        """The places of the clicked and of the unclicked candidates that have titles."""
        sides: tuple[list[int], list[int]] = [], []
        for place, article in enumerate(visit.candidates):
            if article in self._titles:
                sides[article not in visit.clicked].append(place)
        return sides

    def candidates(self, row: int, places: list[int]) -> tuple[list[str], Vectors]:
        """The titles and the click lifts at these places of visit number `row`."""
        articles = self.visits[row].candidates
        return [self._titles[articles[place]] for place in places], self._lifts[row][places]

    def titles(self) -> list[str]:
        """Every distinct title in use, in order of first appearance."""
        seen: dict[str, None] = {}
        for visit in self.visits:
            shown = (self._titles[a] for a in visit.candidates if a in self._titles)
            seen.update(dict.fromkeys([*self.history(visit), *shown]))
        return list(seen)

    def steps(self, batch_size: int, rng: np.random.Generator) -> list[NDArray[np.int64]]:
        order = rng.permutation(len(self))
        return [order[start : start + batch_size] for start in range(0, len(order), batch_size)]

    def batch(
        self, examples: NDArray[np.int64], negatives: int, rng: np.random.Generator
    ) -> TrainingBatch:
        """Give each click `negatives` unclicked articles from its visit, repeated if too few."""
        rows: dict[str, int] = {}
        histories = np.full((len(examples), self._history), -1)
        candidates = np.empty((len(examples), 1 + negatives), np.int64)
        lifts = np.empty(candidates.shape, np.float32)
        for i, (visit, click) in enumerate(self._clicks[examples]):
            read = self.history(self.visits[visit])
            clicked, unclicked = self.outcomes(self.visits[visit])
            drawn = np.resize(rng.permutation(len(unclicked)), negatives)
            shown, lifts[i] = self.candidates(
                visit, [clicked[click], *(unclicked[j] for j in drawn)]
            )
            histories[i, : len(read)] = [rows.setdefault(title, len(rows)) for title in read]
            candidates[i] = [rows.setdefault(title, len(rows)) for title in shown]
        return TrainingBatch(
            list(rows), histories[:, (histories >= 0).any(axis=0)], candidates, lifts
        )
