"""The client's Kafka edge: one producer, and a consumer once somebody wants slates."""

import threading
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from streamrec.client.errors import ClientError, log
from streamrec.client.inbox import Inbox
from streamrec.client.replies import Listener
from streamrec.client.sending import Record
from streamrec.events.decoding import SIZE_LIMITS
from streamrec.kafka.diagnosis import ConnectionDiagnosis, create

FLUSH_TIMEOUT = 35.0
_PRODUCER = {
    "enable.idempotence": True,
    "linger.ms": 1,
    "message.timeout.ms": 30_000,
    "message.max.bytes": 2 * max(SIZE_LIMITS.values()),
}
_CONSUMER = {"fetch.wait.max.ms": 50, "fetch.queue.backoff.ms": 5, "auto.offset.reset": "earliest"}
_NEVER_CREATE = {"allow.auto.create.topics": False}
_READ_ONLY = {"isolation.level": "read_committed", "enable.auto.commit": False}
_NO_LEADER = {
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
}


class KafkaConnection:
    """Topics go by their default names, which `topics` maps. Deadlines are on `time.monotonic`."""

    def __init__(
        self,
        servers: str,
        topics: Mapping[str, str],
        group: str,
        given: Mapping[str, Any],
        connect_timeout: float,
        inbox: Inbox,
    ) -> None:
        self._servers, self._topics, self._connect_timeout = servers, topics, connect_timeout
        self._diagnosis = ConnectionDiagnosis(servers, given)
        config = {"bootstrap.servers": servers, "socket.nagle.disable": True}
        config = {**config, **given, **_NEVER_CREATE}
        # A consumer must name a group, but this one never joins it.
        self._consumer_config = _CONSUMER | {"group.id": group} | config | _READ_ONLY
        self._found: set[str] = set()
        config["error_cb"] = partial(_tell, self._diagnosis, self._found, config.get("error_cb"))
        self._connection: Producer | None = create(Producer, _PRODUCER | config, ClientError)
        self._inbox = inbox
        self._listener: Listener | None = None
        self._lock = threading.Lock()
        self._failures, self._first_failure = 0, ""
        self._closed = False

    def flush(self, timeout: float = FLUSH_TIMEOUT) -> None:
        producer = self._connection
        unsent = 0 if producer is None else producer.flush(timeout)
        with self._lock:
            failures, self._failures = self._failures, 0
            if failures:
                raise ClientError(
                    f"{failures} event(s) were lost; the first: {self._first_failure}"
                )
        if unsent:
            raise ClientError(f"{unsent} event(s) are not yet delivered after {timeout:g} s")

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
        try:
            self.flush()
        finally:
            self._inbox.end("the client is closed")
            if self._listener:
                self._listener.stop()
            self._connection = None  # it closes once no other thread is inside a call to it

    @property
    def _producer(self) -> Producer:
        if (producer := self._connection) is None:
            raise ClientError("the client is closed")
        return producer

    def send(self, record: Record, deadline: float | None = None) -> None:
        """Queue a record. Before a visit, start to listen for its slates."""
        if self._closed:
            raise ClientError("the client is closed")
        deadline = deadline or time.monotonic() + self._connect_timeout
        topic = self._topics[record.topic]
        if record.topic not in self._found:
            self.await_topic(record.topic, deadline)
        if record.slate_ids:
            self.listen(deadline)
        report = partial(self._delivered, topic, record.slate_ids, record.user_id)
        while True:
            try:
                self._producer.produce(
                    topic, record.value, record.key, headers=record.headers, on_delivery=report
                )
                break
            except BufferError:
                if not seconds_left(deadline):
                    raise ClientError(f"the queue to Kafka at {self._servers} is full") from None
                self._producer.poll(0.01)
            except KafkaException as error:
                raise ClientError(f"cannot send to {topic}: {error.args[0].str()}") from None
        self._producer.poll(0)

    def _delivered(
        self,
        topic: str,
        slate_ids: Sequence[str],
        user_id: str | None,
        error: KafkaError | None,
        _: object,
    ) -> None:
        if error is None:
            return
        message = f"not delivered to {topic}: {error.str()}"
        if self._inbox.fail(slate_ids, user_id, ClientError(f"the visit was {message}")):
            return
        with self._lock:
            self._failures += 1
            if self._failures == 1:
                self._first_failure = message
                log.error("An event was %s", message)

    def await_topic(self, topic: str, deadline: float) -> list[int]:
        """A topic's partitions, once it exists and each has a leader."""
        name = self._topics[topic]
        problem = None
        deadline = min(deadline, time.monotonic() + self._connect_timeout)
        self._producer.poll(0)
        self._diagnosis.refusal = None  # it may be from long ago
        while left := seconds_left(deadline):
            try:
                found = self._producer.list_topics(name, min(left, 2)).topics[name]
            except KafkaException:
                self._producer.poll(0)
                # Asking the brokers takes time, which a caller with a short deadline lacks.
                ask = seconds_left(deadline) > 2
                if refusal := self._diagnosis.investigate() if ask else self._diagnosis.refusal:
                    raise ClientError(refusal) from None
                continue
            if found.error and found.error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise ClientError(f"this Kafka user has no ACL for topic {name}")
            if found.partitions and all(one.leader >= 0 for one in found.partitions.values()):
                self._found.add(topic)
                return list(found.partitions)
            cause = found.error.str() if found.error else "no leader"
            problem = (
                f"topic {name} is not ready ({cause}); is `streamrec run` up, with this prefix?"
            )
            time.sleep(min(0.1, seconds_left(deadline)))
        raise ClientError(problem or self._diagnosis.silence())

    def listen(self, deadline: float) -> None:
        """Start reading at the topic's present end. Threads may race here; the first one wins."""
        if self._listener:
            return
        if self._closed:
            raise ClientError("the client is closed")
        name = self._topics["recommendations"]
        ends = [TopicPartition(name, n) for n in self.await_topic("recommendations", deadline)]
        connect = partial(create, Consumer, self._consumer_config, ClientError)
        consumer = connect()
        try:
            for end in ends:
                end.offset = _end_of(consumer, end, deadline)
        except KafkaException as error:
            consumer.close()
            raise ClientError(f"cannot read {name}: {error.args[0].str()}") from None
        with self._lock:
            if not self._listener and not self._closed:
                listener = Listener(
                    consumer, connect, ends, self._inbox, lambda: self._producer.poll(0)
                )
                listener.start()
                self._listener = listener
                return
        consumer.close()


def _end_of(consumer: Consumer, partition: TopicPartition, deadline: float) -> int:
    """A new or moved partition's leader is named a moment before it answers."""
    while True:
        try:
            return consumer.get_watermark_offsets(partition, max(seconds_left(deadline), 0.01))[1]
        except KafkaException as error:
            if error.args[0].code() not in _NO_LEADER or not seconds_left(deadline):
                raise
        time.sleep(min(0.05, seconds_left(deadline)))


def _tell(
    diagnosis: ConnectionDiagnosis, found: set[str], their_callback: Any, error: KafkaError
) -> None:
    if found:
        diagnosis.report(error, log)
    else:  # the call that is connecting raises it
        diagnosis.hear(error)
    if their_callback:
        their_callback(error)


def seconds_left(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())
