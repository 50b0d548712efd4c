"""What editors do to placements, pins and take-downs, and what they are shown of that."""

from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct, structs

from streamrec.catalog.catalog import (
    CHANGE,
    PIN_CHANGE,
    TAKEDOWN,
    Catalog,
    Pin,
    change_record,
    pin_record,
)
from streamrec.catalog.history import Change, Conflict
from streamrec.catalog.placements import EVERYWHERE, BadPlacement, Placement, public
from streamrec.state.codec import Record
from streamrec.times import format_time

MAX_PLACEMENTS = 1000

Time = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]


Warnings = Annotated[list[str], Meta(description="Why it has no effect, or less than it seems.")]


class PlacementChange(Struct, omit_defaults=True):
    name: str
    version: int
    changed_at: Time
    action: Annotated[str, Meta(examples=["set", "delete", "undo", "promote"])]
    placement: dict[str, Any] | None
    can_undo: bool
    warnings: Warnings = []
    boost_warnings: Annotated[list[str | None], Meta(description="One for each boost.")] = []


class PinnedSlot(Struct):
    slot: int
    placement: str | None
    until: Time


class PinChange(Struct):
    article_id: str
    version: int
    changed_at: Time
    action: Annotated[str, Meta(examples=["pin", "unpin", "undo"])]
    pins: Annotated[list[PinnedSlot], Meta(description="All the article's, after this change.")]
    can_undo: bool


class PinInForce(Struct, omit_defaults=True):
    article_id: str
    slot: int
    placement: str | None
    until: Time
    status: Annotated[str, Meta(description="The article's. A pin works only while it is live.")]
    version: Annotated[int, Meta(description="Of the article's pins.")]
    title: str | None = None
    warnings: Warnings = []


class Unpinned(Struct):
    article_id: str
    removed: int
    version: int


class Takedown(Struct, omit_defaults=True):
    article_id: str
    status: Annotated[str, Meta(examples=["retracted", "published"])]
    version: int
    warnings: Warnings = []


class TakedownChange(Struct):
    article_id: str
    version: int
    changed_at: Time
    action: Annotated[str, Meta(examples=["take-down", "put-back"])]


class Edit(NamedTuple):
    """It takes effect once its `records` are written to the catalog."""

    kind: bytes  # of its changes
    changes: list[Change[Any]]  # none, if things are as it wants them already
    answer: PlacementChange | PinChange | PinInForce | Unpinned | Takedown | None = None
    pins: tuple[Record, ...] = ()

    @property
    def records(self) -> list[Record]:
        return [*self.pins, *(change_record(self.kind, change) for change in self.changes)]

    def by(self, editor: str | None) -> "Edit":
        signed = [structs.replace(change, editor=editor) for change in self.changes[-1:]]
        return self._replace(changes=self.changes[:-1] + signed)


def placements(catalog: Catalog) -> list[PlacementChange]:
    return [describe_placement(catalog, change) for change in catalog.placements.in_force()]


def pins(catalog: Catalog, now: float) -> list[PinInForce]:
    held = [pin for pin in catalog.pins.values() if pin.until > now]
    held.sort(key=lambda pin: (pin.placement or "", pin.slot, -pin.made_at))
    return [
        _describe_pin(catalog, pin, catalog.pin_changes.latest(pin.article_id), now) for pin in held
    ]


def changes(
    catalog: Catalog, placement: str | None, article_id: str | None, limit: int
) -> tuple[list[PlacementChange], list[PinChange], list[TakedownChange]]:
    """Newest first: those of one placement, of one article, or of everything."""
    placed = catalog.placements.changes(placement) if placement or not article_id else []
    pinned = catalog.pin_changes.changes(article_id) if article_id or not placement else []
    down = catalog.takedowns.changes(article_id) if article_id or not placement else []
    return (
        [describe_placement(catalog, change) for change in placed[::-1][:limit]],
        [_describe_pins(catalog, change) for change in pinned[::-1][:limit]],
        [
            TakedownChange(c.name, c.version, format_time(c.time), c.action)
            for c in down[::-1][:limit]
        ],
    )


def set_placement(
    catalog: Catalog, name: str, placement: Placement | None, now: float, action: str = "set"
) -> Edit:
    """None deletes it. What changes nothing is not written, so sending it again is safe."""
    history = catalog.placements
    if (last := history.latest(name)).value == placement:
        return Edit(CHANGE, [], describe_placement(catalog, last))
    action = "delete" if placement is None else action
    return _placement_edit(catalog, history.change(last, action, placement, now))


def promote(catalog: Catalog, name: str, variant: str, now: float) -> Edit:
    """End the experiment, and give every reader what this variant had."""
    placement = catalog.placements.get(name)
    if not placement or not placement.variants:
        raise Conflict("placement: is running no experiment")
    variants = {each.name: each for each in placement.variants}
    if variant not in variants:
        raise BadPlacement("variant", f"must be one of {', '.join(map(repr, variants))}")
    return set_placement(catalog, name, placement.under(variants[variant]), now, "promote")


def undo_placement(catalog: Catalog, name: str, now: float, to: int | None = None) -> Edit:
    return _placement_edit(catalog, catalog.placements.undo(name, now, to))


def pin(catalog: Catalog, new: Pin) -> Edit:
    held = _pins_of(catalog, new.article_id, new.made_at)
    after = [*(other for other in held if other.placement != new.placement), new]
    edit = set_pins(catalog, new.article_id, "pin", after, new.made_at)
    return edit._replace(answer=_describe_pin(catalog, new, edit.changes[-1], new.made_at))


def unpin(catalog: Catalog, article_id: str, placement: str | None, now: float) -> Edit:
    """Remove the article's pin for one placement, or the one for EVERYWHERE, or with None all."""
    held = _pins_of(catalog, article_id, now)
    after = [other for other in held if placement not in (None, other.placement or EVERYWHERE)]
    edit = (
        set_pins(catalog, article_id, "unpin", after, now)
        if after != held
        else Edit(PIN_CHANGE, [])
    )
    last = [catalog.pin_changes.latest(article_id), *edit.changes][-1]
    return edit._replace(answer=Unpinned(article_id, len(held) - len(after), last.version))


def undo_pins(catalog: Catalog, article_id: str, now: float, to: int | None = None) -> Edit:
    """A pin that comes back has the end that it had."""
    return _pins_edit(catalog, [catalog.pin_changes.undo(article_id, now, to)])


def set_pins(catalog: Catalog, article_id: str, action: str, pins: list[Pin], now: float) -> Edit:
    history, held, changes = catalog.pin_changes, _pins_of(catalog, article_id, now), []
    last = history.latest(article_id)
    if any(pin not in (last.value or ()) for pin in held):  # an earlier release kept no history
        changes.append(last := history.change(last, "pin", held, held[-1].made_at))
    return _pins_edit(catalog, [*changes, history.change(last, action, pins or None, now)])


def set_taken_down(catalog: Catalog, article_id: str, down: bool, now: float) -> Edit:
    history, changes = catalog.takedowns, []
    if bool((last := history.latest(article_id)).value) != down:
        changes.append(
            last := history.change(last, "take-down" if down else "put-back", down or None, now)
        )
    answer = Takedown(article_id, "retracted" if down else "published", last.version)
    return Edit(TAKEDOWN, changes, answer)


def withdrawal(catalog: Catalog, edit: Edit) -> list[Record]:
    """The records that remove an edit which another has overtaken, as if it had never been made."""
    records: list[Record] = [(change_record(edit.kind, each)[0], None) for each in edit.changes]
    if edit.kind != PIN_CHANGE:
        return records
    others = [c for c in catalog.pin_changes.changes(edit.changes[0].name) if c not in edit.changes]
    return [*_pins_edit(catalog, others[-1:]).pins, *records]


def describe_placement(catalog: Catalog, change: Change[Placement]) -> PlacementChange:
    return PlacementChange(
        change.name,
        change.version,
        format_time(change.time),
        change.action,
        None if change.value is None else public(change.value),
        catalog.placements.can_undo(change),
    )


def _placement_edit(catalog: Catalog, change: Change[Placement]) -> Edit:
    current = catalog.placements.current
    if change.value and change.name not in current and len(current) >= MAX_PLACEMENTS:
        raise Conflict(f"placement: there are {MAX_PLACEMENTS:,} already; delete one first")
    return Edit(CHANGE, [change], describe_placement(catalog, change))


def _pins_of(catalog: Catalog, article_id: str, now: float) -> list[Pin]:
    held = [p for p in catalog.pins.values() if p.article_id == article_id and p.until > now]
    return sorted(held, key=lambda pin: pin.made_at)


def _pins_edit(catalog: Catalog, changes: list[Change[list[Pin]]]) -> Edit:
    """With the records that leave the article with just the last change's pins."""
    records: dict[bytes, bytes | None]
    last = changes[-1]
    records = {key: None for key, pin in catalog.pins.items() if pin.article_id == last.name}
    records.update(map(pin_record, last.value or ()))
    return Edit(PIN_CHANGE, changes, _describe_pins(catalog, last), tuple(records.items()))


def _describe_pin(catalog: Catalog, pin: Pin, last: Change[list[Pin]], now: float) -> PinInForce:
    entry, where = catalog.entries.get(pin.article_id), (pin.slot, pin.placement)
    status, title = (entry.state.status(now), entry.title) if entry else ("unknown", None)
    return PinInForce(pin.article_id, *where, format_time(pin.until), status, last.version, title)


def _describe_pins(catalog: Catalog, change: Change[list[Pin]]) -> PinChange:
    slots = [PinnedSlot(p.slot, p.placement, format_time(p.until)) for p in change.value or ()]
    when, can_undo = format_time(change.time), catalog.pin_changes.can_undo(change)
    return PinChange(change.name, change.version, when, change.action, slots, can_undo)
