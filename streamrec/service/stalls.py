"""Notices when records wait for a role and it reads none."""

import threading
import time
from collections.abc import Collection
from contextlib import ExitStack, closing, suppress
from typing import Any

from confluent_kafka import KafkaException, TopicPartition

from streamrec.errors import UserError
from streamrec.kafka import clients
from streamrec.kafka.topics import INPUTS, consumed_by
from streamrec.service.lag import LagReader, inputs_of
from streamrec.settings import Settings

STALLED_AFTER = 10.0
_EVERY, _UNASKED_FOR = 2.0, 120.0
_REPORTED_BY_ROLES = KafkaException, UserError, OSError
GROUPS = ("intake", "ranker", "learner", "articles")  # the roles that commit offsets


class Progress:
    """A role on one partition. It has stalled once new records have waited and it read none."""

    def __init__(self) -> None:
        self._read, self._end = -1, 0
        self.waiting_since: float | None = None

    def stalled_since(self, read: int, end: int, now: float) -> float | None:
        """`read` and `end` are offsets.

        >>> progress = Progress()
        >>> [progress.stalled_since(*at) for at in [(5, 6, 0), (5, 6, 20), (5, 7, 30), (5, 9, 40)]]
        [None, None, None, 30]
        >>> progress.stalled_since(6, 20, 42)
        """
        # A transaction's marker is never read, so a backlog that does not grow proves nothing.
        if read != self._read:
            self._read, self._end, self.waiting_since = read, end, None
        elif end > self._end and self.waiting_since is None:
            self.waiting_since = now
        since = self.waiting_since
        return since if since is not None and now - since >= STALLED_AFTER else None


class Stalls:
    """One role's progress on each of its partitions, as of the last `look`."""

    def __init__(self, settings: Settings, role: str) -> None:
        # A publisher's transaction may stay open for minutes, and that is no fault of the role's.
        self._reader = LagReader(settings, role, stable=consumed_by(role)[0] in INPUTS)
        self._settings, self._topics = settings, inputs_of(settings, role)
        self.progress: dict[tuple[str, int], Progress] = {}
        self.backlog = 0

    def look(self, now: float, only: Collection[tuple[str, int]] | None = None) -> float | None:
        """Since when it has stalled. An outage raises, and is not held against the role."""
        before, self.progress = self.progress, {}
        offsets = {
            (name, number): found
            for name in self._topics.values()
            for number, found in self._reader.offsets(name).items()
            if only is None or (name, number) in only
        }
        self.backlog = sum(max(0, end - read) for read, end in offsets.values())
        self.progress = {place: before.get(place) or Progress() for place in offsets}
        times = []
        for place, span in offsets.items():
            if (since := self.progress[place].stalled_since(*span, now)) is not None:
                if self._holds_more(place, *span):
                    times.append(since)
                else:
                    del self.progress[place]
        return min(times, default=None)

    def waiting(self) -> set[tuple[tuple[str, int], float]]:
        """The partitions where new records wait unread, and since when."""
        return {(p, each.waiting_since) for p, each in self.progress.items() if each.waiting_since}

    def _holds_more(self, place: tuple[str, int], read: int, end: int) -> bool:
        """Whether there is more between these offsets than aborted transactions."""
        with closing(clients.consumer(self._settings, "follower")) as consumer:
            consumer.assign([TopicPartition(*place, read)])
            first: Any = consumer.poll(_EVERY)
            return first is None or first.offset() is None or first.offset() < end

    def close(self) -> None:
        self._reader.close()


class StallWatch:
    """Looks at every role from a thread of its own, for as long as somebody keeps asking."""

    def __init__(self, settings: Settings, stop: threading.Event) -> None:
        self._settings, self._stop, self._asked_at = settings, stop, 0.0
        self._thread, self._stalled = threading.Thread(), dict[str, float]()

    def stalled(self) -> dict[str, float]:
        """Which roles have stalled, and since when, as of the last look."""
        self._asked_at = time.monotonic()
        if not self._thread.is_alive():
            self._stalled = {}
            self._thread = threading.Thread(target=self._watch, name="stalls", daemon=True)
            self._thread.start()
        return self._stalled

    def _watch(self) -> None:
        with suppress(*_REPORTED_BY_ROLES), ExitStack() as stack:
            roles = {r: stack.enter_context(closing(Stalls(self._settings, r))) for r in GROUPS}
            while not self._stop.wait(_EVERY) and time.monotonic() - self._asked_at < _UNASKED_FOR:
                stalled = {}
                for role, stalls in roles.items():
                    with suppress(*_REPORTED_BY_ROLES):
                        if since := stalls.look(time.time()):
                            stalled[role] = since
                self._stalled = stalled
