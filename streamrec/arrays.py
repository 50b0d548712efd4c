"""Helpers for numpy arrays and numba kernels."""

import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.experimental import structref
from numba.extending import is_jitted
from numpy.typing import NDArray

Array = NDArray[Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_LARGEST_HALF = np.float32(65504)
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},  # sums may be reordered, so that loops can use SIMD
}


def kernel(function: _Function) -> _Function:
    """Compile a function on first use, and cache it on disk.

    It may use other modules' kernels and numbers if its own module imports them by name.
    """
    function.__qualname__ += _stamp(function)
    return cast(_Function, numba.njit(cache=True, **_OPTIONS)(function))


def long_kernel(function: _Function) -> _Function:
    """A kernel that lets other threads run. A short one would only wait to get the lock back."""
    function.__qualname__ += _stamp(function)
    return cast(_Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def inlined(function: _Function) -> _Function:
    """A small function for kernels to call in their inner loops.

    It counts no references to arrays, which is slow, and so can neither make nor return one.
    """
    function.__qualname__ += _stamp(function)
    return cast(_Function, numba.njit(forceinline=True, _nrt=False, **_OPTIONS)(function))


def tuple_kernel(functions: Sequence[Callable[[Any], Any]]) -> Callable[[Any], tuple[Any, ...]]:
    """For kernels: one function that gives all these functions' results, as a tuple of float32."""
    first = inlined(functions[0])
    rest = tuple_kernel(functions[1:]) if functions[1:] else inlined(lambda _: ())

    def joined(argument: Any) -> tuple[Any, ...]:
        return (np.float32(first(argument)),) + rest(argument)  # noqa: RUF005 (numba needs it)

    joined.__qualname__ = first.__qualname__
    return inlined(joined)


def tuple_dot(size: int) -> Callable[[tuple[Any, ...], tuple[Any, ...]], Any]:
    """For kernels: the dot product of two tuples, written out term by term.

    A loop over a tuple may compile to a jump table, which keeps the loop around it from using SIMD.
    """
    last = size - 1
    rest = tuple_dot(last) if last else inlined(lambda values, weights: np.float32(0))
    return inlined(lambda values, weights: rest(values, weights) + values[last] * weights[last])


def _stamp(function: Callable[..., Any]) -> str:
    """A hash of a function's file, and of the kernels and numbers that the file imports.

    numba checks a cached kernel against its own file alone, but finds it by name. With this in its
    name, a change to a kernel that it calls is seen too.
    """
    used = [
        value.__qualname__ if is_jitted(value) else np.asarray(value).tolist()
        for value in function.__globals__.values()
        if is_jitted(value) or isinstance(value, int | float | np.number | np.ndarray)
    ]
    source = Path(function.__code__.co_filename).read_bytes()
    return f"_{zlib.crc32(source + repr(used).encode()):x}"


@structref.register
class _BoxType(numba.types.StructRef):
    pass


class Box(structref.StructRefProxy):
    """Its `value`, for kernels alone. To pass a tuple of many arrays costs several times more."""


structref.define_proxy(Box, _BoxType, ["value"])


@kernel
def boxed(value: Any) -> Box:
    return Box(value)


@inlined
def half_float(value: float) -> int:
    """The bits of this number as a float16, which numba lacks."""
    # Scaled like this, a float32 has the half's exponent, and 13 bits too many.
    size = min(abs(np.float32(value)), _LARGEST_HALF)
    bits = np.float32(size * np.float32(2.0**-112)).view(np.uint32)
    sign = np.float32(value).view(np.uint32) >> 16 & 0x8000
    return int((bits + 0xFFF + (bits >> 13 & 1)) >> 13 | sign)


@inlined
def dot(one: Array, row: int, other: Array, other_row: int) -> Any:
    """Of two matrices' rows."""
    total = one.dtype.type(0)
    for i in range(one.shape[1]):
        total += one[np.uint64(row), i] * other[np.uint64(other_row), i]
    return total


@inlined
def from_half(bits: int) -> np.float32:
    size = np.uint32((bits & 0x7FFF) << 13).view(np.float32) * np.float32(2.0**112)
    return -size if bits & 0x8000 else size


@kernel
def rows_of(matrix: Array, rows: Array) -> Array:
    """`matrix[rows]`, which numba itself copies an entry at a time."""
    taken = np.empty((len(rows), matrix.shape[1]), matrix.dtype)
    for n in range(len(rows)):
        row = np.uint64(rows[n])
        for i in range(matrix.shape[1]):
            taken[n, i] = matrix[row, i]
    return taken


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
