"""Compares a reader with the articles of an index: fills in each `bandit.inputs.Pair`."""

from typing import NamedTuple

import numpy as np

from streamrec.arrays import Array, Box, dot, from_half, half_float, inlined, kernel
from streamrec.bandit.features import OWN
from streamrec.bandit.inputs import (
    CONTEXT_LIFT,
    PAGE_SIMILARITY,
    READ,
    READ_NEXT,
    READ_WITH_HISTORY,
    READ_WITH_PAGE,
    ROWS,
    SECTION_SHARE,
    SHOWINGS,
    SHOWN_LATELY,
    SIMILARITY,
)
from streamrec.bandit.reads import list_lifts
from streamrec.catalog.duplicates import same_edition
from streamrec.hashes import ALL_BITS, TOP_BITS, find, hash_joined, posted
from streamrec.ranking.index import Index, Lookups
from streamrec.ranking.interests import (
    SAME_SECTION,
    SIDE_INTERESTS,
    Interests,
    find_interests,
    unit_columns,
)
from streamrec.readers.reader import EARLIER, SESSION_GAP, SHOWN_FOR, Reader
from streamrec.readers.showings import age_of, times_shown
from streamrec.simd import QUERIES, products

USER, PAGE, SIDE = range(3)  # the rows of `Profile.vectors`; side interests come after them
assert SIDE + SIDE_INTERESTS == QUERIES

_LATELY = np.float32(1800)  # the half-life of `shown_lately`
_CODE_SCALE = np.float32(4096)  # of a unit vector in int16, whose products then fit in int32


class Profile(NamedTuple):
    """One reader on one visit, beside the first columns of a listing."""

    vectors: Array  # NRMS's user vector and the page's, each at unit length or zero
    x: Array
    values: Array  # as in `Pairs`, like `on_article`
    read: Array  # for each column: true if they have read the article or a copy, or muted it
    history: Array  # the `unit_columns` of their newest reads
    interests: Interests
    on_article: float


def compare(
    index: Index, reader: Reader, on_article: bool, wanted: Array, mixed: bool, now: float
) -> Profile:
    """For as many columns as `wanted` has. Similarities may be left out where it is zero.

    Unless their slates are to be `mixed`, the reader has one interest.
    """
    archive, model = index.listing.archive, index.model
    reads, recent, stamp = _history(reader.history, archive.table, archive.facts, model.history)
    if reader.vector_stamp != stamp or not reader.vector:
        exact, _, _, lengths = archive.vectors
        u = model.encode_readers(exact, recent["vector"][None].astype(np.int32))
        reader.vector, reader.vector_stamp = _unit_halves(u).tobytes(), stamp
        reader.interests = find_interests(u, exact, lengths, recent).tobytes()
    reading = on_article or now - reader.read_at < SESSION_GAP
    packed = reader.vector, reader.interests if mixed else b"", reader.shown, reader.context
    found = _compare(index.boxed_lookups, wanted, reads, recent, reading, *packed, int(now))
    return Profile(*found[:5], Interests(*found[5]), float(on_article))


@kernel
def _history(history: bytes, table: Array, facts: Array, most: int) -> tuple[Array, Array, int]:
    """Each read's row of the archive or -1, above its hash.

    Then the facts of the newest `most` that have a vector, and a number that changes with them.
    """
    hashes = hash_joined(history)
    reads, recent, stamp = np.empty((2, len(hashes)), np.int64), np.empty(most, facts.dtype), 0
    for i in range(len(hashes)):
        reads[0, i], reads[1, i] = find(table, hashes[i], ALL_BITS), hashes[i]
    for i in range(len(hashes) - 1, -1, -1):
        row = reads[0, i]
        if row >= 0 and most and facts[row].stamp:
            most -= 1
            recent[most] = facts[row]
            stamp = (stamp * 1_000_003 + facts[row].stamp + np.int64(facts[row].desk)) & (2**60 - 1)
    return reads, recent[most:], stamp


@kernel
def _unit_halves(u: Array) -> Array:
    """At length 1, so that a broad reader's scores spread as a narrow one's do."""
    halves, length = np.empty(u.shape[1], np.uint16), max(np.sqrt(dot(u, 0, u, 0)), 1e-6)
    for i in range(len(halves)):
        halves[i] = half_float(u[0, i] / length)
    return halves


@kernel
def _compare(
    box: Box,
    wanted: Array,
    reads: Array,
    recent: Array,
    reading: bool,
    vector: bytes,
    interests: bytes,
    shown: bytes,
    context: bytes,
    second: int,
) -> tuple[Array, Array, Array, Array, Array, tuple[Array, Array]]:
    """If they are `reading`, their last read is the page."""
    lookups: Lookups = box.value
    rows, hashes, columns = reads[0], reads[1].view(np.uint64), lookups.columns.table
    values, read = np.zeros((ROWS, len(wanted)), np.float32), np.zeros(len(wanted), np.bool_)
    halves, (exact, _, _, lengths) = np.frombuffer(vector, np.uint16), lookups.vectors
    page = lookups.archive[rows[-1]].vector if reading and len(rows) and rows[-1] >= 0 else 0
    vectors, x = np.empty((2, len(halves)), np.float32), np.ones(OWN, np.float32)
    for i in range(len(halves)):
        vectors[USER, i], vectors[PAGE, i] = from_half(halves[i]), exact[page, i] / lengths[page]
    for i in range(1, OWN):
        x[i] = dot(lookups.directions, i - 1, vectors, USER)

    _own_reads(lookups, rows, values, read)
    together, shares = lookups.read_together, lookups.read_shares
    list_lifts(together, hashes[-EARLIER:], columns, shares, values[READ_WITH_HISTORY])
    if reading:
        list_lifts(lookups.read_next, hashes[-1:], columns, shares, values[READ_NEXT])
        list_lifts(together, hashes[-1:], columns, shares, values[READ_WITH_PAGE])
    _showings(np.frombuffer(shown, np.uint64), second, columns, values)
    _context(hash_joined(context), lookups.contexts, lookups.context_lifts, values)
    history = unit_columns(exact, lengths, recent)
    side = np.frombuffer(interests, np.uint8)  # as `find_interests` gave them
    affinities = _similarities(lookups, vectors, history, recent, side[::2], wanted, values)
    return vectors, x, values, read, history, (side[1::2] / np.float32(255), affinities)


@kernel
def _similarities(
    lookups: Lookups,
    own: Array,
    history: Array,
    recent: Array,
    side: Array,
    wanted: Array,
    values: Array,
) -> Array:
    """Fills in those to the reader and the page, and returns `Interests.affinities`.

    `side` has the places of the reads that stand for side interests. All are from 8-bit vectors,
    and so good to about 0.002.
    """
    (blocks, scales, in_section), size = lookups.codes, len(wanted)
    queries = np.zeros((QUERIES, 2 * blocks.shape[1]), np.int16)
    for i in range(own.shape[1]):
        for k in range(SIDE + len(side)):
            entry = own[k, i] if k < SIDE else history[i, side[k - SIDE]]
            queries[k, i] = np.rint(entry * _CODE_SCALE)
    affinities = np.empty((len(side), size), np.float32)
    if not len(side) and not queries.any():
        return affinities
    found = products(queries, blocks, wanted)
    for k, row in ((USER, SIMILARITY), (PAGE, PAGE_SIMILARITY)):
        for a in range(size):
            values[row, a] = np.float32(found[k, a]) * (scales[a] / _CODE_SCALE)
    for k in range(len(side)):
        section = np.uint32(find(lookups.sections.table, recent[side[k]].section, ALL_BITS) or -1)
        for a in range(size):
            bonus = SAME_SECTION * np.float32(in_section[a] == section)
            affinities[k, a] = np.float32(found[SIDE + k, a]) * (scales[a] / _CODE_SCALE) + bonus
    return affinities


@kernel
def _own_reads(lookups: Lookups, rows: Array, values: Array, read: Array) -> None:
    """What they have read, and in which sections."""
    archive, articles, stories = lookups.archive, lookups.articles, lookups.stories
    sections, hashes = lookups.sections.table, lookups.columns.hashes
    in_section = lookups.codes.sections
    shares, total = np.zeros(len(lookups.sections.hashes), np.float32), 0
    for row in rows:
        if row >= 0:
            shares[max(find(sections, archive[row].section, ALL_BITS), 0)] += 1
            total += 1
            start, end = posted(stories, archive[row].story)
            for place in range(start, end):
                column = stories.positions[place]
                if column < len(read) and same_edition(articles[column], archive[row]):
                    read[column] = not articles[column].repeatable
                    values[READ, column] += hashes[column] == archive[row].hash
    for section in range(len(shares)):
        shares[section] = np.sqrt(shares[section] / np.float32(total + 5)) if section else 0
    for a in range(len(read) if total else 0):
        values[SECTION_SHARE, a] = shares[in_section[a]]


@inlined
def _showings(shown: Array, second: int, columns: Array, values: Array) -> None:
    for i in range(len(shown)):
        a, age = find(columns, shown[i], TOP_BITS), age_of(shown[i], second)
        if 0 <= a < values.shape[1] and age <= SHOWN_FOR:
            values[SHOWINGS, a] = times_shown(shown[i])
            values[SHOWN_LATELY, a] = np.exp2(-np.float32(age) / _LATELY)


@inlined
def _context(hashes: Array, labels: Array, lifts: Array, values: Array) -> None:
    for i in range(len(hashes)):
        for label in range(len(labels)):
            for a in range(values.shape[1] if labels[label] == hashes[i] >> TOP_BITS else 0):
                values[CONTEXT_LIFT, a] += lifts[label, a]
