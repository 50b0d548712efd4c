"""Creates the topics that are missing, and refuses those whose settings would lose state."""

import logging
import time
from dataclasses import dataclass

import msgspec
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from streamrec.errors import UserError
from streamrec.ranking.stored import pack, unpack
from streamrec.settings import PUBLIC_TOPICS, Connection, Settings
from streamrec.stream import clients, follower

log = logging.getLogger(__name__)

INPUTS = ("article-published", "page-visit", "click", "impression")
STATE = ("catalog", "reader-state", "bandit-state", "layout")
LOGS = ("reader-events", "outcomes")
SINGLE = ("catalog", "bandit-state", "layout", "outcomes")  # one partition, for one order
ALL = (*PUBLIC_TOPICS, *STATE, *LOGS)

_HOUR_MS = 3_600_000
_ROOMY = {"max.message.bytes": str(clients.MAX_RECORD_BYTES)}
_STAMPED = {"cleanup.policy": "delete", "message.timestamp.type": "LogAppendTime", **_ROOMY}
_COMPACTED = {
    "cleanup.policy": "compact",
    "segment.bytes": str(128 * 2**20),
    "segment.ms": str(_HOUR_MS),
    "min.cleanable.dirty.ratio": "0.3",
    "max.compaction.lag.ms": str(24 * _HOUR_MS),  # bounds how long an erased reader's bytes stay
    "delete.retention.ms": str(24 * _HOUR_MS),
    **_ROOMY,
}
_CONFIGS = {
    **dict.fromkeys(INPUTS, _STAMPED),
    **dict.fromkeys(STATE, _COMPACTED),
    "reader-events": {**_STAMPED, "retention.ms": str(7 * 24 * _HOUR_MS)},
    "outcomes": {**_STAMPED, "retention.ms": str(7 * 24 * _HOUR_MS)},
    "recommendations": {"cleanup.policy": "delete"},
    "dead-letter": {"cleanup.policy": "delete", **_ROOMY},
}
_PARTITIONS = msgspec.msgpack.Decoder(int)


@dataclass(frozen=True)
class Layout:
    partitions: int  # of reader-events and reader-state
    dead_letter_bytes: int = clients.MAX_RECORD_BYTES


def _partition_counts(connection: Connection, admin: AdminClient) -> dict[str, int]:
    topics = clients.cluster(connection, admin).topics
    found = {name: topics.get(connection.topic(name)) for name in ALL}
    return {
        name: len(topic.partitions) for name, topic in found.items() if topic and topic.partitions
    }


def find(connection: Connection) -> Layout:
    """The layout of a deployment that exists already."""
    counts = _partition_counts(connection, clients.admin(connection))
    if missing := [name for name in (*STATE, *LOGS) if name not in counts]:
        raise UserError(
            f"there is no topic {connection.topic(missing[0])}: check --topic-prefix, "
            "or start `streamrec run` first"
        )
    return Layout(_first_partition_count(connection, counts) or counts["reader-events"])


def ensure(settings: Settings) -> Layout:
    """Raises UserError for a topic that cannot be made or is unsafe."""
    if len({settings.topic(name) for name in ALL}) < len(ALL):
        raise UserError("a --*-topic flag gives two topics the same name")
    admin = clients.admin(settings)
    cluster = clients.cluster(settings, admin, timeout=3)
    if (cluster.cluster_id or "").startswith("mockCluster"):
        # librdkafka's in-process cluster makes a topic when asked about it, and has no settings.
        asker = clients.producer(settings)
        found = [asker.list_topics(settings.topic(name), timeout=10) for name in ALL]
        return Layout(len(found[-1].topics[settings.topic(ALL[-1])].partitions))
    counts = _create_missing(settings, admin, min(3, len(cluster.brokers)))
    for name in SINGLE:
        if counts[name] != 1:
            raise UserError(
                f"{settings.topic(name)} has {counts[name]} partitions and must have 1; delete it "
                "if it is empty, or use another --topic-prefix"
            )
    room = _check_configs(settings, admin)
    if _first_partition_count(settings, counts) is None:
        clients.send(settings, "layout", 0, [(b"partitions", pack(counts["reader-events"]))])
    return Layout(counts["reader-events"], room)


def _create_missing(settings: Settings, admin: AdminClient, brokers: int) -> dict[str, int]:
    counts = _partition_counts(settings, admin)
    paired = counts.get("reader-events") or counts.get("reader-state") or settings.partitions
    wanted = {"reader-events": paired, "reader-state": paired, "dead-letter": 1}
    wanted |= dict.fromkeys(SINGLE, 1)
    copies = settings.replication_factor or brokers
    new = [
        NewTopic(
            settings.topic(name),
            wanted.get(name, settings.partitions),
            copies,
            config={**_CONFIGS[name], "min.insync.replicas": str(max(1, copies - 1))},
        )
        for name in ALL
        if name not in counts
    ]
    for topic, done in (admin.create_topics(new, request_timeout=30) if new else {}).items():
        try:
            done.result()
        except KafkaException as error:
            if (code := error.args[0].code()) < 0:  # the client's own trouble, such as a timeout
                raise
            if code != KafkaError.TOPIC_ALREADY_EXISTS:
                raise UserError(f"cannot create {topic}: {error.args[0].str()}") from None
    deadline = time.monotonic() + 30
    while len(counts := _partition_counts(settings, admin)) < len(ALL):
        if time.monotonic() > deadline:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "new topics did not appear"))
        time.sleep(0.1)
    return counts


def _check_configs(connection: Connection, admin: AdminClient) -> int:
    """Returns the largest record that the dead-letter topic takes."""
    resources = {name: ConfigResource("topic", connection.topic(name)) for name in ALL}
    answers = admin.describe_configs(list(resources.values()), request_timeout=30)
    room = {}
    for name, resource in resources.items():
        topic = connection.topic(name)
        try:
            config = {key: entry.value for key, entry in answers[resource].result().items()}
        except KafkaException as error:
            if error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise UserError(f"checking {topic} needs the DescribeConfigs permission") from None
            raise
        policy, room[name] = config["cleanup.policy"], int(config["max.message.bytes"])
        if name not in INPUTS and policy != _CONFIGS[name]["cleanup.policy"]:
            raise UserError(
                f"{topic} has cleanup.policy={policy}, which would lose records; "
                f"set cleanup.policy={_CONFIGS[name]['cleanup.policy']} on it"
            )
        if name in (*STATE, *LOGS) and room[name] < clients.MAX_RECORD_BYTES:
            raise UserError(f"set max.message.bytes={clients.MAX_RECORD_BYTES} or more on {topic}")
        if name in INPUTS and config["message.timestamp.type"] != "LogAppendTime":
            log.warning(
                "%s does not use message.timestamp.type=LogAppendTime, so deadlines and "
                "attribution depend on its producers' clocks",
                topic,
            )
    return room["dead-letter"]


def _first_partition_count(connection: Connection, counts: dict[str, int]) -> int | None:
    """The count that the deployment began with, once it is checked against the present ones."""
    stored: dict[bytes, bytes | None] = {}
    follower.load(connection, {("layout", 0): stored.__setitem__})
    first = unpack(value, _PARTITIONS) if (value := stored.get(b"partitions")) else None
    for name in ("reader-events", "reader-state"):
        if counts[name] != (expected := first or counts["reader-events"]):
            raise UserError(
                f"{connection.topic(name)} has {counts[name]} partitions and must have {expected}, "
                "or readers would be parted from their state; for another count, start afresh "
                "under another --topic-prefix"
            )
    return first
