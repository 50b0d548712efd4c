"""Each article's chance of a conversion after a click, and what that makes a click worth.

Conversions are too rare to count for each story, so the evidence is pooled in a Poisson regression:

    conversions ~ Poisson(clicks × exp(w'f))     f = [1, paywalled, its section, its vector]

with a Gaussian prior on w. An article's own counts then correct its rate, under a Gamma prior.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from streamrec.arrays import Array
from streamrec.bandit.goals import CLICKS, CONVERSIONS, GoalCounts
from streamrec.bandit.reward import click_worth
from streamrec.hashes import find_all, hash_ids
from streamrec.ranking.listing import Archive, Listing
from streamrec.ranking.request import Want
from streamrec.readers.conversions import kinds_of
from streamrec.readers.reader import Reader
from streamrec.settings import MINUTE
from streamrec.tables import Table

Goals = tuple[tuple[str, float], ...]  # kinds, with their worth in clicks

_LABEL_SPREAD, _VECTOR_SPREAD = 0.5, 1.2  # the prior's deviations, in the log of the rate
_OWN_PRIOR = 4.0  # an article's own conversions weigh as much as the pool's at this many
_MOST_ARTICLES, _MOST_SECTIONS = 4000, 64  # the most clicked take part in the regression
_NEWS = 1.02  # the regression is run again once there are this many times the conversions


def sought(want: Want, reader: Reader, now: float) -> Goals:
    """The placement's goals, but for those that this reader has reached."""
    if not (goals := want.plan.options.goals):
        return ()
    reached = kinds_of(reader, want.entitlements, now)
    return tuple((kind, worth) for kind, worth in goals.items() if kind not in reached)


class ConversionRates(NamedTuple):
    size: int  # of the listing
    kinds: dict[str, tuple[float, Array]]  # the site's rate, and each column's

    def worth(self, goals: Goals) -> Array:
        """Of a click on each column, over that of an average click."""
        known = [(worth, *self.kinds[kind]) for kind, worth in goals if kind in self.kinds]
        own = click_worth((worth, rates) for worth, _, rates in known)
        usual = click_worth((worth, np.array(rate)) for worth, rate, _ in known)
        return np.ones(self.size) * own / usual


NO_RATES = ConversionRates(1, {})


class _Model:
    """One kind's regression."""

    def __init__(self, counts: Table, archive: Archive, now: float) -> None:
        self.made_at, self.conversions = now, counts.values[:, CONVERSIONS].sum()
        rows = find_all(archive.table, hash_ids(ids := list(counts.row_of)))
        clicks, conversions = _counts(counts.get(ids)[rows >= 0])
        most = np.argsort(-clicks, kind="stable")[:_MOST_ARTICLES]
        facts = archive.facts[rows[rows >= 0][most]]
        clicks = clicks[most]
        conversions = conversions[most]
        sections, firsts = np.unique(facts["section"], return_index=True)
        self._sections = sections[np.argsort(firsts)[:_MOST_SECTIONS]]
        self.rate = float((conversions.sum() + 0.5) / (clicks.sum() + 1))

        f = self._features(facts, archive)
        spreads = np.full(f.shape[1], _VECTOR_SPREAD)
        spreads[0], spreads[1 : 2 + len(self._sections)] = 3, _LABEL_SPREAD
        precision, self._weights = spreads**-2, np.zeros(f.shape[1], np.float32)
        for _ in range(12):  # Newton's method, in steps that at most multiply a rate by e
            expected = (clicks * self.rate * np.exp(f @ self._weights)).astype(np.float32)
            slope = f.T @ (conversions - expected) - precision * self._weights
            step = np.linalg.solve(f.T @ (expected[:, None] * f) + np.diag(precision), slope)
            size = np.abs(f @ step).max(initial=0)
            self._weights += step / max(1, size)
            if size < 0.02:
                break

    def _features(self, facts: Array, archive: Archive) -> Array:
        exact, _, _, lengths = archive.vectors
        vectors = exact[facts["vector"]] / lengths[facts["vector"], None]
        labels = np.ones(len(facts)), facts["locked"], facts["section"][:, None] == self._sections
        return np.column_stack([*labels, vectors]).astype(np.float32)

    def rates(self, counts: Table, listing: Listing) -> Array:
        facts = listing.archive.facts_of(listing.hashed.hashes)
        pooled = self.rate * np.exp(self._features(facts, listing.archive) @ self._weights)
        clicks, conversions = _counts(counts.get(listing.hashed))
        return np.minimum(pooled * (_OWN_PRIOR + conversions) / (_OWN_PRIOR + pooled * clicks), 1)


def _counts(rows: Array) -> tuple[Array, Array]:
    conversions = rows[:, CONVERSIONS].clip(0)
    return np.maximum(rows[:, CLICKS], conversions), conversions


class GoalModels:
    """Keeps each kind's regression and rates for as long as they hold."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[_Model, Listing, Array]] = {}

    def rates(
        self, counts: GoalCounts, kinds: Collection[str], listing: Listing, now: float
    ) -> ConversionRates:
        earlier, self._kept = self._kept, {}
        for kind in counts.kinds.keys() & kinds:
            table, kept = counts.kinds[kind], earlier.get(kind)
            grown = kept and table.values[:, CONVERSIONS].sum() > _NEWS * kept[0].conversions
            if not kept or grown or not 0 <= now - kept[0].made_at < MINUTE:
                model = _Model(table, listing.archive, now)
                kept = model, listing, model.rates(table, listing)
            elif kept[1] is not listing:
                kept = kept[0], listing, kept[0].rates(table, listing)
            self._kept[kind] = kept
        found = {kind: (model.rate, rates) for kind, (model, _, rates) in self._kept.items()}
        return ConversionRates(len(listing), found)
