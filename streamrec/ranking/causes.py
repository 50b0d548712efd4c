"""Finds what did most to put each article in its slot, while the weights that chose it are here.

The log of a score, less that of the pool's average article for a reader with no history, is shared
out among the features. Each step that is not linear passes on its secant's slope, as in DeepLIFT
(Shrikumar et al. 2017). Features are then added up by the cause that they stand for.
"""

import numpy as np

from streamrec.arrays import Array, kernel
from streamrec.bandit.features import NAMES
from streamrec.bandit.network import HIDDEN, positive
from streamrec.ranking.index import Scorer
from streamrec.ranking.request import BY_AGE, BY_BANDIT, BY_CLICKS, BY_PAGE, BY_READS, Rules
from streamrec.ranking.scoring import FRESHNESS, Scores
from streamrec.ranking.selection import Filled
from streamrec.simd import matmul
from streamrec.state.labels import EXPLORED, PINNED, SLOT_CAUSES

_CODES = {cause: code for code, cause in enumerate(SLOT_CAUSES)}
# A minus marks a feature of which less means more of the cause.
_FEATURES = {
    "popular": "click_lift_1h click_lift_24h click_share_4h read_share reads_2m reads_10m reads_3h",
    "fresh": "fresh_4h fresh_24h -log_age",
    "history": "similarity similarity_squared closest_read",
    "together": "read_with_history",
    "section": "section_share",
    "page": "page_similarity read_next read_with_page",
    "context": "context_lift",
}
_POPULAR, _MOST_READ, _PAGE, _FRESH, _BOOSTED, _EXPLORED, _PINNED = (
    _CODES[name]
    for name in ("popular", "most-read", "page", "fresh", "boosted", "explored", "pinned")
)
_NO_CAUSE = len(SLOT_CAUSES)
_LEAST = 0.02  # a cause that raises the score by under 2% decided nothing


def _by_column() -> tuple[Array, Array]:
    """Each feature's cause and sign."""
    causes, signs = np.full(len(NAMES), _NO_CAUSE), np.ones(len(NAMES), np.float32)
    for cause, names in _FEATURES.items():
        for name in names.split():
            column = NAMES.index(name.lstrip("-"))
            causes[column], signs[column] = _CODES[cause], -1 if name[0] == "-" else 1
    return causes, signs


_CAUSES, _SIGNS = _by_column()


@kernel
def find_causes(
    scorer: Scorer, rules: Rules, slots: Filled, scores: Scores, boosts: Array
) -> Array:
    """Each slot's place in SLOT_CAUSES."""
    by, hybrid = rules.scored_by, rules.scored_by == BY_BANDIT and len(scorer.posterior.beta) > 0
    found = _of_features(scorer, scores, boosts) if hybrid else np.empty(len(boosts), np.uint8)
    for n in range(len(found)):
        # Disjoint LinUCB knows an article's own clicks, and little else.
        clicked = scorer.lists[BY_CLICKS, slots.columns[n]] > np.float32(scorer.site_rate)
        if slots.reasons[n] in (PINNED, EXPLORED):
            found[n] = _PINNED if slots.reasons[n] == PINNED else _EXPLORED
        elif hybrid:
            continue
        elif boosts[n] > 1:
            found[n] = _BOOSTED
        elif by >= BY_READS:  # with no reads, clicks or page to go by, the newest come first
            found[n] = _MOST_READ if scores.scores[n] > 0 else _FRESH
        elif by == BY_PAGE:
            found[n] = _PAGE if scores.scores[n] > FRESHNESS else _FRESH
        else:
            found[n] = _POPULAR if clicked and by != BY_AGE else _FRESH
    return found


@kernel
def _of_features(scorer: Scorer, scores: Scores, boosts: Array) -> Array:
    """With no cause in an article's favour, it is there for the bonus, so it counts as explored."""
    typical, beta, weights = scorer.typical, scorer.posterior.beta, scorer.network
    z, means, layer, usual_mean = scores.z, scores.means, scores.layer, np.float32(0)
    usual_layer = matmul(typical.reshape(1, -1), weights[:-1])[0]
    for i in range(len(beta)):
        usual_mean += typical[i] * beta[i]
    found, slopes = np.empty(len(means), np.uint8), np.ones_like(usual_layer)
    gains, levels = np.empty(_NO_CAUSE + 1, np.float32), np.empty(_NO_CAUSE + 1, np.float32)
    for n in range(len(means)):
        for h in range(HIDDEN):  # of the network's output, by each entry of its first layer
            step = layer[n, h] - usual_layer[h] + np.float32(1e-12)
            rise = max(layer[n, h], np.float32(0)) - max(usual_layer[h], np.float32(0))
            slopes[h] = weights[-1, h] * min(max(rise / step, np.float32(0)), np.float32(1))
        own, slope = means[n] - usual_mean, 1 / np.sqrt(usual_mean**2 + np.float32(0.16))
        if abs(own) > 1e-3:  # of the log of LinUCB's score
            slope = np.log(positive(means[n]) / positive(usual_mean)) / own
        gains[:], levels[:] = 0, 0
        for i in range(len(beta)):
            difference, through_network = z[n, i] - typical[i], np.float32(0)
            own -= beta[i] * difference
            if difference and _CAUSES[i] != _NO_CAUSE:
                for h in range(len(slopes)):
                    through_network += slopes[h] * weights[i, h]
                gains[_CAUSES[i]] += difference * (slope * beta[i] + through_network)
                levels[_CAUSES[i]] += difference * _SIGNS[i]
        gains[_POPULAR] += slope * own  # what is left of the mean is the article's own clicks
        levels[_POPULAR] += own
        gains[_BOOSTED] = levels[_BOOSTED] = np.log(boosts[n])
        found[n], best = _EXPLORED, np.float32(_LEAST)
        for cause in range(_NO_CAUSE):
            # A weight may be negative, and an old article is never recommended for being new.
            if gains[cause] > best and levels[cause] > 0:
                found[n], best = cause, gains[cause]
    return found
