"""Creates the topics that are missing, and refuses those whose settings would lose state."""

import logging
import re
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec
from confluent_kafka import (
    OFFSET_BEGINNING,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ClusterMetadata,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    NewTopic,
)

from streamrec.errors import UserError
from streamrec.events.sources import load_sources, source_topics
from streamrec.kafka import acls, clients, follower, group_access, replication, security, strays
from streamrec.kafka.topics import ERASURE_DELAYS, INTERNAL, MAX_RECORD_BYTES, OUTPUTS, TOPICS
from streamrec.service.findings import NEEDS_ROOM, Finding, Topic, judge, parted
from streamrec.settings import Connection, Settings
from streamrec.state.codec import pack, unpack

log = logging.getLogger(__name__)

# Hosted clusters' policies often forbid these. Such a topic works, and `judge` says what it costs.
_OPTIONAL = (
    *("segment.bytes", "segment.ms", "min.cleanable.dirty.ratio", "min.insync.replicas"),
    *("compression.type", "delete.retention.ms", "max.compaction.lag.ms", "retention.ms"),
)
_LIMIT = "max.message.bytes"
_CLUSTER_DEFAULT = -1
_FORBIDDEN = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG)
_WORD = re.compile(r"\w+(?:\.\w+)+")
PARTITIONS, RESTORING = b"partitions", b"restoring"  # keys in `layout`
_COUNT = msgspec.msgpack.Decoder(int)


@dataclass(frozen=True)
class Layout:
    partitions: int  # of reader-events and reader-state
    answer_partitions: int = 0  # of recommendations; 0 for as many
    limits: Mapping[str, int] = field(default_factory=dict)  # the outputs' max.message.bytes

    def room(self, name: str) -> int:
        return self.limits.get(name, MAX_RECORD_BYTES)


def plan(
    settings: Settings, copies: replication.Replication, counts: Mapping[str, int]
) -> dict[str, Topic]:
    """Every topic by its default name. `counts` are the partitions of those that exist."""
    _check_names(settings)
    paired = counts.get("reader-events") or counts.get("reader-state") or settings.partitions
    partitions = {"any": settings.partitions, "one": 1, "by reader": paired}
    partitions_of = {"dead-letter": 1, "recommendations": paired}
    # A topic's own codec would go over the one that the user has asked for.
    left_out = {"compression.type"} & security.properties(settings).keys()
    return {
        name: Topic(
            settings.topic(name),
            partitions_of.get(name, partitions[spec.partitions]),
            copies.copies,
            {key: value for key, value in spec.config.items() if key not in left_out}
            | {"min.insync.replicas": str(copies.in_sync)},
        )
        for name, spec in TOPICS.items()
    }


def find(connection: Connection) -> Layout:
    """The layout of a deployment that exists already."""
    admin = clients.admin(connection)
    counts = _partition_counts(connection, clients.cluster(connection, admin))
    if missing := [name for name in INTERNAL if name not in counts]:
        acls.check_visible(connection, admin, missing)
        raise UserError(
            f"there is no topic {connection.topic(missing[0])}: check --topic-prefix, "
            "or start `streamrec run` first"
        )
    return Layout(_first_partition_count(connection, counts) or counts["reader-events"])


def ensure(settings: Settings) -> Layout:
    """Raises UserError for a topic that cannot be made, is unsafe or may not be used.

    Only clients.Unreachable and KafkaException are worth retrying.
    """
    _check_names(settings)
    admin = clients.admin(settings)
    cluster = clients.cluster(settings, admin, timeout=3)
    if clients.in_process(cluster):
        # It makes a topic when asked about it, and has no settings.
        asker = clients.producer(settings, {"allow.auto.create.topics": True})
        for name in map(settings.topic, TOPICS):
            made = asker.list_topics(name, timeout=10).topics[name]
        return Layout(len(made.partitions))
    findings = _survey(settings, admin, _create_missing(settings, admin, cluster), upgrade=True)
    for finding in findings.values():
        if finding.problems:
            raise UserError(finding.problems[0])
    for finding in findings.values():
        for warning in finding.warnings:
            log.warning("%s", warning)
    theirs = publisher_topics(settings)
    acls.check_topics(settings, admin, theirs)
    group_access.check(settings)
    for name in theirs:
        if name not in cluster.topics:
            log.warning("--sources names %s, which does not exist; it is read once it does", name)
    found = {name: finding.found for name, finding in findings.items() if finding.found}
    counts = {name: topic.partitions for name, topic in found.items()}
    if _first_partition_count(settings, counts) is None:
        clients.send(settings, "layout", 0, [(PARTITIONS, pack(counts["reader-events"]))])
    limits = {name: int(n) for name in OUTPUTS if (n := found[name].config.get(_LIMIT))}
    return Layout(counts["reader-events"], counts["recommendations"], limits)


def survey(settings: Settings, create: bool = False) -> tuple[list[Finding], list[str]]:
    """How each topic stands, and the names of those just created. It reads and writes no record."""
    _check_names(settings)
    admin = clients.admin(settings)
    before = clients.cluster(settings, admin, timeout=10 if create else 5)
    after = _create_missing(settings, admin, before) if create else before
    findings = list(_survey(settings, admin, after).values())
    return findings, [
        f.found.name for f in findings if f.found and f.found.name not in before.topics
    ]


def publisher_topics(settings: Settings) -> list[str]:
    """The topics that --sources names. They are only read: never created, judged or changed."""
    return source_topics(load_sources(settings.sources))


def _check_names(settings: Settings) -> None:
    if both := {*publisher_topics(settings)} & {*map(settings.topic, TOPICS)}:
        raise UserError(
            f"--sources: {min(both)} is also one of the service's own topics; give those another "
            "name with --topic-prefix or a --*-topic flag"
        )
    if len({settings.topic(name) for name in TOPICS}) < len(TOPICS):
        raise UserError("a --*-topic flag gives two topics the same name")


def _partition_counts(connection: Connection, cluster: ClusterMetadata) -> dict[str, int]:
    found = {name: cluster.topics.get(connection.topic(name)) for name in TOPICS}
    return {
        name: len(topic.partitions) for name, topic in found.items() if topic and topic.partitions
    }


def _plan_for(settings: Settings, admin: AdminClient, cluster: ClusterMetadata) -> dict[str, Topic]:
    copies = replication.suit(settings.replication_factor, admin, cluster)
    return plan(settings, copies, _partition_counts(settings, cluster))


def _survey(
    settings: Settings, admin: AdminClient, cluster: ClusterMetadata, upgrade: bool = False
) -> dict[str, Finding]:
    """With `upgrade`, it sets each erasure delay that a topic leaves to the broker."""
    wanted, counts = _plan_for(settings, admin, cluster), _partition_counts(settings, cluster)
    findings = {name: Finding(topic, "missing") for name, topic in wanted.items()}
    if missing := [name for name in TOPICS if name not in counts]:
        acls.check_visible(settings, admin, missing)
    resources = {name: ConfigResource("topic", settings.topic(name)) for name in counts}
    answers = admin.describe_configs([*resources.values()], request_timeout=30) if counts else {}
    for name, resource in resources.items():
        topic = settings.topic(name)
        try:
            entries = answers[resource].result()
        except KafkaException as error:
            if error.args[0].code() in acls.DENIED:
                raise acls.denied("DescribeConfigs", "topic", topic) from None
            raise
        shown = {*wanted[name].config, _LIMIT, "retention.ms", "retention.bytes"}
        config = {key: e.value for key, e in entries.items() if key in shown and e.value}
        entry = entries.get(key := ERASURE_DELAYS.get(name, ""))
        inherited = entry and entry.source != ConfigSource.DYNAMIC_TOPIC_CONFIG.value
        if upgrade and inherited and int(config.get(key, 0)) > int(wanted[name].config[key]):
            config |= _set(admin, topic, key, wanted[name].config[key])
        copies = len(cluster.topics[topic].partitions[0].replicas)
        findings[name] = judge(name, wanted[name], Topic(topic, counts[name], copies, config))
    return findings


def _set(admin: AdminClient, topic: str, key: str, value: str) -> dict[str, str]:
    """Returns what it changed, which is nothing for a user without AlterConfigs."""
    entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
    change = ConfigResource("topic", topic, incremental_configs=[entry])
    if admin.incremental_alter_configs([change], request_timeout=10)[change].exception():
        return {}
    log.info("set %s=%s on %s, so that erased ids leave it in time", key, value, topic)
    return {key: value}


def _create_missing(
    settings: Settings, admin: AdminClient, cluster: ClusterMetadata
) -> ClusterMetadata:
    """Returns the cluster once it lists every topic."""
    counts = _partition_counts(settings, cluster)
    if not (missing := [name for name in TOPICS if name not in counts]):
        return cluster
    acls.check_visible(settings, admin, missing)
    wanted = _plan_for(settings, admin, cluster)
    left = [wanted[name] for name in missing]
    while left:
        left = [_give_way(settings, *refused) for refused in _create(admin, left)]
    deadline = time.monotonic() + 30
    while len(_partition_counts(settings, cluster := clients.cluster(settings, admin))) < len(
        TOPICS
    ):
        if time.monotonic() > deadline:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "new topics did not appear"))
        time.sleep(0.1)
    return cluster


def _give_way(settings: Settings, topic: Topic, error: KafkaError) -> Topic:
    """What to ask for next: less tuning, and then the cluster's own number of copies."""
    tuning = topic.config.keys() & _OPTIONAL
    copies_are_free = not settings.replication_factor and topic.replication_factor > 0
    if error.code() not in _FORBIDDEN or not (tuning or copies_are_free):
        raise _explain(settings, topic, error)
    dropped = tuning & {*_WORD.findall(error.str())} or tuning
    what = ", ".join(sorted(dropped)) or "the replication factor"
    log.warning(
        "the cluster refused %s (%s); leaving %s to its defaults", topic.name, error.str(), what
    )
    if not dropped:
        return replace(topic, replication_factor=_CLUSTER_DEFAULT)
    return replace(topic, config={k: v for k, v in topic.config.items() if k not in dropped})


def _create(admin: AdminClient, topics: list[Topic]) -> list[tuple[Topic, KafkaError]]:
    """Returns those that the cluster refused."""
    new = [
        NewTopic(t.name, t.partitions, t.replication_factor, config={**t.config}) for t in topics
    ]
    answers, refused = admin.create_topics(new, request_timeout=30), []
    for topic in topics:
        try:
            answers[topic.name].result()
        except KafkaException as error:
            if (code := error.args[0].code()) < 0:  # the client's own trouble, such as a timeout
                raise
            if code != KafkaError.TOPIC_ALREADY_EXISTS:
                refused.append((topic, error.args[0]))
    return refused


def _explain(settings: Settings, topic: Topic, error: KafkaError) -> UserError:
    if error.code() in acls.DENIED:
        return UserError(
            f"there is no topic {topic.name}, and this Kafka user may not create it; run "
            "`streamrec topics --create` as one who may, or pass on what `streamrec topics` prints"
        )
    if error.code() != KafkaError.INVALID_REPLICATION_FACTOR:
        advice = NEEDS_ROOM * (_LIMIT in error.str())
        return UserError(f"cannot create {topic.name}: {error.str()}{advice}")
    if settings.replication_factor:
        return UserError(
            f"--replication-factor {settings.replication_factor} does not suit this cluster: "
            f"{error.str()}"
        )
    return clients.Unreachable(
        f"this cluster is set up for {topic.replication_factor} copies, and too few of its brokers "
        f"are up to create {topic.name}; start them, or give --replication-factor"
    )


def _first_partition_count(connection: Connection, counts: dict[str, int]) -> int | None:
    """The count that the deployment began with, once it is checked against the present ones."""
    read = partial(unpack, decoder=_COUNT)
    start = TopicPartition(connection.topic("layout"), 0, OFFSET_BEGINNING)
    with closing(clients.consumer(connection, "follower", clients.UNCOMMITTED)) as consumer:
        # It comes first, before all of intake's positions.
        first, restoring = None, False
        for record in follower.read_to_end(consumer, [start]):
            restoring |= record.key() == RESTORING
            stored = record.key() == PARTITIONS and record.value()
            if stored and (first := strays.read_or_skip(connection, record, read)):
                break
    if restoring and not first:
        raise UserError("a restore has not finished; wait for it, or run `streamrec restore` again")
    for name in ("reader-events", "reader-state"):
        if counts[name] != (expected := first or counts["reader-events"]):
            raise UserError(parted(connection.topic(name), counts[name], expected))
    return first
