"""The records of `bandit-state`, and the rankers' view of them.

The learner writes the records that changed, and then the shared state. A transaction is not read
atomically, and articles' sums are only meaningful beside the shared ones of the same moment, so a
view takes in the others only when their shared state comes.
"""

from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from streamrec.arrays import Array
from streamrec.bandit import counters, linucb, network
from streamrec.bandit.experiments import EXPERIMENT, Experiments
from streamrec.bandit.features import COLUMNS, OWN, RIDGE
from streamrec.bandit.goals import GOAL, GoalCounts
from streamrec.bandit.ledger import LEDGER, Ledger
from streamrec.bandit.reads import LISTS, READS, ReadCounts
from streamrec.bandit.rows import by_name
from streamrec.bandit.shared import HALF_LIFE, SHARED, SharedState, unpack_shared
from streamrec.bandit.trials import TALLY, TRIAL, Trials
from streamrec.bandit.visibility import audience_of, visibility
from streamrec.hashes import Hashed
from streamrec.state.codec import POSITION, SEPARATOR, migrated, pack, unknown_kind, unpack
from streamrec.tables import Table

SHARED_KEY, NETWORK_KEY = b"head", b"weights"
COUNTERS, SUMS = b"c", b"s"
SUMS_SHAPE = (OWN, OWN + SHARED + 1)

_KINDS = frozenset({COUNTERS, SUMS, EXPERIMENT, READS, *LISTS, TRIAL, TALLY, GOAL, LEDGER})
_NO_SUMS = 0.0, np.zeros(SUMS_SHAPE).tobytes()
_BYTES = msgspec.msgpack.Decoder(bytes)
_SUMS = msgspec.msgpack.Decoder(tuple[bytes, float, bytes])
_NETWORK = msgspec.msgpack.Decoder(tuple[bytes, int, bytes])


def counters_key(article_id: str) -> bytes:
    return COUNTERS + SEPARATOR + article_id.encode()


def sums_key(model: str, article_id: str) -> bytes:
    return SUMS + model.encode() + SEPARATOR + article_id.encode()


def pack_sums(sums: Array, faded_to: float) -> bytes:
    """An article's sums are rewritten only when they change, so they name their own features."""
    return pack((COLUMNS, faded_to, sums.data))


def pack_network(state: Array, steps: int) -> bytes:
    return pack((COLUMNS, steps, state.data))


class Snapshot:
    """The bandit as of the latest shared state. With `model`, other models' sums are not kept.

    An update can have thousands of records. `pause` is called before the work on each.
    """

    def __init__(self, model: str | None = None, pause: Callable[[], None] = lambda: None) -> None:
        self.shared = SharedState()
        self.counters = Table(counters.WIDTH)
        self.sums: dict[str, dict[str, tuple[float, bytes]]] = {}  # by model, then article
        self.reads, self.experiments = ReadCounts(), Experiments()
        self.trials, self.goals, self.ledger = Trials(), GoalCounts(), Ledger()
        self.network, self.network_steps = network.new_network(), 0
        self._model, self._pause = model, pause
        self._pending: dict[bytes, bytes | None] = {}
        self._visibility: dict[str, float] | None = None
        # The model's `linucb.solve_articles`. A row begins with A⁻¹'s diagonal, which is never
        # zero, so a zero there marks one to solve again. Row 0 is for articles never shown.
        self._solved = Table(*SUMS_SHAPE, dtype=np.float32)
        self._solved.rows([""])

    def apply(self, key: bytes, value: bytes | None) -> None:
        self._pause()
        if key[:1] == POSITION:
            return
        if key != SHARED_KEY:
            # Refuse a stray record now, while the caller knows its offset.
            if key != NETWORK_KEY and key[:1] not in _KINDS:
                raise unknown_kind("bandit", value)
            if value:
                migrated(value, "")
            self._pending[key] = value
            return
        shared = unpack_shared(value or b"")
        if (shared.rate, shared.faded_to) != (self.shared.rate, self.shared.faded_to):
            self._solved.values[:, 0, 0] = 0
        for record in self._pending.items():
            self._pause()
            self._take(*record)
        self.shared, self._pending, self._visibility = shared, {}, None

    def _take(self, key: bytes, value: bytes | None) -> None:
        kind, (model, _, article_id) = key[:1], key[1:].partition(SEPARATOR)
        if key == NETWORK_KEY:
            columns, self.network_steps, stored = unpack(value or b"", _NETWORK)
            state = np.frombuffer(stored, np.float32).reshape(4, -1, network.SHAPE[1])
            self.network = by_name(state.transpose(0, 2, 1), columns).transpose(0, 2, 1).copy()
        elif kind in self.reads.tables:
            self.reads.apply(key, value)
        elif kind == EXPERIMENT:
            self.experiments.apply(key, value)
        elif kind in (TRIAL, TALLY):
            self.trials.apply(key, value)
        elif kind == GOAL:
            self.goals.apply(key, value)
        elif kind == LEDGER:
            self.ledger.apply(key, value)
        elif kind == COUNTERS:
            self._take_counters(article_id.decode(), value)
        elif self._model in (None, model.decode()):
            self._take_sums(model.decode(), article_id.decode(), value)

    def _take_counters(self, article_id: str, value: bytes | None) -> None:
        self._unsolve(article_id)
        if value:
            self.counters.put(article_id, unpack(value, _BYTES, "counters"))
        else:
            self.counters.remove(article_id)

    def _unsolve(self, article_id: str) -> None:
        if row := self._solved.row_of.get(article_id):
            self._solved.values[row, 0, 0] = 0

    def _take_sums(self, model: str, article_id: str, value: bytes | None) -> None:
        if not value:
            self._solved.remove(article_id)
            self.sums.get(model, {}).pop(article_id, None)
            return
        columns, faded_to, sums = unpack(value, _SUMS, "article sums")
        if columns != COLUMNS:
            sums = by_name(np.frombuffer(sums).reshape(OWN, -1), columns, OWN).tobytes()
        self.sums.setdefault(model, {})[article_id] = faded_to, sums
        if self._model and article_id not in self._solved.row_of:
            self._solved.rows([article_id])
        self._unsolve(article_id)

    def counts(self, article_ids: Sequence[str] | Hashed, now: float) -> counters.Counts:
        """These articles' counters, and those of all articles together, as they stand now."""
        site = np.frombuffer(self.shared.traffic)[None]
        return counters.Counts(
            counters.at(self.counters.get(article_ids), now), counters.at(site, now)
        )

    def visibility(self, placement: str | None, user_id: str | None) -> float:
        if self._visibility is None:
            self._visibility = visibility(self.shared.audiences)
        return self._visibility.get(audience_of(placement, user_id), 1.0)

    def article_sums(self, model: str, article_ids: list[str]) -> Array:
        """(n, *SUMS_SHAPE), faded as far as the shared sums are."""
        table, shared = self.sums.get(model, {}), self.shared
        found = [table.get(article_id, _NO_SUMS) for article_id in article_ids]
        times = np.array([faded_to or shared.fading_from for faded_to, _ in found])
        sums = np.frombuffer(b"".join([sums for _, sums in found])).reshape(-1, *SUMS_SHAPE)
        return sums * np.exp2((times - shared.faded_to) / HALF_LIFE)[:, None, None]

    def mean_shown(self) -> Array:
        """The mean z of the slots that the snapshot's model has served."""
        return self.shared.mean_shown(self._model or "")

    def posterior(self, articles: Hashed, hybrid: bool) -> linucb.Posterior:
        """For the snapshot's model, in float32. Only the articles that have changed are solved."""
        model, table = self._model or "", self._solved
        rows = table.find(articles).clip(0)
        if len(changed := np.unique(rows[table.values[rows, 0, 0] == 0])):
            ids = [table.id_of[row] for row in changed.tolist()]
            # In expected clicks, and less the showings that still await theirs.
            sums = self.shared.weighed(self.article_sums(model, ids))
            sums[:, :, :-1] *= counters.settled_share(self.counters.get(ids))[:, None, None]
            table.values[changed] = linucb.solve_articles(sums, RIDGE)
        beta, root = self.shared.solve(model) if hybrid else (np.zeros(0), np.zeros((0, 0)))
        return linucb.Posterior.of(table.values.take(rows, axis=0), beta, root)
