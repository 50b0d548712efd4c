"""The headline tests, as the learner keeps them: each one's arms, its counts and its shares."""

from collections import Counter
from collections.abc import Iterable
from itertools import takewhile

import msgspec
import numpy as np
from msgspec import Struct, field

from streamrec.arrays import Array
from streamrec.bandit.headline_odds import MOST_REMEMBERED, Odds, lesson, odds_of, text_weights
from streamrec.readers.assignments import chances, chosen_keys
from streamrec.state.codec import SEPARATOR, Record, pack, unpack
from streamrec.state.outcomes import Offered, Slots, Tested, VisitRecord

TRIAL, TALLY = b"g", b"y"  # each begins its records' keys
MOST_TRIALS = 5000  # past this, the one that was shown longest ago is forgotten

_GROWTH = 1.15  # in clicks, between two points of a test's history


class Trial(Struct, array_like=True):
    """What seldom changes."""

    started_at: float
    arms: list[Offered] = field(default_factory=list)  # oldest first, and past ones too
    priors: dict[int, float] = field(default_factory=dict)  # by key, once its vector has come
    space: str = ""  # of the vectors
    compared: list[int] = field(default_factory=list)  # the keys that last competed
    # A time, the clicks until then, and each compared arm's chance of being best.
    history: list[tuple[float, int, dict[int, float]]] = field(default_factory=list)


class Tally(Struct, array_like=True):
    """All by the arms' keys."""

    shown_at: float = 0.0
    shares: dict[int, int] = field(default_factory=dict)  # what rankers draw with
    impressions: dict[int, int] = field(default_factory=dict)
    clicks: dict[int, int] = field(default_factory=dict)
    wins: dict[int, dict[int, float]] = field(default_factory=dict)  # see `headline_odds`

    def forget(self, key: int) -> None:
        for counts in (self.impressions, self.clicks):
            counts.pop(key, None)
        for wins in (self.wins.pop(key, {}), *self.wins.values()):
            wins.pop(key, None)

    def table(self, arms: list[Offered]) -> Array:
        return np.array([[self.wins.get(a.key, {}).get(b.key, 0.0) for b in arms] for a in arms])


_TRIAL, _TALLY = msgspec.msgpack.Decoder(Trial), msgspec.msgpack.Decoder(Tally)


class Trials:
    """The learner adds to it and takes its records, and a follower gives those to `apply`."""

    def __init__(self) -> None:
        self.trials: dict[str, Trial] = {}
        self.tallies: dict[str, Tally] = {}
        self.version = 0  # rises whenever a record changes a test's shares
        self._reshared: dict[str, int] = {}  # each test's last such version, the oldest first
        self.counted = Counter[str]()  # impressions and clicks, since this process took over
        self._changed: set[tuple[bytes, str]] = set()
        self._moved: set[str] = set()  # those whose odds have changed
        # By article: its space and its `lesson`. By space: the sum of their squares.
        self._lessons: dict[str, tuple[str, Array]] = {}
        self._squares: dict[str, Array] = {}
        self._untaught: set[str] = set()

    def apply(self, key: bytes, value: bytes | None) -> None:
        article_id = key[2:].decode()
        before = self.shares(article_id)
        self._untaught.add(article_id)
        if not value:
            self.trials.pop(article_id, None)
            self.tallies.pop(article_id, None)
            self._untaught.remove(article_id)
        elif key[:1] == TRIAL:
            self.trials[article_id] = unpack(value, _TRIAL)
        else:
            self.tallies[article_id] = unpack(value, _TALLY)
        if self.shares(article_id) != before:
            self._reshared.pop(article_id, None)
            self._reshared[article_id] = self.version = self.version + 1
            if len(self._reshared) > 2 * MOST_TRIALS:
                del self._reshared[next(iter(self._reshared))]

    def shares(self, article_id: str) -> dict[int, int]:
        return tally.shares if (tally := self.tallies.get(article_id)) else {}

    def reshared_since(self, version: int) -> list[str]:
        return list(takewhile(lambda i: self._reshared[i] > version, reversed(self._reshared)))

    def odds(self, article_id: str) -> tuple[Odds, list[int]]:
        """Of all its arms, and the places of the compared ones among them."""
        trial = self.trials[article_id]
        keys, wins = [arm.key for arm in trial.arms], self.tallies[article_id].table(trial.arms)
        return odds_of(wins, _priors(trial)), list(map(keys.index, trial.compared))

    def begin(self, tested: Tested) -> None:
        """A story has these arms now. One with a vector gets its prior from all tests so far."""
        name, keys = tested.article_id, [arm.key for arm in tested.arms]
        trial = self.trials.setdefault(name, Trial(tested.time))
        tally = self._tally(name, tested.time)
        if new := [arm for arm in tested.arms if arm.vector and arm.key not in trial.priors]:
            vectors = _vectors(new)
            priors = vectors @ self._weights(tested.space, vectors.shape[1])
            trial.priors |= zip((arm.key for arm in new), priors.tolist(), strict=True)
        if new and trial.space != tested.space:
            trial.arms = [msgspec.structs.replace(arm, vector=b"") for arm in trial.arms]
            trial.space = tested.space
        arms = {arm.key: arm for arm in trial.arms}
        arms |= {arm.key: arm for arm in tested.arms if arm in new or arm.key not in arms}
        for key in [key for key in arms if key not in keys][: max(0, len(arms) - MOST_REMEMBERED)]:
            del arms[key]
            trial.priors.pop(key, None)
            tally.forget(key)
        trial.arms, trial.compared = [*arms.values()], keys
        self._changed.add((TRIAL, name))
        self._moved.add(name)

    def show(self, visit: VisitRecord, slots: Slots) -> None:
        for name, key in zip(slots.article_ids, chosen_keys(slots.headlines), strict=True):
            if key and name not in (visit.capped or ()):
                self.count_showings(name, key, 1, visit.arrival)

    def count_showings(self, article_id: str, key: int, count: int, time: float) -> None:
        impressions = self._tally(article_id, time).impressions
        impressions[key] = impressions.get(key, 0) + count
        self.counted["impression"] += count

    def reward(self, visit: VisitRecord, slots: Slots, earned: float, clicks: int) -> None:
        """For one slot's click, or with no `clicks` for what its reading time adds."""
        [name], [(key, drawn_with)] = slots.article_ids, chances(slots.headlines)
        if not key or name in (visit.capped or ()):
            return
        tally = self._tally(name, visit.arrival)
        tally.clicks[key] = tally.clicks.get(key, 0) + clicks
        self.counted["click"] += clicks
        wins = tally.wins.setdefault(key, {})
        for other in drawn_with.keys() - {key}:
            wins[other] = wins.get(other, 0.0) + earned * drawn_with[other]
        self._moved.add(name)

    def take_records(self, now: float) -> list[Record]:
        for name in sorted(self._moved & self.trials.keys()):
            self._solve(name, now)
        self._untaught |= self._moved
        for name in self._oldest(len(self.tallies) - MOST_TRIALS):
            self.trials.pop(name, None)
            del self.tallies[name]
            self._untaught.add(name)
            self._changed |= {(TRIAL, name), (TALLY, name)}
        records = []
        for kind, name in sorted(self._changed):
            value = self.trials.get(name) if kind == TRIAL else self.tallies.get(name)
            records.append(
                (kind + SEPARATOR + name.encode(), None if value is None else pack(value))
            )
        self._changed, self._moved = set(), set()
        return records

    def _tally(self, article_id: str, time: float) -> Tally:
        """One that is about to change."""
        if (tally := self.tallies.get(article_id)) is None:
            tally = self.tallies[article_id] = Tally()
        tally.shown_at = max(tally.shown_at, time)
        self._changed.add((TALLY, article_id))
        return tally

    def _oldest(self, count: int) -> list[str]:
        names = self.tallies if count > 0 else ()
        return sorted(names, key=lambda name: (self.tallies[name].shown_at, name))[:count]

    def _solve(self, name: str, now: float) -> None:
        trial, tally, (odds, among) = self.trials[name], self.tallies[name], self.odds(name)
        tally.shares = dict(zip(trial.compared, odds.shares(among), strict=True))
        clicks, history = sum(tally.clicks.values()), trial.history
        if not history or clicks > _GROWTH * history[-1][1]:
            point = zip(trial.compared, odds.chance_best(among).tolist(), strict=True)
            history.append((now, clicks, dict(point)))
            self._changed.add((TRIAL, name))

    def _weights(self, space: str, size: int) -> Array:
        """Of a headline's vector in its log lift, on this site."""
        for name in sorted(self._untaught):
            if old := self._lessons.pop(name, None):
                self._squares[old[0]] -= old[1].T @ old[1]
            if (trial := self.trials.get(name)) and len(known := _with_vectors(trial)) > 1:
                prior = np.array([trial.priors[arm.key] for arm in known])
                rows = lesson(
                    odds_of(self.tallies[name].table(known), prior), prior, _vectors(known)
                )
                self._lessons[name] = trial.space, rows
                self._squares[trial.space] = self._squares.get(trial.space, 0) + rows.T @ rows
        self._untaught = set()
        return text_weights(self._squares[space]) if space in self._squares else np.zeros(size)


def _with_vectors(trial: Trial) -> list[Offered]:
    return [arm for arm in trial.arms if arm.vector]


def _vectors(arms: Iterable[Offered]) -> Array:
    vectors = np.array([np.frombuffer(arm.vector, np.float16) for arm in arms], np.float64)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)


def _priors(trial: Trial) -> Array:
    """One that has no vector yet is taken to be like the others."""
    usual = np.mean([*trial.priors.values()] or [0.0])
    return np.array([trial.priors.get(arm.key, usual) for arm in trial.arms])
