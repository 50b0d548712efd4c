"""The user encoder for serving: `network.Block` again, in numpy."""

from collections.abc import Mapping

import numba
import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]


class ReaderEncoder:
    """Turns histories into user vectors with the `reader.*` entries of a model's weights."""

    def __init__(
        self, weights: Mapping[str, Vectors], heads: int, residual: bool, article_scale: float
    ) -> None:
        own = {k.removeprefix("reader."): v for k, v in weights.items() if k.startswith("reader.")}
        self._is_mean = residual and not (own and (own["value.weight"].any() or own["q"].any()))
        if self._is_mean:
            return
        self._heads = heads
        self._residual = residual
        query = own["query.weight"] * (len(own["query.weight"]) // heads) ** -0.5
        self._project = np.vstack([query, own["key.weight"], own["value.weight"]]).T.copy()
        self._article_scale = np.float32(article_scale)
        self._additive = own["additive.weight"].T.copy()
        self._bias = own["additive.bias"]
        self._q = own["q"]

    def encode(self, vectors: Vectors, rows: NDArray[np.int32]) -> Vectors:
        """[N, D] article vectors and [B, L] rows of them, negative for padding, give [B, D]."""
        vectors = np.ascontiguousarray(vectors, np.float32)
        rows = np.ascontiguousarray(rows, np.int32)
        readers = np.zeros((len(rows), vectors.shape[1]), np.float32)
        if self._is_mean:
            _mean_pool(vectors, rows, readers)
        else:
            for reader, history in zip(readers, rows, strict=True):
                if len(read := history[history >= 0]):
                    reader[:] = self._attend(vectors[read] / self._article_scale)  # as trained
        return readers

    def _attend(self, e: Vectors) -> Vectors:
        """u [D], from one history's article vectors [L, D]."""
        projected = (e @ self._project).reshape(len(e), 3, self._heads, -1)
        query, key, value = projected.transpose(1, 2, 0, 3)  # each [H, L, D / H]
        a = _softmax(query @ key.swapaxes(1, 2))  # [H, L, L]
        h = (a @ value).swapaxes(0, 1).reshape(e.shape)
        if self._residual:
            h += e
        return _softmax(np.tanh(h @ self._additive + self._bias) @ self._q) @ h


def _softmax(logits: Vectors) -> Vectors:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


@numba.njit(cache=True)
def _mean_pool(vectors: Vectors, rows: NDArray[np.int32], out: Vectors) -> None:
    for reader in range(len(rows)):
        total = out[reader]
        count = 0
        for row in rows[reader]:
            if row >= len(vectors):
                raise IndexError("a history points past the last article vector")
            if row >= 0:
                count += 1
                vector = vectors[row]
                for d in range(len(total)):
                    total[d] += vector[d]
        if count:
            for d in range(len(total)):
                total[d] /= np.float32(count)
