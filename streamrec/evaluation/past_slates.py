"""Finds a visit's slates, or a reader's, in the log of outcomes, and says what filled each slot."""

from collections import OrderedDict
from collections.abc import Iterable

from msgspec import Struct

from streamrec.catalog.catalog import Catalog
from streamrec.ranking.reasons import FOR_EDITORS
from streamrec.state.labels import REASONS, SLOT_CAUSES
from streamrec.state.outcomes import Clicked, Dwelt, Erased, Served, VisitRecord, unpack_outcomes
from streamrec.times import format_time

KEPT = 50  # the latest


class PastSlot(Struct):
    article_id: str
    title: str | None
    cause: str
    why: str
    clicked: bool
    dwell_ms: int | None


class PastSlate(Struct):
    visit_id: str
    user_id: str | None
    time: str
    placement: str | None
    variant: str | None
    policy: str
    unlearned: str | None
    items: list[PastSlot]


class PastSlates:
    """Give it the records of `outcomes` in order. A page's id finds all its widgets' slates."""

    def __init__(self, visit_id: str | None, *user_ids: str | None, kept: int = KEPT) -> None:
        self._visit_id, self._user_ids, self._kept = visit_id, set(filter(None, user_ids)), kept
        self._names = {name.encode() for name in ([visit_id] if visit_id else self._user_ids)}
        # Each with its clicks' reading times.
        self._found: OrderedDict[object, tuple[Served, dict[str, int]]] = OrderedDict()

    def add(self, record: bytes) -> None:
        if not any(name in record for name in self._names):  # far quicker than to decode it
            return
        for outcome in unpack_outcomes(record):
            if isinstance(outcome, Erased):
                self.forget([outcome.user_id])
            elif isinstance(outcome, Served) and self._wants(visit := outcome.visit):
                self._found[_key(visit)] = outcome, {}
                self._names.update([visit.user_id.encode()] if visit.user_id else ())
                if len(self._found) > self._kept:
                    self._found.popitem(last=False)
            elif isinstance(outcome, Clicked | Dwelt) and _key(outcome.visit) in self._found:
                ms = outcome.ms if isinstance(outcome, Dwelt) else 0
                self._found[_key(outcome.visit)][1][outcome.slots.article_ids[0]] = ms

    def forget(self, user_ids: Iterable[str]) -> None:
        """Drop what has been found of these readers, who are erased."""
        erased = set(user_ids)
        for key, (served, _) in list(self._found.items()):
            if served.visit.user_id in erased:
                del self._found[key]

    def describe(self, catalog: Catalog) -> list[PastSlate]:
        """The latest first."""
        found = sorted(self._found.values(), key=lambda each: -each[0].visit.arrival)
        return [_describe(served, clicks, catalog) for served, clicks in found]

    def _wants(self, visit: VisitRecord) -> bool:
        page, _, index = visit.visit_id.rpartition(":")
        named = self._visit_id in (None, visit.visit_id) or (
            self._visit_id == page and index.isdigit()
        )
        return named and (not self._user_ids or visit.user_id in self._user_ids)


def _key(visit: VisitRecord) -> object:
    return visit.user_id, visit.visit_id, visit.arrival


def _describe(served: Served, clicks: dict[str, int], catalog: Catalog) -> PastSlate:
    visit, slots, items = served.visit, served.slots, []
    for place, article_id in enumerate(slots.article_ids):
        # Format 1 logged no more than whether a slot was ranked, explored or pinned.
        cause = (
            SLOT_CAUSES[served.causes[place]] if served.causes else REASONS[slots.reasons[place]]
        )
        title = entry.title if (entry := catalog.entries.get(article_id)) else None
        clicked = article_id in clicks, clicks.get(article_id) or None
        items.append(PastSlot(article_id, title, cause, FOR_EDITORS[cause], *clicked))
    names = visit.visit_id, visit.user_id, format_time(visit.arrival), visit.placement
    variant = visit.placed.variant if visit.placed else None
    return PastSlate(*names, variant, slots.policy, visit.unlearned, items)
