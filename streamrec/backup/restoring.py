"""Writes a backup into a deployment that has no state.

Its first record in `layout` names the backup, and its last is the count of partitions, without
which no role starts. All that it writes in between can be written again, so a crash costs nothing.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

from confluent_kafka import TopicPartition

from streamrec.backup.erasures import Erasures
from streamrec.backup.file import Backup, Block, Header, Report, Row
from streamrec.errors import UserError
from streamrec.kafka import clients, follower
from streamrec.kafka.topics import LOGS, STORES, TOPICS, consumed_by
from streamrec.kafka.watch import TopicWatch
from streamrec.ranking.intake import owner_of, partition_of
from streamrec.readers.partition import ERASURE, erasure_key, names_in
from streamrec.service import positions, provisioning
from streamrec.service.positions import Partition
from streamrec.service.provisioning import PARTITIONS, RESTORING
from streamrec.service.stalls import GROUPS
from streamrec.settings import Settings
from streamrec.state.codec import pack
from streamrec.state.messages import Progress, unpack_arrivals


def restore(settings: Settings, backup: Backup, exact: bool, report: Report) -> tuple[int, int]:
    """Returns the count of partitions, and of the later erasures that were kept.

    Unless the count in `settings` is `exact`, that of topics which exist already goes over it.
    """
    header, claim = backup.header, pack(backup.checksum)
    cluster = clients.cluster(settings, clients.admin(settings))
    topics = {name: len(topic.partitions) for name, topic in cluster.topics.items()}
    _check_target(settings, topics, claim, exact)
    erasures = Erasures()
    report("Looking for later erasures", 0, 0)
    for prefix in {header.prefix, settings.topic_prefix}:
        erasures.search(replace(settings, topic_prefix=prefix), header.taken_at, topics)

    findings, _ = provisioning.survey(settings, create=True)
    counts = {each.found.name: each.found.partitions for each in findings if each.found}
    partitions = counts[settings.topic("reader-state")]
    clients.send(settings, "layout", 0, [(RESTORING, claim)])
    _check_claim(settings, claim)  # of two that start together, the first goes on

    # The logs may be older than this restore. The roles begin after what they hold now.
    for name in LOGS:
        places = [(settings.topic(name), n) for n in range(counts[settings.topic(name)])]
        ends = {place: end for place, (_, end) in follower.ranges(settings, places).items()}
        _set_offsets(settings, TOPICS[name].consumer or "", ends)
    inputs = [(t, n) for t in map(settings.topic, consumed_by("intake")) for n in range(counts[t])]
    starts = {place: first for place, (first, _) in follower.ranges(settings, inputs).items()}
    _set_offsets(settings, "intake", starts | _same_inputs(settings, header, topics))
    blocks = (_placed(block, header.partitions, partitions, erasures) for block in backup.blocks())
    _write(settings, blocks, sum(header.records.values()), report)
    _write(settings, _erasing(erasures, partitions))
    clients.send(settings, "layout", 0, [(PARTITIONS, pack(partitions))])
    return partitions, len(erasures)


def _check_target(settings: Settings, topics: Mapping[str, int], claim: bytes, exact: bool) -> None:
    stores = [(t, n) for t in map(settings.topic, STORES) for n in range(topics.get(t, 0))]
    if any(first < end for first, end in follower.ranges(settings, stores).values()):
        _check_claim(settings, claim, settings.topic("layout") in topics)
    for finding in provisioning.survey(settings)[0]:
        if finding.found and finding.problems:
            raise UserError(finding.problems[0])
    busy = clients.busy_groups(clients.admin(settings))
    if running := [role for role in GROUPS if settings.topic_prefix + role in busy]:
        raise UserError(f"the {running[0]} role is running; stop every role before a restore")
    for name in map(settings.topic, ("reader-events", "reader-state")):
        if exact and topics.get(name, settings.partitions) != settings.partitions:
            raise UserError(
                f"{name} has {topics[name]} partitions; delete it to have another count"
            )


def _check_claim(settings: Settings, claim: bytes, has_layout: bool = True) -> None:
    """Raises unless the deployment holds only an unfinished restore of this backup."""
    first: dict[bytes, bytes | None] = {}

    def note(key: bytes, value: bytes | None) -> None:
        first.setdefault(key, value)

    follower.load(settings, {("layout", 0): note} if has_layout else {})
    if first != {RESTORING: claim}:
        what = "part of another backup" if first.keys() == {RESTORING} else "state already"
        raise UserError(
            f"this deployment has {what}; choose another --topic-prefix, or stop its roles and "
            f"delete {', '.join(map(settings.topic, STORES))}"
        )


def _same_inputs(
    settings: Settings, header: Header, topics: Mapping[str, int]
) -> dict[Partition, int]:
    """Intake's offsets at the cut, in the very topics that it read."""
    stored = positions.unpack_positions(header.inputs)
    if not (names := {topic for topic, _ in stored} & topics.keys()):
        return {}
    watch = TopicWatch(settings, names)
    watch.reset()
    same = {p: at.offset for p, at in stored.items() if watch.ids.get(p[0]) == at.topic_id}
    return {partition: offset for partition, offset in same.items() if offset >= 0}


def _set_offsets(settings: Settings, role: str, offsets: Mapping[Partition, int]) -> None:
    if wanted := [TopicPartition(*partition, offset) for partition, offset in offsets.items()]:
        with closing(clients.consumer(settings, role)) as consumer:
            for place in consumer.commit(offsets=wanted, asynchronous=False):
                if place.error:
                    raise UserError(f"cannot set {role}'s place in {place.topic}: {place.error}")


def _placed(block: Block, before: int, partitions: int, erasures: Erasures) -> Block:
    """The block without erased readers, and with each record in its reader's partition."""
    rows: Iterable[Row] = block.rows
    if block.topic == "reader-state" and erasures.times:
        rows = (row for row in rows if erasure_key(names_in(row[1]).user_id) not in erasures.times)
    if partitions != before and block.topic == "reader-state":
        rows = ((n, key, value) for _, key, value in rows for n in _partitions_of(key, partitions))
    if partitions != before and block.topic == "reader-events":
        events = (arrival for _, _, value in rows for arrival in unpack_arrivals(value))
        rows = (
            (partition_of(owner_of(each.event), partitions), b"", pack([each]))
            for each in events
            if not isinstance(each.event, Progress)
        )
    return Block(block.topic, list(rows))


def _partitions_of(key: bytes, partitions: int) -> Iterable[int]:
    """An erasure's key does not tell whose it is, so every partition gets it."""
    if key[:1] == ERASURE:
        return range(partitions)
    return [partition_of(owner_of(names_in(key)), partitions)]


def _erasing(erasures: Erasures, partitions: int) -> Iterator[Block]:
    marks = [(key, pack(time)) for key, time in erasures.times.items()]
    for number in range(partitions):
        yield Block("reader-state", [(number, *mark) for mark in marks])
    requests = [(partition_of(owner_of(a.event), partitions), a) for a in erasures.requests]
    yield Block("reader-events", [(number, b"", pack([each])) for number, each in requests])


def _write(
    settings: Settings, blocks: Iterable[Block], total: int = 0, report: Report | None = None
) -> None:
    def batches() -> Iterator[tuple[str, Iterable[Any]]]:
        done = 0
        for block in blocks:
            keyed = block.topic in STORES
            yield block.topic, block.rows if keyed else ((n, None, v) for n, _, v in block.rows)
            if report:
                report("Writing", done := min(total, done + len(block.rows)), total)

    try:
        clients.send_batches(settings, batches(), "lz4")
    except UserError as error:
        raise UserError(f"{error}; run the restore again") from None
