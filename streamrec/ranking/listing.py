"""The catalog's part of an index: the articles that can be served, laid out in columns."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamrec.arrays import Array
from streamrec.bandit.reads import LAST_3H, ReadCounts
from streamrec.catalog.catalog import Catalog
from streamrec.catalog.duplicates import EDITION
from streamrec.catalog.facets import Facet
from streamrec.catalog.vectors import Vectors
from streamrec.hashes import Hashed, Postings, find_all, hash_ids, hash_table, positions_of
from streamrec.settings import DAY, USUAL_LIFE, Settings
from streamrec.simd import in_blocks

OLDEST_FILLER = 30 * DAY
_MOST_FILLERS = 1000
_BEING_READ = 0.5  # as one read has faded after three hours
_FULL_POOL_HOLDS = 10.0  # seconds, after which it takes in what is being read
COLUMN = np.dtype(
    [
        *(("vector", np.uint32), ("length", np.float32)),
        ("section", np.uint32),  # its place in `Listing.sections`; 0 for none
        *(("story", np.uint64), ("repeatable", np.bool_)),
        *EDITION,
    ],
    align=True,
)


class Codes(NamedTuple):
    """What a reader is compared with in every column, laid out for SIMD."""

    blocks: Array  # the 8-bit vectors
    scales: Array
    sections: Array


class Archive(NamedTuple):
    """Every article of the catalog, live or not, since histories name them all."""

    version: int
    table: Array  # from an id's hash to its row of `facts`
    facts: Array
    vectors: Vectors
    none: Array  # no facts

    @classmethod
    def of(cls, catalog: Catalog) -> "Archive":
        facts = catalog.facts.view(np.uint8).copy().view(catalog.facts.dtype)  # in one go
        table = hash_table(facts["hash"].copy())
        return cls(catalog.version, table, facts, catalog.vectors.rows, facts[:0])

    def facts_of(self, hashes: Array) -> Array:
        """Of those ids that it has."""
        rows = find_all(self.table, hashes)
        return self.facts[rows[rows >= 0]]

    def vectors_of(self, article_ids: Iterable[str]) -> Array:
        """Zero for an article that has none."""
        rows = find_all(self.table, hash_ids(article_ids))
        return self.vectors.exact[self.facts["vector"][rows] * (rows >= 0)]


class Listing:
    """The articles in these `rows` of the catalog. An article's place here is its column."""

    def __init__(self, catalog: Catalog, rows: Array, archive: Archive, now: float) -> None:
        self.archive, self._made_at, self._until = archive, now, math.inf
        self.ids, self.states = catalog.ids[rows], catalog.states[rows]
        facts, vectors = catalog.facts.take(rows), catalog.vectors.rows
        self.vectors, self.hashed = vectors, Hashed.of(facts["hash"].copy())
        self.born, self.locked = facts["born"].copy(), facts["locked"].copy()
        self.tested = np.flatnonzero(facts["tested"])  # the columns that have a headline test
        self.sited, self.open_ended = facts["sited"].copy(), facts["open_ended"].copy()
        # The columns from `live` on are past the age limit. Fillers may fill a slot all the same.
        self.live, self.fillers, self.longest_age = len(rows), np.zeros(len(rows), bool), 0.0
        self.sections = Hashed.of(np.union1d(facts["section"], np.zeros(1, np.uint64)))

        self.articles = articles = np.zeros(len(rows), COLUMN)
        for name in ("vector", "story", "repeatable", "summary", "hour"):
            articles[name] = facts[name]
        articles["length"] = vectors.lengths[facts["vector"]]
        articles["section"] = np.searchsorted(self.sections.hashes, facts["section"])
        own = articles["vector"]
        self.codes = Codes(
            in_blocks(vectors.codes, own), vectors.scales[own], articles["section"].copy()
        )

        # Each column is posted under its own headline's key, and under those of its copies.
        columns, (copied, keys) = np.arange(len(rows)), catalog.duplicates.copies(facts["story"])
        self.stories = Postings.of(np.append(facts["story"], keys), np.append(columns, copied))
        labels = np.frombuffer(b"".join(catalog.labels[rows].tolist()), np.uint64)
        self._labels = Postings.of(labels, np.repeat(columns, facts["labels"]))

        pins = [pin for pin in catalog.pins.values() if pin.until > now]
        pins.sort(key=lambda pin: (-pin.made_at, pin.article_id))
        placed = zip(pins, self.columns(pin.article_id for pin in pins).tolist(), strict=True)
        self.pins = [(pin, column) for pin, column in placed if column >= 0]  # the latest first

    @classmethod
    def of(cls, catalog: Catalog, reads: ReadCounts, settings: Settings, now: float) -> "Listing":
        """The live articles and then the aged, in the order in which they get a place in a pool."""
        rows, until = catalog.newest_first(catalog.live_rows(now)), catalog.next_change(now)
        if len(rows) > (size := settings.pool_size) > 0:
            rows = rows[np.argsort(~_first(catalog, rows, reads, size, now), kind="stable")]
            until = min(until, now + _FULL_POOL_HOLDS)
        aged, longest_age = catalog.aged_rows(now), catalog.placements.longest_age()
        fillers = aged[:0] if settings.max_article_age else _fillers(catalog, aged, now)
        aged = np.union1d(fillers, aged[catalog.facts["born"][aged] >= now - longest_age])
        all_rows = np.concatenate([rows, catalog.newest_first(aged)])
        listing = cls(catalog, all_rows, Archive.of(catalog), now)
        listing.live, listing.fillers = len(rows), np.isin(all_rows, fillers)
        listing.longest_age, listing._until = longest_age, until
        return listing

    def __len__(self) -> int:
        return len(self.ids)

    def holds(self, catalog: Catalog, now: float) -> bool:
        return self.archive.version == catalog.version and self._made_at <= now < self._until

    def columns(self, article_ids: Iterable[str]) -> Array:
        """Each one's column, or -1."""
        return find_all(self.hashed.table, hash_ids(article_ids))

    def labelled(self, facet: Facet, labels: Iterable[str]) -> Array:
        """The columns that have any of these labels. One that has several comes several times."""
        return positions_of(self._labels, facet.hashes(labels))


def _fillers(catalog: Catalog, aged: Array, now: float) -> Array:
    """Of these rows, the newest of each section and site, if nobody set their age limit."""
    born, starts, ends = (catalog.facts[name][aged] for name in ("born", "starts", "ends"))
    rows = aged[(born >= now - OLDEST_FILLER) & (abs(ends - starts - USUAL_LIFE) < 1)]
    if len(rows) <= _MOST_FILLERS:
        return rows
    rows = rows[np.lexsort((-catalog.facts["born"][rows], catalog.facts["desk"][rows]))]
    desks = catalog.facts["desk"][rows]
    places = np.arange(len(rows)) - np.searchsorted(desks, desks)
    return rows[np.argsort(places, kind="stable")[:_MOST_FILLERS]]


def _first(catalog: Catalog, rows: Array, reads: ReadCounts, limit: int, now: float) -> Array:
    """Which of these rows, newest first, make up a pool with no filter.

    An archive that is sent again with no dates looks like the newest. So a quarter of the pool is
    kept for what is being read, and half for the newest that have a `published_at`. A tenth is for
    evergreens: older articles whose `expires_at` gives them the longest lives.
    """
    facts, kept = catalog.facts.take(rows), np.zeros(len(rows), bool)
    counts = reads.reads(Hashed.of(facts["hash"].copy()), now)[0][LAST_3H]
    most_read = np.argsort(-counts, kind="stable")[: limit // 4]
    kept[most_read[counts[most_read] >= _BEING_READ]] = True
    kept[np.flatnonzero(facts["dated"])[: limit // 2]] = True
    old = np.flatnonzero(~facts["open_ended"] & (facts["born"] < now - USUAL_LIFE))
    longest_first = np.argsort((facts["starts"] - facts["ends"])[old], kind="stable")
    kept[old[longest_first[: limit // 10]]] = True
    kept[np.flatnonzero(~kept)[: limit - kept.sum()]] = True
    return kept
