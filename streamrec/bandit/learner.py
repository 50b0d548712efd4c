"""The learner's step: folds outcomes into the bandit, and says which stored records changed."""

from collections.abc import Iterable, Iterator

import numpy as np

from streamrec.arrays import Array, distinct
from streamrec.bandit import counters, network, visibility
from streamrec.bandit.features import LINUCB_AT, NETWORK_AT, OWN, RIDGE
from streamrec.bandit.ledger import Sheet
from streamrec.bandit.linucb import Sums
from streamrec.bandit.rows import ROW_BYTES, current_rows, unpack_rows
from streamrec.bandit.shared import HALF_LIFE, SHARED, SharedSums
from streamrec.bandit.snapshot import (
    NETWORK_KEY,
    SHARED_KEY,
    Snapshot,
    counters_key,
    pack_network,
    pack_sums,
    sums_key,
)
from streamrec.bandit.training_batch import SlotBatch, TrainingBatch
from streamrec.settings import MINUTE, Settings, time_zone
from streamrec.state.codec import Record, pack
from streamrec.state.outcomes import Choice, Clicked, Converted, Outcome, Served

KEPT_MODELS = 3  # a rollback to any of the latest finds its sums
_GONE_AFTER = 30.0  # a ranker that has been silent for this long
_FADE_EVERY = 10 * MINUTE  # each time, rankers solve every article afresh


class Learner:
    """The only writer of the bandit's state. It takes `stored` over."""

    def __init__(self, settings: Settings, stored: Snapshot | None = None) -> None:
        stored = stored or Snapshot()
        self.settings = settings
        self.shared, self.reads, self.experiments = stored.shared, stored.reads, stored.experiments
        self.network, self._network_steps = stored.network, stored.network_steps
        self.counters, self.trials = stored.counters, stored.trials
        self.goals, self.ledger, self._sheet = stored.goals, stored.ledger, Sheet()
        self.models: dict[str, Sums] = {}
        self._traffic = np.frombuffer(self.shared.traffic)[None].copy()
        for model, shared in self.shared.models.items():
            sums = self.models[model] = self._new_sums()
            sums.totals += np.frombuffer(shared.totals).reshape(sums.totals.shape)
            rows = sums.articles.rows(ids := list(stored.sums.get(model, ())))
            sums.articles.values[rows] = stored.article_sums(model, ids)
        self._changes: dict[bytes, bytes | None] = {}

    def _new_sums(self) -> Sums:
        return Sums(OWN, SHARED, RIDGE / self.shared.rate)

    def _was_shown(self, model: str, article_id: str) -> bool:
        return model in self.models and article_id in self.models[model].articles.row_of

    def step(self, outcomes: Iterable[Outcome], now: float) -> list[Record]:
        """Learn, and return the records to publish, with the shared state last."""
        batch = TrainingBatch(self.shared, self._was_shown, self.settings.reward, self.trials)
        for outcome in outcomes:
            batch.add(outcome)
            self.experiments.add(outcome)
            self._sheet.add(outcome)
            if isinstance(outcome, Clicked | Converted):
                self.goals.add(outcome, self.counters)
        sheet, self._sheet, settings = self._sheet, Sheet(), self.settings
        self._changes.update(
            self.goals.take_records(settings.article_retention, settings.max_articles)
        )
        self._changes.update(self.experiments.take_records())
        self._changes.update(self.trials.take_records(now))
        for batches, clicked in ((batch.showings, False), (batch.clicks, True)):
            for model, slots in batches.items():
                self._learn(model, slots, clicked)
        if batch.last_click:
            self.shared.clicked_at = max(self.shared.clicked_at, batch.last_click)
            self.shared.overdue = 0.0
        if batch.choices:
            self._train(batch.choices)
        if batch.reads:
            self._changes.update(self.reads.add(batch.reads))
            self._changes.update(self.reads.retire())
        self._retire()
        return self.ledger.write(sheet, now, time_zone(settings.timezone)) + self._publish(now)

    def read(self, records: Iterable[tuple[list[Outcome], float]], now: float) -> Iterator[Outcome]:
        """The outcomes in these records, each given with when it was written. Counts the delays."""
        self.shared.behind = 0.0
        for outcomes, written_at in records:
            self.shared.behind = max(0.0, now - written_at)
            for outcome in outcomes:
                if type(outcome) is Served:  # its answer was written along with it
                    self._sheet.add_delay(outcome.visit, written_at)
                yield outcome

    def _learn(self, model: str, batch: SlotBatch, clicked: bool) -> None:
        shared, ids, (slot_exposure, x, z) = self.shared, batch.article_ids, unpack_rows(batch.rows)
        sizes, *of_slates = np.array(batch.slates).T
        # A click fades from its showing's time, so a click rate does not depend on the delay.
        times, visibilities, audiences, earned = np.repeat(of_slates, sizes.astype(int), axis=1)
        self._fade(float(times.max()))
        if model not in self.models:
            start, nothing = shared.start(model), bytes(8 * SHARED * (SHARED + 1))
            shared.models[model] = SharedSums(nothing, nothing, start.tobytes(), 0.0)
            self.models[model] = self._new_sums()
        shared.models[model].used_at = max(shared.models[model].used_at, float(times.max()))

        exposure, zeros = slot_exposure * visibilities, np.zeros(len(ids))
        fading = np.exp2((times - shared.faded_to) / HALF_LIFE)
        if clicked:
            weights, rewards = zeros, fading * earned
        else:
            shared.overdue += float(exposure.sum()) * counters.site_rate(self._site())
            # The network's factor is part of the weight, so LinUCB learns what the network lacks.
            weights, rewards = fading * exposure * np.exp(z[:, NETWORK_AT]), zeros
        sums = self.models[model]
        for article_id in sums.update(ids, x, z, weights, rewards):
            row = sums.articles.values[sums.articles.row_of[article_id]]
            self._changes[sums_key(model, article_id)] = pack_sums(row, shared.faded_to)

        kind = counters.CLICKS if clicked else counters.EXPOSURE
        self._count(ids, times, kind, earned if clicked else exposure)
        for audience, number in batch.audiences.items():
            its = audiences == number
            amounts = (earned if clicked else slot_exposure)[its]
            visibility.count(shared.audiences, audience, times[its], kind, amounts)

    def _fade(self, time: float) -> None:
        """Keep the sums' time near the outcomes', so that old evidence weighs ever less."""
        shared = self.shared
        if time - shared.faded_to >= _FADE_EVERY:
            for sums in self.models.values():
                sums.fade(2 ** ((shared.faded_to - time) / HALF_LIFE))
            shared.faded_to = time

    def _count(self, article_ids: list[str], times: Array, kind: int, amounts: Array) -> None:
        rows = self.counters.rows(article_ids)
        counters.add(self.counters.values, rows, times, kind, amounts)
        counters.add(self._traffic, np.zeros_like(rows), times, kind, amounts)
        for row in distinct(rows).tolist():
            key = counters_key(self.counters.id_of[row])
            self._changes[key] = pack(self.counters.values[row].data)

    def _site(self) -> Array:
        return counters.at(self._traffic, self._traffic[0, 0])

    def _train(self, choices: list[Choice]) -> None:
        rows = [current_rows(choice.rows, choice.columns) for choice in choices]
        exposure, _, z = unpack_rows(b"".join(rows))
        offsets = (np.log(exposure) + z[:, LINUCB_AT]).astype(np.float32)
        z[:, [NETWORK_AT, LINUCB_AT]] = 0
        ends = np.cumsum([len(part) // ROW_BYTES for part in rows])
        network.train(self.network, self._network_steps, z.astype(np.float32), offsets, ends)
        self._network_steps += len(rows)
        self._changes[NETWORK_KEY] = pack_network(self.network, self._network_steps)

    def _retire(self) -> None:
        """Forget idle articles, by the outcomes' own time so that an outage retires nothing."""
        settings = self.settings
        horizon = self._traffic[0, 0] - settings.article_life - settings.attribution_window
        for article_id in self.counters.idle(horizon, settings.max_articles):
            self.counters.remove(article_id)
            self._changes[counters_key(article_id)] = None
            for model, sums in self.models.items():
                if article_id in sums.articles.row_of:
                    sums.retire(article_id)
                    self._changes[sums_key(model, article_id)] = None
        by_use = sorted(self.models, key=lambda model: self.shared.models[model].used_at)
        for model in by_use[:-KEPT_MODELS]:
            del self.shared.models[model]
            for article_id in self.models.pop(model).articles.row_of:
                self._changes[sums_key(model, article_id)] = None

    def _publish(self, now: float) -> list[Record]:
        shared = self.shared
        shared.version += bool(self._changes)
        shared.time, shared.traffic = now, self._traffic.tobytes()
        shared.rankers = {n: r for n, r in shared.rankers.items() if now - r.time < _GONE_AFTER}
        shared.rate = counters.prior_rate(self._site())
        for model, sums in self.models.items():
            sums.set_ridge(RIDGE / shared.rate)
            shared.models[model].totals = sums.totals.tobytes()
            shared.models[model].evidence = sums.evidence().tobytes()
        changes, self._changes = self._changes, {}
        return [*changes.items(), (SHARED_KEY, pack(shared))]
