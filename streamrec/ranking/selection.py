"""Turns scores into slots: a shortlist, and then the best first, with pins, caps and variety."""

from typing import NamedTuple

import numpy as np

from streamrec.arrays import Array, dot, inlined, kernel
from streamrec.catalog.duplicates import same_edition
from streamrec.hashes import Postings, posted
from streamrec.ranking.filters import BARRED, ELIGIBLE, FILLER, LAST_RESORT, multiplied
from streamrec.ranking.interests import RETRIEVED, Interests, Mix, pull, worth_to
from streamrec.ranking.request import Rules
from streamrec.state.labels import EXPLORED, PINNED, RANKED

# Two articles' likeness rises from 0 to 1 between these cosines of their vectors.
UNLIKE, ALIKE = 0.2, 0.5
LONGEST_FOR_VARIETY = 128  # a shortlist this long is not lengthened to find an unlike article

_LEAST_MARKDOWN = 1e-9
_OUT = np.float32(-np.inf)


class Filled(NamedTuple):
    """The slots that were filled."""

    columns: Array
    reasons: Array
    propensities: Array
    markdowns: Array  # what variety multiplied the score by
    best_first: int  # the column that scored best for slot 1; -1 if there is a pin, or no article
    complete: bool  # false if an article that is not on the shortlist might deserve a slot


@kernel
def fill(
    listed: Array,
    scores: Array,
    mix: Mix,
    tiers: Array,
    pins: Array,
    rules: Rules,
    articles: Array,
    stories: Postings,
    vectors: Array,
) -> Filled:
    """`scores` are the shortlist's. `pins` has the column that is pinned to each slot, or -1."""
    left = np.array([0, _count(tiers, FILLER), _count(tiers, LAST_RESORT), _count(tiers, ELIGIBLE)])
    floor, last_tier = _floor_of(listed[: mix.by_score], scores, tiers, left.sum(), rules.variety)
    tiers, columns, cap = tiers.copy(), pins.copy(), rules.max_per_section
    reasons, chances = np.full(len(pins), PINNED, np.uint8), np.ones(len(pins))
    markdowns, best_first, filled = np.ones(len(pins), np.float32), -1, 0
    # For each listed article: its markdown, and how many slots that has been compared with.
    marks, compared = np.ones(len(listed), np.float32), np.zeros(len(listed), np.int64)
    pulls, given = np.empty_like(marks), np.zeros(len(mix.shares) + 1)  # by article; by interest
    ceiling = -_OUT  # no ranked slot's score is reported as above an earlier one's

    for column in pins:
        if column >= 0:
            _take(column, columns, tiers, left, articles, stories, cap)
    for slot in range(len(pins)):
        tier = ELIGIBLE if left[ELIGIBLE] else LAST_RESORT if left[LAST_RESORT] else FILLER
        if pins[slot] >= 0:
            columns[filled], filled = pins[slot], filled + 1  # it moves up if articles ran out
        elif left[tier]:
            place, best = -1, _OUT
            pull(mix, given, slot, pulls)
            for i in range(len(listed)):
                # A markdown only falls, so an article that is behind already needs no new one.
                if tiers[listed[i]] == tier and multiplied(scores[i], marks[i] * pulls[i]) >= best:
                    for above in range(compared[i], slot if rules.variety else 0):
                        likeness = _likeness(listed[i], columns[above], articles, vectors)
                        marks[i] = max(marks[i] * (1 - rules.variety * likeness), _LEAST_MARKDOWN)
                    marked, compared[i] = multiplied(scores[i], marks[i] * pulls[i]), slot
                    if marked > best or (marked == best and listed[i] < listed[place]):
                        place, best = i, marked
            if place < 0 or (tier == last_tier and best < floor):
                return Filled(columns, reasons, chances, markdowns, -1, False)
            chosen, reasons[slot], draw = listed[place], RANKED, _uniform(rules.seed, slot)
            best_first = chosen if not slot and _count(pins, -1) == len(pins) else best_first
            if draw < rules.explore:
                skipped = min(int(draw / rules.explore * left[tier]), left[tier] - 1)
                chosen, reasons[slot] = _nth(tiers, tier, skipped), EXPLORED
            columns[slot], chances[slot], filled = chosen, rules.explore / left[tier], filled + 1
            if chosen == listed[place]:
                markdowns[slot], chances[slot] = marks[place], chances[slot] + 1 - rules.explore
                given[mix.serves[place]] += 1
                if len(mix.shares) and scores[place] > 0:
                    markdowns[slot] = min(marks[place], ceiling / scores[place])
                    ceiling = markdowns[slot] * scores[place]
            _take(chosen, columns, tiers, left, articles, stories, cap)
    slots = columns[:filled], reasons[:filled], chances[:filled], markdowns[:filled]
    return Filled(*slots, best_first, True)


@inlined
def _nth(tiers: Array, tier: int, skipped: int) -> int:
    column = -1
    while skipped >= 0:
        column += 1
        skipped -= tiers[column] == tier
    return column


@inlined
def _count(tiers: Array, tier: int) -> int:
    count = np.int32(0)
    for a in range(len(tiers)):
        count = np.int32(count + (tiers[a] == tier))
    return int(count)


@inlined
def _floor_of(
    listed: Array, scores: Array, tiers: Array, left: int, variety: float
) -> tuple[np.float32, int]:
    """The shortlist's last tier, and the score below which an unlisted article may be better."""
    if not variety or len(listed) == left or len(listed) >= LONGEST_FOR_VARIETY:
        return _OUT, BARRED
    floor, last_tier = scores[len(listed) - 1], tiers[listed[-1]]
    for i in range(len(listed)):
        floor = min(floor, scores[i]) if tiers[listed[i]] == last_tier else floor
    return floor, int(last_tier)


@inlined
def _take(
    a: int, columns: Array, tiers: Array, left: Array, articles: Array, stories: Postings, cap: int
) -> None:
    """Bar an article that now has a slot, its copies, and its section once that is full."""
    start, end = posted(stories, articles[a].story)
    for place in range(start, end):
        copy = stories.positions[place]
        if copy < len(tiers) and same_edition(articles[copy], articles[a]):
            left[tiers[copy]] -= 1
            tiers[copy] = BARRED
    section = articles[a].section
    if cap and section:
        for slot in range(len(columns)):
            cap -= columns[slot] >= 0 and articles[columns[slot]].section == section
        for other in range(len(tiers) if cap <= 0 else 0):
            if articles[other].section == section:
                left[tiers[other]] -= 1
                tiers[other] = BARRED


@inlined
def _likeness(a: int, other: int, articles: Array, vectors: Array) -> float:
    one, two = articles[a], articles[other]
    cosine = dot(vectors, one.vector, vectors, two.vector) / (one.length * two.length)
    return float(min(max((cosine - UNLIKE) / (ALIKE - UNLIKE), 0.0), 1.0))


@inlined
def _uniform(seed: int, slot: int) -> float:
    """SplitMix64's output for this slot, as a number in [0, 1)."""
    state = np.uint64(seed) + np.uint64(slot + 1) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((state ^ (state >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@kernel
def shortlist(scores: Array, tiers: Array, length: int) -> Array:
    """The best columns, in order: by tier, then by score, then the earlier. It sorts no pool."""
    listed, size = np.empty(length, np.int64), 0
    of_tier, found = np.empty(len(tiers), np.float32), np.empty(len(tiers), np.int64)
    for tier in (np.uint8(ELIGIBLE), np.uint8(LAST_RESORT), np.uint8(FILLER)):
        if size == length:
            break
        for a in range(len(tiers)):
            score = scores[a]
            of_tier[a] = score if tiers[a] == tier else _OUT
        room, count = length - size, 0
        floor = _reached_by(of_tier, room)
        ties = room if floor > _OUT else 0
        for a in range(len(tiers)):
            if of_tier[a] >= floor and (of_tier[a] > floor or ties):
                ties -= of_tier[a] == floor
                found[count], of_tier[count], count = a, of_tier[a], count + 1
        for i in range(count):
            ahead = _ahead_of(of_tier[:count], i)
            if ahead < room:
                listed[size + ahead] = found[i]
        size += min(count, room)
    return listed[:size]


@kernel
def best_matches(interests: Interests, rough: Array, tiers: Array) -> Array:
    """The few articles that do most for each side interest."""
    found, count = np.empty(len(interests.shares) * RETRIEVED, np.int64), 0
    for k in range(len(interests.shares)):
        worth = worth_to(interests.affinities[k], rough)
        for column in shortlist(worth, tiers, RETRIEVED):
            found[count], count = column, count + (worth[column] > 0)
    return found[:count]


@kernel
def extended(listed: Array, others: Array, tiers: Array) -> Array:
    """A shortlist, and after it those others that it lacks and that are of its best tier."""
    found, count = np.concatenate((listed, others)), len(listed)
    for column in others:
        if tiers[column] == tiers[listed[0]] and column not in found[:count]:
            found[count], count = column, count + 1
    return found[:count]


@kernel
def _reached_by(scores: Array, count: int) -> np.float32:
    """A score that `count` articles reach, and not many more.

    The articles are dealt into groups, whose maxima SIMD finds side by side. Their number is odd,
    or sections that publish in turn would put the best in a few of them.
    """
    best = np.full(4 * max(count, 16) + 1, _OUT)
    for start in range(0, len(scores), len(best)):
        for group in range(np.uint64(min(len(best), len(scores) - start))):
            score, so_far = scores[np.uint64(start) + group], best[group]
            best[group] = score if score > so_far else so_far
    floor, too_high = _OUT, -_OUT
    for score in best:
        if floor < score < too_high:
            reached = np.int32(0)
            for group in range(len(best)):
                reached = np.int32(reached + (best[group] >= score))
            floor, too_high = (score, too_high) if reached >= count else (floor, score)
    return floor


@inlined
def _ahead_of(scores: Array, i: int) -> np.int32:
    """How many come before entry i. For a few hundred, SIMD counts faster than a sort orders."""
    ahead, score = np.int32(0), scores[i]
    for j in range(len(scores)):
        earlier = np.int32(j) < np.int32(i)
        ahead = np.int32(ahead + ((scores[j] > score) | ((scores[j] == score) & earlier)))
    return ahead
