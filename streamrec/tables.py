"""Numbers that are kept for each article, in the rows of one array."""

from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from streamrec.arrays import Array, grown
from streamrec.hashes import Hashed, find_all, hash_ids, hash_table


class Frozen(NamedTuple):
    """A copy of a table that kernels can search, and that never changes."""

    values: Array
    table: Array


class Table:
    """An array of one shape for each article. New ones are zero."""

    def __init__(self, *shape: int, dtype: type[np.generic] = np.float64) -> None:
        self.values, self._hashes = np.zeros((16, *shape), dtype), np.zeros(16, np.uint64)
        self.row_of: dict[str, int] = {}
        self.id_of: dict[int, str] = {}
        self._free: list[int] = []
        self._frozen: Frozen | None = None

    def find(self, ids: Sequence[str] | Hashed) -> Array:
        """The rows of these ids, or -1. Hashed ones are found in a kernel, which is far quicker."""
        if not isinstance(ids, Hashed):
            return np.fromiter(map(self.row_of.get, ids, repeat(-1)), np.int64, len(ids))
        rows = np.full(len(ids.hashes) + 1, -1)  # the last is for the rows that are not wanted
        rows[find_all(ids.table, self._hashes[: self._used])] = np.arange(self._used)
        return rows[:-1]

    @property
    def _used(self) -> int:
        return len(self.row_of) + len(self._free)

    def get(self, ids: Sequence[str] | Hashed) -> Array:
        """A copy of these ids' arrays, with zeros for those that are not here."""
        rows = self.find(ids)
        found = self.values.take(rows, axis=0)
        found[rows < 0] = 0
        return found

    def rows(self, ids: Sequence[str]) -> Array:
        """The rows of these ids, adding those that are new. This may replace `values`."""
        rows = self.find(ids)
        for place in np.flatnonzero(rows < 0).tolist():
            rows[place] = self._row(ids[place])
        return rows

    def _row(self, article_id: str) -> int:
        if (row := self.row_of.get(article_id)) is None:
            row = self._free.pop() if self._free else len(self.row_of)
            self.values, self._hashes = grown(self.values, row + 1), grown(self._hashes, row + 1)
            self._hashes[row] = hash_ids([article_id]).sum()
            self.row_of[article_id], self.id_of[row] = row, article_id
        return row

    def put(self, article_id: str, stored: bytes) -> None:
        """Set an article's array from its `tobytes()`."""
        row, self._frozen = self._row(article_id), None
        self.values[row] = np.frombuffer(stored).reshape(self.values.shape[1:])

    def remove(self, article_id: str) -> None:
        if (row := self.row_of.pop(article_id, None)) is not None:
            del self.id_of[row]
            self.values[row], self._hashes[row], self._frozen = 0, 0, None
            self._free.append(row)

    def copy(self) -> "Table":
        other = Table()
        other.values, other._hashes = self.values[: self._used + 1].copy(), self._hashes.copy()
        other.row_of, other.id_of = self.row_of.copy(), self.id_of.copy()
        other._free = self._free.copy()
        return other

    def frozen(self) -> Frozen:
        """The same one until the next `put` or `remove`."""
        used = self._used
        self._frozen = self._frozen or Frozen(
            self.values[:used].copy(), hash_table(self._hashes[:used])
        )
        return self._frozen

    def idle(self, horizon: float, limit: int) -> list[str]:
        """For rows that begin with a time: those not after `horizon`, and any over `limit`."""
        used = self.values[:, 0]
        if len(self.row_of) > limit:
            horizon = max(horizon, np.sort(used)[-limit - 1])
        return [self.id_of[row] for row in np.flatnonzero((used > 0) & (used <= horizon)).tolist()]
