"""What placements with `repeat_after` have served to a reader, packed, soonest to end first."""

import zlib

import numpy as np

from streamrec.arrays import Array

# The second until which it holds, and the hashes of the placement's name and the article's id.
ENTRY = np.dtype([("until", "<u4"), ("placement", "<u4"), ("article", "<u8")])
MOST_KEPT = 1000


def entries(hashes: bytes, placement: str, until: float) -> bytes:
    made = np.empty(len(hashes) // 8, ENTRY)
    made["article"], made["until"] = np.frombuffer(hashes, np.uint64), min(until + 1, 2**32 - 1)
    made["placement"] = zlib.crc32(placement.encode())
    return made.tobytes()


def joined(kept: bytes, new: bytes, now: float) -> bytes:
    both = np.unique(np.frombuffer(kept + new, ENTRY))
    return both[both["until"] > now][-MOST_KEPT:].tobytes()


def barred(kept: bytes, placement: str, now: float) -> Array:
    """The hashes of the articles that this placement may not serve them now."""
    held = np.frombuffer(kept, ENTRY)
    here = held["placement"] == zlib.crc32(placement.encode())
    return held["article"][here & (held["until"] > now)]
