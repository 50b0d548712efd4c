"""Makes Kafka clients, all with the user's connection settings and one way of reporting trouble."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from confluent_kafka import Consumer, ConsumerGroupState, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient, ClusterMetadata

from streamrec.errors import UserError
from streamrec.kafka import acls, security
from streamrec.kafka.diagnosis import ConnectionDiagnosis, create, unreachable
from streamrec.kafka.topics import MAX_RECORD_BYTES
from streamrec.settings import Connection

log = logging.getLogger(__name__)

# For a consumer that waits for no open transaction, and sees past it.
UNCOMMITTED = {"isolation.level": "read_uncommitted"}
# A client that has had no answer for this long is replaced: after a frozen broker it may get none.
TRUSTED_FOR = 30.0
_LEAVE_WAIT = 7.0  # a rebalance that awaits a dead member takes 6 s by default
_BATCH_BYTES = 500_000
_T = TypeVar("_T")


class Stopped(Exception):
    """The service was asked to stop while it was waiting for something."""


class Unreachable(UserError):
    """No broker answered."""


class _Admin(AdminClient):
    diagnosis: ConnectionDiagnosis


class _TransactionalProducer(Producer):
    transactional_id: str

    def init_transactions(self, timeout: float = -1) -> None:
        _connect(self)
        try:
            super().init_transactions(timeout)
        except KafkaException as error:  # it does not say which id
            if error.args[0].code() == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
                raise acls.denied("Write", "transactional id", self.transactional_id) from None
            raise


def _connect(client: Producer) -> None:
    """A producer that asks for its id before it has a connection sleeps for 0.5 s."""
    with suppress(KafkaException):
        client.list_topics(timeout=1)


class Member(Consumer):
    """A consumer in a group. `member` makes one."""

    patience: float
    joined_at: float

    def subscribe(self, *arguments: Any, **callbacks: Any) -> None:
        self.joined_at = time.monotonic()  # its time to join starts now
        super().subscribe(*arguments, **callbacks)

    def expect(self, joined: bool) -> None:
        """Raises KafkaException once it has been outside its group for longer than any rebalance.

        It mostly rejoins by itself, but after a frozen broker it may never do so.
        """
        if joined:
            self.joined_at = time.monotonic()
        elif time.monotonic() - self.joined_at > self.patience:
            why = f"it has been outside its group for {self.patience:g} s"
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, why))

    def close(self) -> None:
        """Leave the group first.

        librdkafka's `close` runs any rebalance callback that is due. Its requests can be dropped as
        the group ends, and it then waits for ever with the GIL held, which freezes the process.
        """
        deadline = time.monotonic() + _LEAVE_WAIT
        try:
            with suppress(KafkaException):
                self.unsubscribe()
            while time.monotonic() < deadline:
                with suppress(KafkaException):
                    self.consume(10_000, 0.005)
                    if not self.memberid() and not self.assignment():
                        break
        finally:
            with suppress(KafkaException):
                within(_LEAVE_WAIT, super().close)


def _make(
    kind: Any, connection: Connection, tuning: dict[str, Any], required: dict[str, Any]
) -> Any:
    """The user's properties go over `tuning`, and under `required`."""
    given = security.properties(connection)
    diagnosis = ConnectionDiagnosis(connection.bootstrap_servers, given)
    config = {
        "client.id": "streamrec",
        # An admin client's trouble is raised by `cluster`.
        "error_cb": diagnosis.hear if kind is _Admin else partial(diagnosis.report, log=log),
        "socket.nagle.disable": True,
        "message.max.bytes": MAX_RECORD_BYTES,
        "reconnect.backoff.max.ms": 1000,
        # A transaction's first requests are often told to retry while the last one is closing.
        "retry.backoff.ms": 2,
        "retry.backoff.max.ms": 250,
        **tuning,
        **given,
        "bootstrap.servers": connection.bootstrap_servers,
        **required,
    }
    client = create(kind, config, UserError)
    if kind is _Admin:
        client.diagnosis = diagnosis
    return client


def within(seconds: float, call: Callable[[], None]) -> None:
    """Run a client's call, and raise KafkaException if it has not returned in time.

    When a group's coordinator leaves the cluster, librdkafka can block in a transactional call
    whatever its timeout. Nothing interrupts that, so the call has a thread that can be left behind.
    The thread keeps the client alive, since destroying it could block too. Do not use it again.
    """
    errors: list[BaseException] = []

    def run() -> None:
        try:
            call()
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=run, name="kafka-call", daemon=True)
    thread.start()
    thread.join(seconds)
    if thread.is_alive():
        raise KafkaException(KafkaError(KafkaError._FAIL, f"the client hung for {seconds:g} s"))
    if errors:
        raise errors.pop()  # left in the list, it would make a cycle that holds the client


def discard(client: Consumer) -> None:
    """Close a consumer that may never be answered again, on a thread, since that can block."""
    threading.Thread(target=client.close, name="kafka-discard", daemon=True).start()


def patiently(call: Callable[[], _T], stop: threading.Event, client: Producer | None = None) -> _T:
    """Repeat a call while it times out, for as long as one client can be trusted."""
    deadline = time.monotonic() + TRUSTED_FOR
    while True:
        try:
            return call()
        except KafkaException as error:
            if error.args[0].code() != KafkaError._TIMED_OUT or time.monotonic() > deadline:
                raise
        if client is not None:
            client.poll(0)  # reports an unreachable broker
        if stop.is_set():
            raise Stopped


def admin(connection: Connection) -> AdminClient:
    return _make(_Admin, connection, {}, {"allow.auto.create.topics": False})


def cluster(connection: Connection, client: AdminClient, timeout: float = 10) -> ClusterMetadata:
    """The brokers and topics, by a client from `admin`.

    Raises Unreachable if there is no answer in time, and a plain UserError, which is not worth
    retrying, if a broker refuses the password, the certificate or the protocol.
    """
    assert isinstance(client, _Admin)
    client.poll(0)
    client.diagnosis.refusal = None  # it may be from long ago
    # The first wait is short so that a refusal is reported soon.
    for wait in (min(1, timeout / 2), timeout - min(1, timeout / 2)):
        try:
            return client.list_topics(timeout=wait)
        except KafkaException as error:
            cause = error.args[0].str()
        while client.poll(0):
            pass
        if refusal := client.diagnosis.investigate():
            raise UserError(refusal)
    raise Unreachable(f"{client.diagnosis.silence()}: {cause}")


def in_process(found: ClusterMetadata) -> bool:
    """Whether it is librdkafka's own cluster, which cannot create, describe or delete a topic."""
    return (found.cluster_id or "").startswith("mockCluster")


def busy_groups(client: AdminClient) -> set[str]:
    """The consumer groups that have members.

    They are listed, since describing one can crash librdkafka while its coordinator restarts.
    """
    listed = client.list_consumer_groups(request_timeout=30).result()
    if listed.errors:
        raise KafkaException(listed.errors[0])
    idle = ConsumerGroupState.EMPTY, ConsumerGroupState.DEAD
    return {group.group_id for group in listed.valid if group.state not in idle}


def producer(
    connection: Connection,
    required: dict[str, Any] | None = None,
    room: int = MAX_RECORD_BYTES,
    codec: str = "none",
) -> Producer:
    """`room` is the least max.message.bytes of its topics, which limits a whole batch.

    A codec of the user's goes over `codec`.
    """
    wanted = security.properties(connection).get("batch.size", str(_BATCH_BYTES))
    tuning = {
        "compression.type": codec,
        "linger.ms": 5,  # a flush or a commit sends at once
        "partitioner": "murmur2_random",  # as Java's, so that others can join on the key
        "queue.buffering.max.messages": 0,
        "delivery.report.only.error": True,
    }
    required = {
        "enable.idempotence": True,
        "allow.auto.create.topics": False,  # it would come back with the wrong settings
        "batch.size": min(int(wanted), room - 1024) if wanted.isdecimal() else wanted,
        **(required or {}),
    }
    if "transactional.id" not in required:
        return _make(Producer, connection, tuning, required)
    client = _make(_TransactionalProducer, connection, tuning, required)
    client.transactional_id = required["transactional.id"]
    return client


def consumer(
    connection: Connection,
    group: str,
    required: dict[str, Any] | None = None,
    kind: type[Consumer] = Consumer,
) -> Consumer:
    """Reads committed records from the earliest, and commits nothing by itself."""
    tuning = {
        "fetch.wait.max.ms": 100,
        "fetch.queue.backoff.ms": 10,
        "fetch.error.backoff.ms": 100,
        "topic.metadata.refresh.interval.ms": 30_000,
    }
    required = {
        "group.id": connection.topic_prefix + group,
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
        "isolation.level": "read_committed",
        "enable.partition.eof": True,
        **(required or {}),
    }
    return _make(kind, connection, tuning, required)


def member(connection: Connection, group: str, session_timeout: float, reset: str) -> Member:
    """A consumer that shares partitions, and keeps its own through a rebalance."""
    required = {
        "auto.offset.reset": reset,
        "group.protocol": "classic",
        "partition.assignment.strategy": "cooperative-sticky",
        "session.timeout.ms": int(session_timeout * 1000),
        "heartbeat.interval.ms": 200,  # how soon it learns of a rebalance
        # Also how long a rebalance may wait. A broker that has just restarted can hold on to
        # members that have gone, past their session, and only this drops them.
        "max.poll.interval.ms": int(max(TRUSTED_FOR, session_timeout) * 1000),
    }
    client = consumer(connection, group, required, Member)
    assert isinstance(client, Member)
    client.patience = TRUSTED_FOR + session_timeout
    return client


def send(connection: Connection, topic: str, partition: int, records: Iterable[Any]) -> None:
    """Write (key, value) records to an internal topic, and wait until Kafka has them."""
    send_batches(connection, [(topic, ((partition, *record) for record in records))])


def send_batches(
    connection: Connection, batches: Iterable[tuple[str, Iterable[Any]]], codec: str = "none"
) -> None:
    """Each batch is a topic and its (partition, key, value) rows. Only one is held at a time."""
    errors: list[KafkaError] = []
    required = {"on_delivery": lambda error, _: errors.append(error), "message.timeout.ms": 30_000}
    _connect(client := producer(connection, required, codec=codec))

    def wait(topic: str) -> None:
        client.flush()
        if errors:
            timed_out = errors[0].code() == KafkaError._MSG_TIMED_OUT
            cause = unreachable(connection.bootstrap_servers) if timed_out else errors[0].str()
            raise UserError(f"could not write to {topic}: {cause}")

    topic = ""
    for name, rows in batches:
        wait(topic)  # for the last batch, which was on its way while this one was made
        topic = connection.topic(name)
        for partition, key, value in rows:
            client.produce(topic, value, key, partition)
    wait(topic)
