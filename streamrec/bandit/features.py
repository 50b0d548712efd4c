"""What LinUCB sees: x, for each article's own weights, and z, for the weights that all share.

To add a feature to z, add one line to a table here. Stored state is matched by name, so a new
feature starts at its prior and the others keep their weights. A changed formula needs a new name.

The sums are kept in exposure and clicks. When they are solved, exposure is turned into the clicks
that an average article would have earned with it, so the bandit estimates a lift over that
average, and one prior suits any site's click rate.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from streamrec.arrays import Array, tuple_kernel
from streamrec.bandit.counters import CLICKS, EXPOSURE, LAST_4H, LAST_15M, LAST_24H, LAST_HOUR
from streamrec.bandit.inputs import Articles
from streamrec.bandit.reads import LAST_2M, LAST_3H, LAST_10M
from streamrec.settings import DAY, HOUR
from streamrec.state.columns import column_names


class Feature(NamedTuple):
    name: str
    value: Callable[[Any], Any]
    prior: float  # the mean of its weight, with which a new deployment starts
    precision: float = 5.0  # the prior's, in expected clicks
    from_vectors: bool = False  # its weight does not carry over to another model


# Each is a function of `inputs.Articles`, and gives an array.
ARTICLE = (
    Feature("constant", lambda a: 1, 0.3),
    Feature("click_lift_1h", lambda a: np.log(a.counts.lift(LAST_HOUR)).clip(-2, 2), 0.4),
    Feature("click_lift_24h", lambda a: np.log(a.counts.lift(LAST_24H)).clip(-2, 2), 0.1),
    Feature("fresh_4h", lambda a: a.freshness(4 * HOUR), 0.2),
    Feature("fresh_24h", lambda a: a.freshness(DAY), 0.2),
    # Live, the service itself decides what is shown, so the shares feed back on themselves. With a
    # loose prior, an article that nobody clicks stays near the top because it has been there.
    Feature("click_share_4h", lambda a: a.counts.share(CLICKS, LAST_4H, 0.01), 0.7, 100),
    Feature("exposure_share_4h", lambda a: a.counts.share(EXPOSURE, LAST_4H, 0.003), 0.0, 100),
    Feature("exposure_share_15m", lambda a: a.counts.share(EXPOSURE, LAST_15M, 0.03), -0.5, 100),
    Feature("log_age", lambda a: np.log1p(a.ages / HOUR).clip(0, 8) / 3, 0.0, 100),
    Feature("read_share", lambda a: np.sqrt(a.read_share(LAST_10M)), 0.5, 100),
    Feature("reads_2m", lambda a: a.log_reads(LAST_2M), 0.0, 100),
    Feature("reads_10m", lambda a: a.log_reads(LAST_10M), 0.0, 100),
    Feature("reads_3h", lambda a: a.log_reads(LAST_3H), 0.0, 100),
)
# It corrects a slot's exposure for the real page. It is zero in position 1, for which slates are
# scored.
SLOT = Feature("slot", lambda position: np.log(max(position, 1)) / 2, 0.0, 100)
# The logs of the two factors of a score, as it was served. LinUCB and the network each learn what
# the other lacked, so rows record both. They are no input to either: the priors hold them at zero.
LOG_SCORES = tuple(Feature(name, lambda _: 0, 0.0, 1e12) for name in ("network", "linucb"))
# Where the caller names the candidates, how an article's feature stands beside their mean. That
# tells a list of top stories from one of old ones. They are zero for any other slate.
_COMPARED = "exposure_share_15m", "click_share_4h", "fresh_4h"
AMONG = tuple(Feature(f"{name}_among_candidates", lambda _: 0, 0.0, 100) for name in _COMPARED)
# Each is a function of one `inputs.Pair`, and is compiled. It runs for every reader and article, so
# keep it to float32 arithmetic with no branch.
PAIR = (
    Feature("similarity", lambda p: p.similarity, 1.5, from_vectors=True),
    Feature(
        "similarity_squared",
        lambda p: max(p.similarity, np.float32(0)) * p.similarity,
        2.5,
        from_vectors=True,
    ),
    Feature(
        "closest_read",
        lambda p: max(p.closest_read - np.float32(0.2), np.float32(0)),
        2.5,
        from_vectors=True,
    ),
    Feature("section_share", lambda p: p.section_share, 0.6),
    Feature("shown_before", lambda p: np.sqrt(p.showings), -0.15),
    Feature("shown_lately", lambda p: p.shown_lately, -0.3),
    Feature("read_before", lambda p: p.read, -0.5),
    Feature("fresh_on_article_page", lambda p: p.on_article * p.fresh, 0.0),
    # A favourite has more to lose from being passed over.
    Feature("shown_by_lift", lambda p: np.sqrt(p.showings) * p.click_lift, -0.15),
    Feature("just_shown", lambda p: np.square(np.square(np.square(p.shown_lately))), 0.0, 100),
    Feature("page_similarity", lambda p: p.page_similarity, 0.3, from_vectors=True),
    Feature("read_next", lambda p: p.read_next, 0.1, 100),
    Feature("read_with_page", lambda p: p.read_with_page, 0.0, 100),
    Feature("read_with_history", lambda p: p.read_with_history, 0.05, 100),
    Feature("context_lift", lambda p: p.context_lift, 0.2, 100),
)

SHARED = (*ARTICLE, SLOT, *LOG_SCORES, *AMONG, *PAIR)  # z
NAMES = [feature.name for feature in SHARED]
COLUMNS = column_names(NAMES)
PRIOR = np.array([feature.prior for feature in SHARED])
PRECISION = np.array([feature.precision for feature in SHARED])
FROM_VECTORS = np.array([feature.from_vectors for feature in SHARED])
PAIR_AT, PAIR_WIDTH = len(SHARED) - len(PAIR), len(PAIR)
SLOT_AT, NETWORK_AT, LINUCB_AT = map(SHARED.index, (SLOT, *LOG_SCORES))
AMONG_AT, COMPARED = SHARED.index(AMONG[0]), np.array([NAMES.index(name) for name in _COMPARED])

OWN = 4  # entries of x
RIDGE = 10.0  # λ, in expected clicks

pair_features = tuple_kernel([feature.value for feature in PAIR])


def article_features(articles: Articles) -> Array:
    """z in float32, as in position 1, for a reader of whom nothing is known."""
    columns = np.zeros((len(SHARED), len(articles.ages)), np.float32)
    for column, feature in enumerate(ARTICLE):
        columns[column] = feature.value(articles)
    return columns.T.copy()


@cache
def directions(dim: int) -> Array:
    """x is a constant, and then the unit user vector's products with these (OWN - 1, dim)."""
    # RandomState, because numpy promises that its stream never changes. They are short, which
    # gives their weights a prior ten times as firm as the constant's.
    signs = np.random.RandomState(0).choice([-1, 1], (dim, OWN - 1))
    return np.ascontiguousarray(signs.T * np.sqrt(0.1 / (OWN - 1)), np.float32)
