"""What the network learns from a read that no slate led to: a choice among sampled rivals."""

import hashlib
from collections import Counter

import numpy as np

from streamrec.bandit.features import COLUMNS
from streamrec.bandit.inputs import READ, SHOWN_LATELY
from streamrec.bandit.reads import LAST_10M, MOST_ARTICLES
from streamrec.bandit.rows import weighted_rows
from streamrec.catalog.facets import SITE
from streamrec.ranking.filters import NO_CENTRE
from streamrec.ranking.index import Index, Indexer
from streamrec.ranking.pairs import compare
from streamrec.ranking.request import BY_BANDIT, Rules
from streamrec.ranking.scoring import score
from streamrec.readers.reader import Reader
from streamrec.state.outcomes import Choice, Read

RIVALS = 15
MOST_CHOICES = 128  # from one step. Each costs about as much as a visit, and these are plenty
_UNSTEERED = Rules(BY_BANDIT, 0, 0, 0.0, 0.0, 0.0, 0, 0)
_SHOWN_LATELY = 0.5  # `shown_lately` half an hour after a showing


class Choices:
    """Decides which reads teach. All of them count for the site."""

    def __init__(self) -> None:
        self._left, self._learned_reads, self._since = MOST_CHOICES, 0, Counter[str]()

    def end_step(self) -> None:
        self._left = MOST_CHOICES

    def of(self, indexer: Indexer, reader: Reader, read: Read, now: float) -> Choice | None:
        """None once the article's read counts are known to be far behind.

        A burst of reads would otherwise all be learned with the counts from before it, and teach
        the network that readers choose what nobody reads.
        """
        snapshot = indexer.snapshot
        if self._learned_reads != snapshot.shared.reads or len(self._since) > MOST_ARTICLES:
            self._learned_reads, self._since = snapshot.shared.reads, Counter()
        if not self._left:
            return None
        uncounted = self._since[read.article_id]
        self._since[read.article_id] += 1
        if uncounted and uncounted > snapshot.reads.reads([read.article_id], now)[0][LAST_10M, 0]:
            return None
        self._left -= 1
        return _beside_rivals(indexer.index(now), reader, read, now)


def _beside_rivals(index: Index, reader: Reader, read: Read, now: float) -> Choice | None:
    """Sampled softmax: much-read rivals are drawn more often, and each then counts for less.

    What we showed the reader lately is left out on both sides. Its clicks teach by themselves.
    """
    listing, chances = index.listing, index.noticed
    [chosen] = listing.columns([read.article_id]).tolist()
    if not 0 <= chosen < len(chances):
        return None
    seed = f"{read.user_id} {read.article_id} {read.time}".encode()
    draws = np.frombuffer(hashlib.blake2b(seed, digest_size=4 * RIVALS).digest(), "<u4") / 2**32
    columns = np.append(chosen, np.searchsorted(index.noticed_up_to[:-1], draws))

    before = reader.without([read.article_id])
    before.read_at = 0.0  # so that their last read is the page only if this one followed it
    unwanted = np.zeros(columns.max() + 1, np.uint8)
    profile = compare(index, before, read.follows, unwanted, False, now)
    values, locked = profile.values[:, columns], listing.locked[columns]
    fair = (values[SHOWN_LATELY] < _SHOWN_LATELY) & (values[READ] == 0) & ~profile.read[columns]
    fair[1:] &= (columns[1:] != chosen) & (locked[1:] <= locked[0])
    if listing.sited[columns].any():  # another site's article was not passed over
        on_site = np.isin(columns, listing.labelled(SITE, read.sites))
        fair[1:] &= (on_site | ~listing.sited[columns])[1:]
    if not fair[0] or len(columns := columns[fair]) < 2:
        return None
    z = score(index.scorer, profile, _UNSTEERED, columns, NO_CENTRE, 0.0).z
    return Choice(weighted_rows(chances.min() / chances[columns], profile.x, z).tobytes(), COLUMNS)
