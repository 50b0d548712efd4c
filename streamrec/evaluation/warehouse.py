"""Writes the log as Parquet tables that join on `slate_id`, a part at a time."""

import hashlib
import math
import struct
from collections import Counter, OrderedDict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streamrec.bandit.trials import Trials
from streamrec.catalog.catalog import Catalog
from streamrec.readers.assignments import chosen_keys
from streamrec.state.labels import REASONS
from streamrec.state.outcomes import (
    Clicked,
    Converted,
    Dwelt,
    Erased,
    Outcome,
    Served,
    Shown,
    Slots,
    VisitRecord,
)

_TEXT, _TIME = pa.string(), pa.timestamp("ms", "UTC")
_VISIT = dict.fromkeys(("slate_id", "visit_id", "user_id", "placement", "variant", "site"), _TEXT)
_SLOT = {"article_id": _TEXT, "slot": pa.int32(), "reason": _TEXT, "propensity": pa.float32()}
_SLOT |= dict.fromkeys(("headline", "title", "section", "policy"), _TEXT)
TABLES = {
    "slates": _VISIT
    | {"time": _TIME, "policy": _TEXT, "model": _TEXT, "mail": pa.bool_(), "unlearned": _TEXT}
    | {"article_ids": pa.list_(_TEXT), "headlines": pa.list_(_TEXT)},
    "impressions": _VISIT | {"time": _TIME} | _SLOT,
    "clicks": _VISIT | {"time": _TIME} | _SLOT | {"dwell_ms": pa.int32()},
    "conversions": _VISIT
    | {"time": _TIME, "conversion_id": _TEXT, "kind": _TEXT}
    | dict.fromkeys(("page_article_id", "article_id", "title"), _TEXT),
}
FILES = tuple(f"{name}.parquet" for name in TABLES)

_PART = 20_000  # rows
_OPEN_CLICKS = 100_000  # the latest, whose reading time may still grow


class Warehouse(ExitStack):
    """Inside the context, `add` every outcome in order and then `finish`. Only that leaves files.

    `is_erased` says of a reader and a time whether what they did then must be left out.
    """

    def __init__(
        self,
        folder: Path,
        catalog: Catalog,
        trials: Trials,
        is_erased: Callable[[str | None, float], bool],
        since: float = -math.inf,
        until: float = math.inf,
    ) -> None:
        super().__init__()
        self._folder, self._catalog, self._trials = folder, catalog, trials
        self._is_erased, self._since, self._until = is_erased, since, until
        self._rows: dict[str, list[tuple[Any, ...]]] = {name: [] for name in TABLES}
        self._writers: dict[str, pq.ParquetWriter] = {}
        self._clicks: OrderedDict[tuple[str, str], list[Any]] = OrderedDict()
        self._conversions: dict[tuple[str, str], Converted] = {}
        self._erased_meanwhile: set[str] = set()
        self.counts = Counter[str]()

    def add(self, outcome: Outcome) -> None:
        if isinstance(outcome, Served | Shown | Clicked | Dwelt):
            visit = outcome.visit
            if visit.unlearned not in ("preview", "erased") and self._wants(
                visit.user_id, visit.arrival
            ):
                self._add_slots(outcome, visit, _ids(visit))
        elif isinstance(outcome, Converted):
            self._conversions.pop(key := (outcome.user_id, outcome.conversion_id), None)
            if outcome.count > 0 and self._wants(outcome.user_id, outcome.time):
                self._conversions[key] = outcome
        elif isinstance(outcome, Erased) and not self._is_erased(outcome.user_id, -math.inf):
            self._erased_meanwhile.add(outcome.user_id)

    def finish(self) -> None:
        for row in self._clicks.values():
            self._put("clicks", tuple(row))
        for each in self._conversions.values():
            touch, page = each.touch, each.article_id
            slate, _, _, *where = _ids(touch.visit) if touch else (None,) * len(_VISIT)
            ids = slate, touch and touch.visit.visit_id, each.user_id, *where
            story = (
                (touch.article_id, self._text(touch.article_id, 0)[1]) if touch else (None, None)
            )
            self._put(
                "conversions",
                (*ids, int(1000 * each.time), each.conversion_id, each.kind, page, *story),
            )
        for name in TABLES if self.counts else ():
            self._flush(name)
            self._writers[name].close()
            if self._erased_meanwhile:
                self._remove_erased(name)
        for name in self._writers:
            self._partial(name).replace(self._folder / f"{name}.parquet")

    def _wants(self, user_id: str | None, time: float) -> bool:
        return self._since <= time < self._until and not self._is_erased(user_id, time)

    def _add_slots(
        self, outcome: Served | Shown | Clicked | Dwelt, visit: VisitRecord, ids: tuple[Any, ...]
    ) -> None:
        slots, time = outcome.slots, int(1000 * visit.arrival)
        if isinstance(outcome, Dwelt):
            if row := self._clicks.get((ids[0], slots.article_ids[0])):
                row[-1] = outcome.ms
            return
        described = self._described(slots)
        if isinstance(outcome, Clicked):
            self._clicks[ids[0], slots.article_ids[0]] = [
                *ids,
                int(1000 * outcome.time),
                *described[0],
                None,
            ]
            if len(self._clicks) > _OPEN_CLICKS:
                self._put("clicks", tuple(self._clicks.popitem(last=False)[1]))
            return
        if isinstance(outcome, Served):
            made = slots.policy, slots.model, visit.mail, visit.unlearned
            self._put(
                "slates", (*ids, time, *made, slots.article_ids, [slot[4] for slot in described])
            )
        if isinstance(outcome, Shown) or (visit.shown and visit.unlearned != "stale"):
            for slot in described:
                self._put("impressions", (*ids, time, *slot))

    def _described(self, slots: Slots) -> list[tuple[Any, ...]]:
        count = len(slots.article_ids)
        keys = chosen_keys(slots.headlines) or [0] * count
        positions = slots.positions or range(1, count + 1)
        columns = (
            slots.article_ids,
            positions,
            slots.reasons,
            struct.unpack(f"{count}f", slots.propensities),
            keys,
        )
        return [
            (
                name,
                slot,
                REASONS[reason],
                None if math.isnan(chance) else chance,
                *self._text(name, key),
                slots.policy,
            )
            for name, slot, reason, chance, key in zip(*columns, strict=True)
        ]

    def _text(self, article_id: str, arm_key: int) -> tuple[str | None, str | None, str | None]:
        """The headline's id, the title and the section. A retracted story has no title."""
        state = entry.state if (entry := self._catalog.entries.get(article_id)) else None
        if not state or not state.article:
            return None, None, None
        headline, title = None, state.article.title
        if arm_key:
            trial = self._trials.trials.get(article_id)
            arms: list[Any] = [*state.arms, *(trial.arms if trial else ())]
            headline, title = next(
                ((a.id, a.title) for a in arms if a.key == arm_key), (None, None)
            )
        return headline, None if state.retracted else title, state.article.section

    def _put(self, name: str, row: tuple[Any, ...]) -> None:
        self._rows[name].append(row)
        self.counts[name] += 1
        if len(self._rows[name]) >= _PART:
            self._flush(name)

    def _flush(self, name: str) -> None:
        schema, rows, self._rows[name] = pa.schema(TABLES[name]), self._rows[name], []
        if name not in self._writers:
            self._folder.mkdir(parents=True, exist_ok=True)
            self.callback(self._partial(name).unlink, missing_ok=True)
            self._writers[name] = self.enter_context(pq.ParquetWriter(self._partial(name), schema))
        if rows:
            columns = map(pa.array, zip(*rows, strict=True), schema.types)
            self._writers[name].write_table(pa.table(list(columns), schema=schema))

    def _remove_erased(self, name: str) -> None:
        """Those whose erasure came while the log was being read."""
        erased, self.counts[name] = pa.array(self._erased_meanwhile, _TEXT), 0
        with pq.ParquetFile(self._partial(name)) as written:
            self._partial(name).unlink()
            with pq.ParquetWriter(self._partial(name), written.schema_arrow) as writer:
                for part in written.iter_batches(_PART):
                    writer.write_batch(
                        kept := part.filter(pc.invert(pc.is_in(part["user_id"], erased)))
                    )
                    self.counts[name] += len(kept)

    def _partial(self, name: str) -> Path:
        return self._folder / f".{name}.parquet.partial"


def _ids(visit: VisitRecord) -> tuple[Any, ...]:
    """A `visit_id` is only unique for its reader, and for a time."""
    named = repr((visit.user_id, visit.visit_id, visit.arrival)).encode()
    variant = visit.placed.variant if visit.placed else None
    slate_id = hashlib.blake2b(named, digest_size=10).hexdigest()
    return slate_id, visit.visit_id, visit.user_id, visit.placement, variant, visit.site
