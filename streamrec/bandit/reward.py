"""What each event earns, under each --reward and a placement's goals.

Reading time comes after its click, may come several times, and may never come. So a click earns an
average click's worth at once, and each longer time earns the difference: any order of reports adds
up to the same.
"""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from streamrec.arrays import Array
from streamrec.state.outcomes import Clicked, Dwelt

MOST_MS = 600_000  # a longer time counts as this everywhere, since a tab may be left open

_KEPT = 1 - 1 / 2000  # of the site's reading times, at each click
_PRIOR_CLICKS = 5


class ReadingTimes(Struct, array_like=True):
    """Sums over the site's latest clicks, a few thousand of them."""

    clicks: float = 0.0
    timed: float = 0.0  # those whose reading time came
    worth: float = 0.0  # of those

    @property
    def arrive(self) -> bool:
        """Whether the site's pages report them, by and large."""
        return self.timed > self.clicks / 4


class Reward(NamedTuple):
    bounce: float  # what a click is worth if the reader leaves at once
    full_ms: int  # from there, its worth rises in a straight line to 1 at this reading time
    chosen_ms: int  # the network takes a click for a choice from this reading time on

    def worth(self, dwell_ms: float) -> float:
        """
        >>> [round(REWARDS["attention"].worth(seconds * 1000), 2) for seconds in (0, 30, 60, 600)]
        [0.2, 0.6, 1.0, 1.0]
        """
        return self.bounce + (1 - self.bounce) * min(dwell_ms / self.full_ms, 1)

    def usual(self, times: ReadingTimes) -> float | None:
        """An average click's worth, or None if all are worth the same."""
        prior = _PRIOR_CLICKS * self.worth(self.full_ms / 2)
        return (times.worth + prior) / (times.timed + _PRIOR_CLICKS) if self.bounce < 1 else None

    def earned(self, outcome: Clicked | Dwelt) -> float:
        """What the outcome adds to its slot's reward."""
        usual = outcome.visit.usual_worth if self.bounce < 1 else None
        if isinstance(outcome, Clicked):
            return usual or self.bounce
        before = self.worth(outcome.before_ms) if outcome.before_ms else usual or self.bounce
        return self.worth(outcome.ms) - before

    def note(self, times: ReadingTimes, outcome: Clicked | Dwelt) -> None:
        if isinstance(outcome, Clicked):
            times.clicks = times.clicks * _KEPT + 1
            times.timed, times.worth = times.timed * _KEPT, times.worth * _KEPT
        else:
            times.timed += not outcome.before_ms
            times.worth += self.earned(outcome) if outcome.before_ms else self.worth(outcome.ms)


REWARDS = {
    "clicks": Reward(bounce=1.0, full_ms=1, chosen_ms=0),
    "attention": Reward(bounce=0.2, full_ms=60_000, chosen_ms=15_000),
}


def click_worth(goals: Iterable[tuple[float, Array]]) -> Array | float:
    """A click, and the conversions that it is expected to bring.

    Each goal is what a conversion is worth in clicks, and its chance after a click.

    >>> click_worth([(200, 0.01), (10, 0.1)])
    4.0
    """
    return 1 + sum(worth * rate for worth, rate in goals)
