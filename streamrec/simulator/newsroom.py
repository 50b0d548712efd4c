"""A simulated newsroom and its readers: seeded, free of I/O, and with time as an argument.

Stories arrive as a Poisson process and expire after `story_life`. Each has a hidden topic and a
hidden log-normal appeal, which halves at the story's own pace. Visits are a Poisson process too,
over readers of log-normal activity. Each reader has a hidden taste (a Dirichlet draw over sections,
and another over each section's topics) and a log-normal eagerness to click. In slot k:

    P(click)  = look(k) * 0.6 * (1 - exp(-pull / 0.6))
    look(k)   = 0.7 exp(-(k - 1) / 2.5) + 0.3 exp(-(k - 1) / 30)
    pull      = c * eagerness * appeal * 2^(-age / half-life) * interest * 0.7^(earlier looks)
    interest  = reach + (1 - reach) * taste for the topic
    reach     = 0.1 + 0.9 appeal^2 / (appeal^2 + 8^2)

So a reader glances down the slate, tires of a story with each look that ends in no click, and
follows their own taste except for the biggest stories, which reach everybody. Nobody clicks a story
that they have read, or one that is not live. `c` puts a random slate at 2-3% a slot. Slots do not
compete for clicks. A click comes after a log-normal delay. Headlines show the topic, never the
appeal, and nothing here depends on an embedding.

Readers may also find stories by themselves, as through search or a link. Each such read is of a
live story, drawn in proportion to its pull on that reader before any look.

With a `taste_life`, half of each reader's taste is replaced that often, each at their own times.

A share of stories may be clickbait. That has twice the appeal, and is left after a median of 4
seconds, where any other story is read for 50.

Stories, readers, visits and clicks each have their own random stream. With one seed, every policy
meets the same world however it batches its calls, and has the same luck with a story in a visit.

Readers, stories and visits are numbered from 0. A batch of slates is an integer array of story
numbers, (visits, slots), with -1 in an empty slot.

>>> world = Newsroom(World(readers=500), seed=1)
>>> stories = world.publish(60.0)
>>> visits = world.visits(60.0)
>>> expected = world.show(visits, world.random_slates(visits.times, 10))
>>> bool(0.8 < len(world.clicks(1e6).stories) / expected.sum() < 1.2)
True
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from streamrec.simulator.headlines import SECTIONS, TOPICS, Headlines

_SECTION_OF = np.array([SECTIONS.index(topic.section) for topic in TOPICS])
_SECTION_SHARES = np.array([0.19, 0.17, 0.12, 0.11, 0.07, 0.09, 0.13, 0.12])
_TOPIC_SHARES = (_SECTION_SHARES / np.bincount(_SECTION_OF))[_SECTION_OF]
_PULL = 0.095
_CEILING = 0.6
_READ = 255  # in place of a count of looks
_FRESHNESS = np.append(0.7 ** np.arange(_READ), 0.0)
_VISIT_CHUNK = 4096
_STORIES, _TITLES, _BREAKING, _READERS, _HISTORY, _VISITS, _LUCK, _RANDOM, _READS, _BAIT = range(10)


@dataclass(frozen=True)
class World:
    """The world's size and pace. Durations are seconds, and counts of stories are averages."""

    readers: int = 5000
    visits_per_second: float = 20.0
    live_stories: int = 200
    archived_stories: int = 250  # expired before the start; histories are drawn from them
    story_life: float = 6 * 3600.0
    appeal_half_life: float | None = None  # the median; by default a third of story_life
    click_delay: float = 10.0  # the median
    history_length: float = 12.0  # the mean, among readers who have a history
    new_readers: float = 0.2  # the share who have none
    reads_per_second: float = 0.0  # from outside the slates
    clickbait: float = 0.0  # its share of the stories
    taste_life: float = math.inf


class Story(NamedTuple):
    number: int
    title: str
    section: str
    published_at: float
    expires_at: float
    topic: int  # an index into TOPICS. This and the fields below are hidden from policies
    appeal: float
    half_life: float


class Visits(NamedTuple):
    numbers: np.ndarray
    readers: np.ndarray
    times: np.ndarray


class Clicks(NamedTuple):
    visits: np.ndarray
    readers: np.ndarray
    stories: np.ndarray
    slots: np.ndarray  # from 1
    times: np.ndarray


class Reads(NamedTuple):
    readers: np.ndarray
    stories: np.ndarray


_Table = TypeVar("_Table", Visits, Clicks)


def look(slots: ArrayLike) -> np.ndarray:
    """The chance that a reader looks at a slot, counted from 1."""
    depth = np.asarray(slots) - 1
    return 0.7 * np.exp(-depth / 2.5) + 0.3 * np.exp(-depth / 30)


class Newsroom:
    """One world. Each step: `publish(now)`, `visits(now)`, `show` the slates, `clicks(now)`.

    The truth that it reports is for readers as they are now, after the slates shown so far. To
    learn what another policy would have earned, run it in a second world with the same seed.
    """

    def __init__(self, settings: World | None = None, seed: int = 0, start: float = 0.0) -> None:
        self.settings = settings = settings or World()
        self.stories: list[Story] = []
        self.clickbait: list[int] = []  # its numbers, which are hidden from policies
        self._seed, self._start = seed, start
        self._rngs = [np.random.default_rng([seed, stream]) for stream in range(_BAIT + 1)]
        self._headlines = Headlines(self._rngs[_TITLES])
        self._luck_key = self._rngs[_LUCK].integers(2**63, dtype=np.uint64)
        self._half_life = settings.appeal_half_life or settings.story_life / 3
        fading = math.log(2) * settings.story_life / self._half_life
        self._pull = _PULL * fading / -math.expm1(-fading)  # the same click rate at any pace

        rng, count = self._rngs[_READERS], settings.readers
        sections = rng.dirichlet(4 * _SECTION_SHARES, count)
        within = rng.exponential(size=(count, len(TOPICS)))
        within /= within @ (_SECTION_OF[:, None] == _SECTION_OF)
        # (readers, topics): how many times the average reader's interest
        self.tastes = sections[:, _SECTION_OF] * within / _TOPIC_SHARES
        self._eagerness = _lognormal(rng, 0.5, count)
        activity = _lognormal(rng, 1.0, count)
        self._activity = activity / activity.sum()

        self._columns = np.empty((4, 0))  # of stories: published_at, topic, appeal, half_life
        self._looks = np.zeros((count, 1), np.uint8)  # of the stories from _oldest on
        self._oldest = self._announced = 0
        self._gap = settings.story_life / settings.live_stories
        self._next_story = start - settings.story_life - settings.archived_stories * self._gap
        self._write_until(start)
        self._archive = np.flatnonzero(self._columns[0] + settings.story_life <= start)

        none = np.empty(0, np.int64)
        self._visits = Visits(none, none, np.empty(0))
        self._clicks = Clicks(none, none, none, none, np.empty(0))
        self._visits_drawn, self._last_visit = 0, start

    def publish(self, now: float) -> list[Story]:
        """The stories not handed out yet. The first call also gives those from before the start."""
        self._write_until(now)
        fresh, self._announced = self.stories[self._announced :], len(self.stories)
        return fresh

    def break_story(self, now: float, topic: int | None = None, appeal: float = 15.0) -> Story:
        """Add a story of huge appeal (the mean is 1). The next `publish` hands it out."""
        self._write_until(now)
        topic = int(self._rngs[_BREAKING].integers(len(TOPICS))) if topic is None else topic
        self._add([(now, topic, appeal, self._half_life)])
        return self.stories[-1]

    def live(self, now: float) -> np.ndarray:
        """The numbers of the stories that are published and not expired."""
        published = self._columns[0]
        return np.flatnonzero((published <= now) & (now < published + self.settings.story_life))

    def history(self, reader: int) -> list[int]:
        """The archived stories that a reader read before the start, oldest first."""
        rng = np.random.default_rng([self._seed, _HISTORY, reader])
        if rng.random() < self.settings.new_readers:
            return []
        length = rng.geometric(1 / self.settings.history_length)
        weights = self._interest(np.asarray(reader), self._archive, self._start)
        order = np.argsort(rng.exponential(size=len(weights)) / weights)  # without replacement
        return sorted(self._archive[order[:length]].tolist())

    def visits(self, now: float) -> Visits:
        """The visits up to `now` that were not handed out yet, in time order."""
        rng, chunks = self._rngs[_VISITS], [self._visits]
        while self._last_visit <= now:
            gaps = rng.exponential(1 / self.settings.visits_per_second, _VISIT_CHUNK)
            readers = rng.choice(self.settings.readers, _VISIT_CHUNK, p=self._activity)
            numbers = self._visits_drawn + np.arange(_VISIT_CHUNK)
            chunks.append(Visits(numbers, readers, self._last_visit + gaps.cumsum()))
            self._visits_drawn += _VISIT_CHUNK
            self._last_visit = chunks[-1].times[-1]
        due, self._visits = _split(_join(chunks), now)
        return due

    def show(self, visits: Visits, slates: ArrayLike) -> np.ndarray:
        """Let the readers react, at the visits' times. Gives each slot's true chance of a click.

        A slate must not repeat a story. A reader who comes twice reacts to one slate at a time.
        """
        slates = np.asarray(slates, np.int64)
        slots = np.arange(1, slates.shape[1] + 1)
        chances, clicks = np.zeros(slates.shape), [self._clicks]
        waiting = np.arange(len(slates))
        while len(waiting):
            firsts = np.unique(visits.readers[waiting], return_index=True)[1]
            turn, waiting = waiting[firsts], np.delete(waiting, firsts)
            numbers, readers, times = (column[turn] for column in visits)
            shown = slates[turn]
            chances[turn] = chance = self.chance(readers[:, None], shown, slots, times[:, None])
            luck = self._luck(numbers[:, None], shown, 0)

            row, slot = np.nonzero((luck < look(slots)) & (chance > 0))
            cells = readers[row], shown[row, slot] - self._oldest
            self._looks[cells] = np.minimum(self._looks[cells] + 1, _READ - 1)

            row, slot = np.nonzero(luck < chance)
            read = shown[row, slot]
            self._looks[readers[row], read - self._oldest] = _READ
            radius, angle = (self._luck(numbers[row], read, draw) for draw in (1, 2))
            normal = np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * angle)  # Box-Muller
            when = times[row] + self.settings.click_delay * np.exp(0.8 * normal)
            clicks.append(Clicks(numbers[row], readers[row], read, slot + 1, when))
        self._clicks = _join(clicks)
        return chances

    def clicks(self, now: float) -> Clicks:
        """The clicks up to `now` that were not handed out yet, in time order."""
        due, self._clicks = _split(self._clicks, now)
        order = np.argsort(due.times)
        return Clicks(*(column[order] for column in due))

    def reading_times(self, clicks: Clicks) -> np.ndarray:
        """The seconds for which each of these clicks' readers stays."""
        luck = self._luck(clicks.visits, clicks.stories, 3)
        return np.where(np.isin(clicks.stories, self.clickbait), 4, 50) * -np.log2(1 - luck)

    def reads(self, now: float, seconds: float) -> Reads:
        """What readers found by themselves in the `seconds` up to `now`."""
        rng, live = self._rngs[_READS], self.live(now)
        count = rng.poisson(self.settings.reads_per_second * seconds) if len(live) else 0
        readers = rng.choice(self.settings.readers, count, p=self._activity)
        if not count:
            return Reads(readers, readers)
        published, _, _, half_life = self._columns[:, live]
        pull = np.exp2((published - now) / half_life) * self._interest(_column(readers), live, now)
        stories = live[np.argmin(rng.exponential(size=pull.shape) / pull, axis=1)]
        self._looks[readers, stories - self._oldest] = _READ
        return Reads(readers, stories)

    def chance(
        self, readers: ArrayLike, stories: ArrayLike, slots: ArrayLike, now: ArrayLike
    ) -> np.ndarray:
        """The true probability of a click. The arguments broadcast, and slots count from 1."""
        readers, stories = np.asarray(readers), np.asarray(stories)
        published, _, _, half_life = self._columns[:, stories]
        age = np.asarray(now) - published
        live = (stories >= self._oldest) & (age >= 0) & (age < self.settings.story_life)
        pull = live * self._pull * np.exp2(-np.maximum(age, 0) / half_life)
        pull = pull * self._eagerness[readers] * self._interest(readers, stories, now)
        pull *= _FRESHNESS[self._looks[readers, np.maximum(stories - self._oldest, 0)]]
        return look(slots) * _CEILING * -np.expm1(-pull / _CEILING)

    def expected_clicks(self, readers: ArrayLike, slates: ArrayLike, now: ArrayLike) -> np.ndarray:
        """For each reader, the clicks expected of their slate. `now` is one time, or one each."""
        slots = np.arange(1, np.shape(slates)[1] + 1)
        return self.chance(_column(readers), slates, slots, _column(now)).sum(axis=1)

    def random_clicks(self, readers: ArrayLike, count: int, now: ArrayLike) -> np.ndarray:
        """For each reader, the clicks expected of a uniform draw from all the live stories."""
        stories, live = self._pool(now)
        total = self.chance(_column(readers), stories, 1, _column(now)).sum(axis=1)
        size = live.sum(axis=1)
        attention = np.append(0, look(np.arange(1, count + 1)).cumsum())[np.minimum(size, count)]
        return total / np.maximum(size, 1) * attention

    def best_clicks(self, readers: ArrayLike, count: int, now: ArrayLike) -> np.ndarray:
        """For each reader, the most clicks that any slate can expect in this one visit."""
        return self.expected_clicks(readers, self.best_slates(readers, count, now), now)

    def best_slates(self, readers: ArrayLike, count: int, now: ArrayLike) -> np.ndarray:
        """The slates of a policy that knows everything hidden, and plans one visit ahead."""
        stories, live = self._pool(now)
        chances = self.chance(_column(readers), stories, 1, _column(now))
        return _top(np.where(live, chances, -1), stories, count)

    def random_slates(self, times: ArrayLike, count: int) -> np.ndarray:
        """A uniformly random slate of live stories for each time."""
        stories, live = self._pool(times)
        return _top(np.where(live, self._rngs[_RANDOM].random(live.shape), -1), stories, count)

    def _pool(self, now: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The stories that are live at any of the times, and (times, stories) when they are."""
        age = _column(now) - self._columns[0, self._oldest :]
        live = (age >= 0) & (age < self.settings.story_life)
        ever = np.flatnonzero(live.any(axis=0))
        return ever + self._oldest, live[:, ever]

    def _interest(self, readers: np.ndarray, stories: np.ndarray, now: ArrayLike) -> np.ndarray:
        _, topic, appeal, _ = self._columns[:, stories]
        reach = 0.1 + 0.9 * appeal**2 / (appeal**2 + 8**2)
        count, topics = self.settings.readers, topic.astype(np.intp)
        lived = np.maximum(np.asarray(now) - self._start, 0) / self.settings.taste_life
        other = (readers + (lived + readers / count).astype(np.intp)) % count  # lends the half
        taste = (self.tastes[readers, topics] + self.tastes[other, topics]) / 2
        return appeal * (reach + (1 - reach) * taste)

    def _luck(self, visits: np.ndarray, stories: np.ndarray, draw: int) -> np.ndarray:
        """Uniform numbers that depend only on the seed and the arguments (SplitMix64's mixer)."""
        bits = ((visits << 28) + (stories << 2) + draw).astype(np.uint64)
        bits = bits * np.uint64(0x9E3779B97F4A7C15) + self._luck_key
        bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
        return ((bits ^ (bits >> 31)) >> 11) / 2.0**53

    def _write_until(self, now: float) -> None:
        rng, rows = self._rngs[_STORIES], list[tuple[float, int, float, float]]()
        while self._next_story <= now:
            topic = int(rng.choice(len(TOPICS), p=_TOPIC_SHARES))
            appeal = float(_lognormal(rng, 0.9, 1)[0])
            if self._rngs[_BAIT].random() < self.settings.clickbait:
                self.clickbait.append(len(self.stories) + len(rows))
                appeal *= 2
            rows.append((self._next_story, topic, appeal, self._half_life * rng.lognormal(0, 0.4)))
            self._next_story += rng.exponential(self._gap)
        if rows:
            self._add(rows)

    def _add(self, rows: list[tuple[float, int, float, float]]) -> None:
        life = self.settings.story_life
        for published, topic, appeal, half_life in rows:
            title, section = self._headlines.draw(TOPICS[topic]), TOPICS[topic].section
            public = len(self.stories), title, section, published, published + life
            self.stories.append(Story(*public, topic, appeal, half_life))
        self._columns = np.hstack([self._columns, np.transpose(rows)])
        if len(self.stories) - self._oldest > self._looks.shape[1]:
            # Make room by forgetting looks at stories long expired. Slates may be shown late.
            oldest = int(np.argmax(self._columns[0] > rows[0][0] - 1.5 * life))
            oldest = max(oldest, self._oldest)
            kept = self._looks[:, oldest - self._oldest :]
            width = len(self.stories) - oldest + self.settings.live_stories // 2
            self._looks = np.pad(kept, [(0, 0), (0, max(0, width - kept.shape[1]))])
            self._oldest = oldest


def _lognormal(rng: np.random.Generator, sigma: float, size: int) -> np.ndarray:
    """With a mean of 1."""
    return rng.lognormal(-(sigma**2) / 2, sigma, size)


def _column(values: ArrayLike) -> np.ndarray:
    return np.reshape(values, (-1, 1))


def _top(scores: np.ndarray, stories: np.ndarray, count: int) -> np.ndarray:
    """The highest-scoring stories of each row. A negative score means not eligible."""
    order = np.argsort(-scores, axis=1)[:, :count]
    slates = np.where(np.take_along_axis(scores, order, axis=1) >= 0, stories[order], -1)
    return np.pad(slates, [(0, 0), (0, count - slates.shape[1])], constant_values=-1)


def _join(tables: list[_Table]) -> _Table:
    return type(tables[0])(*map(np.concatenate, zip(*tables, strict=True)))


def _split(table: _Table, now: float) -> tuple[_Table, _Table]:
    """The rows up to `now`, and those after it."""
    due = table.times <= now
    kind = type(table)
    return kind(*(column[due] for column in table)), kind(*(column[~due] for column in table))
