"""The index: all that ranking needs of the catalog and the bandit, as of one moment."""

import copy
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from streamrec.arrays import Array, boxed
from streamrec.bandit import features, linucb, network, reads
from streamrec.bandit.counters import LAST_HOUR
from streamrec.bandit.features import NAMES, OWN, PAIR_AT
from streamrec.bandit.inputs import Articles
from streamrec.bandit.snapshot import Snapshot
from streamrec.catalog.catalog import Catalog
from streamrec.catalog.placements import Placement
from streamrec.catalog.vectors import Vectors
from streamrec.hashes import Hashed, Postings
from streamrec.nrms.model import Model
from streamrec.ranking.goals import NO_RATES, ConversionRates, GoalModels
from streamrec.ranking.headlines import HeadlineTests
from streamrec.ranking.listing import Codes, Listing
from streamrec.ranking.request import BY_READS, Plans, Rules, Want
from streamrec.settings import DAY, USUAL_LIFE, Settings
from streamrec.tables import Frozen

MEAN, DEVIATION, NETWORK, THETA = range(4)  # the rows of `Scorer.baseline`; θ has OWN - 1


class Lookups(NamedTuple):
    """What a reader is compared with."""

    archive: Array  # `Archive.facts`
    vectors: Vectors
    directions: Array  # of x
    articles: Array  # these five are the listing's
    codes: Codes
    columns: Hashed
    sections: Hashed
    stories: Postings
    read_next: Frozen
    read_together: Frozen
    read_shares: Array
    contexts: Array  # these two are `ReadCounts.context_lifts`
    context_lifts: Array


class Scorer(NamedTuple):
    """What scores the listing's n articles, and fills slots with them."""

    articles: Array  # these four are the listing's
    hashes: Array
    born: Array
    stories: Postings
    vectors: Array
    features: Array  # (n, k): z for a reader of whom nothing is known
    typical: Array  # their mean
    pair_inputs: Array  # `Pairs.articles`
    lists: Array  # the scores that are the same for every reader, by `Rules.scored_by`
    posterior: linucb.Posterior
    network: Array  # zero under disjoint LinUCB
    site_rate: float  # turns a lift into a chance of a click
    baseline: Array  # what the bandit makes of `features`, and the network of a halfway reader
    slopes: Array  # (2, PAIR_WIDTH): theirs, by the features of a pair


class Index:
    """It never changes, but for its cache of pools, so one thread can rank while another builds."""

    def __init__(
        self,
        listing: Listing,
        plans: Plans,
        snapshot: Snapshot,
        model: Model,
        settings: Settings,
        now: float,
        tests: HeadlineTests | None = None,
        conversion_rates: ConversionRates = NO_RATES,
    ) -> None:
        self.tests, self.conversion_rates = tests, conversion_rates
        self.listing, self.plans, self.model, self.settings = listing, plans, model, settings
        self.second, self.version = int(now), snapshot.shared.version
        self.pools: dict[Any, Any] = {}  # `filters.pool_for` keeps its results here

        hashed, counts, second = listing.hashed, snapshot.reads, self.second
        ages = np.maximum(second - listing.born, 0)
        # An article whose own `expires_at` keeps it live stops growing older: it is an evergreen.
        felt = np.where(listing.open_ended, ages, np.minimum(ages, USUAL_LIFE))
        articles = Articles(felt, snapshot.counts(hashed, second), *counts.reads(hashed, second))
        lookups = Lookups(
            listing.archive.facts,
            listing.vectors,
            features.directions(model.dim),
            *(listing.articles, listing.codes, hashed, listing.sections, listing.stories),
            *(counts.tables[reads.NEXT].frozen(), counts.tables[reads.TOGETHER].frozen()),
            articles.read_share(reads.LAST_3H),
            *counts.context_lifts(hashed),
        )
        self._site_lists = {site: BY_READS + row for row, site in enumerate(counts.sites, 2)}
        most_read = [_most_read(articles.reads, articles.site_reads), np.zeros(len(listing))]
        most_read += [_most_read(*counts.reads(hashed, second, site)) for site in counts.sites]
        hybrid = settings.bandit == "hybrid"
        self.scorer = _scorer(listing, articles, ages, most_read, snapshot, hybrid)
        self.boxed_lookups, self.boxed_scorer = boxed(lookups), boxed(self.scorer)
        self.noticed = _chances_to_be_noticed(articles, min(settings.pool_size, listing.live))
        self.noticed_up_to = np.cumsum(self.noticed)

    def rules_for(self, want: Want) -> Rules:
        """On a site, the most read are that site's. One with no read yet has a row of zeros."""
        if want.site is None or want.rules.scored_by != BY_READS:
            return want.rules
        return want.rules._replace(scored_by=self._site_lists.get(want.site, BY_READS + 1))


class Indexer:
    """Builds indexes from a catalog and a bandit that its owner keeps current, on one thread."""

    def __init__(self, settings: Settings, model: Model, catalog: Catalog, snapshot: Snapshot):
        self.settings, self.model, self.catalog, self.snapshot = settings, model, catalog, snapshot
        self._listing: Listing | None = None
        self._plans = Plans(catalog.placements, settings)
        self._index: Index | None = None
        self._goals = GoalModels()

    def index(self, now: float) -> Index:
        """Of all that can be served. It is the last one, if that still holds in this second."""
        index, parts = self._index, (self.listing(now), self.plans())
        wanted = *parts, self.snapshot.shared.version, int(now)
        if not index or (index.listing, index.plans, index.version, index.second) != wanted:
            tests, listing, trials = index and index.tests, parts[0], self.snapshot.trials
            if not tests or tests.listing is not listing:
                tests = HeadlineTests(listing, trials) if len(listing.tested) else None
            elif tests.version != trials.version:
                tests = tests.updated(trials)
            rates = self._goals.rates(self.snapshot.goals, parts[1].goals, listing, now)
            index = self._index = Index(
                *parts, self.snapshot, self.model, self.settings, now, tests, rates
            )
        return index

    def index_of(
        self,
        article_ids: Collection[str],
        now: float,
        snapshot: Snapshot | None = None,
        settings: Settings | None = None,
    ) -> Index:
        """Of just these articles, live or not, in this order. The catalog must know them all."""
        rows = np.array([self.catalog.entries[i].row for i in article_ids], np.int64)
        listing = Listing(self.catalog, rows, self.listing(now).archive, now)
        parts = snapshot or self.snapshot, self.model, settings or self.settings
        return Index(listing, self.plans(), *parts, now)

    def drafted(self, name: str, draft: Placement, now: float) -> Index:
        """The index as it would be if this placement were saved."""
        other, catalog = copy.copy(self), copy.copy(self.catalog)
        catalog.placements = self.catalog.placements.with_draft(name, draft, now)
        other.catalog, other._goals = catalog, copy.copy(self._goals)
        other._plans = Plans(catalog.placements, self.settings)
        return other.index(now)

    def listing(self, now: float) -> Listing:
        last, longest_age = self._listing, self.plans().longest_age
        if last is None or not last.holds(self.catalog, now) or last.longest_age != longest_age:
            last = self._listing = Listing.of(self.catalog, self.snapshot.reads, self.settings, now)
        return last

    def plans(self) -> Plans:
        if self._plans.version != self.catalog.placements.version:
            self._plans = Plans(self.catalog.placements, self.settings)
        return self._plans


def _scorer(
    listing: Listing,
    articles: Articles,
    ages: Array,
    most_read: list[Array],
    snapshot: Snapshot,
    hybrid: bool,
) -> Scorer:
    z, rate = features.article_features(articles), snapshot.shared.rate
    fresh, lift = (z[:, NAMES.index(name)] for name in ("fresh_4h", "click_lift_1h"))
    lists = articles.counts.lift(LAST_HOUR) * rate, 1 / (1 + ages / DAY), *most_read
    posterior = snapshot.posterior(listing.hashed, hybrid)
    weights = snapshot.network[network.AVERAGE] * np.float32(hybrid)

    unknown, everything = tuple(np.eye(OWN, dtype=np.float32)[0]), np.arange(len(z))
    means, deviations = linucb.score(posterior, unknown, z, everything)
    # The network is taken as linear around a reader halfway from a stranger to those it has served.
    halfway, served = np.zeros(len(NAMES), np.float32), snapshot.mean_shown()
    halfway[PAIR_AT:] = served[PAIR_AT:] / 2
    f, slopes = network.linearised(weights, z + halfway, np.log(means.clip(0.1)))
    beta = posterior.beta if hybrid else np.zeros_like(slopes)
    return Scorer(
        *(listing.articles, listing.hashed.hashes, listing.born, listing.stories),
        listing.vectors.exact,
        features=z,
        typical=np.ones(len(z), np.float32) @ z / max(1, len(z)),
        pair_inputs=np.array([fresh, np.exp(lift)], np.float32),
        lists=np.array(lists, np.float32),
        posterior=posterior,
        network=weights,
        site_rate=float(rate),
        baseline=np.array(
            [means, deviations, f - f.max(initial=0), *posterior.articles[:, 1:, -1].T]
        ),
        slopes=np.array([beta[PAIR_AT:], slopes[PAIR_AT:]]),
    )


def _most_read(counts: Array, site: Array) -> Array:
    """Mostly by the last ten minutes. The last hours decide where those had few reads."""
    recent, day = reads.LAST_10M, reads.LAST_3H
    return (counts[recent] + counts[day] / 100) / (site[recent] + site[day] / 100 + 1e-9)


def _chances_to_be_noticed(articles: Articles, pool_size: int) -> Array:
    """How often each article of the pool is drawn as a rival of a read that no slate led to."""
    popularity = np.sqrt(articles.read_share(reads.LAST_10M)[:pool_size]) + 1e-9
    return 0.8 * popularity / popularity.sum() + 0.2 / max(1, len(popularity))
