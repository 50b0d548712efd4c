"""Which articles a slate may have, which are pinned to its slots, and how editors boost them."""

from typing import NamedTuple

import numpy as np

from streamrec.arrays import Array, inlined, kernel
from streamrec.bandit.features import COMPARED
from streamrec.bandit.inputs import SHOWINGS
from streamrec.catalog.duplicates import same_edition
from streamrec.catalog.facets import ENTITLEMENT, FACETS, LINKED, SITE
from streamrec.hashes import ALL_BITS, Postings, find, hash_joined, posted
from streamrec.ranking.goals import Goals
from streamrec.ranking.index import Index
from streamrec.ranking.listing import OLDEST_FILLER, Listing
from streamrec.ranking.pairs import Profile
from streamrec.ranking.preferences import FAVOUR, Preferred
from streamrec.ranking.request import BY_BANDIT, Plan, Rules, Want, filters_of
from streamrec.readers.reader import MAX_HISTORY
from streamrec.state.labels import FOLLOWING, GIVEN
from streamrec.times import parse_duration

BARRED, FILLER, LAST_RESORT, ELIGIBLE = range(4)  # an article's tier
NO_CENTRE = np.zeros(0, np.float32)

_ENOUGH = MAX_HISTORY + 100  # a pool of this size fills any slate, whatever its reader has read
_KEPT_POOLS = 256
_LEAST, _MOST = 1e-6, 1e6  # of all an article's boosts together
_FACET_OF = {name: f for f in (*FACETS, LINKED) for name in (f.require, f.exclude) if name}


class Pool(NamedTuple):
    """The articles that a slate chooses from, whoever the reader is."""

    tiers: Array  # uint8, up to the last column that is not barred
    allowed: Array  # the same for every column, before --pool-size and the candidates
    boosts: Array  # float32 for every column, or empty if all are 1
    pins: Array  # rows of a column and its slot from 0, the latest pin first
    centre: Array = NO_CENTRE  # the mean of the candidates' `COMPARED` features


def pool_for(index: Index, want: Want, goals: Goals, preferred: Preferred | None) -> Pool:
    """Filters come before --pool-size, so they reach every live article."""
    if want.policy == GIVEN:
        return _laid_out(index, want, preferred)
    pinned = bool(index.listing.pins) and want.placement
    key = want.plan, want.filters, want.entitlements, want.site, pinned, goals
    if (pool := index.pools.get(key)) is None:
        pool = _filtered(index, want, goals)
        if len(index.pools) < _KEPT_POOLS:
            index.pools[key] = pool
    if want.candidates is not None:
        named = index.listing.columns(want.candidates)
        named = np.unique(named[named >= 0])
        centre = index.scorer.features[named[:, None], COMPARED].sum(axis=0) / max(1, len(named))
        pool = pool._replace(tiers=_only(pool.allowed, named), centre=centre)
    if want.policy == FOLLOWING:
        followed = preferred.followed if preferred else np.zeros(0, np.int64)
        followed = followed if want.candidates is None else np.intersect1d(followed, named)
        return pool._replace(tiers=_only(pool.allowed, followed))
    if preferred and len(preferred.followed) and want.rules.scored_by == BY_BANDIT:
        boosts = pool.boosts.copy() if len(pool.boosts) else np.ones(len(pool.allowed), np.float32)
        boosts[preferred.followed] *= FAVOUR
        return pool._replace(boosts=boosts)
    return pool


def _laid_out(index: Index, want: Want, preferred: Preferred | None) -> Pool:
    """Each candidate that this site may serve is pinned to its place. The page has it already."""
    listing = index.listing
    named = listing.columns(dict.fromkeys(want.candidates or ()))
    named = named[named >= 0]
    named = named[~np.isin(named, preferred.muted)] if preferred else named
    named = named[_on_site(listing, want.site)[named]][: want.rules.slots]
    allowed = np.zeros(len(listing), np.uint8)
    allowed[named] = ELIGIBLE
    pins = np.column_stack([named, np.arange(len(named))])
    return Pool(_only(allowed, named), allowed, np.zeros(0, np.float32), pins)


def _on_site(listing: Listing, site: str | None) -> Array:
    served = ~listing.sited
    served[listing.labelled(SITE, [site] if site else [])] = True
    return served


def _filtered(index: Index, want: Want, goals: Goals) -> Pool:
    listing, options = index.listing, want.plan.options
    passed = ~listing.locked | bool(options.show_locked)
    if want.entitlements:
        passed[listing.labelled(ENTITLEMENT, want.entitlements)] = True
    for name, labels in filters_of(options) + want.filters:
        facet, labelled = _FACET_OF[name], np.zeros(len(listing), bool)
        labelled[listing.labelled(facet, labels)] = True
        passed &= labelled if name == facet.require else ~labelled
    passed &= _on_site(listing, want.site)

    allowed, aged = passed * np.uint8(ELIGIBLE), slice(listing.live, None)
    if len(boosts := _boosts(index, want.plan)):
        allowed[passed & (boosts == 0)] = LAST_RESORT
    if goals:
        boosts = index.conversion_rates.worth(goals) * (boosts if len(boosts) else 1)
    if options.max_age is not None:
        allowed *= listing.born >= index.second - parse_duration(options.max_age)
    else:
        fills = listing.fillers[aged] & (listing.born[aged] >= index.second - OLDEST_FILLER)
        allowed[aged] = np.minimum(allowed[aged], FILLER) * fills
    here = [
        (at, pin.slot - 1)
        for pin, at in listing.pins
        if pin.placement in (None, want.placement) and allowed[at] > FILLER
    ]
    pins = np.array(here, np.int64).reshape(-1, 2)
    size = min(index.settings.pool_size, max(np.count_nonzero(allowed > FILLER), _ENOUGH))
    kept = np.concatenate([allowed.nonzero()[0][:size], pins[:, 0]])
    return Pool(_only(allowed, kept), allowed, boosts.clip(_LEAST, _MOST).astype(np.float32), pins)


def _boosts(index: Index, plan: Plan) -> Array:
    """The product of each article's boosts."""
    boosts = [boost for boost in plan.boosts if boost.holds(index.second)]
    factors = np.ones(len(index.listing) if boosts else 0)
    for boost in boosts:
        facet = next(facet for facet in FACETS if getattr(boost, facet.name))
        columns = index.listing.labelled(facet, [getattr(boost, facet.name)])
        factors[columns] = np.minimum(factors[columns] * boost.factor, 1e300)
    return factors


@kernel
def _only(tiers: Array, columns: Array) -> Array:
    span = 0
    for column in columns:
        span = max(span, column + 1)
    kept = np.zeros(span, np.uint8)
    for column in columns:
        kept[column] = tiers[column]
    return kept


def facts_of(index: Index, article_ids: list[str]) -> Array:
    """The archive's records of those that it has, live or not."""
    archive = index.listing.archive
    if not any(article_ids):
        return archive.none
    return _facts_of(b"\xff".join(map(str.encode, article_ids)), archive.table, archive.facts)


@kernel
def _facts_of(joined: bytes, table: Array, facts: Array) -> Array:
    hashes, count = hash_joined(joined), 0
    found = np.empty(len(hashes), facts.dtype)
    for i in range(len(hashes)):
        row = find(table, hashes[i], ALL_BITS)
        if row >= 0:
            found[count], count = facts[row], count + 1
    return found[:count]


@kernel
def eligibility(
    pool: Pool, profile: Profile, rules: Rules, excluded: Array, articles: Array, stories: Postings
) -> tuple[Array, Array]:
    """Each article's tier for this reader, and the column pinned to each slot or -1.

    A filter, a paywall or an `excluded` story bars a pin too. Having read or muted it does not.
    """
    tiers, pinned = pool.tiers.copy(), np.full(rules.slots, -1)
    for i in range(len(excluded)):
        start, end = posted(stories, excluded[i].story)
        for place in range(start, end):
            column = stories.positions[place]
            if column < len(tiers) and same_edition(articles[column], excluded[i]):
                tiers[column] = BARRED
    for pin in range(len(pool.pins)):
        column, slot = pool.pins[pin, 0], pool.pins[pin, 1]
        while slot < len(pinned) and pinned[slot] >= 0:  # a later pin has it, so take the next
            slot += 1
        if slot < len(pinned) and column < len(tiers) and tiers[column] and column not in pinned:
            pinned[slot] = column
    values, read, most = profile.values, profile.read, np.float32(rules.max_showings or np.inf)
    for a in range(len(tiers)):
        tier = np.uint8(LAST_RESORT if values[SHOWINGS, a] >= most else ELIGIBLE)
        tiers[a] = min(tier, tiers[a]) * np.uint8(not read[a])
    return tiers, pinned


@inlined
def multiplied(score: np.float32, factor: np.float32) -> np.float32:
    """A factor above 1 raises a score, whatever its sign."""
    return score * factor if score > 0 else score / factor


@kernel
def boosts_of(pool: Pool, columns: Array) -> Array:
    boosts = np.ones(len(columns), np.float32)
    for n in range(len(columns) if len(pool.boosts) else 0):
        boosts[n] = pool.boosts[columns[n]]
    return boosts


@kernel
def boosted(scores: Array, boosts: Array) -> Array:
    """`boosts` has one for each score, or none at all."""
    if not len(boosts):
        return scores
    result = np.empty_like(scores)
    for n in range(len(scores)):
        result[n] = multiplied(scores[n], boosts[n])
    return result
