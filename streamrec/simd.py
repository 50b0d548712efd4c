"""Two matrix products for kernels, each a tile at a time, with the tile's sums in registers.

The tiles are written in LLVM's portable vector types. From plain loops, LLVM keeps the sums in
memory, and its code is several times slower.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamrec.arrays import Array, kernel

LANES = 16  # a tile's columns
QUERIES = 5  # its rows in `products`
_ROWS = 6  # and in `matmul`

_INT = ir.IntType(32)


@kernel
def matmul(left: Array, right: Array) -> Array:
    """For small matrices in kernels, where numba's own needs SciPy."""
    width = right.shape[1]
    if width < LANES:
        narrow, right = right, np.zeros((len(right), LANES), right.dtype)
        for i in range(len(right)):
            for j in range(width):
                right[i, j] = narrow[i, j]
    product, last = np.empty((len(left), right.shape[1]), left.dtype), right.shape[1] - LANES
    for row in range(0, len(left), _ROWS):
        for column in range(0, width, LANES):  # the last tile overlaps the one before it
            _float_tile(left, right, product, row, min(column, last))
    return product[:, :width].copy() if width < LANES else product


def in_blocks(codes: Array, rows: Array) -> Array:
    """These rows of an int8 matrix, LANES to a block, with their entries interleaved in pairs."""
    pairs = codes.view(np.int16).take(np.pad(rows, (0, -len(rows) % LANES)), axis=0)
    return pairs.reshape(-1, LANES, pairs.shape[1]).transpose(0, 2, 1).copy().view(np.int8)


@kernel
def products(queries: Array, blocks: Array, wanted: Array) -> Array:
    """Of QUERIES int16 rows with the first rows `in_blocks`. A block with none `wanted` gives 0."""
    found = np.zeros((QUERIES, len(wanted) + -len(wanted) % LANES), np.int32)
    pairs = queries.view(np.int32)
    for start in range(0, len(wanted), LANES):
        for row in range(start, min(start + LANES, len(wanted))):
            if wanted[row]:
                _integer_tile(pairs, blocks, found, start // LANES)
                break
    return found


class _Emitter:
    """Reads and writes vectors in an intrinsic's first three arguments, which are arrays."""

    def __init__(self, context: Any, code: Any, signature: Any, arguments: Any) -> None:
        self._context, self._code, self._kinds = context, code, signature.args[:3]
        assert all(kind.layout == "C" for kind in self._kinds)
        given = zip(self._kinds, arguments, strict=False)
        self._arrays = [context.make_array(kind)(context, code, array) for kind, array in given]

    def size(self, array: int, axis: int) -> Any:
        return self._code.extract_value(self._arrays[array].shape, axis)

    def _pointer(self, array: int, index: Any, lanes: int) -> Any:
        where = self._kinds[array], self._arrays[array], index
        first = cgutils.get_item_pointer(self._context, self._code, *where)
        return self._code.bitcast(first, ir.VectorType(first.type.pointee, lanes).as_pointer())

    def load(self, array: int, *index: Any, lanes: int = LANES) -> Any:
        return self._code.load(self._pointer(array, index, lanes), align=1)

    def repeated(self, array: int, *index: Any) -> Any:
        """One entry in every lane."""
        one = self.load(array, *index, lanes=1)
        return self._code.shuffle_vector(one, one, ir.VectorType(_INT, LANES)(None))

    def store(self, vector: Any, array: int, *index: Any) -> None:
        self._code.store(vector, self._pointer(array, index, LANES), align=1)


@intrinsic
def _float_tile(_: Any, left: Any, right: Any, product: Any, row: Any, column: Any) -> Any:
    assert left.dtype == right.dtype == product.dtype

    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        arrays, (first, column) = _Emitter(context, code, signature, arguments), arguments[3:]
        last = code.sub(arrays.size(0, 0), first.type(1))
        rows = [code.add(first, first.type(k)) for k in range(_ROWS)]
        rows = [code.select(code.icmp_signed("<", row, last), row, last) for row in rows]
        zero = ir.VectorType(context.get_data_type(left.dtype), LANES)(None)
        sums = [cgutils.alloca_once_value(code, zero) for _ in rows]
        with cgutils.for_range(code, arrays.size(1, 0)) as loop:
            vector = arrays.load(1, loop.index, column)
            for row, total in zip(rows, sums, strict=True):
                term = code.fmul(arrays.repeated(0, row, loop.index), vector, flags=["contract"])
                code.store(code.fadd(code.load(total), term, flags=["contract"]), total)
        for row, total in zip(rows, sums, strict=True):
            arrays.store(code.load(total), 2, row, column)

    return types.void(left, right, product, types.int64, types.int64), emit


@intrinsic
def _integer_tile(_: Any, pairs: Any, blocks: Any, found: Any, block: Any) -> Any:
    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        arrays, block = _Emitter(context, code, signature, arguments), arguments[3]
        halves, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
        number, lanes = block.type, ir.VectorType(_INT, LANES)
        sums = [cgutils.alloca_once_value(code, lanes(None)) for _ in range(QUERIES)]
        with cgutils.for_range(code, arrays.size(1, 1)) as loop:
            vector = code.sext(arrays.load(1, block, loop.index, number(0), lanes=2 * LANES), wide)
            for k, total in enumerate(sums):
                query = code.bitcast(arrays.repeated(0, number(k), loop.index), halves)
                # To multiply and then add neighbours is one instruction.
                terms = code.mul(vector, code.sext(query, wide))
                places = (lanes(list(range(start, 2 * LANES, 2))) for start in (0, 1))
                term = code.add(*(code.shuffle_vector(terms, terms, each) for each in places))
                code.store(code.add(code.load(total), term), total)
        for k, total in enumerate(sums):
            arrays.store(code.load(total), 2, number(k), code.mul(block, number(LANES)))

    return types.void(pairs, blocks, found, types.int64), emit
