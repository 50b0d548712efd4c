"""Counts what each variant of an experiment earned, for the learner and for `report` alike.

Readers are hashed into clusters, which is enough for intervals by reader and names none of them.
"""

import zlib
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from streamrec.arrays import Array
from streamrec.state.codec import Record, pack, unpack
from streamrec.state.outcomes import Clicked, Converted, Dwelt, Outcome, Served, Shown

EXPERIMENT = b"e"  # begins the keys of their records
CLUSTERS = 128
VISITS, SLOTS, CLICKS, SECONDS, CONVERSIONS = range(5)  # the rows of a variant's counts
SHAPE = 5, CLUSTERS
KEPT = 2  # experiments of one placement: the last one's clicks may still come during the next

_COUNTED = Served, Shown, Clicked, Dwelt
_Name = tuple[str, int, str]  # a placement, the version that began its experiment, and a variant
_NAME, _COUNTS = msgspec.json.Decoder(_Name), msgspec.msgpack.Decoder(bytes)


class Experiments:
    def __init__(self) -> None:
        self.counts: dict[_Name, Array] = {}  # each of SHAPE
        self._changed: dict[_Name, None] = {}

    def of(self, placement: str, experiment: int) -> dict[str, Array]:
        """One experiment's counts, by variant."""
        wanted = placement, experiment
        return {name[2]: counts for name, counts in self.counts.items() if name[:2] == wanted}

    def add(self, outcome: Outcome) -> None:
        """A visit that teaches nothing, such as a crawler's or a stale one, is left out."""
        if isinstance(outcome, _COUNTED):
            visit = outcome.visit
        elif isinstance(outcome, Converted) and outcome.touch:
            visit = outcome.touch.visit
        else:
            return
        if not visit.placed or not visit.placed.variant or visit.unlearned:
            return
        name = visit.placement or "", visit.placed.experiment, visit.placed.variant
        if name not in self.counts:
            self.counts[name] = np.zeros(SHAPE)
        self._changed[name] = None
        reader = visit.user_id or visit.visit_id
        counts = self.counts[name][:, zlib.crc32(reader.encode()) % CLUSTERS]
        if isinstance(outcome, Clicked):
            counts[CLICKS] += 1
        elif isinstance(outcome, Converted):
            counts[CONVERSIONS] += outcome.count
        elif isinstance(outcome, Dwelt):
            counts[SECONDS] += (outcome.ms - outcome.before_ms) / 1000
        else:
            counts[VISITS] += isinstance(outcome, Served)
            counts[SLOTS] += len(outcome.slots.article_ids) * (
                visit.shown or type(outcome) is Shown
            )

    def take_records(self) -> list[Record]:
        """What has changed since the last call. Older experiments are deleted."""
        changed, self._changed = self._changed, {}
        for old in list(self._outdated({placement for placement, _, _ in changed})):
            del self.counts[old]
            changed[old] = None
        return [
            (
                EXPERIMENT + msgspec.json.encode(name),
                pack(self.counts[name].data) if name in self.counts else None,
            )
            for name in changed
        ]

    def _outdated(self, placements: Iterable[str]) -> Iterator[_Name]:
        for placement in placements:
            names = [name for name in self.counts if name[0] == placement]
            kept = sorted({experiment for _, experiment, _ in names})[-KEPT:]
            yield from (name for name in names if name[1] not in kept)

    def apply(self, key: bytes, value: bytes | None) -> None:
        """Take in a stored record."""
        name = _NAME.decode(key[1:])
        if value:
            rows = np.frombuffer(unpack(value, _COUNTS)).reshape(-1, CLUSTERS)
            self.counts[name] = np.pad(rows, [(0, SHAPE[0] - len(rows)), (0, 0)])
        else:
            self.counts.pop(name, None)
