"""Reads a deployment's stored state and logs from outside the service, and sends it commands."""

import getpass
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import closing, suppress
from typing import Any

from confluent_kafka import TopicPartition

from streamrec.bandit.snapshot import Snapshot
from streamrec.catalog.catalog import Catalog, vector_size
from streamrec.catalog.checks import Checks
from streamrec.catalog.edits import Edit
from streamrec.evaluation.past_slates import PastSlates
from streamrec.kafka import clients, follower
from streamrec.ranking.intake import partition_of
from streamrec.readers.partition import ERASURE, READER, Readers, erasure_key, reader_key
from streamrec.readers.reader import Reader
from streamrec.service import provisioning
from streamrec.settings import Connection, Settings
from streamrec.state.codec import pack, unpack
from streamrec.state.messages import ARRIVALS, Arrival, Erase
from streamrec.state.outcomes import Outcome, unpack_outcomes


class Deployment:
    """Raises UserError if Kafka cannot be reached or has no such deployment."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.partitions = provisioning.find(connection).partitions

    def state(self, model: str = "", dim: int = 0) -> tuple[Catalog, Snapshot]:
        """The catalog and the bandit. To rank with them, name the model and its dimension."""
        catalog, snapshot = Catalog(model, dim), Snapshot(model or None)
        sinks = {("catalog", 0): catalog.apply, ("bandit-state", 0): snapshot.apply}
        follower.load(self.connection, sinks)
        return catalog, snapshot

    def catalog(self) -> Catalog:
        catalog = Catalog()
        follower.load(self.connection, {("catalog", 0): catalog.apply})
        return catalog

    def catalog_with_vectors(self) -> Catalog:
        """With those of the model whose encoder was last heard from."""
        records, plain = dict[bytes, bytes | None](), Catalog()
        follower.load(self.connection, {("catalog", 0): records.__setitem__})
        for record in records.items():
            plain.apply(*record)
        models = {model for entry in plain.entries.values() for model in entry.encoded}
        model = max(sorted(models), key=lambda name: plain.heartbeats.get(name, 0), default="")
        catalog = Catalog(model, vector_size(records, model))
        for record in records.items():
            catalog.apply(*record)
        return catalog

    def reader(self, user_id: str) -> Reader:
        """An empty reader if none is stored."""
        return self._stored_readers([user_id]).reader(user_id)

    def known_readers(self, user_ids: Collection[str]) -> set[str]:
        """Those of these readers who are stored."""
        table = self._stored_readers(user_ids)
        stored = table.readers.keys() | table.dormant.keys()
        return {user_id for user_id in user_ids if reader_key(user_id) in stored}

    def readers(self, kinds: Collection[bytes] = (READER, ERASURE)) -> Readers:
        """Every partition's readers and erasure marks in one table, without their slates."""
        return self._load_readers(range(self.partitions), lambda key: key[:1] in kinds)

    def read_readers(self, sink: follower.Sink, progress: follower.Progress) -> None:
        sinks = {("reader-state", number): sink for number in range(self.partitions)}
        follower.load(self.connection, sinks, progress=progress)

    def _stored_readers(self, user_ids: Collection[str]) -> Readers:
        partitions = {partition_of(user_id, self.partitions) for user_id in user_ids}
        return self._load_readers(partitions, set(map(reader_key, user_ids)).__contains__)

    def _load_readers(self, partitions: Iterable[int], wanted: Callable[[bytes], bool]) -> Readers:
        table = Readers(Settings())

        def keep(key: bytes, value: bytes | None) -> None:
            if wanted(key):
                table.load(key, value)

        follower.load(self.connection, {("reader-state", p): keep for p in partitions})
        return table

    def queued_erasures(self) -> set[str]:
        """The readers whose erasure no ranker has committed yet."""
        topic, found = self.connection.topic("reader-events"), set[str]()
        partitions = [TopicPartition(topic, number) for number in range(self.partitions)]
        # An erasure is written outside any transaction, and must not hide behind an open one.
        with closing(clients.consumer(self.connection, "ranker", clients.UNCOMMITTED)) as consumer:
            for message in follower.read_to_end(consumer, consumer.committed(partitions, 30)):
                events = (arrival.event for arrival in unpack(message.value() or b"", ARRIVALS))
                found.update(event.user_id for event in events if isinstance(event, Erase))
        return found

    def erased(self) -> Callable[[str | None, float], bool]:
        """Says of a reader and a time whether what they did then is erased, or about to be."""
        leaving, marks = self.queued_erasures(), self.readers([ERASURE])
        return lambda user_id, time: user_id in leaving or marks.is_erased(user_id, time)

    def outcomes(self, take: Callable[[Outcome], None]) -> None:
        """Give `take` every outcome that Kafka still has, in order."""

        def unpack(_: bytes, value: bytes | None) -> None:
            for outcome in unpack_outcomes(value or b""):
                take(outcome)

        follower.load(self.connection, {("outcomes", 0): unpack})

    def find_slates(self, past: PastSlates, since: float = 0) -> None:
        """Erasures are looked for first, so that none slips by between the queue and the log."""
        queued = self.queued_erasures()
        sinks = {("outcomes", 0): lambda _, value: past.add(value or b"")}
        follower.load(self.connection, sinks, starts=follower.since(self.connection, sinks, since))
        past.forget(queued)

    def edit(self, edit: Edit, catalog: Catalog | None = None) -> Any:
        """Carry it out, and return its answer. With its `catalog`, that has any warnings."""
        with suppress(KeyError, OSError):  # a container's user may have no name
            edit = edit.by(f"{getpass.getuser()} (command line)")
        clients.send(self.connection, "catalog", 0, edit.records)
        if not catalog:
            return edit.answer
        for record in edit.records:
            catalog.apply(*record)
        return Checks(catalog, time.time()).added_to(edit.answer)

    def erase(self, user_ids: Collection[str], wait: float) -> set[str]:
        """Queue erasures. Returns those that rankers committed within `wait` seconds."""
        waiting, queues = {erasure_key(i): i for i in user_ids}, defaultdict[int, list[Any]](list)
        for user_id in user_ids:
            record = None, pack([Arrival(Erase(user_id), 0.0)])
            queues[partition_of(user_id, self.partitions)].append(record)

        def note(key: bytes, value: bytes | None) -> None:
            if value:
                waiting.pop(key, None)

        sinks = {("reader-state", partition): note for partition in queues}
        ends = follower.since(self.connection, sinks, math.inf)
        with closing(follower.Follower(self.connection, sinks, ends)) as state:
            for partition, records in queues.items():
                clients.send(self.connection, "reader-events", partition, records)
            deadline = time.monotonic() + wait
            while waiting and time.monotonic() < deadline:
                state.poll(0.1)
        return set(user_ids) - set(waiting.values())
