"""The products of an 8-bit vector with several 16-bit ones, in one pass over it.

It is written in LLVM's portable vector types. From a plain loop, LLVM makes code that is nearly
three times slower.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamrec.arrays import Array, inlined

QUERIES = 5
LANES = 16  # a vector's length must be a multiple of this


@inlined
def products(codes: Array, row: int, queries: Array) -> Any:
    """`queries @ codes[row]` as a tuple, where `queries` has QUERIES rows."""
    return _products(codes, row, queries)


def _pairs_added(code: Any, *vectors: Any) -> Any:
    """The sums of neighbours, in one vector or two. After a product, it is one instruction."""
    size = sum(vector.type.count for vector in vectors)
    places = ir.VectorType(ir.IntType(32), size // 2)
    halves = (places(list(range(start, size, 2))) for start in (0, 1))
    return code.add(*(code.shuffle_vector(vectors[0], vectors[-1], half) for half in halves))


@intrinsic
def _products(_: Any, codes: Any, row: Any, queries: Any) -> Any:
    assert codes.layout == queries.layout == "C"
    result = types.UniTuple(types.int32, QUERIES)

    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        stored = context.make_array(codes)(context, code, arguments[0])
        asked = context.make_array(queries)(context, code, arguments[2])
        width = code.extract_value(stored.shape, 1)
        number, zero = width.type, ir.VectorType(ir.IntType(32), LANES // 2)(None)

        def load(array: Any, row: Any, column: Any) -> Any:
            place = code.gep(array.data, [code.add(code.mul(row, width), column)])
            lanes = code.bitcast(place, ir.VectorType(place.type.pointee, LANES).as_pointer())
            return code.sext(code.load(lanes, align=1), ir.VectorType(ir.IntType(32), LANES))

        sums = [cgutils.alloca_once_value(code, zero) for _ in range(QUERIES)]
        with cgutils.for_range_slice(code, number(0), width, number(LANES)) as (column, _):
            vector = load(stored, arguments[1], column)
            for k, total in enumerate(sums):
                terms = _pairs_added(code, code.mul(vector, load(asked, number(k), column)))
                code.store(code.add(code.load(total), terms), total)

        # Eight vectors of eight are folded into one, whose k-th entry is the k-th's sum.
        totals = [code.load(total) for total in sums] + [zero] * (8 - QUERIES)
        while len(totals) > 1:
            totals = [_pairs_added(code, *totals[k : k + 2]) for k in range(0, len(totals), 2)]
        each = [code.extract_element(totals[0], number(k)) for k in range(QUERIES)]
        return context.make_tuple(code, result, each)

    return result(codes, types.int64, queries), emit
