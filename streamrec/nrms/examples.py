"""Turns logged visits into the batches that the network trains on."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray


class Visit(Protocol):
    """The part of a logged visit that training reads."""

    @property
    def history(self) -> Sequence[str]: ...
    @property
    def article_id(self) -> str | None: ...
    @property
    def candidates(self) -> Sequence[str]: ...
    @property
    def clicked(self) -> Sequence[str]: ...


class Batch(NamedTuple):
    """Distinct titles, and rows of them. Column 0 of `candidates` is the clicked article."""

    titles: list[str]
    histories: NDArray[np.int64]  # [B, at most `history`], -1 for padding
    candidates: NDArray[np.int64]  # [B, 1 + K]


class Examples:
    """The visits that can teach or test a ranking: those with a history, a click and a non-click.

    An article with no entry in `titles` counts as absent, as it would in the live catalog.
    """

    def __init__(self, visits: Sequence[Visit], titles: Mapping[str, str], history: int) -> None:
        self._titles = titles
        self._history = history
        self.visits = [v for v in visits if all(self.outcomes(v)) and self.history(v)]
        # One example for each click: its visit, and which of that visit's clicks it is.
        clicks = (
            (row, click)
            for row, visit in enumerate(self.visits)
            for click in range(sum(article in titles for article in visit.clicked))
        )
        self._clicks = np.fromiter(clicks, np.dtype((np.int32, 2)))

    def __len__(self) -> int:
        return len(self._clicks)

    def history(self, visit: Visit) -> list[str]:
        """The newest titles read, oldest first. The page being read is one, as it is live."""
        read = visit.history
        if visit.article_id is not None and visit.article_id not in read[-1:]:
            read = (*read, visit.article_id)
        return [self._titles[a] for a in read if a in self._titles][-self._history :]

    def outcomes(self, visit: Visit) -> tuple[list[str], list[str]]:
        """The clicked and the unclicked titles."""
        titles, clicked = self._titles, visit.clicked
        return (
            [titles[a] for a in clicked if a in titles],
            [titles[a] for a in visit.candidates if a in titles and a not in clicked],
        )

    def titles(self) -> list[str]:
        """Every distinct title in use, in order of first appearance."""
        seen: dict[str, None] = {}
        for visit in self.visits:
            for titles in (self.history(visit), *self.outcomes(visit)):
                seen.update(dict.fromkeys(titles))
        return list(seen)

    def batch(self, examples: NDArray[np.int64], negatives: int, rng: np.random.Generator) -> Batch:
        """Give each click `negatives` unclicked articles from its visit, repeated if too few."""
        rows: dict[str, int] = {}
        histories = np.full((len(examples), self._history), -1)
        candidates = np.empty((len(examples), 1 + negatives), np.int64)
        for i, (visit, click) in enumerate(self._clicks[examples]):
            read = self.history(self.visits[visit])
            clicked, unclicked = self.outcomes(self.visits[visit])
            drawn = np.resize(rng.permutation(len(unclicked)), negatives)
            shown = [clicked[click], *(unclicked[j] for j in drawn)]
            histories[i, : len(read)] = [rows.setdefault(title, len(rows)) for title in read]
            candidates[i] = [rows.setdefault(title, len(rows)) for title in shown]
        return Batch(list(rows), histories[:, (histories >= 0).any(axis=0)], candidates)
