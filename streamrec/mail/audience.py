"""Finds the readers most likely to open one story.

    score = interest × reads^0.3 × 2^(-days since their last read / 7) × (3 if they follow it)

Interest is the mean, over their history, of exp(3 cos + 0.7 if it is the same section), where an
average story gives 1. So one strong interest among several counts, which a mean vector would hide.
"""

import heapq
from collections.abc import Container

import msgspec
import numpy as np

from streamrec.arrays import Array, kernel
from streamrec.catalog.catalog import Catalog
from streamrec.catalog.facets import FACETS
from streamrec.errors import UserError
from streamrec.events.preferences import Subjects
from streamrec.hashes import ALL_BITS, find, hash_joined
from streamrec.ranking.listing import Archive, Listing
from streamrec.ranking.preferences import copies_of
from streamrec.readers.partition import READER
from streamrec.readers.reader import Reader
from streamrec.settings import DAY
from streamrec.state.codec import unpack

_BY_COSINE, _BY_SECTION, _FOLLOWED = 3.0, 0.7, 3.0
_IDLE_HALF_LIFE, _READS_HALF_LIFE, _PRIOR_READS = 7 * DAY, 30.0, 2.0
_READER = msgspec.msgpack.Decoder(Reader)


class Audience:
    """Give `take` the records of `reader-state`. With `among`, other readers are passed over."""

    def __init__(
        self, catalog: Catalog, article_id: str, now: float, among: Container[str] | None = None
    ) -> None:
        entry = catalog.entries.get(article_id)
        if not entry or not (article := entry.state.article):
            raise UserError(f"the catalog has no article {article_id!r}")
        if not entry.state.may_be_sent(max(now, entry.state.starts)):  # a push may be prepared
            raise UserError(f"{article_id!r} is taken down, or has expired")
        if catalog.model not in entry.encoded:
            raise UserError(f"{article_id!r} is waiting for the articles role; try again shortly")
        archive, self._now, self._among = Archive.of(catalog), now, among
        facts, own, vectors = archive.facts, archive.facts[entry.row], archive.vectors
        cosines = (
            vectors.exact
            @ vectors.exact[own["vector"]]
            / vectors.lengths
            / vectors.lengths[own["vector"]]
        )
        same = (facts["section"] == own["section"]) & (own["section"] != 0)
        affinities = np.exp(_BY_COSINE * cosines[facts["vector"]] + _BY_SECTION * same)
        rows = np.flatnonzero(facts["hash"])
        listing = Listing(catalog, rows, archive, now)
        copies = rows[copies_of(facts[[entry.row]], listing.articles, listing.stories)]
        self._table, self._affinities = archive.table, affinities / affinities[rows].mean()
        self._affinities[copies], self._copies = -1, set(catalog.ids[copies])
        self._labels = {f.require: set(f.labels(article)) for f in FACETS if f.require}
        self._scores: dict[bytes, float] = {}

    def take(self, key: bytes, value: bytes | None) -> None:
        if key[:1] != READER or (self._among is not None and key[1:].decode() not in self._among):
            return
        if value and (score := self._score(unpack(value, _READER))) > 0:
            self._scores[key] = score
        else:
            self._scores.pop(key, None)

    def best(self, count: int, leaving: Container[str] = ()) -> list[tuple[str, float]]:
        named = ((key[1:].decode(), score) for key, score in self._scores.items())
        staying = (pair for pair in named if pair[0] not in leaving)
        return heapq.nsmallest(count, staying, key=lambda pair: (-pair[1], pair[0]))

    def __len__(self) -> int:
        return len(self._scores)

    def _score(self, reader: Reader) -> float:
        """Not above 0 for one who has read or muted it, or of whom nothing is known."""
        score, chosen = _interest(reader.history, self._table, self._affinities), reader.preferences
        if chosen and (
            self._names(chosen.mute) or not self._copies.isdisjoint(chosen.mute.articles)
        ):
            return 0.0
        if chosen and score >= 0 and self._names(chosen.follow):
            score = max(score, 1.0) * _FOLLOWED
        idle = min(max(self._now - (reader.read_at or reader.active_at), 0), 30 * DAY)
        return score * 2 ** (-idle / _IDLE_HALF_LIFE)

    def _names(self, subjects: Subjects) -> bool:
        return any(
            not self._labels[name].isdisjoint(getattr(subjects, name))
            for name in Subjects.__struct_fields__
        )


@kernel
def _interest(history: bytes, table: Array, affinities: Array) -> float:
    """With the factor for how much they read. -1 if they have read the story."""
    hashes, total, weights, weight = hash_joined(history), _PRIOR_READS, _PRIOR_READS, 1.0
    for i in range(len(hashes) - 1, -1, -1):
        row = find(table, hashes[i], ALL_BITS)
        if row >= 0:
            if affinities[row] < 0:
                return -1.0
            total, weights = total + weight * affinities[row], weights + weight
        weight *= 2 ** (-1 / _READS_HALF_LIFE)
    return float(total / weights * len(hashes) ** 0.3)
