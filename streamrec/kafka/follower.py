"""Reads internal topics from their start: to restore state, and to keep up with other roles."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from streamrec.errors import UserError
from streamrec.kafka import clients, strays
from streamrec.settings import Connection

Sink = Callable[[bytes, bytes | None], None]
Progress = Callable[[int, int], None]  # told the offsets left, and how many there were
Source = tuple[str, int]  # a topic's default name, and a partition

_BATCH = 5000
_GIVE_UP_AFTER = 45.0  # with no progress; twice as long as a writer's transaction can stay open
_LEADER_WAIT = 15.0
_DENIED = KafkaError.TOPIC_AUTHORIZATION_FAILED


def _unwatched(left: int, total: int) -> None:
    pass


def _offsets(
    consumer: Consumer, partition: TopicPartition, stop: threading.Event | None = None
) -> tuple[int, int]:
    """A partition's first offset and its end. Waits for a leader, which a new topic lacks too."""
    deadline = time.monotonic() + _LEADER_WAIT
    while True:
        try:
            return consumer.get_watermark_offsets(partition, timeout=5)
        except KafkaException as error:
            denied = error.args[0].code() == _DENIED
            if denied or time.monotonic() > deadline:
                raise
        if stop and stop.is_set():
            raise clients.Stopped
        time.sleep(0.1)


def ranges(
    connection: Connection, partitions: Iterable[Source], stop: threading.Event | None = None
) -> dict[Source, tuple[int, int]]:
    """Each partition's first offset and its end, open transactions too. Topics are in full."""
    with closing(clients.consumer(connection, "follower", clients.UNCOMMITTED)) as probe:
        return {each: _offsets(probe, TopicPartition(*each), stop) for each in partitions}


def since(connection: Connection, sources: Iterable[Source], time: float) -> dict[Source, int]:
    """Each partition's first offset that was stamped after `time`. Infinity gives its end."""
    starts = {}
    with closing(clients.consumer(connection, "follower")) as probe:
        for name, number in sources:
            place = TopicPartition(connection.topic(name), number)
            end, found = _offsets(probe, place)[1], OFFSET_END
            if time < math.inf:
                place.offset = int(time * 1000)
                found = probe.offsets_for_times([place], 10)[0].offset
            starts[name, number] = end if found < 0 else found
    return starts


class Tail:
    """Gives each committed record of some partitions to `take`, from an offset in each."""

    def __init__(
        self,
        connection: Connection,
        starts: Mapping[Source, int],
        take: Callable[[Source, Message], None],
    ) -> None:
        self._connection, self._take = connection, take
        self._sources: dict[tuple[Any, Any], Source] = {}  # by the topic's full name
        self._reached: dict[Source, int] = {}
        self._consumer, self._heard_at = clients.consumer(connection, "follower"), time.monotonic()
        self.follow(starts)

    def close(self) -> None:
        self._consumer.close()

    def follow(self, starts: Mapping[Source, int]) -> None:
        places = {source: self._place(source) for source in starts}
        self._sources |= {place: source for source, place in places.items()}
        self._reached |= starts
        # A new consumer would wait 0.5 s to look a beginning up. If 0 has expired, it does so then.
        starts = {source: 0 if at == OFFSET_BEGINNING else at for source, at in starts.items()}
        if assigned := [TopicPartition(*places[source], at) for source, at in starts.items()]:
            self._consumer.incremental_assign(assigned)

    def leave(self, source: Source) -> int:
        """Stop following a partition. Returns the offset to go on from."""
        del self._sources[place := self._place(source)]
        self._consumer.incremental_unassign([TopicPartition(*place)])
        return self._reached.pop(source)

    def _place(self, source: Source) -> tuple[str, int]:
        return self._connection.topic(source[0]), source[1]

    def poll(self, timeout: float = 0, most: int = _BATCH) -> int:
        """Apply what has come, waiting at most `timeout` for the first. Returns how much."""
        messages: list[Any] = self._consumer.consume(most, 0)
        if timeout and not messages:
            messages = self._consumer.consume(1, timeout)
        for message in messages:
            source = self._sources.get((message.topic(), message.partition()))
            if error := message.error():
                if error.fatal() or error.code() == _DENIED:
                    self._reconnect()  # or a later poll would miss the rest of this batch
                    raise KafkaException(error)
                if source and error.code() == KafkaError._PARTITION_EOF:
                    self._reached[source] = message.offset()
            elif source:
                self._take(source, message)
                self._reached[source] = message.offset() + 1
        if messages or not self._sources:
            self._heard_at = time.monotonic()
        elif time.monotonic() - self._heard_at > clients.TRUSTED_FOR:
            self._reconnect()
        return len(messages)

    def _reconnect(self) -> None:
        self._heard_at = time.monotonic()
        with suppress(UserError):  # a secret's file is missing, which the role reports
            old, self._consumer = self._consumer, clients.consumer(self._connection, "follower")
            clients.discard(old)
            self.follow(dict(self._reached))

    def catch_up(
        self, stop: threading.Event | None = None, progress: Progress = _unwatched
    ) -> None:
        """Block until all that was written before this call has been applied, or aborted.

        A committed reader's own end of log stops at the oldest open transaction, and could hide
        records committed after it. So the end is taken from an uncommitted reader.
        """
        spans = ranges(self._connection, self._sources, stop)

        def remaining() -> dict[tuple[str, int], int]:
            reached = {place: self._reached[self._sources[place]] for place in spans}
            left = {p: end - max(first, reached[p]) for p, (first, end) in spans.items()}
            return {place: count for place, count in left.items() if count > 0}

        left, moved_at = remaining(), time.monotonic()
        total = sum(left.values())
        while before := left:
            progress(sum(left.values()), total)
            if stop and stop.is_set():
                raise clients.Stopped
            self.poll(0.05)
            if (left := remaining()) != before:
                moved_at = time.monotonic()
            elif time.monotonic() - moved_at > _GIVE_UP_AFTER:
                # A role waits on, in its watchdog's sight, unless the topic is a new one.
                now, moved_at = ranges(self._connection, left, stop), time.monotonic()
                if not stop or any(now[place][1] < spans[place][1] for place in left):
                    why = f"reading {min(left)[0]} stalled; `streamrec doctor` may say why"
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT, why))
        progress(0, total)


class Follower(Tail):
    """Gives each record's key and value to its partition's sink, by default from the first."""

    def __init__(
        self,
        connection: Connection,
        sinks: Mapping[Source, Sink],
        starts: Mapping[Source, int] | None = None,
    ) -> None:
        self.sinks = sinks = {**sinks}

        def take(source: Source, message: Message) -> None:
            try:
                sinks[source](message.key() or b"", message.value())
            except strays.UNREADABLE as cause:
                if message.value() is not None:  # to delete an unknown key changes nothing
                    strays.skip_or_stop(connection, message, cause)

        super().__init__(connection, starts or dict.fromkeys(sinks, OFFSET_BEGINNING), take)


def load(
    connection: Connection,
    sinks: Mapping[Source, Sink],
    stop: threading.Event | None = None,
    progress: Progress = _unwatched,
    starts: Mapping[Source, int] | None = None,
) -> None:
    """Read these partitions once, to their end."""
    if not sinks:
        return
    with closing(Follower(connection, sinks, starts)) as follower:
        follower.catch_up(stop, progress)


def read_to_end(consumer: Consumer, starts: list[TopicPartition]) -> Iterator[Message]:
    """The records from `starts` on, until this consumer has seen each partition end."""
    for start in starts:
        _offsets(consumer, start)  # waits for its leader
    consumer.assign(starts)
    reading, moved_at = {(start.topic, start.partition) for start in starts}, time.monotonic()
    while reading:
        if time.monotonic() - moved_at > clients.TRUSTED_FOR:
            stalled = f"reading {min(reading)[0]} stalled"
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, stalled))
        for message in consumer.consume(1000, 0.05):
            if not (error := message.error()):
                yield message
                moved_at = time.monotonic()
            elif error.code() == KafkaError._PARTITION_EOF:
                reading.discard((message.topic(), message.partition()))
            elif error.fatal() or error.code() == _DENIED:
                raise KafkaException(error)
