"""Compares an experiment's variants, with intervals that hold however often they are looked at.

Each variant's clicks or conversions for a visit are compared with the control's, as the log of
their ratio. Its variance is taken between clusters of readers. The error rate is shared out among
the comparisons.
"""

import math
from collections.abc import Mapping
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from streamrec.arrays import Array
from streamrec.bandit.experiments import CLICKS, CONVERSIONS, SECONDS, SHAPE, SLOTS, VISITS
from streamrec.catalog.history import Experiment
from streamrec.intervals import (
    jackknife,
    leave_one_out,
    lift_from_few_clicks,
    quantile,
    sequence_half_width,
)
from streamrec.times import format_time

METRICS = {"clicks": CLICKS, "conversions": CONVERSIONS}  # by which variants can be judged

_LEAST_CLUSTERS = 30  # fewer say too little about the variance
_EARLY_LOOKS = 20  # among which the error rate is shared while a variant has few clicks
_SMALLEST_DIFFERENCE = 0.02  # worth waiting for
_SPLIT_ERROR = 0.001


class Figures(Struct):
    asked_share: float
    visits: int
    impressions: int
    clicks: int
    ctr: Annotated[float | None, Meta(description="Clicks for a visit.")]
    seconds_per_visit: float | None
    conversions: int
    lift: Annotated[
        float | None, Meta(description="In the metric for a visit, over the control's.")
    ] = None
    low: float | None = None
    high: Annotated[float | None, Meta(description="Null if the control's rate may be 0.")] = None


class Result(Struct):
    placement: str
    started_at: str
    ended_at: str | None
    control: str
    variants: dict[str, Figures]
    winner: str | None
    more_visits: Annotated[int | None, Meta(description="About how many a verdict needs.")]
    split_is_off: bool
    verdict: str
    metric: str


def compare(
    experiment: Experiment, counts: Mapping[str, Array], level: float = 0.95, metric: str = "clicks"
) -> Result:
    """`counts` are by variant, as `Experiments.of` gives them. The first variant is the control."""
    total = sum(variant.share for variant in experiment.variants)
    shares = {variant.name: variant.share / total for variant in experiment.variants}
    counts = {name: counts.get(name, np.zeros(SHAPE)) for name in shares}
    figures = {name: _figures(shares[name], counts[name]) for name in shares}
    control, *rivals = shares
    rivals = [name for name in rivals if shares[name]]
    error, growth = (1 - level) / max(1, len(rivals)), {}
    for name in rivals:
        own, base = figures[name], figures[control]
        if own.visits and base.visits and (earned := getattr(base, metric)):
            own.lift = getattr(own, metric) / own.visits / (earned / base.visits) - 1
        sums = [(counts[side][VISITS], counts[side][METRICS[metric]]) for side in (name, control)]
        variance = _log_variance(*sums[0]) + _log_variance(*sums[1])
        if own.lift is not None and math.isfinite(variance):
            centre, half = math.log1p(own.lift), sequence_half_width(variance, error)
            own.low, own.high = math.expm1(centre - half), math.expm1(centre + half)
            growth[name] = _growth(variance, error, max(abs(centre), _SMALLEST_DIFFERENCE))
        elif all(np.count_nonzero(visits) >= _LEAST_CLUSTERS for visits, _ in sums):
            z = quantile(1 - error / _EARLY_LOOKS)
            own.low, own.high = lift_from_few_clicks(sums[0], sums[1], z)

    visits = sum(each.visits for each in figures.values())
    off = [name for name in shares if _share_is_off(name, shares[name], counts)]
    winner = None if off else _winner(control, {name: figures[name] for name in rivals})
    more = None
    undecided = [name for name in rivals if not _has_lost(figures[name])]
    if not winner and not off and undecided and growth.keys() >= set(undecided):
        more = int(float(f"{visits * (max(growth[name] for name in undecided) - 1):.2g}"))
    if off:
        got, asked = figures[off[0]].visits / visits, shares[off[0]]
        verdict = (
            f"“{off[0]}” has {got:.0%} of the visits, and should have {asked:.0%}. Look for a "
            "cache or a shared reader id before you trust this experiment."
        )
    else:
        verdict = _verdict(control, figures, winner, more, metric)
    start, end = format_time(experiment.start), experiment.end and format_time(experiment.end)
    summary = winner, more, bool(off), verdict, metric
    return Result(experiment.placement, start, end or None, control, figures, *summary)


def _figures(share: float, counts: Array) -> Figures:
    visits, slots, clicks, seconds = counts[[VISITS, SLOTS, CLICKS, SECONDS]].sum(axis=1).tolist()
    ctr, reading = (clicks / visits, seconds / visits) if visits else (None, None)
    return Figures(
        share, int(visits), int(slots), int(clicks), ctr, reading, int(counts[CONVERSIONS].sum())
    )


def _log_variance(visits: Array, clicks: Array) -> float:
    """Of the log of the clicks for a visit. It is never taken for less than the clicks' own."""
    if min(np.count_nonzero(clicks), np.count_nonzero(visits)) < _LEAST_CLUSTERS:
        return math.inf
    rate = clicks.sum() / visits.sum()
    between_readers = jackknife(leave_one_out(visits, clicks)) / rate**2
    return float(max(between_readers, (1 - min(rate, 0.5)) / clicks.sum()))


def _growth(variance: float, error: float, difference: float) -> float:
    """How many times as much traffic would show this difference, if new readers bring it."""
    factor = 1.0
    while sequence_half_width(variance / factor, error) > difference:
        factor *= 1.05
    return factor


def _share_is_off(name: str, asked: float, counts: Mapping[str, Array]) -> bool:
    own, everyone = counts[name][VISITS], np.sum([each[VISITS] for each in counts.values()], axis=0)
    if np.count_nonzero(everyone) < _LEAST_CLUSTERS or not 0 < asked < 1:
        return False
    variance = max(jackknife(leave_one_out(everyone, own)), asked * (1 - asked) / everyone.sum())
    return bool(
        abs(own.sum() / everyone.sum() - asked) > sequence_half_width(variance, _SPLIT_ERROR)
    )


def _winner(control: str, rivals: Mapping[str, Figures]) -> str | None:
    """The best of those that beat the control, or the control if it beats them all."""
    if ahead := {name: each.low for name, each in rivals.items() if each.low and each.low > 0}:
        return max(ahead, key=ahead.__getitem__)
    return control if rivals and all(map(_has_lost, rivals.values())) else None


def _has_lost(rival: Figures) -> bool:
    return rival.high is not None and rival.high < 0


def _verdict(
    control: str, figures: dict[str, Figures], winner: str | None, more: int | None, metric: str
) -> str:
    if winner == control:
        return f"“{control}” wins: every other variant earns fewer {metric} for a visit."
    if winner:
        own, what = figures[winner], f"more {metric} for a visit than “{control}”"
        if own.high is None:
            return f"“{winner}” wins, with at least {own.low:.1%} {what}."
        bounds = f"between {own.low:.1%} and {own.high:.1%}"
        return f"“{winner}” wins, with {own.lift:.1%} {what} ({bounds})."
    lost = "".join(f"“{name}” has lost. " for name, each in figures.items() if _has_lost(each))
    if more is None:
        return f"{lost}It is too early to tell which wins: that takes more readers and {metric}."
    if not more:
        return f"{lost}No variant is clearly ahead, and any difference is small."
    return (
        f"{lost}There is no winner yet. At the difference so far, that takes about {more:,} more "
        "visits."
    )
