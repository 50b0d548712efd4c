"""The articles' vectors. A row never changes once it is written, so indexes share them uncopied."""

from typing import NamedTuple

import numpy as np

from streamrec.arrays import Array


class Vectors(NamedTuple):
    """Row 0 is zero, for an article that has no vector."""

    exact: Array  # float32
    codes: Array  # int8, so that a whole pool's stay in the cache; padded to an even length
    scales: Array  # a vector is about its codes times its scale
    lengths: Array  # never zero


class VectorStore:
    def __init__(self, dim: int) -> None:
        self.dim, self._used = dim, 1
        exact, codes = np.zeros((1, dim), np.float32), np.zeros((1, dim + dim % 2), np.int8)
        self.rows = Vectors(exact, codes, *np.ones((2, 1), np.float32))

    def add(self, stored: bytes, in_use: Array) -> int:
        """The row of a new float16 vector. To make room, the rows `in_use` may be renumbered."""
        if self._used == len(self.rows.exact):
            kept = np.union1d(in_use, [0])
            in_use[:], self._used = np.searchsorted(kept, in_use), len(kept)
            with_room = np.pad(kept, (0, len(kept) // 2 + 1))
            self.rows = Vectors(*(part.take(with_room, axis=0) for part in self.rows))
        vector, row = np.frombuffer(stored, np.float16).astype(np.float32), self._used
        self.rows.scales[row] = scale = np.abs(vector).max() / 127 + 1e-12
        self.rows.exact[row], self.rows.codes[row, : self.dim] = vector, np.rint(vector / scale)
        self.rows.lengths[row] = np.sqrt(vector @ vector) + 1e-9
        self._used += 1
        return row
