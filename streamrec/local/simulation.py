"""Simulated traffic for a service that runs elsewhere, through the public topics alone."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from threading import Event

from streamrec.client import Client, ClientError
from streamrec.simulator.audience import WORLD, Audience

# A world remembers all its stories, so after this many seconds a new one takes its place.
WORLD_LIFE = 86400.0
PATIENCE = 10.0  # seconds that a reader waits for a slate
_STORY_LIFE = 3600.0  # slower than the demo, as the service keeps each story for a month
_FIRST_STORIES_WAIT = 120.0  # then readers come all the same, before those stories grow old
_TICK = 0.05
_LONGEST_TICK = 1.0  # after a pause, the visits that were missed are not made up


class Simulation:
    def __init__(
        self, client: Client, visits_per_second: float, seed: int, say: Callable[[str], None]
    ) -> None:
        # Enough readers that hardly any reaches the service's --reader-cap.
        readers = int(min(max(100 * visits_per_second, 500), 20_000))
        self._world = replace(
            WORLD, readers=readers, visits_per_second=visits_per_second, story_life=_STORY_LIFE
        )
        self._client, self._seed, self._say = client, seed, say
        self.audience = Audience(client, seed, self._world)

    def run(self, duration: float, show: Callable[[], None], enough: Event) -> None:
        """Play for `duration`, or until `enough`."""
        self._open_world(enough)
        self._say("Readers are coming")
        last, now = time.monotonic(), 0.0
        end = last + duration
        while last < end and not enough.is_set():
            time.sleep(_TICK)
            step = time.monotonic() - last
            last, now = last + step, now + min(step, _LONGEST_TICK)
            self.audience.act(now)
            self.audience.give_up(now - PATIENCE)
            show()
            if now >= WORLD_LIFE:
                self._next_world(now, enough)
                last, now = time.monotonic(), 0.0
        self._settle()

    def connect(self, enough: Event) -> bool:
        """Wait for the topics, however long. False if `enough` came first."""
        told = ""
        while not enough.is_set():
            try:
                self._client.connect()
                return True
            except ClientError as error:
                if told != str(error):
                    self._say(f"Waiting: {(told := str(error))}")
                time.sleep(0.5)
        return False

    def _open_world(self, enough: Event) -> None:
        """Send the stories and histories from before the start, and wait until they are served."""
        client, audience = self._client, self.audience
        audience.publish(0.0)
        for user_id, history in audience.histories().items():
            for article_id in history:
                client.click(article_id, user_id)
        self._say("Waiting for the service to recommend the first stories")
        # The newest are read last, and the oldest encoded last.
        live, deadline = audience.live(0.0), time.monotonic() + _FIRST_STORIES_WAIT
        for last in (live[-5:], live[:50]):
            while not enough.is_set() and time.monotonic() < deadline and not self._serves(last):
                time.sleep(0.5)

    def _serves(self, stories: list[str]) -> bool:
        """Any of them. The visit's deadline is past at once, so it teaches nothing."""
        with suppress(TimeoutError, ClientError):
            answer = self._client.recommend(
                candidates=stories, count=1, deadline_ms=0.001, timeout=2
            )
            return bool(answer.items)
        return False

    def _next_world(self, now: float, enough: Event) -> None:
        self._settle()
        for article_id in self.audience.live(now):  # nobody in the next world would click them
            self._client.retract(article_id)
        self._seed += 1
        self.audience = Audience(self._client, self._seed, self._world, self.audience.totals)
        self._open_world(enough)

    def _settle(self) -> None:
        deadline = time.monotonic() + PATIENCE / 2
        while self.audience.waiting and time.monotonic() < deadline:
            self.audience.look(_TICK)
        self.audience.click(math.inf)
