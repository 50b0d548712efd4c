"""Decayed counts of what the site's readers read, wherever they found it. They name no reader.

Each article has a row in each of four tables:

    reads      a time, then its reads as of that time, under each half-life
    next       the articles that were read next
    together   the articles that were read within ten reads of it, before or after
    contexts   the labels of the visits in which it was read

The last three are lists: a time, a total, and then up to LISTED pairs of a key and its count. A new
key takes the place and the count of the least one (Space-Saving, Metwally et al. 2005). The site as
a whole is the article with the empty id.
"""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from streamrec.arrays import Array, Table, distinct, kernel
from streamrec.catalog.index import LOW_BITS, Index, find, hash_ids
from streamrec.settings import DAY, HOUR, MINUTE
from streamrec.state.codec import SEPARATOR, Record, pack, unpack
from streamrec.state.outcomes import Read

HALF_LIVES = np.array([2 * MINUTE, 10 * MINUTE, 3 * HOUR])
LAST_2M, LAST_10M, LAST_3H = range(3)  # their places
READS, NEXT, TOGETHER, CONTEXTS = b"r", b"n", b"t", b"x"  # each begins its table's keys
EARLIER = 10  # how many of a reader's last reads count as read together
LISTED = 48
MOST_ARTICLES = 20_000  # past this, those that were read longest ago are forgotten

_SITE = b""
_LIST_HALF_LIFE = 3 * HOUR
_KEPT_FOR = 2 * DAY
_TIME, _TOTAL, _PAIRS = 0, 1, 2  # places in a list
_LIST_PRIOR = 10.0  # a list counts for half once it has this total
_CONTEXT_PRIOR = 100.0
_BYTES = msgspec.msgpack.Decoder(bytes)


class ReadCounts:
    """The learner calls `add` and `retire`, and a follower gives their records to `apply`."""

    def __init__(self) -> None:
        self.tables = {READS: Table[bytes](1 + len(HALF_LIVES))}
        self.tables |= {k: Table[bytes](_PAIRS + 2 * LISTED) for k in (NEXT, TOGETHER, CONTEXTS)}

    def apply(self, key: bytes, value: bytes | None) -> None:
        table, article = self.tables[key[:1]], key[2:]
        if value:
            stored = unpack(value, _BYTES)
            table.put(article, stored.ljust(table.values[0].nbytes, b"\0"))
        else:
            table.remove(article)

    def add(self, reads: Iterable[Read]) -> list[Record]:
        """Count these reads, and return the records that changed."""
        entries: dict[bytes, list[tuple[str, str, float]]] = {kind: [] for kind in self.tables}
        for read in reads:
            article, time = read.article_id, read.time
            for owner in (article, ""):
                entries[READS].append((owner, "", time))
                entries[CONTEXTS] += [(owner, label, time) for label in read.context]
            if read.follows:
                entries[NEXT].append((read.earlier[-1], article, time))
            for other in read.earlier:
                entries[TOGETHER] += (other, article, time), (article, other, time)
        records: list[Record] = []
        for kind, table in self.tables.items():
            if not entries[kind]:
                continue
            owners, keys, times = zip(*entries[kind], strict=True)
            rows = table.rows([owner.encode() for owner in owners])
            if kind == READS:
                _add_reads(table.values, rows, np.array(times), HALF_LIVES)
            else:
                _add_to_lists(table.values, rows, _keys(keys), np.array(times))
            for row in distinct(rows).tolist():
                used = table.values[row].tobytes().rstrip(b"\0")
                records.append((kind + SEPARATOR + table.id_of[row], pack(used)))
        return records

    def retire(self) -> list[Record]:
        """Forget idle articles, by the reads' own time so that an outage retires nothing."""
        records: list[Record] = []
        for kind, table in self.tables.items():
            for article in table.idle(table.values[:, _TIME].max() - _KEPT_FOR, MOST_ARTICLES):
                table.remove(article)
                records.append((kind + SEPARATOR + article, None))
        return records

    def without(self, reads: list[Read], articles: list[bytes]) -> "ReadCounts":
        """The counts of these articles and the site, less those of `reads` that they hold."""
        kept, theirs, counted = ReadCounts(), ReadCounts(), self.tables[READS]
        rows = counted.find([read.article_id.encode() for read in reads])
        times = counted.values[rows, _TIME] * (rows >= 0)
        theirs.add([read for read, time in zip(reads, times, strict=True) if time >= read.time])
        for kind, table in self.tables.items():
            for article in table.row_of.keys() & {*articles, _SITE}:
                row = table.values[table.row_of[article]].copy()
                if (place := theirs.tables[kind].row_of.get(article)) is not None:
                    _subtract(kind, row, theirs.tables[kind].values[place])
                kept.tables[kind].put(article, row.tobytes())
        return kept

    def reads(self, articles: Sequence[bytes], now: float) -> tuple[Array, Array]:
        """These articles' reads (half-life, n) and the site's (half-life, 1), as they stand now."""
        values = self.tables[READS].get([*articles, _SITE]).T
        counts = values[1:] * np.exp2(-np.maximum(now - values[0], 0) / HALF_LIVES[:, None])
        return counts[:, :-1], counts[:, -1:]

    def lifts(
        self, kind: bytes, sources: Sequence[list[bytes]], pool: Index, shares: Array
    ) -> Array:
        """How much each of a pool's articles goes with each group of source articles, as (m, n).

        It is the log of its share of their lists over `shares`, its share of the site's reads, and
        zero for an article that is on none of them. Later sources in a group count for more.
        """
        table, lifts = self.tables[kind], np.zeros((len(sources), len(shares)), np.float32)
        if table.row_of:
            rows = table.find([article for group in sources for article in group])
            ends = np.cumsum([len(group) for group in sources])
            _lifts(table.values, rows, ends, pool, shares, lifts)
        return lifts

    def context_lifts(self, labels: list[str], articles: Sequence[bytes]) -> Array:
        """The log of how much more each article is read under these labels than the site is."""
        table, lifts = self.tables[CONTEXTS], np.zeros(len(articles), np.float32)
        if (site := table.row_of.get(_SITE)) is not None:
            _context_lifts(table.values, site, table.find(articles), _keys(labels), lifts)
        return lifts


def context_labels(context: dict[str, str]) -> bytes:
    """A visit's `context` as one value, which `split_labels` takes apart."""
    return SEPARATOR.join([f"{name}={context[name]}".encode() for name in sorted(context)])


def split_labels(context: bytes) -> list[str]:
    return [label.decode() for label in context.split(SEPARATOR) if label]


def _keys(names: Iterable[str]) -> Array:
    """The top bits of their hashes, which a float64 holds exactly."""
    return (hash_ids(list(names)) >> LOW_BITS).astype(np.float64)


def _subtract(kind: bytes, row: Array, part: Array) -> None:
    age = max(0, row[_TIME] - part[_TIME])
    if kind == READS:
        row[1:] -= part[1:] * np.exp2(-age / HALF_LIVES)
    else:
        decay, same = np.exp2(-age / _LIST_HALF_LIFE), row[_PAIRS::2, None] == part[_PAIRS::2]
        row[_TOTAL] = max(row[_TOTAL] - decay * part[_TOTAL], 1e-6)
        row[_PAIRS + 1 :: 2] -= decay * (same @ part[_PAIRS + 1 :: 2])
    row[row < 1e-9] = 0


@kernel
def _add_reads(table: Array, rows: Array, times: Array, half_lives: Array) -> None:
    for n in range(len(rows)):
        row, ahead = rows[n], times[n] - table[rows[n], _TIME]
        for life in range(len(half_lives)):
            decay, count = np.exp2(-abs(ahead) / half_lives[life]), table[row, 1 + life]
            table[row, 1 + life] = count * decay + 1 if ahead > 0 else count + decay
        table[row, _TIME] = max(table[row, _TIME], times[n])


@kernel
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
def _lifts(
    table: Array, rows: Array, ends: Array, pool: Index, shares: Array, lifts: Array
) -> None:
    touched = np.empty(lifts.shape[1], np.int64)
    for group in range(len(ends)):
        count, weight, weights = 0, 1.0, 0.0
        for source in range(ends[group] - 1, (ends[group - 1] if group else 0) - 1, -1):
            row = rows[source]
            if row >= 0:
                # Any count in a full list may have inherited as much as the least one.
                inherited = table[row, _PAIRS + 1]
                for place in range(_PAIRS, table.shape[1], 2):
                    inherited = min(inherited, table[row, place + 1])
                scale = weight / (table[row, _TOTAL] + _LIST_PRIOR)
                for place in range(_PAIRS, table.shape[1], 2):
                    share = np.float32((table[row, place + 1] - inherited) * scale)
                    if share > 0:
                        key = np.uint64(table[row, place]) << LOW_BITS
                        column = find(pool.table, pool.hashes, key, LOW_BITS)
                        if column >= 0:
                            if not lifts[group, column]:
                                touched[count] = column
                                count += 1
                            lifts[group, column] += share
            weights += weight
            weight *= 0.7
        for i in range(count):
            ratio = lifts[group, touched[i]] / (weights * (shares[touched[i]] + 1e-3))
            lifts[group, touched[i]] = np.log(np.float32(1 + 4 * ratio)) / 2


@kernel
def _context_lifts(table: Array, site: int, rows: Array, keys: Array, lifts: Array) -> None:
    def count_of(row: int, key: float) -> float:
        for place in range(_PAIRS, table.shape[1], 2):
            if table[row, place] == key:
                return table[row, place + 1]
        return 0.0

    for key in keys:
        share = count_of(site, key) / table[site, _TOTAL]
        if share:
            for column in range(len(rows)):
                if rows[column] >= 0:
                    found, expected = (
                        count_of(rows[column], key),
                        share * table[rows[column], _TOTAL],
                    )
                    prior = 1 + share * _CONTEXT_PRIOR
                    lifts[column] += np.log((found + prior) / (expected + prior))
