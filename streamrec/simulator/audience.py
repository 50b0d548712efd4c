"""The simulated newsroom and its readers in real time, as a client of the public topics."""

import secrets
import time
from collections import deque
from dataclasses import asdict, dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from streamrec.client import Client, Recommendation
from streamrec.simulator import newsroom
from streamrec.simulator.newsroom import Newsroom, Story, Visits

PLACEMENT, SLOTS = "front-page", 5
# A newsroom in fast motion: a story lives for ten minutes, and a click comes within a second or so.
WORLD = newsroom.World(
    readers=2000, visits_per_second=100, story_life=600, click_delay=0.5, taste_life=600
)


class Sample(NamedTuple):
    """One reader's slate, beside what they had read before the start."""

    reader: int
    read: list[Story]
    slate: list[Story]


@dataclass
class Totals:
    """`random_clicks` are those that random slates earned in the same slots."""

    stories: int = 0
    visits: int = 0
    recommendations: int = 0
    stale: int = 0
    impressions: int = 0
    clicks: int = 0
    random_clicks: int = 0

    @property
    def ctr(self) -> float:
        return self.clicks / max(1, self.impressions)

    @property
    def random_ctr(self) -> float:
        return self.random_clicks / max(1, self.impressions)

    def as_json(self) -> dict[str, object]:
        return {"simulated": True, **asdict(self), "ctr": self.ctr, "random_ctr": self.random_ctr}

    def __str__(self) -> str:
        return (
            f"{self.stories:,} stories, {self.visits:,} visits, {self.recommendations:,} "
            f"recommendations, {self.clicks:,} clicks"
        )


class Audience:
    """Each visit is also made in a second world with the same seed, and served there at random.

    `now` is seconds since readers began to come. The world stands still until then, so that it is
    the same however long the service takes to start.
    """

    def __init__(
        self, client: Client, seed: int, world: newsroom.World = WORLD, totals: Totals | None = None
    ) -> None:
        self._client = client
        self._world, self._control = Newsroom(world, seed), Newsroom(world, seed)
        self._run = secrets.token_hex(3)  # so that a second demo on the same topics is new to them
        self._stories: dict[str, int] = {}
        self._open: dict[str, tuple[int, int, float]] = {}
        self.totals = totals or Totals()
        self.samples: deque[Sample] = deque(maxlen=3)
        self._sampled_at = 0.0

    def _id(self, kind: str, number: int) -> str:
        return f"{kind}-{self._run}-{number}"

    def act(self, now: float) -> None:
        """Do all that is due."""
        self.publish(now)
        self.visit(now)
        self.look(0)
        self.click(now)

    @property
    def waiting(self) -> int:
        """How many visits still hope for a slate."""
        return len(self._open)

    def give_up(self, before: float) -> None:
        """Forget the unanswered visits from before this time."""
        for visit_id in list(takewhile(lambda key: self._open[key][2] < before, self._open)):
            del self._open[visit_id]

    def live(self, now: float) -> list[str]:
        """The ids of the stories that have not expired, oldest first."""
        return [self._id("story", number) for number in self._world.live(now).tolist()]

    def publish(self, now: float) -> set[str]:
        """Send the stories that are due, and return their ids."""
        self._control.publish(now)
        epoch = time.time() - now
        fresh = {self._id("story", story.number): story for story in self._world.publish(now)}
        for article_id, story in fresh.items():
            self._stories[article_id] = story.number
            self._client.publish(
                article_id,
                story.title,
                section=story.section,
                published_at=epoch + story.published_at,
                expires_at=epoch + story.expires_at,
            )
        self.totals.stories += len(fresh)
        return set(fresh)

    def histories(self) -> dict[str, list[str]]:
        return {
            self._id("reader", reader): [self._id("story", n) for n in self._world.history(reader)]
            for reader in range(self._world.settings.readers)
        }

    def visit(self, now: float) -> None:
        """Send the visits that are due."""
        columns = (column.tolist() for column in self._world.visits(now))
        for number, reader, when in zip(*columns, strict=True):
            visit_id = self._id("visit", number)
            self._open[visit_id] = number, reader, when
            self._client.visit(
                self._id("reader", reader), visit_id=visit_id, placement=PLACEMENT, count=SLOTS
            )
            self.totals.visits += 1

    def look(self, timeout: float) -> None:
        """Let readers react to the slates that have come."""
        answers = [a for a in self._client.recommendations(timeout) if a.visit_id in self._open]
        opened = [(self._open.pop(answer.visit_id), answer) for answer in answers]
        seen = [(visit, answer) for visit, answer in opened if not answer.stale]
        self.totals.recommendations += len(answers)
        self.totals.stale += len(answers) - len(seen)
        if not seen:
            return
        visits = Visits(*map(np.array, zip(*(visit for visit, _ in seen), strict=True)))
        slates = np.array([self._slate(answer) for _, answer in seen])
        self._world.show(visits, slates)
        self._control.show(visits, self._control.random_slates(visits.times, SLOTS))
        self.totals.impressions += slates.size  # a slot left empty counts against the service
        self._sample(int(visits.readers[-1]), slates[-1].tolist(), float(visits.times[-1]))

    def _slate(self, answer: Recommendation) -> list[int]:
        shown = [item.article_id for item in answer.items]
        if shown:  # ignored by a service that learns from its recommendations
            self._client.impression(answer.visit_id, shown, answer.user_id)
        return [self._stories.get(name, -1) for name in shown] + [-1] * (SLOTS - len(shown))

    def _sample(self, reader: int, slate: list[int], now: float) -> None:
        slow_enough_to_read = now - self._sampled_at > 2 or len(self.samples) < 3
        if slow_enough_to_read and len(read := self._world.history(reader)) >= 5:
            stories, self._sampled_at = self._world.stories, now
            shown = [stories[number] for number in slate if number >= 0]
            self.samples.append(Sample(reader, [stories[number] for number in read], shown))

    def click(self, now: float) -> None:
        """Send the clicks that are due."""
        clicks = self._world.clicks(now)
        columns = clicks.visits, clicks.readers, clicks.stories, self._world.reading_times(clicks)
        for visit, reader, story, seconds in zip(*columns, strict=True):
            ids = self._id("story", story), self._id("reader", reader), self._id("visit", visit)
            self._client.click(*ids, dwell_ms=round(1000 * seconds))
        self.totals.clicks += len(clicks.stories)
        self.totals.random_clicks += len(self._control.clicks(now).stories)
