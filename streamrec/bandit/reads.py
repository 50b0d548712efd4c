"""Decayed counts of what the site's readers read, wherever they found it. They name no reader.

Each article has a row in each of four tables:

    reads      a time, then its reads as of that time, under each half-life
    next       the articles that were read next
    together   the articles that were read within ten reads of it, before or after
    contexts   the labels of the visits in which it was read

The last three are lists: a time, a total, and then up to LISTED pairs of a key and its count. A new
key takes the place and the count of the least one (Space-Saving, Metwally et al. 2005). The site as
a whole is the article with the empty id. Each site of a group has a table of its own reads as well.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from streamrec.arrays import Array, distinct, kernel, long_kernel
from streamrec.hashes import ALL_BITS, TOP_BITS, Hashed, find, hash_ids
from streamrec.settings import DAY, HOUR, MINUTE
from streamrec.state.codec import SEPARATOR, Record, pack, unpack
from streamrec.state.outcomes import Read
from streamrec.tables import Frozen, Table

HALF_LIVES = np.array([2 * MINUTE, 10 * MINUTE, 3 * HOUR])
LAST_2M, LAST_10M, LAST_3H = range(3)  # their places
READS, NEXT, TOGETHER, CONTEXTS = b"r", b"n", b"t", b"x"  # each begins its table's keys
LISTS = NEXT, TOGETHER, CONTEXTS
LISTED = 48
MOST_ARTICLES = 20_000  # past this, those that were read longest ago are forgotten
MOST_SITES = 50  # past this, the one with the fewest reads is forgotten

_SITE = ""
_LIST_HALF_LIFE = 3 * HOUR
_KEPT_FOR = 2 * DAY
_TIME, _TOTAL, _PAIRS = 0, 1, 2  # places in a list
_LIST_PRIOR = 10.0  # a list counts for half once it has this total
_CONTEXT_PRIOR = 100.0
_BYTES = msgspec.msgpack.Decoder(bytes)


class ReadCounts:
    """The learner calls `add` and `retire`, and a follower gives their records to `apply`."""

    def __init__(self) -> None:
        self.tables = {READS: Table(1 + len(HALF_LIVES))}
        self.tables |= {k: Table(_PAIRS + 2 * LISTED) for k in LISTS}

    @property
    def sites(self) -> list[str]:
        return [name[1:].decode() for name in self.tables if name[1:]]

    def _table(self, name: bytes) -> Table:
        """`name` is a kind, or READS and a site."""
        if name not in self.tables:
            self.tables[name] = Table(1 + len(HALF_LIVES))
        return self.tables[name]

    def apply(self, key: bytes, value: bytes | None) -> None:
        name, _, rest = key.partition(SEPARATOR)
        table, article = self._table(name), rest.decode()
        if value:
            stored = unpack(value, _BYTES)
            table.put(article, stored.ljust(table.values[0].nbytes, b"\0"))
        else:
            table.remove(article)
            if name[1:] and not table.row_of:
                del self.tables[name]

    def add(self, reads: Iterable[Read]) -> list[Record]:
        """Count these reads, and return the records that changed."""
        entries: dict[bytes, list[tuple[str, str, float]]] = defaultdict(list)
        for read in reads:
            article, time = read.article_id, read.time
            for owner in (article, _SITE):
                for site in ("", *read.sites):
                    entries[READS + site.encode()].append((owner, "", time))
                entries[CONTEXTS] += [(owner, label, time) for label in read.context]
            if read.follows:
                entries[NEXT].append((read.earlier[-1], article, time))
            for other in read.earlier:
                entries[TOGETHER] += (other, article, time), (article, other, time)
        records: list[Record] = []
        for kind, its_entries in entries.items():
            if not its_entries:
                continue
            table, (owners, keys, times) = self._table(kind), zip(*its_entries, strict=True)
            rows = table.rows(owners)
            if kind[:1] == READS:
                _add_reads(table.values, rows, np.array(times), HALF_LIVES)
            else:
                _add_to_lists(table.values, rows, _keys(keys), np.array(times))
            for row in distinct(rows).tolist():
                used = table.values[row].tobytes().rstrip(b"\0")
                records.append((kind + SEPARATOR + table.id_of[row].encode(), pack(used)))
        return records

    def retire(self) -> list[Record]:
        """Forget idle articles, by the reads' own time so that an outage retires nothing."""
        records: list[Record] = []
        now = self.tables[READS].values[:, _TIME].max()
        sites = sorted(self.sites, key=lambda site: -self.reads([], now, site)[1][LAST_3H, 0])
        for kind, table in self.tables.items():
            room = 0 if kind[1:].decode() in sites[MOST_SITES:] else MOST_ARTICLES
            idle = table.idle(now - _KEPT_FOR, room)
            records += [(kind + SEPARATOR + article.encode(), None) for article in idle]
        for record in records:
            self.apply(*record)
        return records

    def without(self, reads: list[Read], articles: list[str]) -> "ReadCounts":
        """The counts of these articles and the site, less those of `reads` that they hold."""
        kept, theirs, counted = ReadCounts(), ReadCounts(), self.tables[READS]
        rows = counted.find([read.article_id for read in reads])
        times = counted.values[rows, _TIME] * (rows >= 0)
        theirs.add([read for read, time in zip(reads, times, strict=True) if time >= read.time])
        for kind in (READS, *LISTS):
            for article in (table := self.tables[kind]).row_of.keys() & {*articles, _SITE}:
                row = table.values[table.row_of[article]].copy()
                if (place := theirs.tables[kind].row_of.get(article)) is not None:
                    _subtract(kind, row, theirs.tables[kind].values[place])
                kept.tables[kind].put(article, row.tobytes())
        return kept

    def reads(
        self, articles: Sequence[str] | Hashed, now: float, site: str | None = None
    ) -> tuple[Array, Array]:
        """These articles' reads (half-life, n) and all reads (half-life, 1), as they stand now."""
        table = self.tables[READS + (site or "").encode()]
        values = np.concatenate([table.get(articles), table.get([_SITE])]).T
        counts = values[1:] * np.exp2(-np.maximum(now - values[0], 0) / HALF_LIVES[:, None])
        return counts[:, :-1], counts[:, -1:]

    def context_lifts(self, articles: Hashed) -> tuple[Array, Array]:
        """The site's labels, as the top bits of their hashes, and a row of lifts for each.

        A lift is the log of how much more the article is read under the label than the site is.
        """
        table = self.tables[CONTEXTS]
        [site] = table.get([_SITE])
        labels, counts = site[_PAIRS::2], site[_PAIRS + 1 :: 2]
        labels, shares = labels[counts > 0], counts[counts > 0] / site[_TOTAL]
        lifts = _context_lifts(table.values, table.find(articles), labels, shares)
        return labels.astype(np.uint64), lifts


def _keys(names: Iterable[str]) -> Array:
    """The top bits of their hashes, which a float64 holds exactly."""
    return (hash_ids(names) >> TOP_BITS).astype(np.float64)


def _subtract(kind: bytes, row: Array, part: Array) -> None:
    age = max(0, row[_TIME] - part[_TIME])
    if kind == READS:
        row[1:] -= part[1:] * np.exp2(-age / HALF_LIVES)
    else:
        decay, same = np.exp2(-age / _LIST_HALF_LIFE), row[_PAIRS::2, None] == part[_PAIRS::2]
        row[_TOTAL] = max(row[_TOTAL] - decay * part[_TOTAL], 1e-6)
        row[_PAIRS + 1 :: 2] -= decay * (same @ part[_PAIRS + 1 :: 2])
    row[row < 1e-9] = 0


@long_kernel
def _add_reads(table: Array, rows: Array, times: Array, half_lives: Array) -> None:
    for n in range(len(rows)):
        row, ahead = rows[n], times[n] - table[rows[n], _TIME]
        for life in range(len(half_lives)):
            decay, count = np.exp2(-abs(ahead) / half_lives[life]), table[row, 1 + life]
            table[row, 1 + life] = count * decay + 1 if ahead > 0 else count + decay
        table[row, _TIME] = max(table[row, _TIME], times[n])


@long_kernel
def _add_to_lists(table: Array, rows: Array, keys: Array, times: Array) -> None:
    for n in range(len(rows)):
        row, ahead = table[rows[n]], times[n] - table[rows[n], _TIME]
        amount = np.exp2(-abs(ahead) / _LIST_HALF_LIFE)
        if ahead > 0:
            for place in range(_TOTAL, len(row), 2):
                row[place] *= amount
            row[_TIME], amount = times[n], 1.0
        least = _PAIRS
        for place in range(_PAIRS, len(row), 2):
            if row[place] == keys[n]:
                least = place
                break
            if row[place + 1] < row[least + 1]:
                least = place
        row[least] = keys[n]
        row[least + 1] += amount
        row[_TOTAL] += amount


@kernel
def list_lifts(lists: Frozen, sources: Array, columns: Array, shares: Array, lifts: Array) -> None:
    """Fill the zeros of `lifts` with how much each article goes with the hashed `sources`.

    That is the log of its share of their lists over `shares`, its share of the site's reads. Later
    sources count for more. `columns` is the articles' hash table.
    """
    table, touched, count = lists.values, np.empty(len(sources) * LISTED, np.uint64), 0
    weight, weights = 1.0, 0.0
    for newest_first in range(len(sources) - 1, -1, -1):
        source = sources[newest_first]
        row = find(lists.table, source, ALL_BITS)
        if row >= 0:
            # Any count in a full list may have inherited as much as the least one.
            inherited = table[row, _PAIRS + 1]
            for place in range(_PAIRS, table.shape[1], 2):
                inherited = min(inherited, table[row, place + 1])
            scale = weight / (table[row, _TOTAL] + _LIST_PRIOR)
            for place in range(_PAIRS, table.shape[1], 2):
                share = np.float32((table[row, place + 1] - inherited) * scale)
                if share > 0:
                    column = find(columns, np.uint64(table[row, place]) << TOP_BITS, TOP_BITS)
                    if 0 <= column < len(lifts):
                        touched[count] = column
                        count += lifts[column] == 0
                        lifts[column] += share
        weights += weight
        weight *= 0.7
    for i in range(count):
        column = touched[i]
        ratio = lifts[column] / (weights * (shares[column] + 1e-3))
        lifts[column] = np.log(np.float32(1 + 4 * ratio)) / 2


@long_kernel
def _context_lifts(table: Array, rows: Array, labels: Array, shares: Array) -> Array:
    lifts = np.zeros((len(labels), len(rows)), np.float32)
    for column in range(len(rows)):
        row = table[rows[column]]
        for label in range(len(labels) if rows[column] >= 0 else 0):
            place = _PAIRS
            while place < len(row) - 2 and row[place] and row[place] != labels[label]:
                place += 2
            found = row[place + 1] if row[place] == labels[label] else 0.0
            expected, prior = shares[label] * row[_TOTAL], 1 + shares[label] * _CONTEXT_PRIOR
            lifts[label, column] = np.log(np.float32((found + prior) / (expected + prior)))
    return lifts
