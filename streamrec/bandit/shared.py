"""The part of the bandit that all articles share. It is the last record of each update."""

import msgspec
import numpy as np
from msgspec import Struct, field

from streamrec.arrays import Array
from streamrec.bandit import counters, linucb
from streamrec.bandit.features import COLUMNS, FROM_VECTORS, NAMES, PRECISION, PRIOR
from streamrec.bandit.reward import ReadingTimes
from streamrec.bandit.rows import by_name
from streamrec.settings import HOUR, MINUTE
from streamrec.state.codec import unpack
from streamrec.state.columns import column_names, match_columns
from streamrec.state.outcomes import Running

SHARED = len(NAMES)
HALF_LIFE = 12 * HOUR  # of every sum

# The click tracker is taken to be down when this many clicks are overdue, for this long.
_OVERDUE_CLICKS, _SILENT_FOR = 50, 10 * MINUTE


class SharedSums(Struct):
    """One model's, as float64 bytes."""

    totals: bytes
    evidence: bytes  # with λ at RIDGE over the shared state's rate
    start: bytes  # the mean of β's prior
    used_at: float


class SharedState(Struct):
    features: list[str] = field(default_factory=lambda: list(NAMES))  # the names of z's columns
    version: int = 0
    time: float = 0.0  # when the learner wrote it
    behind: float = 0.0  # how old the last outcome that it had read was then, in seconds
    models: dict[str, SharedSums] = field(default_factory=dict)
    faded_to: float = 0.0  # in the sums, a showing at this time has the weight 1
    fading_from: float = 0.0  # the same, for an article's sums that give no time
    traffic: bytes = bytes(8 * counters.WIDTH)  # the counters of all articles together
    rate: float = 0.1  # `counters.prior_rate` of that traffic
    audiences: dict[str, bytes] = field(default_factory=dict)  # see `visibility`
    clicked_at: float = 0.0  # the time of the last click
    overdue: float = 0.0  # the clicks that the showings since then should have earned
    reading_times: ReadingTimes = field(default_factory=ReadingTimes)
    rankers: dict[str, Running] = field(default_factory=dict)  # those heard from lately
    # Lifetime counts.
    visits: int = 0
    impressions: int = 0
    clicks: int = 0
    reads: int = 0
    conversions: list[int] = field(default_factory=lambda: [0, 0])  # all, and those credited
    unlearned: dict[str, dict[str, int]] = field(default_factory=dict)  # by kind, then cause
    policies: dict[str, list[int]] = field(default_factory=dict)  # `impressions` and `clicks`

    def tracker_is_down(self, now: float) -> bool:
        """A site that has never had a click has no tracker to lose."""
        silent = bool(self.clicked_at) and now - self.clicked_at > _SILENT_FOR
        return silent and self.overdue > _OVERDUE_CLICKS

    def weighed(self, sums: Array) -> Array:
        """These sums with their exposure, which is all but the last column, in expected clicks."""
        return sums * np.append(np.full(sums.shape[-1] - 1, self.rate), 1)

    def start(self, model: str) -> Array:
        """The mean of β's prior. A new model inherits each weight that needs no vectors."""
        if model in self.models:
            return np.frombuffer(self.models[model].start)
        if not self.models:
            return PRIOR
        beta, _ = self.solve(max(self.models, key=lambda name: self.models[name].used_at))
        return np.where(FROM_VECTORS, PRIOR, beta)

    def mean_shown(self, model: str) -> Array:
        """The mean z of the slots that it has learned from. A constant is the first feature."""
        if model not in self.models:
            return np.zeros(SHARED)
        sums = np.frombuffer(self.models[model].totals)[:SHARED]
        return sums / (sums[0] + 1)

    def solve(self, model: str) -> tuple[Array, Array]:
        """β and the root of A0⁻¹."""
        evidence = np.zeros((SHARED, SHARED + 1))
        if model in self.models:
            evidence = np.frombuffer(self.models[model].evidence).reshape(evidence.shape)
        return linucb.solve_shared(self.weighed(evidence), self.start(model), PRECISION)


_SHARED_STATE = msgspec.msgpack.Decoder(SharedState)


def unpack_shared(stored: bytes) -> SharedState:
    """With this release's features. Those that are new start at their priors."""
    state = unpack(stored, _SHARED_STATE, "shared state")
    if state.features == NAMES:
        return state
    columns, size = column_names(state.features), len(state.features)
    is_new = np.array(match_columns(columns, COLUMNS)) < 0

    def square(sums: bytes) -> bytes:
        matrix = by_name(np.frombuffer(sums).reshape(size, size + 1), columns)
        return by_name(matrix.T, columns).T.tobytes()

    for sums in state.models.values():
        sums.totals, sums.evidence = square(sums.totals), square(sums.evidence)
        sums.start = np.where(is_new, PRIOR, by_name(np.frombuffer(sums.start), columns)).tobytes()
    state.features = list(NAMES)
    return state
