"""Counting an experiment's variants, and how far its verdicts can be trusted."""

import numpy as np
import pytest

from streamrec.bandit.experiments import CLICKS, CLUSTERS, SECONDS, SHAPE, VISITS
from streamrec.catalog.history import Experiment
from streamrec.catalog.placements import Variant
from streamrec.evaluation.variants import compare
from streamrec.events import Click, Visit
from tests.support.desk import Desk

READERS, DAYS = 1500, 30


def daily_results(seed, gains=(1, 1), shares=None):
    """Readers differ widely in how often they come and click, and they come back."""
    rng, names = np.random.default_rng(seed), "abc"[: len(gains)]
    variants = [Variant(name=name, share=1 / len(names)) for name in names]
    activity, eagerness = rng.lognormal(0, 1, READERS), rng.beta(1, 5, READERS)
    arm, cluster = rng.choice(len(names), READERS, p=shares), rng.integers(CLUSTERS, size=READERS)
    counts = np.zeros((len(names), *SHAPE))
    for _ in range(DAYS):
        visits = rng.poisson(0.3 * activity)
        np.add.at(counts[:, VISITS], (arm, cluster), visits)
        np.add.at(
            counts[:, CLICKS], (arm, cluster), rng.poisson(visits * eagerness * np.take(gains, arm))
        )
        yield compare(Experiment("home", variants, 0, None), dict(zip(names, counts, strict=True)))


@pytest.mark.slow
@pytest.mark.parametrize("gains", [(1, 1), (1, 1, 1)])
def test_identical_variants_seldom_give_a_winner_or_a_warning_on_any_day(gains):
    runs = [list(daily_results(seed, gains)) for seed in range(300)]
    assert np.mean([any(day.winner for day in run) for run in runs]) <= 0.05
    assert np.mean([any(day.split_is_off for day in run) for run in runs]) <= 0.01


@pytest.mark.parametrize(("gains", "winner"), [((1, 1.6), "b"), ((1.6, 1), "a")])
def test_a_real_difference_is_found_and_its_interval_holds_it(gains, winner):
    *_, last = daily_results(1, gains)
    assert last.winner == winner and f"“{winner}” wins" in last.verdict
    assert last.variants["b"].low < gains[1] / gains[0] - 1 < last.variants["b"].high


def test_the_traffic_that_is_asked_for_would_bring_a_verdict():
    rng, variants = np.random.default_rng(0), [Variant(name=name, share=0.5) for name in "ab"]

    def result(visits):
        counts = np.zeros((2, *SHAPE))
        counts[:, VISITS], counts[:, CLICKS] = visits, [[0.2 * visits], [0.22 * visits]]
        counts[:, CLICKS] += rng.permutation([-0.1, 0.1] * (CLUSTERS // 2))
        return compare(Experiment("home", variants, 0, None), dict(zip("ab", counts, strict=True)))

    more = result(10).more_visits / (2 * CLUSTERS)
    assert (result(10 + 0.8 * more).winner, result(10 + 1.1 * more).winner) == (None, "b")


def few_clicks(*clicks, visits=400):
    """Each variant has the same visits, and these clicks spread evenly over the clusters."""
    names, counts = "abc"[: len(clicks)], np.zeros((len(clicks), *SHAPE))
    counts[:, VISITS] = visits
    counts[:, CLICKS] = [np.bincount(np.arange(n) % CLUSTERS, minlength=CLUSTERS) for n in clicks]
    variants = [Variant(name=name, share=1 / len(names)) for name in names]
    return compare(Experiment("home", variants, 0, None), dict(zip(names, counts, strict=True)))


@pytest.mark.parametrize(
    ("clicks", "winner", "verdict"),
    [
        ((5120, 0), "a", "“a” wins"),
        ((5120, 29), "a", "“a” wins"),
        ((0, 5120), "b", "“b” wins, with at least"),
        ((20, 5120), "b", "“b” wins"),
        ((28, 0), "a", "“a” wins"),
        ((5120, 5120, 0), None, "“c” has lost. There is no winner yet"),
        ((5, 0), None, "too early"),
        ((0, 0), None, "too early"),
    ],
)
def test_a_variant_with_few_clicks_has_lost_once_the_other_has_many(clicks, winner, verdict):
    result = few_clicks(*clicks)
    assert result.winner == winner and verdict in result.verdict


def test_identical_variants_with_few_clicks_seldom_give_a_winner():
    runs = (daily_results(seed, (0.03, 0.03)) for seed in range(40))
    assert sum(any(day.winner for day in run) for run in runs) <= 2


def test_a_wrong_split_gets_a_warning_and_no_winner():
    *_, last = daily_results(2, (1, 1.6), shares=(0.7, 0.3))
    assert last.split_is_off and last.winner is None and "should have 50%" in last.verdict


def test_the_learner_counts_each_variant_through_a_restore_and_keeps_two_experiments():
    desk = Desk(3)
    for names in ("xy", "yz", "ab"):
        desk.now += 1
        desk.place("home", variants=[{"name": name, "share": 0.5} for name in names])
        answers = desk.send(*(Visit(names, f"u{n}", placement="home") for n in range(40)))
    desk.restore()
    desk.send(*(Click("a0", a.user_id, "ab", dwell_ms=2000) for a in answers if a.variant == "b"))
    desk.visit("previewer", placement="home", learn=False)
    experiments, experiment = (
        desk.ranker.snapshot.experiments,
        desk.ranker.catalog.placements.experiment("home"),
    )
    counts = experiments.of("home", experiment.version)
    in_b = sum(answer.variant == "b" for answer in answers)
    assert counts["b"][[VISITS, CLICKS, SECONDS]].sum(axis=1).tolist() == [in_b, in_b, 2 * in_b]
    assert counts["a"][[VISITS, CLICKS]].sum(axis=1).tolist() == [40 - in_b, 0]
    assert sorted(variant for _, _, variant in experiments.counts) == [*"abyz"]
    assert "too early" in compare(experiment, counts).verdict
