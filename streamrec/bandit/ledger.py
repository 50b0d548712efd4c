"""Plain counts of what was shown, clicked, read and bought, for people to look at.

The console gets them from the learner, and `report` from the log, both through a `Sheet`. A click
counts at the time of its showing. Each of the learner's steps writes a small *tick*. Now and then
it folds the ticks into a page for each day, so a step's cost does not grow with the day.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, tzinfo
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from streamrec.settings import DAY
from streamrec.state import labels
from streamrec.state.codec import Record, pack, unpack
from streamrec.state.outcomes import Clicked, Converted, Outcome, Read, Served, Shown, VisitRecord

LEDGER = b"l"  # begins the keys of its records
STEP = 5  # seconds
KEPT_DAYS = 8
# What is counted, by article. A conversion that is credited to none is under "".
SHOWN, PINNED, CLICKS, READS, CONVERSIONS = range(5)
# By policy, without pinned slots, and by kind of conversion.
VISITS, POLICY_SHOWN, POLICY_CLICKS, KINDS = range(5, 9)
# By a place in DELAY_BOUNDS: the seconds from a visit until a click, and until its answer.
CLICK_DELAYS, DELAYS = range(9, 11)
DELAY_BOUNDS = tuple(0.005 * 2 ** (step / 2) for step in range(42))
OTHERS = "(others)"  # what is past a limit is counted under this name

_TICK, _PAGE, _FOLDED = LEDGER + b"t", LEDGER + b"p", LEDGER + b"f"
_TICKS, _FOLD_AFTER = 256, 200  # keys that are used in turn
_MOST_NAMES = 8000  # in one record
_MOST_PAGES = 1000  # of one day
_DELAY_NAMES = [str(place) for place in range(len(DELAY_BOUNDS) + 1)]


class Group(NamedTuple):
    start: int
    site: str
    placement: str
    mail: bool
    column: int


class Tick(msgspec.Struct, array_like=True):
    number: int
    time: float
    counts: msgspec.Raw

    def groups(self) -> list[tuple[Group, dict[str, int]]]:
        return _COUNTS.decode(self.counts)


Counts = defaultdict[Group, Counter[str]]
# Wraps a long loop, so that a server can let more urgent work go first.
Paced = Callable[[Iterable[Any]], Iterable[Any]]
_COUNTS = msgspec.msgpack.Decoder(list[tuple[Group, dict[str, int]]])
_NAMES, _NUMBER = msgspec.msgpack.Decoder(dict[str, int]), msgspec.msgpack.Decoder(int)
_TICK_OF, _GROUP = msgspec.msgpack.Decoder(Tick), msgspec.json.Decoder(Group)


class Sheet:
    """Counts outcomes from `since` until `until`. A visit that teaches nothing is left out."""

    def __init__(self, step: float = STEP, since: float = -math.inf, until: float = math.inf):
        self._step, self._since, self._until = step, since, until
        self._counts: Counts = defaultdict(Counter)
        # For each time and place, a list of names for each column. Lists are counted in one go.
        self._names: dict[tuple[float, str | None, str | None, bool], list[list[str]]] = {}
        self._added = 0

    def add(self, outcome: Outcome) -> None:
        if isinstance(outcome, Served | Shown | Clicked):
            visit, slots = outcome.visit, outcome.slots
            if visit.unlearned:
                return
            columns = self._columns(visit.arrival, visit.site, visit.placement, visit.mail)
            policy, ids = labels.MAIL if visit.mail else slots.policy, slots.article_ids
            chosen = [policy] * (len(ids) - slots.reasons.count(labels.PINNED))
            if type(outcome) is Served:
                columns[VISITS].append(policy)
            if type(outcome) is Clicked:
                columns[CLICKS] += ids
                columns[POLICY_CLICKS] += chosen
                columns[CLICK_DELAYS].append(_delay_name(outcome.time - visit.arrival))
            elif visit.shown or type(outcome) is Shown:
                columns[SHOWN] += ids
                columns[POLICY_SHOWN] += chosen
                if len(chosen) < len(ids):
                    pairs = zip(ids, slots.reasons, strict=True)
                    columns[PINNED] += [name for name, why in pairs if why == labels.PINNED]
        elif type(outcome) is Read and outcome.counts:
            site = next(iter(outcome.sites), None)
            self._columns(outcome.time, site, None, False)[READS].append(outcome.article_id)
        elif type(outcome) is Converted and self._since <= outcome.time < self._until:
            touch, start = outcome.touch, int(outcome.time - outcome.time % self._step)
            where = _place(*((touch.visit.site, touch.visit.placement) if touch else ("", "")))
            group = Group(start, *where, bool(touch and touch.visit.mail), CONVERSIONS)
            self._counts[group][touch.article_id if touch else ""] += outcome.count
            self._counts[group._replace(column=KINDS)][outcome.kind] += outcome.count

    def add_delay(self, visit: VisitRecord, answered_at: float) -> None:
        if not visit.mail:
            name = _delay_name(answered_at - visit.arrival)
            self._columns(visit.arrival, None, None, False)[DELAYS].append(name)

    def _columns(
        self, time: float, site: str | None, placement: str | None, mail: bool
    ) -> list[list[str]]:
        self._added += 1
        if not self._added % 50_000:
            self.counts()
        key = time - time % self._step, site, placement, mail
        if (columns := self._names.get(key)) is None or not self._since <= time < self._until:
            columns = [[] for _ in range(DELAYS + 1)]
            if self._since <= time < self._until:
                self._names[key] = columns
        return columns

    def counts(self) -> Counts:
        for (start, site, placement, mail), columns in self._names.items():
            for column, names in enumerate(columns):
                if names:
                    group = Group(int(start), *_place(site, placement), mail, column)
                    self._counts[group].update(names)
        self._names = {}
        return self._counts


def _delay_name(seconds: float) -> str:
    return _DELAY_NAMES[bisect_left(DELAY_BOUNDS, seconds)]


def _place(site: str | None, placement: str | None) -> tuple[str, str]:
    return (site or "")[:256], placement or ""


@lru_cache(maxsize=4096)
def day_of(time: float, zone: tzinfo) -> int:
    """When that day began."""
    midnight = datetime.fromtimestamp(time, zone).replace(hour=0, minute=0, second=0, microsecond=0)
    return int(midnight.replace(fold=0).timestamp())


class Ledger:
    """Holds the records as they are stored, so following them costs nearly nothing."""

    def __init__(self) -> None:
        self.on_tick: Callable[[Tick], None] | None = None
        self._pages: dict[Group, bytes] = {}
        self._ticks: dict[bytes, Tick] = {}
        self._folded = self._last = 0  # ticks' numbers

    def apply(self, key: bytes, value: bytes | None) -> None:
        if key.startswith(_PAGE):
            self._pages.pop(group := _GROUP.decode(key[len(_PAGE) :]), None)
            self._pages.update({group: value} if value else {})
        elif key == _FOLDED and value:
            self._folded = unpack(value, _NUMBER)
        elif value:
            tick = self._ticks[key] = unpack(value, _TICK_OF)
            self._last = max(self._last, tick.number)
            if self.on_tick:
                self.on_tick(tick)

    def days(self, since: float, until: float, zone: tzinfo, paced: Paced = iter) -> Counts:
        """The days that began in this period."""
        counts: Counts = defaultdict(Counter)
        stored = paced(self._pages.items())
        pages = ((group, unpack(page, _NAMES)) for group, page in stored if group.start >= since)
        for group, names in paced([*pages, *self._unfolded(zone).items()]):
            if since <= group.start < until:
                counts[group].update(names)
        return counts

    def placements(self) -> set[str]:
        """Those that visits have named lately."""
        ticks = (tick for tick in self._ticks.values() if tick.number > self._folded)
        groups = *self._pages, *(group for tick in ticks for group, _ in tick.groups())
        return {group.placement for group in groups} - {"", OTHERS}

    def write(self, sheet: Sheet, now: float, zone: tzinfo) -> list[Record]:
        """Take in a step's counts, and return the records that store them."""
        records: list[Record] = []

        def store(key: bytes, value: bytes | None) -> None:
            self.apply(key, value)
            records.append((key, value))

        for part in _parts(sheet.counts()):
            tick = Tick(self._last + 1, now, msgspec.Raw(msgspec.msgpack.encode(part)))
            store(_TICK + b"%d" % (tick.number % _TICKS), pack(tick))
            if self._last - self._folded >= _FOLD_AFTER:
                for group, page in self._fold(now, zone).items():
                    store(_PAGE + msgspec.json.encode(group), page)
                store(_FOLDED, pack(self._last))
        return records

    def _unfolded(self, zone: tzinfo) -> Counts:
        counts: Counts = defaultdict(Counter)
        for tick in self._ticks.values():
            for group, names in tick.groups() if tick.number > self._folded else ():
                counts[group._replace(start=day_of(group.start, zone))].update(names)
        return counts

    def _fold(self, now: float, zone: tzinfo) -> dict[Group, bytes | None]:
        """The pages that change. Any page can name a placement, so their number has a limit."""
        horizon, days = now - KEPT_DAYS * DAY, Counter(group.start for group in self._pages)
        pages: dict[Group, bytes | None] = {g: None for g in self._pages if g.start < horizon}
        for group, names in self._unfolded(zone).items():
            if group.start < horizon or group.column >= CLICK_DELAYS:
                continue
            if group not in self._pages:
                days[group.start] += 1
                if days[group.start] > _MOST_PAGES:
                    group = group._replace(site=OTHERS, placement=OTHERS)
            if stored := pages.get(group) or self._pages.get(group):
                names.update(unpack(stored, _NAMES))
            if len(names) > _MOST_NAMES:
                for name, count in names.most_common()[_MOST_NAMES:]:
                    del names[name]
                    names[OTHERS] += count
            pages[group] = pack(names)
        return pages


def _parts(counts: Counts) -> Iterator[list[tuple[Group, dict[str, int]]]]:
    """Each is small enough for a record."""
    part, size = list[tuple[Group, dict[str, int]]](), 0
    for group, names in counts.items():
        entries = iter(names.items())
        while some := dict(islice(entries, _MOST_NAMES // 2)):
            part.append((group, some))
            if (size := size + len(some) + 2) >= _MOST_NAMES // 2:
                yield part
                part, size = [], 0
    if part:
        yield part
