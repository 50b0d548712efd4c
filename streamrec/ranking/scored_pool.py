"""A pool under one version of the bandit: the features of its articles beside any readers."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamrec.arrays import Array
from streamrec.bandit import features, reads
from streamrec.bandit.counters import LAST_HOUR
from streamrec.bandit.inputs import Articles, Pairs
from streamrec.bandit.scorer import Scorer
from streamrec.bandit.snapshot import Snapshot
from streamrec.catalog.catalog import Catalog
from streamrec.nrms.model import Model
from streamrec.ranking.plans import Plan
from streamrec.ranking.pool import Pool
from streamrec.ranking.steering import View, view_of
from streamrec.readers.memory import recall
from streamrec.readers.reader import SESSION_GAP, Reader

_KEPT_CONTEXTS = 256


class Batch(NamedTuple):
    """b readers as the bandit sees them beside a pool's n articles."""

    x: Array  # (b, OWN)
    pairs: Pairs
    fixed: Array  # the articles' `article_features`

    def z(self, visits: Array, articles: Array) -> Array:
        """For these pairs of a visit and an article, as in position 1, and with no network yet."""
        return features.shared_features(self.fixed, self.pairs, visits, articles)


class ScoredPool:
    """It holds for one second, or until the snapshot changes. It solves only what is asked for."""

    def __init__(
        self,
        pool: Pool,
        catalog: Catalog,
        snapshot: Snapshot,
        model: Model,
        alpha: float,
        now: float,
    ) -> None:
        self.pool, self.snapshot, self.model = pool, snapshot, model
        self.second, self.version = int(now), snapshot.shared.version
        self.site_rate = snapshot.shared.rate  # turns a lift into a chance of a click
        self._catalog, self._alpha = catalog, alpha
        self.articles = Articles(
            np.maximum(self.second - pool.born, 0),
            snapshot.counts(pool.ids, self.second),
            *snapshot.reads.reads(pool.keys, self.second),
        )
        self._fixed = features.article_features(self.articles)
        self._of_articles = (
            pool.sections,
            self.articles.ages.astype(np.float32),
            self._column("fresh_4h"),
            np.exp(self._column("click_lift_1h")),
        )
        self._read_shares = self.articles.read_share(reads.LAST_3H)
        self._scorers: dict[bool, Scorer] = {}
        self._views: dict[Plan, View] = {}
        self._contexts = {b"": np.zeros(len(pool), np.float32)}

    def _column(self, name: str) -> Array:
        return self._fixed[:, features.NAMES.index(name)].copy()

    @cached_property
    def popularity(self) -> Array:
        return self.articles.counts.lift(LAST_HOUR)

    @cached_property
    def typical(self) -> Array:
        """The z of an average article, for a reader with no history."""
        return np.pad(self._fixed.mean(axis=0), (0, features.PAIR_WIDTH))

    def view(self, plan: Plan) -> View:
        if plan not in self._views:
            self._views[plan] = view_of(self.pool, plan, self.second)
        return self._views[plan]

    def scorer(self, hybrid: bool) -> Scorer:
        if hybrid not in self._scorers:
            solved = self.snapshot.solved(self.model.id, self.pool.ids)
            weights = self.snapshot.shared_weights(self.model.id, hybrid)
            self._scorers[hybrid] = Scorer(*solved, *weights, self._alpha)
        return self._scorers[hybrid]

    def batch(self, readers: list[Reader], on_article: list[bool]) -> Batch:
        """Also refreshes a reader's cached user vector if their history or its vectors changed."""
        pool, now, counts = self.pool, self.second, self.snapshot.reads
        indexes = pool.index, pool.section_index, pool.stories
        past = recall(readers, self._catalog, *indexes, self.model.history, now)
        vectors = self._user_vectors(readers, past.recent, past.stamps.tolist())
        section_reads = past.section_reads
        shares = np.sqrt(section_reads / (section_reads.sum(axis=1, keepdims=True) + 5))
        shares[:, 0] = 0

        pages, contexts = {b"": 0}, dict[bytes, int]()
        histories, away, page_rows, context_rows = [], [], [], []
        for reader, here in zip(readers, on_article, strict=True):
            histories.append(last := reader.last_reads(reads.EARLIER))
            reading = last and (here or now - reader.read_at < SESSION_GAP)
            page_rows.append(pages.setdefault(last[-1], len(pages)) if reading else 0)
            context_rows.append(contexts.setdefault(reader.context, len(contexts)))
            away.append((left := reader.away_since(now)) and now - left)
        page_groups = [[page] for page in pages]

        def lifts(kind: bytes, groups: list[list[bytes]]) -> Array:
            return counts.lifts(kind, groups, pool.index, self._read_shares)

        pairs = Pairs(
            pool.similarity(vectors),
            shares,
            past.read,
            past.showings,
            past.shown_lately,
            lifts(reads.TOGETHER, histories),
            np.array(on_article),
            np.array(away, np.float32),
            np.array(page_rows, np.uint32),
            self._page_similarity([page.decode() for page in pages]),
            lifts(reads.NEXT, page_groups),
            lifts(reads.TOGETHER, page_groups),
            np.array(context_rows, np.uint32),
            np.array([self._context_lifts(context) for context in contexts]),
            *self._of_articles,
        )
        return Batch(features.own_features(vectors), pairs, self._fixed)

    def _page_similarity(self, pages: list[str]) -> Array:
        entries = self._catalog.entries
        similarity = np.zeros((len(pages), len(self.pool)), np.float32)
        if known := [place for place, page in enumerate(pages) if page in entries]:
            vectors = self._catalog.vectors[[entries[pages[place]].row for place in known]]
            similarity[known] = self.pool.similarity(_unit(vectors))
        return similarity

    def _context_lifts(self, context: bytes) -> Array:
        if (lifts := self._contexts.get(context)) is None:
            lifts = self.snapshot.reads.context_lifts(reads.split_labels(context), self.pool.keys)
            if len(self._contexts) < _KEPT_CONTEXTS:
                self._contexts[context] = lifts
        return lifts

    def _user_vectors(self, readers: list[Reader], recent: Array, stamps: list[int]) -> Array:
        """At length 1, so that a broad reader's scores spread as a narrow one's do."""
        outdated = [
            b
            for b, reader in enumerate(readers)
            if reader.vector_stamp != stamps[b] or not reader.vector
        ]
        if outdated:
            fresh = _unit(self.model.encode_readers(self._catalog.vectors, recent[outdated]))
            for b, vector in zip(outdated, fresh.astype(np.float16), strict=True):
                readers[b].vector, readers[b].vector_stamp = vector.tobytes(), stamps[b]
        joined = np.frombuffer(b"".join([reader.vector for reader in readers]), np.float16)
        return joined.reshape(len(readers), -1).astype(np.float32)


def _unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.sqrt(np.einsum("bi,bi->b", vectors, vectors)), 1e-6)[:, None]
