import numba
import numpy as np
import pytest

from streamrec.catalog.vectors import VectorStore
from streamrec.simd import QUERIES, products


@numba.njit
def products_of(codes, row, queries):
    return products(codes, row, queries)


@pytest.mark.parametrize("dim", [1, 16, 50, 128, 300])
def test_products_are_exact_for_a_model_of_any_width(dim):
    rng, store, rows = np.random.default_rng(dim), VectorStore(dim), np.zeros(9, np.int64)
    for number in range(len(rows)):
        rows[number] = store.add(rng.normal(size=dim).astype(np.float16).tobytes(), rows)
    codes = store.rows.codes
    queries = rng.integers(-4096, 4097, (QUERIES, codes.shape[1]), np.int16)
    for row in rows:
        wanted = queries[:, :dim].astype(int) @ codes[row, :dim]
        assert products_of(codes, row, queries) == tuple(wanted)
