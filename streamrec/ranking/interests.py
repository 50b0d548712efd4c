"""A reader's several interests, which the mean of their reads would hide, and each one's slots.

The main interest is the user vector. Each other is the read that best stands for those which the
interests so far serve badly. A slate then follows their shares of the history, as in Steck 2018
("Calibrated recommendations"). A shared section makes two articles closer, but none is needed.
"""

from typing import NamedTuple

import numpy as np

from streamrec.arrays import Array, dot, inlined, kernel, rows_of
from streamrec.bandit.inputs import SECTION_SHARE, SIMILARITY
from streamrec.simd import matmul

SIDE_INTERESTS = 3
RETRIEVED = 4  # articles for each of them
SAME_SECTION = np.float32(0.3)  # beside a cosine

_MAIN_SECTIONS = np.float32(1.5) * SAME_SECTION  # times a section's share of the history
_LATEST, _LATEST_HALF_LIFE = 4.0, 2.0  # the last read counts for 4 more; halved every 2 reads
# A read's cosine with itself. At 1, a lone read would beat one that stands for several.
_OWN_COSINE = np.float32(0.7)
_LEAST_SHARE = 0.07  # an interest below this has no claim to one of ten slots
_FAIR_MATCH = np.float32(0.3)  # an interest pulls less if its best match is below this


class Interests(NamedTuple):
    """The side ones. The main one has the rest of the history, and needs no help."""

    shares: Array
    affinities: Array  # (interests, columns): how well each article matches


class Mix(NamedTuple):
    """The interests beside a list of articles."""

    shares: Array
    matches: Array  # (interests, articles): 1 for an interest's best match, and falling steeply
    serves: Array  # for each article, the interest that it matches best; -1 for the main one
    by_score: int  # how many of the list's first articles were retrieved by their score


@kernel
def unit_columns(vectors: Array, lengths: Array, reads: Array) -> Array:
    """Each read's vector at unit length, as a column."""
    columns = np.empty((vectors.shape[1], len(reads)), np.float32)
    for n in range(len(reads)):
        row = reads[n].vector
        scale = np.float32(1) / lengths[row]
        for i in range(len(columns)):
            columns[i, n] = vectors[row, i] * scale
    return columns


@kernel
def find_interests(u: Array, vectors: Array, lengths: Array, reads: Array) -> Array:
    """Rows of a place in `reads` and its share in 255ths. `reads` are facts, oldest first."""
    n, length = len(reads), max(np.sqrt(dot(u, 0, u, 0)), 1e-6)
    rows, sections = reads["vector"], reads["section"].copy()
    alike = matmul(rows_of(vectors, rows), unit_columns(vectors, lengths, reads))
    served, weights, owners = np.empty(n, np.float32), np.empty(n, np.float32), np.full(n, -1)
    for i in range(n):
        scale, same = np.float32(1) / lengths[rows[i]], 0
        for j in range(n):
            shared = (sections[i] != 0) & (sections[i] == sections[j])
            alike[i, j] = min(alike[i, j] * scale, _OWN_COSINE) + SAME_SECTION * np.float32(shared)
            same += shared
        served[i] = dot(vectors, rows[i], u, 0) * scale / length + _MAIN_SECTIONS * same / (n + 5)
        weights[i] = 1 + _LATEST * np.exp2((i + 1 - n) / _LATEST_HALF_LIFE)
    votes = np.sqrt(weights)
    for _ in range(SIDE_INTERESTS if n else 0):
        best, most = 0, np.float32(0)
        for i in range(n):
            gain = np.float32(0)
            for j in range(n):
                gain += votes[j] * max(alike[i, j] - served[j], np.float32(0))
            best, most = (i, gain) if gain > most else (best, most)
        for j in range(n):
            if alike[best, j] > served[j]:
                served[j], owners[j] = alike[best, j], best
    shares, found, count = np.zeros(n), np.empty((SIDE_INTERESTS, 2), np.uint8), 0
    for j in range(n):
        shares[owners[j]] += weights[j] * (owners[j] >= 0)
    total = weights.sum()
    for i in range(n):
        if shares[i] >= _LEAST_SHARE * total:
            found[count, 0], found[count, 1], count = i, 255 * shares[i] / total, count + 1
    return found[:count]


@kernel
def main_only(interests: Interests) -> Interests:
    return Interests(interests.shares[:0], interests.affinities[:0])


@inlined
def _steep(match: np.float32) -> np.float32:
    return np.float32(np.square(np.square(np.square(max(match, np.float32(0))))))


@kernel
def worth_to(affinities: Array, rough: Array) -> Array:
    """What each article would do for one interest."""
    worth = np.empty_like(rough)
    for a in range(len(rough)):
        worth[a] = _steep(affinities[a]) * rough[a]
    return worth


@kernel
def mix_of(interests: Interests, values: Array, listed: Array, by_score: int) -> Mix:
    """`values` are the reader's, as in `Pairs`."""
    matches = np.empty((len(interests.shares), len(listed)), np.float32)
    serves = np.full(len(listed), -1)
    for i in range(len(listed)):
        a = listed[i]
        best = values[SIMILARITY, a] + _MAIN_SECTIONS * values[SECTION_SHARE, a] ** 2
        for k in range(len(matches)):
            matches[k, i] = interests.affinities[k, a]
            if matches[k, i] > best:
                serves[i], best = k, matches[k, i]
    for k in range(len(matches)):
        best = _FAIR_MATCH
        for i in range(len(listed)):
            best = max(best, matches[k, i])
        for i in range(len(listed)):
            matches[k, i] = _steep(matches[k, i] / best)
    return Mix(interests.shares, matches, serves, by_score)


@inlined
def pull(mix: Mix, given: Array, slot: int, pulls: Array) -> None:
    """Set each article's factor for this slot, once each interest has been `given` some slots.

    One whole slot that is owed doubles the score of the interest's best match.
    """
    for i in range(len(pulls)):
        pulls[i] = 1
    for k in range(len(mix.shares) if slot else 0):
        owed = np.float32(mix.shares[k] * (slot + 1) - given[k])
        for i in range(len(pulls)):
            pulls[i] = max(pulls[i], np.float32(1) + owed * mix.matches[k, i])
