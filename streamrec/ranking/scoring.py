"""Scores articles for a reader: roughly for a whole pool, and in full for a shortlist."""

from typing import NamedTuple

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple

from streamrec.arrays import Array, dot, inlined, kernel, rows_of, tuple_dot
from streamrec.bandit.features import (
    AMONG_AT,
    COMPARED,
    LINUCB_AT,
    NAMES,
    NETWORK_AT,
    OWN,
    PAIR_AT,
    PAIR_WIDTH,
    pair_features,
)
from streamrec.bandit.inputs import PAGE_SIMILARITY, SIMILARITY, Pair, Pairs, pair_at
from streamrec.bandit.linucb import score as linucb_score
from streamrec.bandit.network import LIMIT, output, positive
from streamrec.ranking.index import DEVIATION, MEAN, NETWORK, THETA, Scorer
from streamrec.ranking.pairs import PAGE, USER, Profile
from streamrec.ranking.request import BY_BANDIT, BY_PAGE, Rules
from streamrec.simd import matmul

FRESHNESS = 0.01  # the most that being new adds to a related article's score

_LEVEL_OF = 10  # the network's factor averages 1 over this many of a slate's best articles
_CLOSEST, _SAMPLE, _GOOD_LIFT = NAMES.index("closest_read") - PAIR_AT, 8, 2.0
_weighed = tuple_dot(PAIR_WIDTH)


class Scores(NamedTuple):
    """Of some articles, before any boost. The bandit learns from z under every policy."""

    scores: Array  # under the bandit, the chance of a click in slot 1 plus the bonus
    bonuses: Array
    means: Array  # LinUCB's own, as lifts
    z: Array
    layer: Array  # the network's first
    level: float  # what is taken off the network's output


@kernel
def score(
    scorer: Scorer, profile: Profile, rules: Rules, columns: Array, centre: Array, level: float
) -> Scores:
    """`centre` is the pool's. If `level` is NaN, `columns` is a shortlist, and sets it."""
    z, scores = _features(scorer, profile, columns, centre)
    means, deviations = linucb_score(scorer.posterior, to_fixed_tuple(profile.x, OWN), z, columns)
    layer = matmul(z, scorer.network[:-1])
    f, bonuses = output(layer, scorer.network[-1]), np.zeros_like(means)
    level = _log_mean_exp(f[:_LEVEL_OF]) if np.isnan(level) else level
    for n in range(len(columns)):
        mean, bound = means[n], means[n] + np.float32(rules.alpha) * deviations[n]
        factor = np.float32(scorer.site_rate)
        if len(scorer.posterior.beta):  # hybrid, with the network. Rows record both their scores
            mean, bound = positive(mean), positive(bound)
            z[n, LINUCB_AT], z[n, NETWORK_AT] = np.log(mean), min(max(f[n] - level, -LIMIT), LIMIT)
            factor *= np.exp(z[n, NETWORK_AT])
        if rules.scored_by == BY_BANDIT:
            scores[n], bonuses[n] = factor * bound, factor * (bound - mean)
        elif rules.scored_by != BY_PAGE:
            scores[n] = scorer.lists[rules.scored_by, columns[n]]
    return Scores(scores, bonuses, means, z, layer, level)


@kernel
def _features(
    scorer: Scorer, profile: Profile, columns: Array, centre: Array
) -> tuple[Array, Array]:
    """z for these columns, and how related each is to the page."""
    pairs, own = Pairs(profile.values, scorer.pair_inputs, profile.on_article), profile.vectors
    articles, vectors, blank = scorer.articles, scorer.vectors, scorer.features
    z = np.empty((len(columns), PAIR_AT + PAIR_WIDTH), np.float32)
    related, closest = np.empty(len(columns), np.float32), _closest_reads(scorer, profile, columns)
    for n in range(len(columns)):
        a = np.uint64(columns[n])
        row = articles[a].vector
        user, page = dot(vectors, row, own, USER), dot(vectors, row, own, PAGE)
        pair = pair_at(pairs, a, user, page, closest[n])
        values, related[n] = pair_features(pair), _related(pair)
        for i in range(PAIR_AT):
            z[n, i] = blank[a, i]
        for i in range(len(centre)):
            z[n, AMONG_AT + i] = 4 * (blank[a, COMPARED[i]] - centre[i])
        for i in range(PAIR_WIDTH):
            z[n, PAIR_AT + i] = values[i]
    return z, related


@kernel
def _closest_reads(scorer: Scorer, profile: Profile, columns: Array) -> Array:
    """Each candidate attends to the history."""
    candidates = rows_of(scorer.vectors, scorer.articles["vector"][columns])
    # Floats that are not negative are in the order of their bits, whose maximum SIMD can find.
    cosines = matmul(candidates, profile.history).view(np.int32)
    closest = np.empty(len(columns), np.int32)
    for n in range(len(columns)):
        best = np.int32(0)
        for read in range(cosines.shape[1]):
            best = max(best, cosines[n, read])
        closest[n] = best
    return closest.view(np.float32)


@inlined
def _log_mean_exp(f: Array) -> float:
    total = 0.0
    for n in range(len(f)):
        total += np.exp(min(f[n] - f[0], np.float32(30)))
    return float(f[0] + np.log(total / len(f))) if len(f) else 0.0


@kernel
def rough_scores(scorer: Scorer, profile: Profile, rules: Rules) -> Array:
    """For the profile's columns. They are good enough to draw up a shortlist.

    The bandit's is each article's own full score, moved for this reader along the mean slopes.
    """
    values, x, baseline = profile.values, to_fixed_tuple(profile.x, OWN), scorer.baseline
    if rules.scored_by > BY_PAGE:
        return scorer.lists[rules.scored_by, : values.shape[1]]
    pairs, alpha = Pairs(values, scorer.pair_inputs, profile.on_article), np.float32(rules.alpha)
    of_linucb = to_fixed_tuple(scorer.slopes[0], PAIR_WIDTH)
    of_network = to_fixed_tuple(scorer.slopes[1], PAIR_WIDTH)
    rough = np.empty(values.shape[1], np.float32)
    if rules.scored_by == BY_PAGE:
        for a in range(len(rough)):
            rough[a] = _related(_rough_pair(pairs, a, np.float32(0)))
        return rough
    floor = _usual_closest_read(scorer, profile, len(rough))
    for a in range(len(rough)):
        z = pair_features(_rough_pair(pairs, a, floor))
        bound = baseline[MEAN, a] + _weighed(z, of_linucb) + alpha * baseline[DEVIATION, a]
        for i in range(1, OWN):
            bound += x[i] * baseline[THETA + i - 1, a]
        rough[a] = _rough_exp(baseline[NETWORK, a] + _weighed(z, of_network)) * positive(bound)
    return rough


@kernel
def _usual_closest_read(scorer: Scorer, profile: Profile, size: int) -> np.float32:
    """A floor for the rough guess at it, from a sample of the pool.

    The guess is too low for articles unlike the reader's mean. That does no harm until the site's
    clicks teach that closeness lowers a score. Then those articles would fill the shortlist.
    """
    if not size or scorer.slopes[0, _CLOSEST] / _GOOD_LIFT + scorer.slopes[1, _CLOSEST] >= 0:
        return np.float32(0)
    sample = np.arange(_SAMPLE) * (size - 1) // (_SAMPLE - 1)
    return np.float32(_closest_reads(scorer, profile, sample).mean())


@inlined
def _rough_pair(pairs: Pairs, a: int, floor: np.float32) -> Pair:
    similarity, page = pairs.values[SIMILARITY, a], pairs.values[PAGE_SIMILARITY, a]
    return pair_at(pairs, a, similarity, page, max(similarity, page, floor))


@inlined
def _rough_exp(power: np.float32) -> np.float32:
    """(1 + power / 1024) ** 1024, for which the compiler can use SIMD."""
    result = np.float32(1) + min(max(power, np.float32(-40)), np.float32(40)) / np.float32(1024)
    for _ in range(10):
        result *= result
    return result


@inlined
def _related(pair: Pair) -> np.float32:
    """The headline decides. What is read with the page, and freshness, only part close ones."""
    together = pair.read_next + pair.read_with_page
    nudge = together / (np.float32(1) + together) / np.float32(20)
    return pair.page_similarity + nudge + np.float32(FRESHNESS) * pair.fresh
