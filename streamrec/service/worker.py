"""What roles have in common: they say when they are ready, and start over after trouble."""

import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from streamrec.errors import UserError
from streamrec.events.decoding import CAUSES
from streamrec.events.sources import load_sources, source_topics
from streamrec.kafka import clients, topics
from streamrec.kafka.watch import TopicsChanged, TopicWatch
from streamrec.service import incidents, metrics, provisioning
from streamrec.service.provisioning import Layout
from streamrec.settings import Settings

log = logging.getLogger(__name__)

# Whoever has deleted a topic may be about to make it again, with settings of their own.
RECREATE_AFTER = 10.0
_WARN_EVERY = 30.0


class Worker(ABC):
    """Runs on a thread of its own until `stop` is set."""

    name: str
    recoverable: tuple[type[Exception], ...] = (KafkaException,)

    def __init__(self, settings: Settings, layout: Layout, stop: threading.Event) -> None:
        self.settings, self.layout, self.stop = settings, layout, stop
        self.inputs = topics.consumed_by(self.name)
        self.sources = load_sources(settings.sources)
        self.source_topics = source_topics(self.sources, self.name)
        self.subscription = [*map(settings.topic, self.inputs), *self.source_topics]
        self.ready = False
        self.started_at = time.time()
        self.beat_at = math.inf  # until it runs
        self.claimed: Collection[tuple[str, int]] = ()
        self._own_topics = set(map(settings.topic, topics.used_by(self.name)))
        self.incidents: dict[tuple[str, str], tuple[float, incidents.Incident]] = {}
        metrics.start_at_zero(metrics.ACCIDENT_TIME, incidents.KINDS)
        metrics.READY.labels(self.name).set_function(lambda: self.ready)
        metrics.RESTARTS.labels(self.name)
        metrics.STUCK.labels(self.name)
        public = [topic for topic in self.inputs if topic in topics.INPUTS]
        metrics.start_at_zero(metrics.EVENTS, public)
        metrics.start_at_zero(metrics.DEAD_LETTERS, public, CAUSES)
        metrics.start_at_zero(metrics.SKIPPED, self.source_topics)

    @abstractmethod
    def session(self) -> None:
        """Connect, load state and work. Returns when told to stop; keeps nothing if it raises.

        It must call `watch.check` and `beat` as it goes.
        """

    def beat(self, partitions: Collection[tuple[str, int]] = ()) -> None:
        """Tell the watchdog that all is well, and which partitions this worker is to read."""
        self.beat_at, self.claimed = time.monotonic(), tuple(partitions)

    def forget(self, deleted: set[str]) -> None:  # noqa: B027
        """Drop what has been read from these topics and would outlive a session."""

    def run(self) -> None:
        self.beat()
        self.watch = TopicWatch(self.settings, {*self._own_topics, *self.source_topics})
        self._unchecked = False  # whether `layout` may be out of date
        recoverable: tuple[type[Exception], ...] = (clients.Unreachable, *self.recoverable)
        while not self.stop.is_set():
            try:
                self._find_topics()
                self.session()
            except clients.Stopped:
                return
            except TopicsChanged:
                continue
            except recoverable as error:
                cause = repr(error)
                if isinstance(error, KafkaException):
                    cause = error.args[0].str()
                    self._unchecked |= error.args[0].code() == KafkaError.MSG_SIZE_TOO_LARGE
                log.warning("%s starts over from its stored state: %s", self.name, cause)
                metrics.RESTARTS.labels(self.name).inc()
            finally:
                self.ready = False
            self.stop.wait(0.5)

    def producer(self, required: dict[str, Any]) -> Producer:
        """It compresses only if it writes no public topic, which stock clients must read."""
        written = topics.WRITES[self.name]
        room = min(self.layout.room(name) for name in written)
        codec = "lz4" if set(written) <= set(topics.INTERNAL) else "none"
        if "transactional.id" not in required:  # a transaction has a timeout of its own
            required = required | {"message.timeout.ms": int(1000 * clients.TRUSTED_FOR)}
        return clients.producer(self.settings, required, room, codec)

    def report(self, incident: incidents.Incident) -> None:
        """Tell the log, the metrics and `doctor`."""
        key, now = (incident.kind, incident.topic), time.time()
        told_at, told = self.incidents.get(key, (0.0, None))
        if incident != told or now - told_at > _WARN_EVERY:
            log.warning("%s", incident.text)
        self.incidents = self.incidents | {key: (now, incident)}  # another thread reads it
        metrics.ACCIDENT_TIME.labels(incident.kind).set(now)

    def _find_topics(self) -> None:
        """Take the topics as they are now, and see that those of the service exist and suit it."""
        recreate_at = time.monotonic() + RECREATE_AFTER
        while True:
            before = self.watch.ids
            self._reset_watch()
            if deleted := {name for name in before if before[name] != self.watch.ids.get(name)}:
                for name in sorted(deleted):
                    self.report(incidents.describe(self.settings, self.name, "deleted", name))
                self.forget(deleted)
            missing = self._own_topics - self.watch.ids.keys()
            self._unchecked |= bool(missing or deleted & self._own_topics)
            if not self._unchecked:
                return
            if not missing or time.monotonic() > recreate_at:
                self.layout = provisioning.ensure(self.settings)
                self._unchecked = False
            elif self.stop.wait(0.2):
                raise clients.Stopped

    def _reset_watch(self) -> None:
        warned_at = -math.inf
        while True:
            try:
                return self.watch.reset()
            except (KafkaException, UserError) as error:
                if time.monotonic() - warned_at > _WARN_EVERY:
                    cause = error.args[0].str() if isinstance(error, KafkaException) else error
                    log.warning("%s cannot check its topics: %s; retrying", self.name, cause)
                    warned_at = time.monotonic()
            if self.stop.wait(0.5):
                raise clients.Stopped
