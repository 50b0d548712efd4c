"""Each article's clicks, and the conversions credited to them, by kind of conversion.

A click counts for a kind only if its reader could still convert, or subscribers' reading would make
the best stories look the worst. `ranking.goals` makes rates of these counts.
"""

import msgspec

from streamrec.bandit import counters
from streamrec.state.codec import SEPARATOR, Record, pack, unpack
from streamrec.state.outcomes import Clicked, Converted, Touch
from streamrec.tables import Table

GOAL = b"o"  # begins the keys of their records
TIME, CLICKS, CONVERSIONS = range(3)  # of an article's row
MOST_KINDS = 16

_BYTES = msgspec.msgpack.Decoder(bytes)


class GoalCounts:
    """The learner adds to it and takes its records, and a follower gives those to `apply`."""

    def __init__(self) -> None:
        self.kinds: dict[str, Table] = {}
        self._changed: set[tuple[str, str]] = set()

    def apply(self, key: bytes, value: bytes | None) -> None:
        kind, article_id = (part.decode() for part in key[1:].split(SEPARATOR))
        table = self.kinds.setdefault(kind, Table(3))
        if value:
            table.put(article_id, unpack(value, _BYTES))
        else:
            table.remove(article_id)
        if not table.row_of:
            del self.kinds[kind]

    def add(self, outcome: Clicked | Converted, traffic: Table) -> None:
        """`traffic` is the learner's counters."""
        if isinstance(outcome, Clicked):
            touch = Touch(outcome.visit, outcome.slots.article_ids[0], outcome.time)
            for kind in self.kinds:
                if _teaches(touch, kind):
                    self._count(kind, touch.article_id, touch.time, CLICKS, 1)
        elif outcome.touch and _teaches(outcome.touch, outcome.kind):
            if outcome.kind not in self.kinds and len(self.kinds) < MOST_KINDS:
                self._begin(outcome.kind, traffic, outcome.time)
            if outcome.kind in self.kinds:
                touch = outcome.touch
                self._count(outcome.kind, touch.article_id, touch.time, CONVERSIONS, outcome.count)

    def _begin(self, kind: str, traffic: Table, time: float) -> None:
        """A kind's first conversion has come. The last day's clicks could have led to it."""
        self.kinds[kind], ids = Table(3), list(traffic.row_of)
        clicks = counters.at(traffic.get(ids), time)[counters.CLICKS, counters.LAST_24H]
        for article_id, count in zip(ids, clicks.tolist(), strict=True):
            if count > 0:
                self._count(kind, article_id, time, CLICKS, count)

    def _count(self, kind: str, article_id: str, time: float, column: int, count: float) -> None:
        table = self.kinds[kind]
        [row] = table.rows([article_id])
        table.values[row, TIME] = max(table.values[row, TIME], time)
        table.values[row, column] += count
        self._changed.add((kind, article_id))

    def take_records(self, retention: float, limit: int) -> list[Record]:
        """What has changed. Idle articles are forgotten, and so is a kind with no conversion."""
        for kind in {kind for kind, _ in self._changed}:
            table = self.kinds[kind]
            idle = table.idle(table.values[:, TIME].max() - retention, limit)
            for article_id in idle if table.values[:, CONVERSIONS].any() else list(table.row_of):
                table.remove(article_id)
                self._changed.add((kind, article_id))
        changed, self._changed, records = sorted(self._changed), set(), list[Record]()
        for kind, article_id in changed:
            row = (table := self.kinds[kind]).row_of.get(article_id)
            key = GOAL + kind.encode() + SEPARATOR + article_id.encode()
            records.append((key, None if row is None else pack(table.values[row].data)))
        self.kinds = {kind: table for kind, table in self.kinds.items() if table.row_of}
        return records


def _teaches(touch: Touch, kind: str) -> bool:
    visit = touch.visit
    left_out = visit.unlearned or touch.article_id in (visit.capped or ())
    return not left_out and kind not in (visit.converted or ())
