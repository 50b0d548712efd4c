"""The learner role: `outcomes` in, `bandit-state` out.

`outcomes` has one partition, so the group gives it to one learner and any other is a standby.
"""

import logging
from collections import Counter
from typing import Any

from streamrec.bandit.learner import Learner
from streamrec.bandit.snapshot import Snapshot
from streamrec.kafka.follower import Source
from streamrec.kafka.strays import read_or_skip
from streamrec.nrms.model import load_model
from streamrec.ranking.warmup import warm_up
from streamrec.service import metrics
from streamrec.service.agreement import Agreement
from streamrec.service.loop import StepResult, TransactionalWorker
from streamrec.service.positions import Partition, State
from streamrec.service.restore import Copy
from streamrec.state.labels import CAUSES, POLICIES
from streamrec.state.outcomes import unpack_outcomes

log = logging.getLogger(__name__)


class LearnerWorker(TransactionalWorker):
    name = "learner"
    batch_size = 256
    tick_every = 2.0  # an idle learner still writes the shared state, whose age rankers report
    state = State.REBUILDABLE
    learner: Learner | None = None

    def run(self) -> None:
        metrics.start_at_zero(metrics.IMPRESSIONS, POLICIES)
        metrics.start_at_zero(metrics.CLICKS, POLICIES)
        metrics.start_at_zero(metrics.UNLEARNED, ["impression", "click"], CAUSES)
        metrics.start_at_zero(metrics.HEADLINE_OUTCOMES, ["impression", "click"])
        metrics.start_at_zero(metrics.UNLEARNED, ["visit", "conversion"], ["duplicate"])
        self._agreement = Agreement(self.settings)
        warm_up(self.settings, load_model(None))
        super().run()

    def gather(self) -> list[Any]:
        return self.consumer.consume(self.batch_size, self.settings.learn_interval)

    def store_of(self, partition: Partition) -> Source:
        return "bandit-state", 0

    def new_state(self, partition: Partition) -> Copy:
        self._stored = Snapshot()
        return Copy(self._stored.apply)

    def take(self, partitions: list[Partition]) -> None:
        if partitions:
            stored, self._stored = self._stored, Snapshot()
            self.learner = Learner(self.settings, stored)
            log.info("learner took over, with %d clicks learned so far", stored.shared.clicks)

    def release(self, partitions: list[Partition]) -> None:
        if partitions:
            self.learner = None
            metrics.HELD.labels("arm").set(0)

    def step(self, messages: list[Any], now: float) -> StepResult:
        if not (learner := self.learner):
            return StepResult()
        before = _totals(learner)
        outcomes = learner.read(
            (
                (read_or_skip(self.settings, m, unpack_outcomes) or [], m.timestamp()[1] / 1000)
                for m in messages
            ),
            now,
        )
        topic = self.settings.topic("bandit-state")
        records = [(topic, value, key, 0, None) for key, value in learner.step(outcomes, now)]

        def count() -> None:
            self._agreement.check(learner.shared.rankers, now)
            for metric, number in (_totals(learner) - before).items():
                metric.inc(number)
            metrics.HELD.labels("arm").set(len(learner.counters.row_of))

        return StepResult(list(records), count)


def _totals(learner: Learner) -> Counter[Any]:
    shared, totals = learner.shared, Counter[Any]()
    for kind, number in learner.trials.counted.items():
        totals[metrics.HEADLINE_OUTCOMES.labels(kind)] = number
    totals[metrics.CONVERSIONS], totals[metrics.CREDITED_CONVERSIONS] = shared.conversions
    for policy, (impressions, clicks) in shared.policies.items():
        totals[metrics.IMPRESSIONS.labels(policy)] = impressions
        totals[metrics.CLICKS.labels(policy)] = clicks
    for kind, causes in shared.unlearned.items():
        for cause, number in causes.items():
            totals[metrics.UNLEARNED.labels(kind, cause)] = number
    return totals
