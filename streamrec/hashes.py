"""Finds articles by 64-bit hashes of their ids, so that kernels need no strings or dicts."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamrec.arrays import Array, inlined, kernel, long_kernel

ALL_BITS, TOP_BITS = np.uint64(0), np.uint64(24)  # how many of a hash's last bits to ignore

_SEPARATOR = 0xFF  # as in stored histories: UTF-8 never holds this byte
_FNV_START, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


class Hashed(NamedTuple):
    """A list of ids, as their hashes."""

    hashes: Array
    table: Array  # for `find`

    @classmethod
    def of(cls, hashes: Array) -> "Hashed":
        return cls(hashes, hash_table(hashes))


class Postings(NamedTuple):
    """Pairs of a key and a position that has it, in the keys' order."""

    keys: Array
    positions: Array

    @classmethod
    def of(cls, keys: Array, positions: Array) -> "Postings":
        order = np.argsort(keys)
        return cls(keys[order], positions[order])


def hash_ids(ids: Iterable[str]) -> Array:
    """The uint64 hash of each id that is not empty. It is never zero."""
    return hash_joined(b"\xff".join(map(str.encode, ids)))


@kernel
def hash_joined(joined: bytes) -> Array:
    """The same for ids between separators. It is FNV-1a, and a mix that spreads short ids."""
    hashes, count, state = np.empty(len(joined) // 2 + 1, np.uint64), 0, _FNV_START
    for i in range(len(joined) + 1):
        if i < len(joined) and joined[i] != _SEPARATOR:
            state = (state ^ np.uint64(joined[i])) * _FNV_PRIME
        elif state != _FNV_START:
            state = (state ^ (state >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
            hashes[count] = (state ^ (state >> np.uint64(32))) | np.uint64(1)
            count, state = count + 1, _FNV_START
    return hashes[:count]


@long_kernel
def hash_table(hashes: Array) -> Array:
    """Rows of a hash and its position, by open addressing. Zeros are left out."""
    size = 16
    while size < 2 * len(hashes):
        size *= 2
    table = np.zeros((size, 2), np.uint64)
    for position, wanted in enumerate(hashes):
        if wanted:
            place = _place(table, wanted, ALL_BITS)
            table[place, 0], table[place, 1] = wanted, position
    return table


@inlined
def _place(table: Array, wanted: np.uint64, ignored: np.uint64) -> np.uint64:
    last = np.uint64(len(table) - 1)
    place = (wanted >> TOP_BITS) & last
    while table[place, 0] and (table[place, 0] ^ wanted) >> ignored:
        place = (place + np.uint64(1)) & last
    return place


@inlined
def find(table: Array, wanted: np.uint64, ignored: np.uint64) -> int:
    """The position of the hash that equals `wanted` but for its last `ignored` bits, or -1."""
    place = _place(table, wanted, ignored)
    return int(np.int64(table[place, 1])) if table[place, 0] else -1


@kernel
def find_all(table: Array, hashes: Array) -> Array:
    positions = np.empty(len(hashes), np.int64)
    for i, wanted in enumerate(hashes):
        positions[i] = find(table, wanted, ALL_BITS)
    return positions


@inlined
def posted(postings: Postings, key: np.uint64) -> tuple[int, int]:
    """Where this key's pairs start and end. The binary search has no branch to mispredict."""
    keys, start, size = postings.keys, 0, len(postings.keys)
    while size > 1:
        start += size // 2 * (keys[np.uint64(start + size // 2 - 1)] < key)
        size -= size // 2
    end = start
    while end < len(keys) and keys[end] == key:
        end += 1
    return start, end


@kernel
def positions_of(postings: Postings, keys: Array) -> Array:
    """Those that are posted under each of these keys, in turn."""
    found = []
    for key in keys:
        start, end = posted(postings, key)
        for place in range(start, end):
            found.append(postings.positions[place])
    return np.array(found, np.int64)
