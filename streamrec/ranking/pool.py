"""The articles that visits choose from, laid out in columns. It holds for one catalog version."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np

from streamrec.arrays import Array, transposed
from streamrec.catalog.catalog import Catalog, Pin
from streamrec.catalog.index import Stories, index_of, stories_of
from streamrec.events import Article

_KEPT_FILTERS = 256
_BEING_READ = 0.5  # as one read has faded after three hours


class Pool:
    """The articles in these rows of the catalog. `pins` are those in force, the latest first."""

    def __init__(self, catalog: Catalog, rows: Array, pins: Sequence[Pin]) -> None:
        self.pins, self._catalog = pins, catalog
        self.ids: list[str] = catalog.ids[rows].tolist()
        self.keys: list[bytes] = catalog.keys[rows].tolist()
        self.vectors = catalog.vectors.take(rows, axis=0)
        self.index = index_of(catalog.index.hashes[rows])
        facts = catalog.facts.take(rows)
        self.born, self.repeatable = facts["born"].copy(), facts["repeatable"].copy()
        self.locked = facts["locked"].copy()
        self.stories: Stories = stories_of(facts["story"].copy(), catalog.duplicates)
        self.section_index = index_of(np.union1d(facts["section"], np.zeros(1, np.uint64)))
        self.sections = np.searchsorted(self.section_index.hashes, facts["section"]).astype(
            np.uint32
        )
        self._filters: dict[tuple[tuple[str, ...], ...], Array] = {}

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def columns(self) -> dict[str, int]:
        return dict(zip(self.ids, range(len(self)), strict=True))

    def similarity(self, vectors: Array) -> Array:
        """These b vectors' products with the articles', as (b, n)."""
        return vectors @ self._transposed

    @cached_property
    def _transposed(self) -> Array:
        """For a few readers at a time, BLAS is over twice as quick with this layout."""
        return transposed(self.vectors)

    def find(self, article_ids: Iterable[str]) -> list[int]:
        """The columns of those of these articles that are here."""
        return [self.columns[i] for i in article_ids if i in self.columns]

    def with_copies(self, article_ids: Iterable[str]) -> list[int]:
        """The columns of these articles, and of their copies even where only those are here."""
        entries, facts = self._catalog.entries, self._catalog.facts
        rows = [entries[i].row for i in article_ids if i in entries]
        return self.stories.columns_of(facts["story"][rows]).tolist() if rows else []

    def matching(
        self, sections: list[str] | None, tags: list[str] | None, exclude_tags: list[str] | None
    ) -> Array:
        """Which articles pass these filters. The result is shared, so do not change it."""
        key = tuple(sections or ()), tuple(tags or ()), tuple(exclude_tags or ())
        if (passed := self._filters.get(key)) is None:
            passed = np.ones(len(self), bool)
            if sections:
                names = self._by_section
                passed &= self._any_of(names, [n for n in names if _in_sections(n, sections)])
            if tags:
                passed &= self._any_of(self._by_tag, tags)
            if exclude_tags:
                passed &= ~self._any_of(self._by_tag, exclude_tags)
            if len(self._filters) < _KEPT_FILTERS:
                self._filters[key] = passed
        return passed

    def open_to(self, entitlements: list[str] | None) -> Array:
        """Which articles a reader with these entitlements may be served."""
        if not entitlements:
            return ~self.locked
        return ~self.locked | self._any_of(self._by_entitlement, entitlements)

    def _any_of(self, columns: dict[str, Array], labels: list[str]) -> Array:
        found = np.zeros(len(self), bool)
        for label in columns.keys() & labels:
            found[columns[label]] = True
        return found

    @cached_property
    def _by_section(self) -> dict[str, Array]:
        return self._by_label(lambda article: [article.section] if article.section else ())

    @cached_property
    def _by_tag(self) -> dict[str, Array]:
        return self._by_label(lambda article: article.tags)

    @cached_property
    def _by_entitlement(self) -> dict[str, Array]:
        return self._by_label(lambda article: [article.entitlement] if article.entitlement else ())

    def _by_label(self, labels_of: Callable[[Article], Iterable[str]]) -> dict[str, Array]:
        columns: dict[str, list[int]] = {}
        for column, article_id in enumerate(self.ids):
            article = self._catalog.entries[article_id].state.article
            for label in labels_of(article) if article else ():
                columns.setdefault(label, []).append(column)
        return {label: np.array(found) for label, found in columns.items()}


def _in_sections(section: str, wanted: list[str]) -> bool:
    """
    >>> [_in_sections(name, ["sport/*"]) for name in ("sport", "sport/golf/open", "sports")]
    [True, True, False]
    """
    parts = section.split("/")
    under = (f"{'/'.join(parts[:end])}/*" for end in range(1, len(parts) + 1))
    return section in wanted or any(name in wanted for name in under)


def live_pool(
    catalog: Catalog, limit: int, read: Callable[[list[bytes]], Array], now: float
) -> Pool:
    """The newest live articles, and the pinned ones. `read` counts articles' recent reads."""
    pins = [
        p for p in catalog.pins.values() if p.until > now and catalog.is_live(p.article_id, now)
    ]
    pins.sort(key=lambda pin: (-pin.made_at, pin.article_id))
    rows = catalog.newest_first(catalog.live_rows(now))
    if len(rows) > limit:
        rows = rows[_kept(catalog, rows, limit, read)]
    pinned = dict.fromkeys(catalog.entries[pin.article_id].row for pin in pins)
    older = np.array([row for row in pinned if row not in rows], np.int64)
    return Pool(catalog, np.concatenate([rows, older]), pins)


def _kept(catalog: Catalog, rows: Array, limit: int, read: Callable[[list[bytes]], Array]) -> Array:
    """The places of those that stay when there are too many.

    An archive that is sent again with no dates looks like the newest. So a quarter of the pool is
    kept for what is being read, and half for the newest that have a `published_at`.
    """
    reads = read(catalog.keys[rows].tolist())
    most_read = np.argsort(-reads, kind="stable")[: limit // 4]
    kept = np.zeros(len(rows), bool)
    kept[most_read[reads[most_read] >= _BEING_READ]] = True
    kept[np.flatnonzero(catalog.facts["dated"][rows])[: limit // 2]] = True
    kept[np.flatnonzero(~kept)[: limit - kept.sum()]] = True
    return np.flatnonzero(kept)
