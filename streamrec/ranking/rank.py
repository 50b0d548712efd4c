"""The one function that ranks. Every slate, preview, explanation and evaluation comes from it.

u, r   NRMS's vectors of the reader and of an article
z, x   the features whose weights all articles share, and those whose weights are its own

score = exp(f(z)) × (z'β + x'θ + α sqrt(x'A⁻¹x + v'A0⁻¹v))        where v = z - B'A⁻¹x
        the network   hybrid LinUCB (Li et al. 2010), with u·r among z
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streamrec.arrays import Array, Box, kernel
from streamrec.catalog.placements import Placement
from streamrec.events import Visit
from streamrec.ranking.filters import Pool, boosted, boosts_of, eligibility, facts_of, pool_for
from streamrec.ranking.goals import sought
from streamrec.ranking.index import Index, Scorer
from streamrec.ranking.interests import main_only, mix_of
from streamrec.ranking.pairs import Profile, compare
from streamrec.ranking.preferences import preferred_by, with_follows
from streamrec.ranking.request import BY_BANDIT, Plan, Request, Rules, Want
from streamrec.ranking.scoring import Scores, rough_scores, score
from streamrec.ranking.selection import best_matches, extended, fill, shortlist
from streamrec.ranking.slates import describe, slate_of
from streamrec.readers import repeats
from streamrec.readers.reader import Reader
from streamrec.state.labels import GIVEN
from streamrec.state.messages import Slate

SHORTLIST = 40  # how many articles are scored in full at first, or three for each slot

_UNEDITED = Plan(Placement(show_locked=True))


@dataclass(frozen=True)
class Trace:
    """How one slate came about."""

    index: Index
    profile: Profile
    want: Want
    rules: Rules
    pool: Pool
    excluded: Array
    length: int  # of the shortlist
    level: float

    @cached_property
    def tiers(self) -> Array:
        asked, scorer = (self.pool, self.profile, self.rules, self.excluded), self.index.scorer
        return eligibility(*asked, scorer.articles, scorer.stories)[0]

    @cached_property
    def listed(self) -> Array:
        rough = rough_scores(self.index.scorer, self.profile, self.rules)
        return shortlist(boosted(rough, self.pool.boosts), self.tiers, self.length)

    def score(self, columns: Array) -> Scores:
        """What these articles of the pool score for this slate, on its shortlist or not."""
        return score(
            self.index.scorer, self.profile, self.rules, columns, self.pool.centre, self.level
        )


def rank(
    index: Index, reader: Reader, request: Request, now: float, traces: list[Trace] | None = None
) -> list[Slate]:
    """A slate for each of the request's widgets. The same arguments give the same slates.

    `reader` has had the visit applied. Nothing changes but caches, and `traces` if it is given.
    """
    # 1. Filter: the articles that each slate's site, facets, paywall and candidates allow, with
    # the factors that editors' boosts, the placement's goals and the reader's follows give them.
    preferred = preferred_by(reader, index.listing)
    pools = [pool_for(index, w, sought(w, reader, now), preferred) for w in request.wants]
    # 2. Compare the reader with those articles, once for the whole page.
    mixed = any(want.rules.mixed for want in request.wants)
    profile = compare(index, reader, request.on_article, _in_any(pools), mixed, now)
    if preferred:
        profile.read[preferred.muted[preferred.muted < len(profile.read)]] = True
    slates: list[Slate] = []
    above, tests = list[str](), index.tests
    for want, pool in zip(request.wants, pools, strict=True):
        barred = want.exclude + above if want.policy != GIVEN else []
        rules, excluded = index.rules_for(want), facts_of(index, barred)
        if want.plan.repeat_after and want.policy != GIVEN:
            spent = repeats.barred(reader.served, want.placement or "", now)
            excluded = np.concatenate([excluded, index.listing.archive.facts_of(spent)])
        described, trace = _choose(index.boxed_scorer, profile, pool, rules, excluded)
        # 8. Choose a headline for each story that has a test.
        chosen = tests.choose(described[0], reader.headlines, request.reader) if tests else None
        slates.append(slate_of(index, want, described, chosen))
        if preferred:
            slates[-1].causes = with_follows(slates[-1].causes, described[0], want, preferred)
        above += slates[-1].slots.article_ids
        if traces is not None:
            traces.append(Trace(index, profile, want, rules, pool, excluded, *trace))
    return slates


@kernel
def _choose(
    box: Box, profile: Profile, pool: Pool, rules: Rules, excluded: Array
) -> tuple[tuple[Any, ...], tuple[int, float]]:
    """The steps for one slate. They are compiled, since Python's own time would be most of it."""
    scorer: Scorer = box.value
    # 3. Leave out what the reader has read or muted, and what the page has already.
    tiers, pins = eligibility(pool, profile, rules, excluded, scorer.articles, scorer.stories)
    # 4. Retrieve a shortlist by a rough score, and more for each of the reader's interests.
    # 5. Score it in full. 6. Fill the slots, following the interests' shares.
    rough = boosted(rough_scores(scorer, profile, rules), pool.boosts)
    length = max(SHORTLIST, 3 * rules.slots)
    interests = profile.interests if rules.mixed else main_only(profile.interests)
    matches = best_matches(interests, rough, tiers)
    known, level = np.full(len(rough), np.nan, np.float32), math.nan
    while True:
        best = shortlist(rough, tiers, length)
        listed = extended(best, matches, tiers)
        new = listed[np.isnan(known[listed])]
        scores = score(scorer, profile, rules, new, pool.centre, level)
        known[new], level = scores.scores, scores.level
        final = boosted(known[listed], boosts_of(pool, listed))
        mix = mix_of(interests, profile.values, listed, len(best))
        slots = fill(
            listed, final, mix, tiers, pins, rules, scorer.articles, scorer.stories, scorer.vectors
        )
        if slots.complete:
            break
        length *= 4  # variety, or a cap on sections, has used the shortlist up
    # 7. Describe the slots for the page and the learner. A pin or a random draw may be unlisted.
    served = score(scorer, profile, rules, slots.columns, pool.centre, level)
    described = describe(
        scorer, profile, rules, tiers, slots, served, boosts_of(pool, slots.columns)
    )
    return described, (length, level)


def _in_any(pools: list[Pool]) -> Array:
    """Not zero for each column that one of the pools has."""
    union = pools[0].tiers
    for tiers, *_ in pools[1:]:
        if tiers is not union:
            short, union = sorted((tiers, union), key=len)
            union = np.concatenate([union[: len(short)] | short, union[len(short) :]])
    return union


def score_candidates(
    index: Index, reader: Reader, article_ids: list[str], on_article: bool, now: float
) -> tuple[Array, Scores]:
    """x, and the bandit's scores for articles that another system chose. The index has them all."""
    request, traces = index.plans.request(Visit("", candidates=article_ids), now), list[Trace]()
    request.on_article, [want] = on_article, request.wants
    want.plan = _UNEDITED
    want.rules = want.rules._replace(scored_by=BY_BANDIT, slots=1, mixed=False)
    rank(index, reader, request, now, traces)
    return traces[0].profile.x, traces[0].score(index.listing.columns(article_ids))
