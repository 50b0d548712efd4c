"""What features are computed from: the articles, and each pair of a reader and an article.

A new input for a pair is declared here, and filled in by `ranking/pairs.py`.
"""

from typing import NamedTuple

import numpy as np

from streamrec.arrays import Array, inlined
from streamrec.bandit.counters import Counts


class Articles(NamedTuple):
    """n articles at one moment."""

    ages: Array  # seconds
    counts: Counts  # of our own showings and their clicks
    reads: Array  # from anywhere, under each of `reads.HALF_LIVES`
    site_reads: Array

    def freshness(self, half_life: float) -> Array:
        return np.exp2(-self.ages / half_life)

    def read_share(self, life: int) -> Array:
        """Each article's share of the site's reads."""
        return self.reads[life] / (self.site_reads[life] + 20)

    def log_reads(self, life: int) -> Array:
        """The log of that share, from 0 with no read to about 2 for a tenth of them."""
        return np.log1p(self.reads[life] / (self.site_reads[life] / 4000 + 0.25)) / 3


class Pair(NamedTuple):
    """One reader and one article. The page is the article that they are on, or have just read."""

    similarity: np.float32  # NRMS's score, with the user vector at unit length
    page_similarity: np.float32  # the cosine of its vector and the page's
    closest_read: np.float32  # the highest cosine of its vector and that of one of their reads
    section_share: np.float32  # the root of the share of their reads that are in its section
    read: np.float32  # 1 if it is in their history
    showings: np.float32  # how often they were shown it
    shown_lately: np.float32  # 1 at the last of those, and halved every 30 minutes
    read_next: np.float32  # these three are `reads.list_lifts`
    read_with_page: np.float32
    read_with_history: np.float32
    context_lift: np.float32  # the sum of `ReadCounts.context_lifts` over the visit's labels
    fresh: np.float32  # 1 when the article was published, and halved every 4 hours
    click_lift: np.float32  # its clicks of the last hour or so, over an average article's
    on_article: np.float32  # 1 on a visit to an article's page


SIMILARITY, PAGE_SIMILARITY, SECTION_SHARE, READ, SHOWINGS, SHOWN_LATELY = range(6)
READ_NEXT, READ_WITH_PAGE, READ_WITH_HISTORY, CONTEXT_LIFT, ROWS = range(6, 11)
FRESH, CLICK_LIFT = range(2)


class Pairs(NamedTuple):
    """Every Pair of one reader and n articles."""

    values: Array  # (ROWS, n) float32
    articles: Array  # (2, n or more) float32: what is the same for every reader
    on_article: float


@inlined
def pair_at(
    pairs: Pairs,
    a: int | np.uint64,
    similarity: np.float32,
    page_similarity: np.float32,
    closest_read: np.float32,
) -> Pair:
    """The caller gives the similarities, since those of `pairs` are only approximate."""
    values, articles = pairs.values, pairs.articles
    return Pair(
        similarity,
        page_similarity,
        closest_read,
        values[SECTION_SHARE, a],
        values[READ, a],
        values[SHOWINGS, a],
        values[SHOWN_LATELY, a],
        values[READ_NEXT, a],
        values[READ_WITH_PAGE, a],
        values[READ_WITH_HISTORY, a],
        values[CONTEXT_LIFT, a],
        articles[FRESH, a],
        articles[CLICK_LIFT, a],
        np.float32(pairs.on_article),
    )
