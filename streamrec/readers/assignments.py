"""Which headline of a tested story a reader was given, and the chances that each one had.

A reader keeps these, so that they see the same one again, and each slot's outcomes carry one.
"""

import struct
from collections.abc import Iterator

import numpy as np

from streamrec.arrays import Array, kernel

MOST_ARMS, WHOLE = 8, 255  # the arms' shares add up to WHOLE
# The low bits of the article's hash, the chosen arm's key or 0, and all arms' keys and shares.
ASSIGNMENT = np.dtype(
    [("article", "<u4"), ("key", "<u2"), ("spare", "<u2"), ("keys", "<u2", 8), ("shares", "u1", 8)]
)
SIZE = ASSIGNMENT.itemsize
MOST_KEPT = 128

_PARTS = struct.Struct("<4xH2x8H8B")


def chosen_keys(packed: bytes) -> list[int]:
    return memoryview(packed).cast("H")[2 :: SIZE // 2].tolist()


def chances(packed: bytes) -> Iterator[tuple[int, dict[int, float]]]:
    """For each one: the chosen key, and each arm's chance by its key."""
    for key, *rest in _PARTS.iter_unpack(packed):
        pairs = zip(rest[:MOST_ARMS], rest[MOST_ARMS:], strict=True)
        yield key, {arm: share / WHOLE for arm, share in pairs if share}


@kernel
def after_assigning(kept: bytes, new: bytes) -> Array:
    """The new ones that have an arm, and then those kept of other articles."""
    words, end = np.empty((MOST_KEPT, SIZE // 4), np.uint32), 0
    for given in np.frombuffer(new, np.uint32).reshape(-1, SIZE // 4):
        if given[1] and end < MOST_KEPT:
            words[end], end = given, end + 1
    old, fresh = np.frombuffer(kept, np.uint32), end
    for start in range(0, len(old), SIZE // 4):
        stays = end < MOST_KEPT
        for i in range(fresh):
            stays &= words[i, 0] != old[start]
        for i in range(SIZE // 4 if stays else 0):
            words[end, i] = old[start + i]
        end += stays
    return words[:end]
