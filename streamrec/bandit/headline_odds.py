"""What a headline test's clicks say: each arm's lift, its chance of being best, and its share.

Each showing draws its headline with known chances. Given that the story was clicked, the arm was a
with odds of chance(a) × lift(a), whatever the slot, the page, the hour or the click's delay. So
only clicks count. Each adds chance(b) to wins[a, b] for every other arm b, and wins[a, b] /
wins[b, a] estimates lift(a) / lift(b) (Mantel and Haenszel 1959).

Log lifts have a normal prior around what the headline's text suggests. The posterior is Laplace's,
on a Bradley-Terry likelihood of the wins. Doubled, that has the clicks' own information.
"""

import math
from typing import NamedTuple

import numpy as np

from streamrec.arrays import Array
from streamrec.readers.assignments import WHOLE

SPREAD = 0.28  # of a headline's log lift around its prior
RIDGE = 4.0  # the precision of the weights on the text, in one headline's units
BOLDNESS = 0.4  # shares are Thompson sampling's, with the deviations times this
MOST_REMEMBERED = 24  # arms of one story, with those that were corrected or withdrawn

_EVIDENCE, _CHANCE = math.log(20), 0.95  # that a winner needs
_HALF = np.random.RandomState(0).normal(size=(500, MOST_REMEMBERED))
_NOISE = np.concatenate([_HALF, -_HALF])


class Odds(NamedTuple):
    """The posterior of some arms' log lifts."""

    mean: Array
    noise: Array  # (draws, arms): added to the mean, each row is a draw
    information: Array  # the likelihood's curvature
    evidence: float  # the log of the Bayes factor against all arms being the same

    def chance_best(self, among: list[int], boldness: float = 1.0) -> Array:
        best = (self.mean[among] + boldness * self.noise[:, among]).argmax(axis=1)
        return np.bincount(best, minlength=len(among)) / len(best)

    def winner(self, among: list[int]) -> int | None:
        """Its place in `among`. Watched for ever, equal arms reach a factor of k once in k."""
        chances = self.chance_best(among)
        clear = len(among) > 1 and self.evidence >= _EVIDENCE and chances.max() >= _CHANCE
        return int(chances.argmax()) if clear else None

    def shares(self, among: list[int]) -> list[int]:
        """Of the showings, in WHOLE parts. Until there is a winner, no arm in doubt gets none."""
        if (winner := self.winner(among)) is not None:
            return [WHOLE * (place == winner) for place in range(len(among))]
        shares = np.floor(WHOLE * self.chance_best(among, BOLDNESS))
        shares = np.maximum(shares, np.ceil(WHOLE * self.chance_best(among) / 5))
        shares[shares.argmax()] += WHOLE - shares.sum()
        return shares.astype(int).tolist()


def odds_of(wins: Array, prior: Array) -> Odds:
    wins, mean, own = 2 * np.maximum(wins, 0), prior.copy(), np.eye(len(prior)) / SPREAD**2
    pairs = wins + wins.T
    for _ in range(30):  # Newton's method
        ahead = 1 / (1 + np.exp(mean[None, :] - mean[:, None]))
        weights = pairs * ahead * (1 - ahead)
        information = np.diag(weights.sum(axis=1)) - weights
        slope = (wins - pairs * ahead).sum(axis=1) - own @ (mean - prior)
        step = np.linalg.solve(information + own, slope)
        if np.abs(step).max() < 1e-3:
            break
        mean += step / max(1, np.abs(step).max())
    lower = np.linalg.cholesky(information + own)
    fit = (wins * np.log(2 * ahead)).sum() - (mean - prior) @ own @ (mean - prior) / 2
    evidence = fit - np.log(np.diag(lower) * SPREAD).sum()
    return Odds(mean, _NOISE[:, : len(mean)] @ np.linalg.inv(lower), information, float(evidence))


def lesson(odds: Odds, prior: Array, vectors: Array) -> Array:
    """Rows [x | y] of a least-squares problem for the weights on the text, from one test.

    They stand for its likelihood, less each headline's own luck. So an arm that was stopped early
    counts for as little as it showed.
    """
    strengths, directions = np.linalg.eigh(odds.information)
    strengths, directions = strengths[strengths > 0.1], directions[:, strengths > 0.1]
    observed = directions.T @ odds.mean + directions.T @ (odds.mean - prior) / SPREAD**2 / strengths
    rows = np.column_stack([directions.T @ vectors, observed])
    return rows / np.sqrt(1 + 1 / (strengths * SPREAD**2))[:, None]


def text_weights(squares: Array) -> Array:
    """From the sum of the lessons' rows' outer products."""
    return np.linalg.solve(squares[:-1, :-1] + RIDGE * np.eye(len(squares) - 1), squares[:-1, -1])
