"""Editors' changes as the catalog keeps them: each is a record, and the latest one holds."""

from collections.abc import Callable
from itertools import takewhile
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct, structs

from streamrec.catalog.placements import Placement, Variant
from streamrec.errors import UserError
from streamrec.times import parse_duration

KEPT_CHANGES = 100  # of each placement, and of each article's pins

_Value = TypeVar("_Value")


class Change(Struct, Generic[_Value], array_like=True, frozen=True):
    """A placement, or an article's pins, take-down or headlines, from one moment on."""

    name: str
    version: int  # its time in milliseconds, or the last version plus 1 if a clock is behind
    action: str
    value: _Value | None  # None once there is nothing
    previous: int  # the version that undoing it brings back; 0 for nothing
    experiment: int = 0  # the version since which a placement has had these variants
    editor: str | None = None  # who made it, if that is known

    @property
    def time(self) -> float:
        return self.version / 1000


class Conflict(UserError):
    """A change that the history does not allow."""


def changed_since(change: Change[Any]) -> Conflict:
    return Conflict(f"if_version: {change.editor or 'someone'} has changed it since; read it again")


class History(Generic[_Value]):
    """`change` and `undo` only make a change. It holds once its record comes to `apply`."""

    def __init__(self) -> None:
        self.current: dict[str, _Value] = {}
        self.version = 0  # rises with every record
        self._changes: dict[str, dict[int, Change[_Value]]] = {}

    def apply(self, name: str, version: int, change: Change[_Value] | None) -> None:
        self.version += 1
        changes = self._changes.setdefault(name, {})
        if change:
            changes[version] = change
        else:
            changes.pop(version, None)
        if (value := self.latest(name).value) is not None:
            self.current[name] = value
        else:
            self.current.pop(name, None)
        if not changes:
            del self._changes[name]

    def get(self, name: str) -> _Value | None:
        return self.current.get(name)

    def at(self, name: str, version: int) -> Change[_Value] | None:
        return self._changes.get(name, {}).get(version)

    def changes(self, name: str | None = None) -> list[Change[_Value]]:
        """Oldest first. With no name, all of them."""
        groups = self._changes.values() if name is None else [self._changes.get(name, {})]
        return sorted((c for group in groups for c in group.values()), key=lambda c: c.version)

    def latest(self, name: str) -> Change[_Value]:
        """It has version 0 if there has been none."""
        changes = self._changes.get(name)
        return changes[max(changes)] if changes else Change(name, 0, "delete", None, 0)

    def in_force(self) -> list[Change[_Value]]:
        """The latest change of everything that exists, by name."""
        return [self.latest(name) for name in sorted(self.current)]

    def expect(self, name: str, version: int | None) -> None:
        """Raises Conflict unless this version is the latest. 0 stands for nothing; None for any."""
        if version not in (None, self.latest(name).version) and (version or name in self.current):
            raise changed_since(self.latest(name))

    def came_before(self, change: Change[_Value]) -> list[Change[_Value]]:
        """Those of its name that were applied before it, in that order."""
        changes = self._changes.get(change.name, {}).values()
        return list(takewhile(lambda other: other.version != change.version, changes))

    def change(
        self, last: Change[_Value], action: str, value: _Value | None, now: float
    ) -> Change[_Value]:
        """The one that follows `last`."""
        version = max(int(now * 1000), last.version + 1)
        return Change(last.name, version, action, value, last.version)

    def undo(self, name: str, now: float, to: int | None = None) -> Change[_Value]:
        """One step back, or back to the version `to`. Another undo goes a step further."""
        last = self.latest(name)
        if to is not None:
            if not (wanted := self.at(name, to)):
                raise Conflict("to: is not a version in its history")
            return self.change(last, "undo", wanted.value, now)
        if not self.can_undo(last):
            raise Conflict("undo: there is no earlier change to go back to")
        earlier = self.at(name, last.previous) or Change(name, 0, "", None, 0)
        undone = self.change(last, "undo", earlier.value, now)
        return structs.replace(undone, previous=earlier.previous)

    def can_undo(self, change: Change[_Value]) -> bool:
        if change.previous:
            return self.at(change.name, change.previous) is not None
        return change.value is not None

    def garbage(
        self, before: float, ended: Callable[[_Value], bool] = lambda _: False
    ) -> list[Change[_Value]]:
        """Changes past the limit, and all those of what has long been gone, oldest first."""
        found = []
        for name in self._changes:
            *_, last = changes = self.changes(name)
            gone = last.time < before and (last.value is None or ended(last.value))
            found += changes if gone else changes[:-KEPT_CHANGES]
        return found


class Experiment(NamedTuple):
    """A period in which a placement's settings and variants stayed the same."""

    placement: str
    variants: list[Variant]
    version: int  # of the change that began it
    end: float | None  # None while it runs

    @property
    def start(self) -> float:
        return self.version / 1000


def same_experiment(one: Placement | None, other: Placement) -> bool:
    """Boosts come and go all day, and hold for every variant alike."""
    return one is not None and structs.replace(one, boosts=other.boosts) == other


class Placements(History[Placement]):
    def change(
        self, last: Change[Placement], action: str, value: Placement | None, now: float
    ) -> Change[Placement]:
        change = super().change(last, action, value, now)
        if not value or not value.variants:
            return change
        tested = [c for c in self.changes(last.name) if c.value and c.value.variants][-1:]
        for earlier in tested if action == "undo" or tested == [last] else ():
            if same_experiment(earlier.value, value):
                return structs.replace(change, experiment=earlier.experiment)
        return structs.replace(change, experiment=change.version)

    def with_draft(self, name: str, draft: Placement, now: float) -> "Placements":
        """A copy of what is in force, in which this one has been saved."""
        other = Placements()
        for change in (*self.in_force(), self.change(self.latest(name), "set", draft, now)):
            other.apply(change.name, change.version, change)
        return other

    def longest_age(self) -> float:
        """The most that any of them, or any variant, has as its `max_age`."""
        options = [one for each in self.current.values() for one in (each, *(each.variants or ()))]
        return max((parse_duration(one.max_age) for one in options if one.max_age), default=0.0)

    def experiment(self, name: str) -> Experiment | None:
        """The one that is running, or else the last one."""
        end = None
        for change in reversed(self.changes(name)):
            if change.value and change.value.variants:
                return Experiment(name, change.value.variants, change.experiment, end)
            end = change.time
        return None
