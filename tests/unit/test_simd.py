import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamrec.catalog.vectors import VectorStore
from streamrec.simd import QUERIES, in_blocks, matmul, products


@pytest.mark.parametrize("dim", [1, 16, 51, 128, 300])
@pytest.mark.parametrize("count", [0, 9, 32, 41])
def test_products_are_exact_for_a_model_of_any_width(dim, count):
    rng, store, rows = np.random.default_rng(dim), VectorStore(dim), np.zeros(count, np.int64)
    for number in range(count):
        rows[number] = store.add(rng.normal(size=dim).astype(np.float16).tobytes(), rows)
    codes, rows = store.rows.codes, rng.permutation(rows)
    queries = rng.integers(-4096, 4097, (QUERIES, codes.shape[1]), np.int16)
    exact = queries[:, :dim].astype(int) @ codes[rows, :dim].T
    for share in (1, 0.1):
        wanted = rng.random(count) < share
        found = products(queries, in_blocks(codes, rows), wanted.astype(np.uint8))
        assert_array_equal(found[:, :count][:, wanted], exact[:, wanted])


@pytest.mark.parametrize("rows", [0, 1, 6, 13])
@pytest.mark.parametrize(
    ("inner", "width"), [(0, 0), (0, 16), (7, 0), (4, 4), (5, 16), (34, 33), (128, 64)]
)
def test_matmul_is_numpys_for_shapes_that_do_not_fill_their_tiles(rows, inner, width):
    rng = np.random.default_rng(rows)
    left, right = (rng.random(shape, np.float32) for shape in ((rows, inner), (inner, width)))
    assert_allclose(matmul(left, right), left @ right, rtol=1e-5)
