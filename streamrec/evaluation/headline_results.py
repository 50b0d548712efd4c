"""A headline test's figures and its verdict, for editors."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from streamrec.bandit.headline_odds import Odds
from streamrec.bandit.trials import Tally, Trials
from streamrec.catalog.arms import Arm
from streamrec.catalog.catalog import Catalog
from streamrec.events import ORIGINAL
from streamrec.state.outcomes import Offered
from streamrec.times import format_time

LISTED = 100


class HeadlineFigures(Struct):
    id: str
    title: str
    image_url: str | None
    impressions: int
    clicks: int
    chance_best: float
    lift: Annotated[float | None, Meta(description="Over the original, in the same places.")]


class Point(Struct):
    time: str
    chance_best: dict[str, float]


class HeadlineTest(Struct):
    article_id: str
    status: Annotated[str, Meta(examples=["none", "running", "fixed", "ended"])]
    verdict: str
    winner: str | None
    headlines: Annotated[list[HeadlineFigures], Meta(description="Those that readers may get.")]
    past: Annotated[list[HeadlineFigures], Meta(description="Corrected, withdrawn or ended.")]
    gain: Annotated[float | None, Meta(description="Clicks over the original's alone.")]
    gain_margin: Annotated[float | None, Meta(description="95%.")]
    history: list[Point]
    version: Annotated[int, Meta(description="Of editors' changes, for `if_version`.")]


class HeadlineTests(Struct):
    """Those that run, and then the latest."""

    tests: list[HeadlineTest]


def gain_of(odds: Odds, clicks: Sequence[int], original: int) -> tuple[float, float]:
    """The clicks that the original would have missed in the other arms' showings, and a margin.

    It is a posterior mean, which discounts the luck that helped a leader to lead.
    """
    draws = odds.mean + odds.noise
    gains = (1 - np.exp(draws[:, [original]] - draws)) @ clicks
    return float(gains.mean()), 1.96 * float(gains.std())


def describe(
    catalog: Catalog, trials: Trials, article_id: str, now: float, by_reading: bool
) -> HeadlineTest:
    """`by_reading` says that clicks are weighed by their reading time, so the gain is not known."""
    entry, trial = catalog.entries.get(article_id), trials.trials.get(article_id)
    tally, arms = trials.tallies.get(article_id) or Tally(), entry.state.arms if entry else ()
    known: dict[int, Arm | Offered] = {arm.key: arm for arm in trial.arms} if trial else {}
    keys, chances, lifts = [*known], dict[int, float](), dict[int, float]()
    winner = gain = margin = None
    if trial:
        odds, among = trials.odds(article_id)
        among = [keys.index(arm.key) for arm in arms if arm.key in known and arms[1:]] or among
        chances = dict(zip([keys[n] for n in among], odds.chance_best(among).tolist(), strict=True))
        if (place := odds.winner(among)) is not None and all(a.key in known for a in arms):
            winner = known[keys[among[place]]]
        for original in [n for n, key in enumerate(keys) if known[key].id == ORIGINAL][-1:]:
            lifts = dict(zip(keys, np.expm1(odds.mean - odds.mean[original]).tolist(), strict=True))
            gain, margin = gain_of(odds, [tally.clicks.get(key, 0) for key in keys], original)
    if any(arm.key not in chances for arm in arms):  # the learner has yet to hear of it
        chances = {arm.key: 1 / len(arms) for arm in arms}

    def figures(arm: Arm | Offered) -> HeadlineFigures:
        counts = tally.impressions.get(arm.key, 0), tally.clicks.get(arm.key, 0)
        chance, lift = chances.get(arm.key, 0.0), lifts.get(arm.key)
        return HeadlineFigures(arm.id, arm.title, arm.image_url, *counts, chance, lift)

    live = bool(arms) and catalog.is_live(article_id, now)
    status = "fixed" if len(arms) == 1 else "running" if live else "ended" if trial else "none"
    winner = arms[0] if len(arms) == 1 else winner
    current = [*map(figures, arms)]
    past = [figures(arm) for key, arm in known.items() if all(key != each.key for each in arms)]
    if not arms and entry and (article := entry.state.article):
        current = [HeadlineFigures(ORIGINAL, entry.title, article.image_url, 0, 0, 1.0, None)]
    leader = max(current if arms else past, key=lambda each: each.chance_best, default=None)
    verdict = _verdict(status, winner.title if winner else None, leader, bool(arms))
    if gain is not None and margin is not None and any(tally.clicks.values()):
        worth = "clicks, weighed by reading time," if by_reading else "clicks"
        more = f"{abs(gain):,.0f} {'more' if gain >= 0 else 'fewer'} {worth}"
        verdict += f" The test has earned about {more} than the original alone (±{margin:,.0f})."
    history = [
        Point(
            format_time(time),
            {known[key].id: at[key] for key in at if key in chances and key in known},
        )
        for time, _, at in (trial.history if trial else ())
    ]
    version, name = catalog.headline_edits.latest(article_id).version, winner.id if winner else None
    return HeadlineTest(
        article_id, status, verdict, name, current, past, gain, margin, history, version
    )


def _verdict(
    status: str, winner: str | None, leader: HeadlineFigures | None, has_arms: bool
) -> str:
    if status == "fixed":
        return f"Every reader gets “{winner}”, as an editor chose."
    if status == "none":
        return "The test starts when the story is live." if has_arms else "This story has no test."
    if winner:
        return f"“{winner}” won." + " New readers all get it." * (status == "running")
    if status == "ended" or not leader:
        return "It ended with no clear winner."
    chance = min(int(100 * leader.chance_best), 99) / 100
    return f"No winner yet. “{leader.title}” leads, with a {chance:.0%} chance of being best."


def latest(catalog: Catalog, trials: Trials, now: float, by_reading: bool) -> HeadlineTests:
    testing = set(catalog.ids[np.flatnonzero(catalog.facts["tested"])])
    started = dict.fromkeys(testing, now) | {k: v.started_at for k, v in trials.trials.items()}
    running = {name for name in testing if catalog.is_live(name, now)}
    names = sorted(started, key=lambda name: (name not in running, -started[name], name))
    return HeadlineTests([describe(catalog, trials, n, now, by_reading) for n in names[:LISTED]])
