"""What editors do to placements, pins and take-downs, and what they are shown of that."""

from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct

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
from streamrec.catalog.placements import BadPlacement, Placement, public
from streamrec.state.codec import Record
from streamrec.times import format_time

MAX_PLACEMENTS = 1000

Time = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]


class PlacementChange(Struct):
    name: str
    version: int
    changed_at: Time
    action: Annotated[str, Meta(examples=["set", "delete", "undo", "promote"])]
    placement: dict[str, Any] | None
    can_undo: bool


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


class PinInForce(Struct):
    article_id: str
    slot: int
    placement: str | None
    until: Time
    status: Annotated[str, Meta(description="The article's. A pin works only while it is live.")]


class Unpinned(Struct):
    article_id: str
    removed: int


class Takedown(Struct):
    article_id: str
    status: Annotated[str, Meta(examples=["retracted", "published"])]


class TakedownChange(Struct):
    article_id: str
    version: int
    changed_at: Time
    action: Annotated[str, Meta(examples=["take-down", "put-back"])]


class Edit(NamedTuple):
    """It takes effect once `records` are written to the catalog."""

    records: list[Record]
    answer: PlacementChange | PinChange | PinInForce | Unpinned | Takedown | None


def placements(catalog: Catalog) -> list[PlacementChange]:
    return [describe_placement(catalog, change) for change in catalog.placements.in_force()]


def pins(catalog: Catalog, now: float) -> list[PinInForce]:
    held = [pin for pin in catalog.pins.values() if pin.until > now]
    held.sort(key=lambda pin: (pin.placement or "", pin.slot, -pin.made_at))
    return [_describe_pin(catalog, pin, now) for pin in held]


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
        return Edit([], describe_placement(catalog, last))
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
    records = _pin_records(catalog, new.article_id, "pin", after, new.made_at)
    return Edit(records, _describe_pin(catalog, new, new.made_at))


def unpin(catalog: Catalog, article_id: str, placement: str | None, now: float) -> Edit:
    """Remove the article's pin for one placement, or all of them."""
    held = _pins_of(catalog, article_id, now)
    after = [other for other in held if placement not in (None, other.placement)]
    records = _pin_records(catalog, article_id, "unpin", after, now) if after != held else []
    return Edit(records, Unpinned(article_id, len(held) - len(after)))


def undo_pins(catalog: Catalog, article_id: str, now: float, to: int | None = None) -> Edit:
    """A pin that comes back has the end that it had."""
    change = catalog.pin_changes.undo(article_id, now, to)
    return Edit(_carry_out(catalog, change), _describe_pins(catalog, change))


def set_taken_down(catalog: Catalog, article_id: str, down: bool, now: float) -> Edit:
    history, answer = catalog.takedowns, Takedown(article_id, "retracted" if down else "published")
    if bool((last := history.latest(article_id)).value) == down:
        return Edit([], answer)
    change = history.change(last, "take-down" if down else "put-back", down or None, now)
    return Edit([change_record(TAKEDOWN, change)], answer)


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
    return Edit([change_record(CHANGE, change)], describe_placement(catalog, change))


def _pins_of(catalog: Catalog, article_id: str, now: float) -> list[Pin]:
    held = [p for p in catalog.pins.values() if p.article_id == article_id and p.until > now]
    return sorted(held, key=lambda pin: pin.made_at)


def _pin_records(
    catalog: Catalog, article_id: str, action: str, after: list[Pin], now: float
) -> list[Record]:
    history, held, records = catalog.pin_changes, _pins_of(catalog, article_id, now), []
    last = history.latest(article_id)
    if any(pin not in (last.value or ()) for pin in held):  # an earlier release kept no history
        last = history.change(last, "pin", held, held[-1].made_at)
        records.append(change_record(PIN_CHANGE, last))
    return records + _carry_out(catalog, history.change(last, action, after or None, now))


def _carry_out(catalog: Catalog, change: Change[list[Pin]]) -> list[Record]:
    """The change's own record, and those that leave its article with just its pins."""
    records: dict[bytes, bytes | None]
    records = {key: None for key, pin in catalog.pins.items() if pin.article_id == change.name}
    records.update(map(pin_record, change.value or ()))
    return [change_record(PIN_CHANGE, change), *records.items()]


def _describe_pin(catalog: Catalog, pin: Pin, now: float) -> PinInForce:
    entry = catalog.entries.get(pin.article_id)
    status = entry.state.status(now) if entry else "unknown"
    return PinInForce(pin.article_id, pin.slot, pin.placement, format_time(pin.until), status)


def _describe_pins(catalog: Catalog, change: Change[list[Pin]]) -> PinChange:
    slots = [PinnedSlot(p.slot, p.placement, format_time(p.until)) for p in change.value or ()]
    when, can_undo = format_time(change.time), catalog.pin_changes.can_undo(change)
    return PinChange(change.name, change.version, when, change.action, slots, can_undo)
