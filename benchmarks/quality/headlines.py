"""Plays real headline tests in order, with each headline's real click rate as the truth.

python -m benchmarks.quality.headlines TESTS.csv --score-from 201420 --showings 2000

The file has test_id, week, headline, impressions and clicks. Feedback comes in 50 turns. The two
peers are tuned on the weeks before --score-from, and streamrec keeps its defaults.
"""

import argparse
import csv
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.quality.vectors import MODEL, encode
from streamrec.arrays import Array
from streamrec.bandit.trials import Trials
from streamrec.evaluation.headline_results import gain_of
from streamrec.readers.assignments import ASSIGNMENT, MOST_ARMS, WHOLE
from streamrec.state.outcomes import Offered, Slots, Tested, VisitRecord

TURNS = 50
_VISIT = VisitRecord(0.0, None, "", None, None, True, 0, 0)


class Test(NamedTuple):
    name: str
    week: int
    titles: list[str]
    rates: Array


class Played(NamedTuple):
    clicks: float  # expected, given what was shown
    first_pick: float  # the rate of the headline with the best prior
    declared: bool  # a winner, after any turn
    gain: float  # as editors are shown it, over the first headline
    margin: float
    true_gain: float


def read_tests(path: Path) -> list[Test]:
    """A test with more than eight headlines keeps its first eight."""
    rows: dict[str, list[dict[str, str]]] = {}
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            rows.setdefault(row["test_id"], []).append(row)
    tests = []
    for name, arms in ((name, arms[:MOST_ARMS]) for name, arms in rows.items()):
        rates = np.array([int(arm["clicks"]) / int(arm["impressions"]) for arm in arms])
        tests.append(Test(name, int(arms[0]["week"]), [arm["headline"] for arm in arms], rates))
    return sorted((test for test in tests if len(test.titles) > 1), key=lambda test: test.week)


def turns(showings: int) -> list[int]:
    return np.diff(np.linspace(0, showings, TURNS + 1).round()).astype(int).tolist()


def rollout(rates: Array, showings: int, rng: np.random.Generator, share: float) -> float:
    """An even split for a share of the showings, and then the leader."""
    clicks = rng.binomial(round(share * showings / len(rates)), rates) + rng.random(len(rates))
    return showings * (share * rates.mean() + (1 - share) * rates[clicks.argmax()])


def thompson(
    rates: Array, showings: int, rng: np.random.Generator, prior: tuple[float, float]
) -> float:
    """With a Beta prior on each headline's rate."""
    shown, clicks = np.zeros((2, len(rates)))
    for size in turns(showings):
        draws = rng.beta(prior[0] + clicks, prior[1] + shown - clicks, (min(size, 50), len(rates)))
        chances = np.bincount(draws.argmax(axis=1), minlength=len(rates)) / len(draws)
        counts = chances * size if size == len(draws) else rng.multinomial(size, chances)
        shown, clicks = shown + counts, clicks + rng.binomial(np.rint(counts).astype(int), rates)
    return float(shown @ rates)


def play(
    trials: Trials, test: Test, vectors: Array, showings: int, rng: np.random.Generator
) -> Played:
    """Through the learner's own code. A turn's showings are drawn with the shares it gave."""
    name, rates, keys = test.name, test.rates, range(1, len(test.rates) + 1)
    texts = zip(keys, test.titles, vectors.astype(np.float16), strict=True)
    arms = [Offered(key, str(key), title, None, vector.tobytes()) for key, title, vector in texts]
    trials.begin(Tested(name, 0.0, MODEL.space, arms))
    trials.take_records(0.0)
    tally, offer, declared = trials.tallies[name], np.zeros(1, ASSIGNMENT), False
    first = rates[np.argmax([trials.trials[name].priors[key] for key in keys])]
    offer["keys"][0, : len(keys)], shown = keys, np.zeros(len(keys))
    for size in turns(showings):
        offer["shares"][0, : len(keys)] = shares = np.array([tally.shares[key] for key in keys])
        shown += (counts := rng.multinomial(size, shares / WHOLE))
        for key, count, clicks in zip(
            keys, counts.tolist(), rng.binomial(counts, rates), strict=True
        ):
            trials.count_showings(name, key, count, 0.0)
            offer["key"] = key
            slot = Slots("", "", [name], b"", b"", b"", b"", None, offer.tobytes())
            for _ in range(clicks):
                trials.reward(_VISIT, slot, 1.0, 1)
        trials.take_records(0.0)
        if WHOLE in tally.shares.values() and not declared:
            odds, among = trials.odds(name)
            declared = odds.winner(among) is not None
    gain = gain_of(trials.odds(name)[0], [tally.clicks.get(key, 0) for key in keys], 0)
    return Played(float(shown @ rates), first, declared, *gain, float(shown @ (rates - rates[0])))


def _tuned(
    policy: Callable[..., float], choices: list, early: list[Test], showings: int
) -> Callable:
    """With no earlier weeks, the first choice."""

    def clicks(choice: object) -> float:
        rng = np.random.default_rng(0)
        return sum(policy(test.rates, showings, rng, choice) for test in early)

    best = max(choices, key=clicks)
    return lambda rates, rng: policy(rates, showings, rng, best)


def compare(tests: list[Test], score_from: int, showings: int, seed: int) -> dict[str, object]:
    early, later = ([t for t in tests if (t.week >= score_from) == side] for side in (False, True))
    if not later:
        raise SystemExit(f"error: no test is from week {score_from} or later")
    vectors = encode([title for test in tests for title in test.titles])
    parts = np.split(vectors, np.cumsum([len(test.titles) for test in tests])[:-1])
    rng, trials, even = np.random.default_rng(seed), Trials(), sum(t.rates.mean() for t in later)
    played = [play(trials, *pair, showings, rng) for pair in zip(tests, parts, strict=True)]
    clicks, first, declared, gain, margin, true = np.array(played[len(early) :]).T
    same = [t._replace(name=f"same {t.name}", rates=0 * t.rates + t.rates.mean()) for t in later]
    alike = [
        play(trials, *pair, showings, rng) for pair in zip(same, parts[len(early) :], strict=True)
    ]

    usual = np.mean([test.rates.mean() for test in early] or [0.01])
    priors = [(1, 1), *((n, n / usual) for n in (1, 2, 4, 8, 16))]
    peers = {
        "test-then-rollout": _tuned(rollout, [0.2, 0.1, 0.3, 0.4], early, showings),
        "thompson": _tuned(thompson, priors, early, showings),
    }
    totals = {
        name: sum(map(partial(peer, rng=rng), (t.rates for t in later)))
        for name, peer in peers.items()
    }
    totals["streamrec"] = clicks.sum()
    return {
        "simulated": True,
        "tests": len(later),
        "policies": {name: total / showings / even for name, total in totals.items()},
        "first_pick": first.sum() / even,
        "winners": declared.mean(),
        "winners_among_identical_arms": np.mean([each.declared for each in alike]),
        "gain": {"shown": gain.mean(), "true": true.mean(), "margin": margin.mean()},
        "gain_within_margin": np.mean(abs(gain - true) <= margin),
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quality.headlines")
    parser.add_argument("file", type=Path)
    parser.add_argument("--score-from", type=int, default=0, metavar="WEEK")
    parser.add_argument("--showings", type=int, default=2000, help="For each story.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--json", action="store_true", help="Print it on one line.")
    given = parser.parse_args()
    result = compare(read_tests(given.file), given.score_from, given.showings, given.seed)
    print(json.dumps(result, indent=None if given.json else 2))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
