"""Reads topics and groups' progress with plain Kafka clients, and none of the service's code."""

import time
from contextlib import closing
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from tests.faults.fleet import PATIENCE, Broken, wait_for

# Each group and what it reads, in the order in which events pass through them.
STAGES = (
    ("intake", ("page-visit", "click", "impression", "conversion")),
    ("ranker", ("reader-events",) * 3),  # a sign-in goes to another ranker and back
    ("learner", ("outcomes",)),
)


class Record(NamedTuple):
    partition: int
    offset: int
    time: float
    key: bytes | None
    value: bytes | None


def _insist(call):
    """Repeat a request through a change of leader."""

    def attempt():
        try:
            return [call()]
        except KafkaException:
            return None

    return wait_for(attempt, "Kafka to answer")[0]


class Logs:
    """One deployment's topics, by their names without the prefix."""

    def __init__(self, servers, prefix):
        self.prefix = prefix
        self.config = {"bootstrap.servers": servers, "log_level": 0}
        self.config |= {"reconnect.backoff.max.ms": 500, "retry.backoff.max.ms": 250}

    def consumer(self, group="harness", isolation="read_committed"):
        return Consumer(
            self.config
            | {"group.id": self.prefix + group, "isolation.level": isolation}
            | {"enable.auto.commit": False, "enable.partition.eof": True}
            | {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 50}
            | {"fetch.queue.backoff.ms": 10, "fetch.error.backoff.ms": 100}
        )

    def ends(self, name):
        """The offset after each partition's last record, whether that is committed or not."""
        topic = self.prefix + name
        with closing(self.consumer(isolation="read_uncommitted")) as probe:
            numbers = wait_for(
                lambda: _insist(lambda: probe.list_topics(topic, 5)).topics[topic].partitions, topic
            )
            return {
                n: _insist(lambda n=n: probe.get_watermark_offsets(TopicPartition(topic, n), 5))[1]
                for n in numbers
            }

    def read(self, name, starts=None, ends=None, isolation="read_committed"):
        """Yields the records up to `ends`, by default all so far. Waits out open transactions."""
        starts, ends = starts or {}, ends or self.ends(name)
        left = {n for n, end in ends.items() if end > starts.get(n, 0)}
        with closing(self.consumer(isolation=isolation)) as consumer:
            consumer.assign([TopicPartition(self.prefix + name, n, starts.get(n, 0)) for n in left])
            moved_at = time.monotonic()
            while left:
                if time.monotonic() - moved_at > PATIENCE:
                    raise Broken(f"reading {name} stalled in partitions {left}")
                for message in consumer.consume(5000, 0.02):
                    moved_at, error = time.monotonic(), message.error()
                    number, offset = message.partition(), message.offset()
                    if error and error.code() != KafkaError._PARTITION_EOF:
                        continue
                    if offset >= ends[number]:
                        left.discard(number)
                    elif not error:
                        stamp = message.timestamp()[1] / 1000
                        yield Record(number, offset, stamp, message.key(), message.value())

    def wait_until_consumed(self, group, name, check):
        """Block until the group has committed past all that the topic holds now."""
        ends = self.ends(name)
        wanted = [TopicPartition(self.prefix + name, number) for number in ends]
        with closing(self.consumer(group)) as member:

            def done():
                found = _insist(lambda: member.committed(wanted, 5))
                starts = {one.partition: max(0, one.offset) for one in found}
                with closing(self.read(name, starts, ends)) as unread:
                    return next(unread, None) is None

            wait_for(done, f"{group} to finish {name}", check)

    def settle(self, check, stages=STAGES):
        """Block until all that was sent has gone through every stage."""
        for group, names in stages:
            for name in names:
                self.wait_until_consumed(group, name, check)

    def open_transaction(self, names=("catalog", "reader-state", "outcomes"), called=None):
        """A producer that has written to these topics, and neither commits nor times out."""
        name = called or f"{self.prefix}open-{time.monotonic_ns()}"
        writer = Producer(
            self.config | {"transactional.id": name, "transaction.timeout.ms": 900_000}
        )
        writer.init_transactions(PATIENCE)
        writer.begin_transaction()
        for name in names:
            writer.produce(self.prefix + name, b"never committed", b"?", 0)
        assert writer.flush(PATIENCE) == 0
        return writer

    def leader(self, name, number=0):
        admin, topic = AdminClient(self.config), self.prefix + name
        return _insist(lambda: admin.list_topics(topic, 5)).topics[topic].partitions[number].leader

    def fully_replicated(self):
        admin = AdminClient(self.config)
        topics = _insist(lambda: admin.list_topics(timeout=5)).topics.values()
        return all(len(p.isrs) == len(p.replicas) for t in topics for p in t.partitions.values())

    def members(self, group):
        admin, group = AdminClient(self.config), self.prefix + group
        return len(_insist(lambda: admin.describe_consumer_groups([group])[group].result()).members)

    def configure(self, names, settings):
        admin = AdminClient(self.config)
        entries = [
            ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET)
            for key, value in settings.items()
        ]
        topics = [
            ConfigResource("topic", self.prefix + name, incremental_configs=entries)
            for name in names
        ]
        for done in admin.incremental_alter_configs(topics).values():
            done.result()

    def compact(self, names, check):
        """Make the cleaner run, and block until it has been seen to work on every partition.

        Returns how many records went, of those in the first stretch of each partition.
        """
        ends = {name: {n: min(e, 5000) for n, e in self.ends(name).items()} for name in names}

        def superseded(name):
            latest, found = {}, set()
            for record in self.read(name, ends=ends[name]):
                if (key := (record.partition, record.key)) in latest:
                    found.add((record.partition, latest[key]))
                latest[key] = record.offset
            return found

        before = {name: superseded(name) for name in names}
        self.configure(names, {"segment.ms": 500, "min.cleanable.dirty.ratio": 0.001})
        for name, doomed in before.items():
            if not doomed:
                raise Broken(f"{name} holds nothing to compact")
            wait_for(
                lambda name=name, doomed=doomed: doomed.isdisjoint(
                    record[:2] for record in self.read(name, ends=ends[name])
                ),
                f"{name} to be compacted",
                check,
            )
        self.configure(names, {"segment.ms": 30_000, "min.cleanable.dirty.ratio": 0.5})
        return sum(map(len, before.values()))
