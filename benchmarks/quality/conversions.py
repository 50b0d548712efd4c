"""What a placement's goals earn, in simulation.

A fifth of the subjects convert ten times as often as the rest, and one click in 300 converts. A
conversion comes ten minutes after its click on average, and nobody converts twice. The oracle is
the same service, told each story's true rate.

python -m benchmarks.quality.conversions --seeds 1 2
"""

import argparse
import heapq
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.quality.loop import START
from benchmarks.quality.service import Service
from streamrec.arrays import Array
from streamrec.catalog import edits
from streamrec.catalog.placements import Placement
from streamrec.events import SUBSCRIPTION, Conversion, Visit
from streamrec.ranking.goals import ConversionRates, GoalModels
from streamrec.ranking.listing import Listing
from streamrec.simulator.headlines import TOPICS
from streamrec.simulator.newsroom import Newsroom, Visits, World

WORLD, STEP, RATE = World(20_000, 4, live_stories=100), 30, 1 / 300
HOURS = (0, 1, 2, 4, 8)  # the periods' ends


class _Seeking(Service):
    def arrive(self, visits: Visits, **fields: object) -> list[Visit]:
        return super().arrive(visits, placement="top")


def play(seed: int, worth: float, oracle: bool = False) -> Array:
    """For each period: the expected clicks and conversions, and the conversions so far."""
    world, rng = Newsroom(WORLD, seed, START), np.random.default_rng([seed, 99])
    rates = np.where(rng.permutation(len(TOPICS)) < len(TOPICS) / 5, 10.0, 1.0)
    rates *= RATE / rates.mean()
    policy, subscribed, due = _Seeking(world, seed), np.zeros(WORLD.readers, bool), []
    catalog, goals = policy.service.ranker.catalog, Placement(goals={SUBSCRIPTION: worth})
    for record in edits.set_placement(catalog, "top", goals, START).records:
        catalog.apply(*record)

    def rate_of(stories: Array) -> Array:
        return rates[[world.stories[int(number)].topic for number in stories]]

    def truth(_: GoalModels, counts: object, kinds: object, listing: Listing, now: float) -> object:
        return ConversionRates(len(listing), {SUBSCRIPTION: (RATE, rate_of(listing.ids))})

    totals = np.zeros((len(HOURS) - 1, 3))
    with patch.object(GoalModels, "rates", truth if oracle else GoalModels.rates):
        for now in (START + gone for gone in range(0, 3600 * HOURS[-1], STEP)):
            policy.publish(world.publish(now), now)
            clicks = world.clicks(now)
            for reader in clicks.readers[rng.random(len(clicks.readers)) < rate_of(clicks.stories)]:
                if not subscribed[reader]:
                    subscribed[reader] = True
                    heapq.heappush(due, (now + rng.exponential(600), str(reader)))
            while due and due[0][0] <= now:
                policy.service.send([Conversion("order", heapq.heappop(due)[1])], now)
            policy.learn(clicks, now)
            visits = world.visits(now + STEP)
            chances = world.show(visits, slates := policy.choose(visits, now))
            converting = chances * rate_of(slates.ravel()).reshape(slates.shape)
            period = totals[np.searchsorted(HOURS, (now - START) / 3600, "right") - 1]
            period[:2] += chances.sum(), converting[~subscribed[visits.readers]].sum()
            period[2] = subscribed.sum()
    return totals


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quality.conversions")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--worth", type=float, default=500)
    given = parser.parse_args()
    plain, sought, best = (
        np.mean([play(seed, worth, oracle) for seed in given.seeds], axis=0)
        for worth, oracle in ((0, False), (given.worth, False), (given.worth, True))
    )
    print(
        f"Simulated. With no goal, 1 click in {plain[:, 0].sum() / plain[:, 1].sum():.0f} converts."
    )
    print("| Hours | Conversions seen by then | Conversions | Clicks | The oracle's | Its clicks |")
    print("|---" * 6 + "|")
    for n, end in enumerate(HOURS[1:]):
        ratios = [
            f"{a[n, 1] / plain[n, 1]:.2f}× | {a[n, 0] / plain[n, 0] - 1:+.1%}"
            for a in (sought, best)
        ]
        print(f"| {HOURS[n]} to {end} | {sought[n, 2]:.0f} | {' | '.join(ratios)} |")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
