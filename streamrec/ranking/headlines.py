"""Chooses the headline of each tested story in a slate."""

import copy
import zlib
from typing import NamedTuple

import numpy as np

from streamrec.arrays import Array, kernel
from streamrec.bandit.trials import Trials
from streamrec.catalog.arms import Arm, titles_hash
from streamrec.catalog.catalog import Catalog
from streamrec.events import ORIGINAL
from streamrec.ranking.listing import Listing
from streamrec.readers.assignments import ASSIGNMENT, MOST_ARMS, SIZE, WHOLE
from streamrec.state.outcomes import Offered, Tested

_WORDS = SIZE // 4


class Chosen(NamedTuple):
    assignments: bytes  # one for each slot
    fields: tuple[list[object], ...]  # each of an Item's for its headline, by slot


class HeadlineTests:
    """A listing's tests, with the shares that the learner gave them."""

    def __init__(self, listing: Listing, trials: Trials) -> None:
        self.listing, self.version = listing, trials.version
        self._rows = np.full(len(listing), -1, np.int32)
        self._rows[listing.tested] = np.arange(len(listing.tested))
        self._row_of = {name: row for row, name in enumerate(listing.ids[listing.tested])}
        offers = np.zeros(len(listing.tested), ASSIGNMENT)
        texts: list[tuple[str | None, ...]] = [(None, None, None)]
        offers["article"] = listing.hashed.hashes[listing.tested]
        keys, shares = [], []
        for column in listing.tested.tolist():
            arms = listing.states[column].arms
            padding = [0] * (MOST_ARMS - len(arms))
            keys.append([arm.key for arm in arms] + padding)
            shares.append(_shares(arms, trials.shares(listing.ids[column])) + padding)
            texts += [*map(_texts, arms), *[texts[0]] * len(padding)]
        offers["keys"], offers["shares"] = keys, shares
        self._offers, self._texts = offers.view(np.uint8).reshape(-1, SIZE), np.array(texts, object)

    def updated(self, trials: Trials) -> "HeadlineTests":
        """A copy with the shares that have changed since."""
        tests, listing = copy.copy(self), self.listing
        tests.version, tests._offers = trials.version, self._offers.copy()
        shares = tests._offers.view(ASSIGNMENT)["shares"][:, 0]
        for article_id in trials.reshared_since(self.version):
            if (row := self._row_of.get(article_id)) is not None:
                arms = listing.states[listing.tested[row]].arms
                shares[row, : len(arms)] = _shares(arms, trials.shares(article_id))
        return tests

    def choose(self, columns: Array, kept: bytes, reader_id: str) -> Chosen | None:
        """None if no slot has a test. `kept` is the reader's `headlines`."""
        seed = zlib.crc32(reader_id.encode())
        assignments, places, chances = _choose(self._offers, self._rows, columns, kept, seed)
        if not len(places):
            return None
        ids, titles, images = self._texts.take(places, axis=0).T.tolist()
        return Chosen(
            assignments.tobytes(), (ids, [c or None for c in chances.tolist()], titles, images)
        )


def _texts(arm: Arm) -> tuple[str | None, ...]:
    return (arm.id, None, None) if arm.id == ORIGINAL else arm[1:]


def _shares(arms: tuple[Arm, ...], learned: dict[int, int]) -> list[int]:
    """Even, until the learner has heard of just these arms."""
    if len(learned) == len(arms) and all(arm.key in learned for arm in arms):
        return [learned[arm.key] for arm in arms]
    return [(WHOLE + place) // len(arms) for place in range(len(arms))]


@kernel
def _choose(
    offers: Array, rows: Array, columns: Array, kept: bytes, seed: int
) -> tuple[Array, Array, Array]:
    """Each slot's assignment, its arm's place among all arms from 1, and that arm's chance."""
    given, old = np.zeros((len(columns), SIZE), np.uint8), np.frombuffer(kept, np.uint32)
    words, halves = given.view(np.uint32), given.view(np.uint16)
    places, chances, tested = np.zeros(len(columns), np.int64), np.zeros(len(columns)), False
    for n in range(len(columns)):
        row, arm = rows[columns[n]], -1
        if row < 0:
            continue
        for i in range(SIZE):
            given[n, i] = offers[row, i]
        for start in range(0, len(old), _WORDS):  # the one that they had, if it is still on offer
            if old[start] == words[n, 0]:
                for i in range(MOST_ARMS):
                    arm = i if halves[n, 4 + i] == old[start + 1] else arm
                for i in range(_WORDS if arm >= 0 else 0):
                    words[n, i] = old[start + i]
        if arm < 0:
            # The same reader and arms give the same draw, so replicas agree before they have heard.
            state = np.uint64(seed) << np.uint64(32) | np.uint64(words[n, 0])
            for i in range(2, 7):
                state = (state ^ (state >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
                state += np.uint64(words[n, i] * (i < 6))
            draw = np.int64(state >> np.uint64(32)) * WHOLE >> 32
            while draw >= 0:
                arm += 1
                draw -= given[n, 24 + arm]
            halves[n, 2] = halves[n, 4 + arm]
        for i in range(MOST_ARMS):
            if halves[n, 4 + i] == halves[n, 2]:
                chances[n] = np.rint(given[n, 24 + i] / WHOLE * 1e6) / 1e6
        places[n], tested = 1 + MOST_ARMS * row + arm, True
    return given, places if tested else places[:0], chances


def unannounced(
    catalog: Catalog, listing: Listing, trials: Trials, space: str, now: float
) -> list[Tested]:
    """The live tests of whose arms, or their vectors, the learner has not heard."""
    found = []
    for column in listing.tested[listing.tested < listing.live].tolist():
        entry = catalog.entries[listing.ids[column]]
        arms, trial = entry.state.arms, trials.trials.get(entry.article_id)
        keys, encoded = [arm.key for arm in arms], entry.arm_vectors.get(catalog.model)
        values = encoded.values if encoded and encoded.text_hash == titles_hash(arms) else b""
        heard = trial and trial.compared == keys and (not values or trial.priors.keys() >= {*keys})
        if len(arms) > 1 and not heard:
            size = len(values) // len(arms)
            offered = [Offered(*arm, values[n * size :][:size]) for n, arm in enumerate(arms)]
            found.append(Tested(entry.article_id, now, space, offered))
    return found
