"""The transactional loop of intake, the ranker and the learner, and the one place that commits.

Consume a batch, call the role's step, then commit its outputs, its state changes and the offsets
in one transaction. A step changes memory before the commit, so after any failure the session ends,
and the next one restores from Kafka.
"""

import logging
import math
import threading
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from streamrec.kafka import clients, follower
from streamrec.kafka.diagnosis import warn
from streamrec.kafka.follower import Source
from streamrec.kafka.topics import LOGS
from streamrec.service import metrics
from streamrec.service.identity import transactional_id
from streamrec.service.pacing import Load, Pacer
from streamrec.service.positions import STAMP, Partition, Position, State, pack_positions, signature
from streamrec.service.restore import Copy, Owner, Restore
from streamrec.service.worker import Worker
from streamrec.state.codec import POSITION

log = logging.getLogger(__name__)

ANY_PARTITION = -1  # chosen by the key
TRANSACTION_TIMEOUT = 10.0
_IDLE_WAIT = 0.05
_ABORT_WAIT = 2.0
_REBALANCE_RETRIES = 3
# A new member is first given nothing, while the others give up its share. Were it ready then, a
# rollout would stop the next member in the middle of this one's restore.
_STANDBY_AFTER = 3.0
# Less than it takes to make a topic again, fill it past our position and fetch from it.
_WATCH_EVERY = 0.25
# A transaction that has taken this long was paused, and its slates may have gone stale.
_PAUSE = 0.25
_OUTSIDE_LOG = KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION

Output = tuple[str, bytes | None, bytes | None, int, Any]  # topic, value, key, partition, headers


class _Outdated(Exception):
    """The transaction was aborted, since its batch has been revised."""


@dataclass
class StepResult:
    """What a step wants committed."""

    records: list[Output] = field(default_factory=list)
    on_commit: Callable[[], None] = lambda: None
    # Told the time, it gives other records if these no longer hold.
    revise: Callable[[float], list[Output] | None] | None = None
    load: Load = Load.OTHER

    def bring_up_to_date(self) -> bool:
        """Returns whether it changed."""
        revised = self.revise(time.time()) if self.revise else None
        self.records = revised or self.records
        return bool(revised)


class TransactionalWorker(Worker):
    batch_size: int
    consumer: clients.Member
    state: State
    tick_every = math.inf  # `step` is called this often even if nothing has come
    # Past this the broker has ended the transaction, and the next producer fences what is left.
    commit_deadline = TRANSACTION_TIMEOUT + 5

    @abstractmethod
    def step(self, messages: list[Any], now: float) -> StepResult: ...

    @abstractmethod
    def store_of(self, partition: Partition) -> Source:
        """Where an input partition's state and position are kept."""

    def before_joining(self) -> None:
        """Called in each session, while the other workers still have all partitions."""

    def new_state(self, partition: Partition) -> Copy:
        """What will be given the partition's stored records, on another thread."""
        return Copy()

    def take(self, partitions: list[Partition]) -> None:
        """Start on partitions whose state has been restored."""

    def handed_over(self, partition: Partition, position: Position, end: int) -> None:
        """Comes before `release`, if the state in memory is that of its store up to `end`."""

    def release(self, partitions: list[Partition]) -> None:
        """Forget partitions that are not this worker's any more, restored or not."""

    def between_batches(self) -> None:
        """Called on each turn of the loop, before any step."""

    def run(self) -> None:
        metrics.ABORTS.labels(self.name)
        self._outside_log, self._pacer = False, Pacer(self.settings.commit_interval)
        with transactional_id(self.settings, self.name) as self._transactional_id:
            super().run()

    def session(self) -> None:
        settings = self.settings
        self.owned: dict[Partition, int] = {}  # the next offset of each
        self._arriving: set[Partition] | None = None
        self._member: str | None = None
        self._standby_at = math.inf
        self._restores: list[Restore] = []
        self._idle = threading.Event()
        self._idle.set()
        self._producer = self.new_producer()
        self.before_joining()
        self.consumer = clients.member(settings, self.name, settings.session_timeout, "error")
        with closing(self.consumer):
            try:
                self.consumer.subscribe(
                    self.subscription,
                    on_assign=self._on_assign,
                    on_revoke=self._on_revoke,
                    on_lost=self._on_lost,
                )
                self._work()
                self._sign_off(set(self.owned))
            finally:
                self.ready = False
                self._let_go({*self.owned}.union(*(each.wanted for each in self._restores)))
                self._producer.purge(blocking=False)
                for restore in self._restores:
                    restore.join(_ABORT_WAIT + 1)

    def new_producer(self) -> Producer:
        """Also ends the transaction that this worker's last life left open."""
        required = {
            "transactional.id": self._transactional_id,
            "transaction.timeout.ms": int(TRANSACTION_TIMEOUT * 1000),
        }
        producer = self.producer(required)
        start = partial(
            clients.within, self.commit_deadline, partial(producer.init_transactions, 2)
        )
        clients.patiently(start, self.stop, producer)
        return producer

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._arriving = (self._arriving or set()) | {(p.topic, p.partition) for p in partitions}
        self._member = consumer.memberid()
        # They wait until their restore has found where to go on. Never park them at OFFSET_END:
        # if that lookup is answered after our seek, librdkafka repeats it and skips to the end.
        consumer.incremental_assign([TopicPartition(p.topic, p.partition, 0) for p in partitions])
        consumer.pause(partitions)

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if gone := self.owned.keys() & {(p.topic, p.partition) for p in partitions}:
            self._hand_over(gone)
        self._on_lost(consumer, partitions)

    def _on_lost(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        gone = {(p.topic, p.partition) for p in partitions}
        self._arriving = self._arriving and self._arriving - gone
        self._let_go(gone)

    def _hand_over(self, partitions: set[Partition]) -> None:
        stores = {p: (self.settings.topic(n), k) for p in partitions for n, k in [self.store_of(p)]}
        spans = None
        with suppress(KafkaException):
            spans = follower.ranges(self.settings, set(stores.values()))
        # If the group still takes our offsets, nobody else had written to the stores by then.
        if self._sign_off(partitions) and spans:
            for partition, position in self._positions(partitions).items():
                self.handed_over(partition, position, spans[stores[partition]][1])

    def _sign_off(self, partitions: set[Partition]) -> bool:
        """Take this worker's name off the offsets, or the next owner would fence it."""
        if not partitions or not self._in_group():
            return False
        try:
            done = self.consumer.commit(offsets=self._offsets(partitions, ""), asynchronous=False)
        except KafkaException:
            return False
        return self._in_group() and not any(place.error for place in done)

    def _positions(self, partitions: set[Partition]) -> dict[Partition, Position]:
        return {p: Position(self.watch.ids.get(p[0], ""), self.owned[p]) for p in partitions}

    def _offsets(self, partitions: set[Partition], name: str) -> list[TopicPartition]:
        positions = self._positions(partitions).items()
        return [TopicPartition(*p, max(0, at.offset), signature(at, name)) for p, at in positions]

    def _let_go(self, partitions: set[Partition]) -> None:
        for partition in partitions:
            self.owned.pop(partition, None)
        for restore in self._restores:
            restore.wanted -= partitions
            if not restore.wanted:
                restore.cancelled.set()
        self.release(sorted(partitions))
        metrics.PARTITIONS.labels(self.name).set(len(self.owned))

    def _start_restore(self, partitions: list[Partition]) -> None:
        if not partitions:
            return self._settle_in([])
        who = self.settings, self.name, self._transactional_id, self.state
        owner = Owner(*who, self.store_of, self.beat, self.watch.ids, self._idle, self._outside_log)
        self._restores.append(Restore(owner, {p: self.new_state(p) for p in partitions}))
        self._restores[-1].start()

    def _finish_restores(self) -> None:
        for restore in [each for each in self._restores if not each.is_alive()]:
            if partitions := sorted(restore.wanted):
                if restore.error:
                    raise restore.error
                for incident in restore.incidents:
                    self.report(incident)
                places = [TopicPartition(*p, restore.offsets[p]) for p in partitions]
                for place in places:
                    self.consumer.seek(place)
                self.consumer.resume(places)
                self.consumer.seek(places[0])  # wakes the fetcher, which `resume` may leave asleep
                self.owned |= {p: restore.offsets[p] for p in partitions}
                self._settle_in(partitions)
                self._outside_log = False
            self._restores.remove(restore)

    def _settle_in(self, partitions: list[Partition]) -> None:
        self.take(partitions)
        self._standby_at = time.monotonic() + (0 if self.owned else _STANDBY_AFTER)
        metrics.PARTITIONS.labels(self.name).set(len(self.owned))

    def gather(self) -> list[Any]:
        """Wait briefly for a first record, and take all that came with it."""
        expecting = self._restores or time.monotonic() < self._standby_at < math.inf
        first = self.consumer.consume(1, _IDLE_WAIT / 10 if expecting else _IDLE_WAIT)
        return first and first + self.consumer.consume(self.batch_size - 1, 0)

    def _work(self) -> None:
        # While a worker is outside its group, a successor may fence its producer. And one that
        # has sat out an outage can hang in its next commit.
        stepped_at, cut_off = -math.inf, True
        while not self.stop.is_set():
            polled = self.gather()
            if self._arriving is not None:
                arriving, self._arriving = self._arriving, None
                self._start_restore(sorted(arriving))
                if cut_off:
                    self._producer, cut_off = self.new_producer(), False
            self.consumer.expect(joined := bool(polled and self.owned) or self._in_group())
            if self._member and not joined:
                # Let the consumer rejoin. Closed halfway, it would hold up the whole group.
                self.ready, self._standby_at, cut_off = False, math.inf, True
            self.between_batches()
            messages, moved = self._accept(polled)
            self._finish_restores()
            restoring = any(restore.wanted for restore in self._restores)
            self.ready = not restoring and (self.ready or time.monotonic() >= self._standby_at)
            if self.ready:
                self.beat(self.owned)
            started = time.monotonic()
            if not messages and not (self.owned and started - stepped_at >= self.tick_every):
                self.watch.check(every=1)
                continue
            stepped_at = started
            self._idle.clear()
            self.watch.check(_WATCH_EVERY)  # the answer comes during the step
            batch = self.step(messages, time.time())
            self.watch.check(math.inf, patience=_WATCH_EVERY)
            with metrics.COMMIT_SECONDS.labels(self.name).time():
                self._commit_through_rebalances(batch, moved or set(self.owned))
            batch.on_commit()
            self._idle.set()
            interval = self._pacer.interval_after(batch.load, started)
            if len(polled) < self.batch_size:
                time.sleep(max(0, started + interval - time.monotonic()))

    def _in_group(self) -> bool:
        """False if the group has gone on without this worker, or cannot be reached."""
        return bool(self._member) and self.consumer.memberid() == self._member

    def _accept(self, polled: list[Any]) -> tuple[list[Any], set[Partition]]:
        """The records to process. A rebalance inside one poll can leave others among them."""
        owned, messages, moved = self.owned, [], set()
        for message in polled:
            partition = message.topic(), message.partition()
            if error := message.error():
                if error.fatal() or error.code() == KafkaError._MAX_POLL_EXCEEDED:
                    raise KafkaException(error)
                if error.code() in _OUTSIDE_LOG:
                    self._outside_log = True  # the next restore finds out why
                    raise KafkaException(error)
                if error.code() != KafkaError._PARTITION_EOF:
                    warn(log, error, f"{self.name} cannot read")
                elif partition in owned:
                    # Past any commit marker, or its expiry would look like a lost record.
                    owned[partition] = max(owned[partition], message.offset() or 0)
            elif (offset := message.offset()) >= owned.get(partition, math.inf):
                owned[partition] = offset + 1
                messages.append(message)
                moved.add(partition)
        return messages, moved

    def _commit_through_rebalances(self, batch: StepResult, partitions: set[Partition]) -> None:
        """A rebalance can pass while we keep our partitions, and that needs no restore."""
        for retries_left in range(_REBALANCE_RETRIES, -1, -1):
            batch.bring_up_to_date()
            if not retries_left:  # brokers that are always slow must not stop every commit
                batch.revise = None
            try:
                commit = partial(self.commit, self._producer, batch, partitions)
                return clients.within(self.commit_deadline, commit)
            except _Outdated:
                metrics.ABORTS.labels(self.name).inc()
                continue
            except KafkaException as error:
                metrics.ABORTS.labels(self.name).inc()
                if error.args[0].code() != KafkaError.ILLEGAL_GENERATION or not retries_left:
                    raise
            # An abort drops unsent records but not their sequence numbers, and the broker would
            # refuse this producer's next record for the gap.
            self._producer = self.new_producer()
            time.sleep(0.1)

    def commit(self, producer: Producer, batch: StepResult, partitions: set[Partition]) -> None:
        """Returns once all of the batch is committed. If it raises, all or none of it may be."""
        started, offsets = time.monotonic(), self._offsets(partitions, self._transactional_id)
        stamp = [(STAMP, pack_positions({p: self.owned[p] for p in partitions}, self.watch.ids))]
        # 1. Write the outputs, the state changes and the positions that go with them.
        producer.begin_transaction()
        try:
            produce(producer, batch, {self.settings.topic(name): stamp for name in LOGS})
            self._store_positions(producer, partitions, stamp)
            # 2. Add the offsets, even if none moved: the group's check of them is what stops a
            #    worker that has been replaced. Kafka skips that check for a consumer with no
            #    member id, which is what a timed-out one has, so make sure of ours.
            membership = self.consumer.consumer_group_metadata()
            if not self._in_group():
                raise KafkaException(KafkaError(KafkaError.UNKNOWN_MEMBER_ID))
            producer.send_offsets_to_transaction(offsets, membership, TRANSACTION_TIMEOUT)
            # 3. After a pause, take the batch back if the time has changed what it should say.
            if batch.revise and not producer.flush(TRANSACTION_TIMEOUT):
                paused = time.monotonic() - started > _PAUSE
                if paused and batch.bring_up_to_date():
                    producer.abort_transaction(TRANSACTION_TIMEOUT)
                    raise _Outdated
            # 4. Commit.
            producer.commit_transaction(TRANSACTION_TIMEOUT)
        except KafkaException:
            # Readers downstream wait until it ends. If this fails too, the next producer ends it.
            with suppress(KafkaException):
                producer.abort_transaction(_ABORT_WAIT)
            raise

    def _store_positions(self, producer: Producer, partitions: set[Partition], stamp: Any) -> None:
        stores: dict[Source, dict[Partition, int]] = defaultdict(dict)
        for partition, offset in self.owned.items():
            stores[self.store_of(partition)][partition] = offset
        # Workers with no state share one store, where each needs a key of its own.
        key = POSITION + (self._transactional_id.encode() if self.state is State.NONE else b"")
        for name, number in set(map(self.store_of, partitions)):
            value = pack_positions(stores[name, number], self.watch.ids)
            producer.produce(self.settings.topic(name), value, key, number, headers=stamp)


def produce(producer: Producer, batch: StepResult, stamps: Mapping[str, Any] = {}) -> None:
    """`stamps` has the headers for some topics' records."""
    for topic, value, key, partition, headers in batch.records:
        if headers := headers or stamps.get(topic):
            producer.produce(topic, value, key, partition, headers=headers)
        else:
            producer.produce(topic, value, key, partition)
