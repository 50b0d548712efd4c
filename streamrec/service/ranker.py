"""The ranker role: `reader-events` in; recommendations, `reader-state` and `outcomes` out."""

import logging
import threading
import time
from collections import Counter
from typing import Any

from streamrec.events import Visit
from streamrec.kafka import clients, follower
from streamrec.kafka.strays import read_or_skip
from streamrec.nrms.model import Model
from streamrec.ranking.deadlines import mark_stale
from streamrec.ranking.intake import answer_partition, partition_of
from streamrec.ranking.ranker import Effects, Ranker
from streamrec.ranking.warmup import warm_up
from streamrec.readers.partition import Readers
from streamrec.service import metrics, standby
from streamrec.service.agreement import Agreement
from streamrec.service.loop import Output, StepResult, TransactionalWorker
from streamrec.service.pacing import Load
from streamrec.service.positions import Partition, Position, State
from streamrec.service.provisioning import Layout
from streamrec.service.restore import Copy, RestoreProgress
from streamrec.settings import Settings
from streamrec.state import messages as wire
from streamrec.state.codec import pack, pack_list
from streamrec.state.labels import BANDITS, HOLDOUTS, REASONS

log = logging.getLogger(__name__)

_OUTCOME_RECORD_BYTES = 128_000


class RankerWorker(TransactionalWorker):
    name = "ranker"
    batch_size = 48
    state = State.FINAL

    def __init__(
        self, settings: Settings, layout: Layout, stop: threading.Event, model: Model
    ) -> None:
        super().__init__(settings, layout, stop)
        self.ranker = Ranker(settings, model)
        self._follower: follower.Follower | None = None
        self._standby = standby.Standby(settings)
        self._restoring: dict[int, Readers] = {}
        self._agreement = Agreement(settings)
        self._measured_at = 0.0
        self._pool_was_full = False
        metrics.MODEL.labels(self.name, model.id).set(1)
        policies = [
            BANDITS[settings.bandit],
            *[HOLDOUTS[settings.holdout_policy]] * bool(settings.holdout),
        ]
        metrics.start_at_zero(metrics.RECOMMENDATIONS, policies, ["true", "false"])
        metrics.start_at_zero(metrics.SLOTS, REASONS)
        metrics.start_at_zero(metrics.EVICTED, ["reader", "slate", "early"], ["age", "limit"])

    def run(self) -> None:
        warm_up(self.settings, self.ranker.indexer.model)
        try:
            super().run()
        finally:
            self._standby.follower.close()
            if self._follower:
                self._follower.close()

    def forget(self, deleted: set[str]) -> None:
        if deleted & {*map(self.settings.topic, ("reader-state", "reader-events"))}:
            self._standby.hold(())
        if self._follower and deleted & {*map(self.settings.topic, ("catalog", "bandit-state"))}:
            self._follower.close()
            self.ranker, self._follower = Ranker(self.settings, self.ranker.indexer.model), None

    def session(self) -> None:
        # The catalog and the bandit are only read here, so they outlive a failed session.
        ranker = self.ranker
        sinks = {("catalog", 0): ranker.catalog.apply, ("bandit-state", 0): ranker.snapshot.apply}
        self._follower = self._follower or follower.Follower(self.settings, sinks)
        self._follower.catch_up(self.stop, RestoreProgress(self.name, self.beat))
        self._wait_for_vectors(self._follower)
        self._serving_since, self._agreement.name = time.time(), self._transactional_id
        super().session()

    def before_joining(self) -> None:
        """While others answer, load the readers, so that none of them waits for this ranker."""
        others = self.ranker.snapshot.shared.rankers.keys() - {self._agreement.name}
        if self._follower and 0 < len(others) < standby.MOST_RANKERS:
            self._standby.hold(range(self.layout.partitions))
            self._standby.follower.catch_up(self.stop, RestoreProgress(self.name, self.beat))
            self._follower.catch_up(self.stop)

    def _wait_for_vectors(self, catalog: follower.Follower) -> None:
        """In a rollout, leave the readers to the old rankers until this model has caught up."""
        model, group = self.ranker.catalog.model, self.settings.topic_prefix + self.name
        while missing := self.ranker.catalog.awaiting_model():
            if group not in clients.busy_groups(clients.admin(self.settings)):
                log.warning("no other ranker is up: %d articles are ranked without text", missing)
                return
            log.info(
                "ranker waits for an articles role on model %s: %d titles left", model, missing
            )
            self.beat()
            until = time.monotonic() + 1
            while time.monotonic() < until:
                catalog.poll(0.1)
                if self.stop.is_set():
                    raise clients.Stopped

    def store_of(self, partition: Partition) -> follower.Source:
        return standby.store(partition[1])

    def new_state(self, partition: Partition) -> Copy:
        self._restoring[partition[1]], copy = self._standby.release(partition[1])
        return copy

    def handed_over(self, partition: Partition, position: Position, end: int) -> None:
        table = self.ranker.partitions[partition[1]]
        self._standby.adopt(partition[1], table, Copy(table.load, end, {partition: position}))

    def take(self, partitions: list[Partition]) -> None:
        if tables := {number: self._restoring.pop(number) for _, number in partitions}:
            self.ranker.partitions.update(tables)
            readers = sum(len(table.readers) for table in tables.values())
            log.info("ranker took partitions %s with %d readers", sorted(tables), readers)

    def release(self, partitions: list[Partition]) -> None:
        if self.stop.is_set():  # to free the readers would only delay leaving the group
            return
        for _, number in partitions:
            self.ranker.partitions.pop(number, None)
            self._restoring.pop(number, None)

    def between_batches(self) -> None:
        assert self._follower
        self._follower.poll()
        self._standby.follower.poll()
        now, newcomers = time.time(), self.ranker.catalog.newcomers
        while newcomers:
            if (arrival := newcomers.pop()) >= self._serving_since:
                metrics.PUBLISH_SECONDS.observe(max(0, now - arrival))
        if now - self._measured_at >= 0.5:
            self._measured_at = now
            self._stand_by()
            self._measure(now)
            self._agreement.check(self.ranker.snapshot.shared.rankers, now)

    def _stand_by(self) -> None:
        own, count = self.ranker.partitions.keys(), self.layout.partitions
        if own and not self._restoring:
            among_few = len(own) >= count // standby.MOST_RANKERS
            self._standby.hold(range(count) - own if among_few else ())

    def step(self, messages: list[Any], now: float) -> StepResult:
        arrivals = []
        for message in messages:
            partition = message.partition()
            for arrival in read_or_skip(self.settings, message, wire.unpack_arrivals) or ():
                # `erase` leaves its time to the broker, whose clock stamped the other events too.
                arrival.time = arrival.time or message.timestamp()[1] / 1000
                arrivals.append((partition, arrival))
        effects = self.ranker.step(arrivals, now)
        effects.outcomes += map(pack, self._agreement.tell(now))

        def revise(now: float) -> list[Output] | None:
            late = mark_stale(effects, self.ranker.partitions, now)
            return records(self.settings, effects, self.layout) if late else None

        batch = StepResult(
            records(self.settings, effects, self.layout), lambda: count(effects), revise
        )
        if effects.answers:
            visits = any(type(arrival.event) is Visit for _, arrival in arrivals)
            batch.load = Load.VISITS if visits else Load.UNAWAITED
        return batch

    def _measure(self, now: float) -> None:
        ranker, tables = self.ranker, self.ranker.partitions.values()
        live = len(rows := ranker.catalog.live_rows(now))
        metrics.HEADLINE_TESTS.set(ranker.catalog.facts["tested"][rows].sum())
        pool = min(live, self.settings.pool_size)
        if live > pool and not self._pool_was_full:
            log.warning(
                "%d articles are live; --pool-size keeps %d of those that pass a filter", live, pool
            )
        self._pool_was_full = live > pool
        metrics.LIVE_ARTICLES.set(live)
        metrics.POOL_ARTICLES.set(pool)
        for kind, held in (
            ("reader", sum(len(table.readers) + len(table.dormant) for table in tables)),
            ("slate", sum(len(slates) for table in tables for slates in table.open.values())),
            ("early", sum(len(table.early) + len(table.held) for table in tables)),
            ("erasure", sum(len(table.erasures) for table in tables)),
            ("standby", sum(len(table.readers) for table, _ in self._standby.held.values())),
            ("article", len(ranker.catalog.entries)),
        ):
            metrics.HELD.labels(kind).set(held)
        # Functions, so that the ages grow even while this loop is waiting for Kafka.
        encoded_at = ranker.catalog.heartbeats.get(ranker.catalog.model) or self.started_at
        learned_at = ranker.snapshot.shared.time or self.started_at
        metrics.CATALOG_AGE.set_function(lambda: time.time() - encoded_at)
        metrics.BANDIT_AGE.set_function(lambda: time.time() - learned_at)


def records(settings: Settings, effects: Effects, layout: Layout) -> list[Output]:
    """The Kafka records for one step's effects."""
    topic = settings.topic("recommendations")
    counts = (partitions := layout.partitions), layout.answer_partitions or partitions
    result: list[Output] = [
        (topic, a.value, a.key, answer_partition(a.key, *counts), a.cause.headers)
        for a in effects.answers
    ]
    topic = settings.topic("reader-state")
    for partition, changes in effects.state.items():
        result += [(topic, value, key, partition, None) for key, value in changes.items()]
    for message in effects.messages:
        partition = partition_of(getattr(message.event, "user_id", ""), partitions)
        result.append((settings.topic("reader-events"), pack([message]), None, partition, None))
    topic, start, size = settings.topic("outcomes"), 0, 0
    for end, outcome in enumerate(effects.outcomes[:-1], 1):
        if (size := size + len(outcome)) > _OUTCOME_RECORD_BYTES:
            result.append((topic, pack_list(effects.outcomes[start:end]), None, 0, None))
            start, size = end, 0
    # Even an empty one, since this topic gives all rankers' transactions an order.
    return [*result, (topic, pack_list(effects.outcomes[start:]), None, 0, None)]


def count(effects: Effects) -> None:
    """Add a committed step to the metrics."""
    now, answers = time.time(), effects.answers
    for (policy, stale), number in Counter((a.policy, a.stale) for a in answers).items():
        metrics.RECOMMENDATIONS.labels(policy, str(stale).lower()).inc(number)
    metrics.ANSWER_SECONDS.observe_all([now - answer.cause.time for answer in answers])
    metrics.SHORT_SLATES.inc(sum(answer.short for answer in answers))
    reasons = b"".join([answer.reasons for answer in answers])
    for code, reason in enumerate(REASONS):
        metrics.SLOTS.labels(reason).inc(reasons.count(code))
    for labels, number in effects.evicted.items():
        metrics.EVICTED.labels(*labels).inc(number)
