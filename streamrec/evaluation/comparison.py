"""Measures policies on a log, and sums their impressions up with confidence intervals."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streamrec.arrays import Array, grown
from streamrec.datasets.records import Log, LoggedVisit
from streamrec.errors import UserError
from streamrec.evaluation.metrics import METRICS, measure
from streamrec.evaluation.playback import POLICIES, Scored
from streamrec.intervals import Mean, mean_by_reader, number_readers, summary
from streamrec.nrms.model import DESCRIPTION
from streamrec.times import format_time, parse_time


@dataclass(frozen=True)
class Evaluation:
    """Every impression that can be measured, in time order. Those from `score_from` are scored."""

    policies: Sequence[str]
    times: Array  # (n,)
    readers: Array  # (n,): a number for each reader
    values: Array  # (n, policies, METRICS)
    score_from: float

    @property
    def scored(self) -> Array:
        return self.times >= self.score_from

    def estimate(self, policy: str, metric: str, minus: str | None = None) -> Mean:
        """A policy's mean, or with `minus` its lead over that policy on the same impressions."""
        values = self.values[self.scored, :, list(METRICS).index(metric)]
        own = values[:, self.policies.index(policy)]
        if minus:
            own = own - values[:, self.policies.index(minus)]
        return mean_by_reader(own, self.readers[self.scored], -1.0 if minus else 0.0)

    def table(self) -> dict[str, dict[str, Mean]]:
        """By policy, then metric."""
        return {p: {metric: self.estimate(p, metric) for metric in METRICS} for p in self.policies}

    def summary(self) -> dict[str, Any]:
        """The result as `evaluate --json` gives it."""
        readers = self.readers[self.scored]
        return {"impressions": len(readers), **summary(self.table(), readers)}


def is_measurable(visit: LoggedVisit) -> bool:
    """Whether any order of its candidates is better than another."""
    return 0 < len(visit.clicked) < len(visit.candidates)


def check_scorable(log: Log, score_from: float) -> None:
    """Raise UserError, with the cause, if no impression would be scored."""
    if not log.visits:
        raise UserError("nothing to score: the log has reads, and no impressions")
    if (last := log.visits[-1].time) < score_from:
        raise UserError(
            f"nothing to score: the log runs from {format_time(log.visits[0].time)} to "
            f"{format_time(last)}, and --score-from is {format_time(score_from)}"
        )
    later = [visit for visit in log.visits if visit.time >= score_from]
    if not any(map(is_measurable, later)):
        raise UserError(
            f"nothing to score: none of the {len(later):,} impressions from "
            f"{format_time(later[0].time)} on has both a clicked and an unclicked article"
        )


def training_period(folder: Path | None) -> tuple[float, float]:
    """The times of the first and last visits that a model learned from; empty if it is unknown."""
    if folder:
        record = json.loads((folder / DESCRIPTION).read_text(encoding="utf-8-sig"))["training"]
        with suppress(KeyError, TypeError, ValueError):  # the record is free in form
            return parse_time(record["first_visit"]), parse_time(record["last_visit"])
    return math.inf, -math.inf


def measure_all(
    impressions: Iterable[Scored],
    score_from: float,
    policies: Sequence[str] = POLICIES,
    advance: Callable[[int], None] = lambda _: None,
) -> Evaluation:
    """Measure each impression. `policies` names the rows of its scores."""
    times, user_ids = list[float](), []
    values = np.zeros((0, len(policies), len(METRICS)))
    for visit, scores, clicked, _, _ in impressions:
        advance(1)
        if is_measurable(visit):
            values = grown(values, len(times) + 1)
            values[len(times)] = measure(scores, clicked)
            times.append(visit.time)
            user_ids.append(visit.user_id)
    readers = number_readers(user_ids)
    return Evaluation(policies, np.array(times), readers, values[: len(times)], score_from)
