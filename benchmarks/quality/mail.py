"""A daily mail to every reader, beside the site, in simulation.

Four in ten open it, at some time in the next 12 hours, and a scanner follows every link of one in
five. A story that was read in the mail is not clicked again on the site.

python -m benchmarks.quality.mail --seeds 1 2
"""

import argparse

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.quality.loop import START
from benchmarks.quality.service import Service
from streamrec.catalog import edits
from streamrec.catalog.placements import Placement
from streamrec.events import Click, Visit
from streamrec.settings import DAY, HOUR
from streamrec.simulator.newsroom import Newsroom, Visits, World

WORLD = World(5000, 0.2, live_stories=150, story_life=2 * DAY)
DAYS, STEP, SLOTS = 3, 300, 6
_MAILS = 10**8  # their visits are numbered from here


def play(seed: int, mode: str | None) -> tuple[float, float]:
    """The expected clicks on the site and in the mails, from the second day on."""
    world, rng = Newsroom(WORLD, seed, START), np.random.default_rng([seed, 99])
    policy, earned = Service(world, seed), np.zeros(2)
    catalog = policy.service.ranker.catalog
    daily = Placement(mode=mode, count=SLOTS, attribution_window="2d", repeat_after="7d")
    for record in edits.set_placement(catalog, "daily", daily, START).records:
        catalog.apply(*record)
    readers, opened_at = np.arange(WORLD.readers), np.full(WORLD.readers, np.inf)
    numbers, mails = readers, np.full((WORLD.readers, SLOTS), -1)
    for now in (START + gone for gone in range(0, int(DAYS * DAY), STEP)):
        policy.publish(world.publish(now), now)
        policy.learn(world.clicks(now), now)
        if mode and (now - START) % DAY == 7 * HOUR:
            numbers = _MAILS + readers + int(now - START) // 3600 * WORLD.readers
            policy.arrive(Visits(numbers, readers, np.full(len(readers), now)))
            visits = [Visit(str(n), str(r), "daily") for n, r in zip(numbers, readers, strict=True)]
            scanned = []
            for reader, mail in enumerate(policy.service.send(visits, now)):
                links = [item.article_id for item in mail.items]
                mails[reader] = [*map(int, links), *[-1] * (SLOTS - len(links))]
                scanned += [
                    Click(link, mail.user_id, mail.visit_id) for link in links if not reader % 5
                ]
            policy.service.send(scanned, now)
            opened_at = (
                now
                + STEP
                + np.where(
                    rng.random(len(readers)) < 0.4, 12 * HOUR * rng.random(len(readers)), np.inf
                )
            )
        opening = np.flatnonzero((now <= opened_at) & (opened_at < now + STEP))
        in_mail = world.show(Visits(numbers[opening], opening, opened_at[opening]), mails[opening])
        if len((on_site := world.visits(now + STEP)).numbers):
            clicks = world.show(on_site, policy.choose(on_site, now)).sum(), in_mail.sum()
            earned += np.array(clicks) * (now - START >= DAY)
    return earned[0], earned[1]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quality.mail")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    seeds = parser.parse_args().seeds
    runs = {m: np.array([play(s, m) for s in seeds]) for m in (None, "most-read", "personal")}
    print("Simulated.\n| Mail | Its clicks | The site's, over no mail | Both |\n|---|---|---|---|")
    for mode in ("most-read", "personal"):
        site, both = (
            clicks / runs[None][:, 0] - 1 for clicks in (runs[mode][:, 0], runs[mode].sum(axis=1))
        )
        spread = f"{site.mean():+.1%} ({site.min():+.1%} to {site.max():+.1%})"
        print(f"| {mode} | {runs[mode][:, 1].mean():,.0f} | {spread} | {both.mean():+.1%} |")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
