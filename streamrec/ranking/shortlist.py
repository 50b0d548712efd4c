"""Finds each visit's best few articles, without sorting the whole pool."""

import numpy as np

from streamrec.arrays import Array, inlined, kernel

BARRED, LAST_RESORT, ELIGIBLE = 0, 1, 2  # an article's standing for one visit

_OUT = np.float32(-np.inf)
_FEW = 200  # up to here, counting with SIMD is quicker than a sort


@kernel
def shortlist(scores: Array, standing: Array, visits: Array, length: int) -> tuple[Array, Array]:
    """A row of articles for each of these visits, and how many of each row are real.

    A row is best first: by standing, then by score, then by the articles' order.
    """
    listed, sizes = np.zeros((len(visits), length), np.int64), np.zeros(len(visits), np.int64)
    of_tier = np.empty(scores.shape[1], np.float32)
    # An odd number of groups, or sections that publish in turn would put the best in a few of them.
    group_best = np.empty(4 * length + 1, np.float32)
    found, found_scores = np.empty(len(of_tier), np.int64), np.empty(len(of_tier), np.float32)
    for row in range(len(visits)):
        b = np.uint64(visits[row])
        for tier in (np.uint8(ELIGIBLE), np.uint8(LAST_RESORT)):
            if sizes[row] == length:
                continue
            room = length - sizes[row]
            for a in range(len(of_tier)):
                score = scores[b, a]
                of_tier[a] = score if standing[b, a] == tier else _OUT
            count = _gather(of_tier, _floor(of_tier, room, group_best), room, found, found_scores)
            if count > _FEW:
                order = np.argsort(-found_scores[:count], kind="mergesort")
                for i in range(min(count, room)):
                    listed[row, sizes[row] + i] = found[order[i]]
            else:
                for i in range(count):
                    rank = _rank(found_scores, count, i)
                    if rank < room:
                        listed[row, sizes[row] + rank] = found[i]
            sizes[row] += min(count, room)
    return listed, sizes


@inlined
def _floor(scores: Array, count: int, group_best: Array) -> np.float32:
    """A score that `count` articles reach, and not many more.

    The articles are dealt into groups, whose maxima SIMD finds side by side.
    """
    groups, floor = min(len(group_best), len(scores)), _OUT
    group_best[:] = _OUT
    for start in range(0, len(scores), groups):
        for group in range(np.uint64(min(groups, len(scores) - start))):
            score, best = scores[np.uint64(start) + group], group_best[group]
            group_best[group] = score if score > best else best
    ceiling = -_OUT  # too few reach it
    for group in range(groups):
        score = group_best[group]
        if score > floor and score < ceiling:
            reached = np.int32(0)
            for other in range(groups):
                reached = np.int32(reached + (group_best[other] >= score))
            if reached >= count:
                floor = score
            else:
                ceiling = score
    return floor


@inlined
def _gather(scores: Array, floor: np.float32, ties: int, found: Array, found_scores: Array) -> int:
    """Find the articles above `floor`, and the first `ties` that equal it. Returns how many."""
    count, ties = 0, ties if floor > _OUT else 0
    for a in range(len(scores)):
        if scores[a] >= floor and (scores[a] > floor or ties):
            ties -= scores[a] == floor
            found[count], found_scores[count] = a, scores[a]
            count += 1
    return count


@inlined
def _rank(scores: Array, count: int, i: int) -> np.int32:
    """How many come before entry i."""
    rank, score = np.int32(0), scores[i]
    for j in range(count):
        earlier = np.int32(j) < np.int32(i)
        rank = np.int32(rank + ((scores[j] > score) | ((scores[j] == score) & earlier)))
    return rank
