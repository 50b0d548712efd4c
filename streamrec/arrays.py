"""Helpers for numpy arrays and numba kernels."""

import zlib
from collections.abc import Callable, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic, is_jitted
from numpy.typing import NDArray

Array = NDArray[Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Id = TypeVar("_Id", str, bytes)

STACK_FLOATS = 1024

_POOL_SIZED = 1000  # ids
_LARGEST_HALF = np.float32(65504)
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},  # sums may be reordered, so that loops can use SIMD
}


def kernel(function: _Function) -> _Function:
    """Compile a function on first use, and cache it on disk.

    It may use other modules' kernels and numbers if its own module imports them by name.
    """
    function.__qualname__ += _stamp(function)
    return cast(_Function, numba.njit(cache=True, **_OPTIONS)(function))


def inlined(function: _Function) -> _Function:
    """A small function for kernels to call in their inner loops."""
    function.__qualname__ += _stamp(function)
    return cast(_Function, numba.njit(forceinline=True, **_OPTIONS)(function))


def tuple_kernel(functions: Sequence[Callable[[Any], Any]]) -> Callable[[Any], tuple[Any, ...]]:
    """For kernels: one function that gives all these functions' results, as a tuple of float32."""
    first = inlined(functions[0])
    rest = tuple_kernel(functions[1:]) if functions[1:] else inlined(lambda _: ())

    def joined(argument: Any) -> tuple[Any, ...]:
        return (np.float32(first(argument)),) + rest(argument)  # noqa: RUF005 (numba needs it)

    joined.__qualname__ = first.__qualname__
    return inlined(joined)


def tuple_dot(size: int) -> Callable[[tuple[Any, ...], Array], Any]:
    """For kernels: the dot product of a tuple and an array, written out term by term.

    A loop over a tuple may compile to a jump table, which keeps the loop around it from using SIMD.
    """
    last = size - 1
    rest = tuple_dot(last) if last else inlined(lambda values, weights: np.float32(0))
    return inlined(lambda values, weights: rest(values, weights) + values[last] * weights[last])


@intrinsic
def _stack_floats(_: Any) -> Any:
    def generate(context: Any, builder: Any, *_: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_value_type(numba.float32), STACK_FLOATS)

    return numba.types.CPointer(numba.float32)(), generate


# For kernels: room for STACK_FLOATS results. The compiler knows that it overlaps no array, so a
# loop that writes only there can use SIMD even if it reads one array at another's indices.
stack_floats = cast(Callable[[], Array], _stack_floats)


def _stamp(function: Callable[..., Any]) -> str:
    """A hash of a function's file, and of the kernels and numbers that the file imports.

    numba checks a cached kernel against its own file alone, but finds it by name. With this in its
    name, a change to a kernel that it calls is seen too.
    """
    used = [
        value.__qualname__ if is_jitted(value) else repr(value)
        for value in function.__globals__.values()
        if is_jitted(value) or isinstance(value, int | float | np.number)
    ]
    source = Path(function.__code__.co_filename).read_bytes()
    return f"_{zlib.crc32(source + repr(used).encode()):x}"


@kernel
def half_floats(values: Array) -> Array:
    """The bits of these float32 values as float16, several times sooner than numpy gives them."""
    halves = np.empty(values.size, np.uint16)
    for i, value in enumerate(values.ravel()):
        # Scaled like this, a float32 has the half's exponent, and 13 bits too many.
        bits = np.float32(min(abs(value), _LARGEST_HALF) * np.float32(2.0**-112)).view(np.uint32)
        sign = np.float32(value).view(np.uint32) >> 16 & 0x8000
        halves[i] = (bits + 0xFFF + (bits >> 13 & 1)) >> 13 | sign
    return halves


@kernel
def transposed(matrix: Array) -> Array:
    """A copy, made a few rows at a time so that they stay in the cache."""
    result = np.empty(matrix.shape[::-1], matrix.dtype)
    for start in range(0, len(matrix), 32):
        for column in range(matrix.shape[1]):
            for row in range(np.uint64(start), np.uint64(min(start + 32, len(matrix)))):
                result[column, row] = matrix[row, column]
    return result


def grown(array: Array, rows: int) -> Array:
    """`array` itself if it has this many rows, else a copy with twice the room, zero-filled."""
    if rows <= len(array):
        return array
    larger = np.zeros((2 * rows, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def distinct(rows: Array) -> Array:
    """What np.unique gives for row numbers, with no sort."""
    return np.flatnonzero(np.bincount(rows))


class Table(Generic[_Id]):
    """An array of one shape for each article. New ones are zero."""

    def __init__(self, *shape: int, dtype: type[np.generic] = np.float64) -> None:
        self.values = np.zeros((16, *shape), dtype)
        self.row_of: dict[_Id, int] = {}
        self.id_of: dict[int, _Id] = {}
        self._free: list[int] = []
        self._last_found: tuple[list[_Id], Array] | None = None

    def find(self, ids: Sequence[_Id]) -> Array:
        """The rows of these ids, or -1. A whole pool asks often, so its answer is kept."""
        if self._last_found and self._last_found[0] == ids:
            return self._last_found[1].copy()
        rows = np.fromiter(map(self.row_of.get, ids, repeat(-1)), np.int64, len(ids))
        if len(ids) >= _POOL_SIZED:
            self._last_found = list(ids), rows.copy()
        return rows

    def get(self, ids: Sequence[_Id]) -> Array:
        """A copy of these ids' arrays, with zeros for those that are not here."""
        rows = self.find(ids)
        found = self.values.take(rows, axis=0)
        found[rows < 0] = 0
        return found

    def rows(self, ids: Sequence[_Id]) -> Array:
        """The rows of these ids, adding those that are new. This may replace `values`."""
        rows = self.find(ids)
        for place in np.flatnonzero(rows < 0).tolist():
            rows[place] = self._row(ids[place])
        return rows

    def _row(self, article_id: _Id) -> int:
        if (row := self.row_of.get(article_id)) is None:
            row = self._free.pop() if self._free else len(self.row_of)
            self.values = grown(self.values, row + 1)
            self.row_of[article_id], self.id_of[row], self._last_found = row, article_id, None
        return row

    def put(self, article_id: _Id, stored: bytes) -> None:
        """Set an article's array from its `tobytes()`."""
        row = self._row(article_id)
        self.values[row] = np.frombuffer(stored).reshape(self.values.shape[1:])

    def remove(self, article_id: _Id) -> None:
        if (row := self.row_of.pop(article_id, None)) is not None:
            del self.id_of[row]
            self.values[row], self._last_found = 0, None
            self._free.append(row)

    def copy(self) -> "Table[_Id]":
        other, used = Table[_Id](), len(self.row_of) + len(self._free)
        other.values, other._free = self.values[: used + 1].copy(), self._free.copy()
        other.row_of, other.id_of = self.row_of.copy(), self.id_of.copy()
        return other

    def idle(self, horizon: float, limit: int) -> list[_Id]:
        """For rows that begin with a time: those not after `horizon`, and any over `limit`."""
        used = self.values[:, 0]
        if len(self.row_of) > limit:
            horizon = max(horizon, np.sort(used)[-limit - 1])
        return [self.id_of[row] for row in np.flatnonzero((used > 0) & (used <= horizon)).tolist()]
