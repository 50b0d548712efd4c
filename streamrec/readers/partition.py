"""One partition's readers, open slates, waiting events and erasures, with their stored records."""

import hashlib
import math
from collections import Counter, OrderedDict
from collections.abc import Callable
from functools import partial
from itertools import islice, takewhile
from typing import NamedTuple, TypeVar

import msgspec

from streamrec.readers.reader import Reader
from streamrec.readers.slates import OpenSlate, peek_visit, unpack_slate
from streamrec.settings import Settings
from streamrec.state.codec import POSITION, SEPARATOR, migrated, pack, unknown_kind, unpack
from streamrec.state.messages import ARRIVALS, Arrival, Progress
from streamrec.state.outcomes import VisitRecord

READER, SLATE, EARLY, HELD, ERASURE = b"r", b"s", b"e", b"h", b"x"
# From one table in one step, so that the tombstones fit in a transaction. A step adds fewer.
_MOST_EVICTED = 5000
_CLOSING = 60.0  # past a window of its own, a slate stays for the clicks that are being held
_T = TypeVar("_T")


_READER = msgspec.msgpack.Decoder(Reader)
_TIME = msgspec.msgpack.Decoder(float)


def reader_key(user_id: str) -> bytes:
    return READER + user_id.encode()


def visit_key(user_id: str | None, visit_id: str) -> bytes:
    """The key of a visit's slate."""
    return b"".join((SLATE, (user_id or "").encode(), SEPARATOR, visit_id.encode()))


class Names(NamedTuple):
    user_id: str
    visit_id: str


def names_in(key: bytes) -> Names:
    """Those in the key of a reader, a slate or waiting events. Either may be empty."""
    user_id, _, visit_id = key[1:].partition(SEPARATOR)
    return Names(user_id.decode(errors="replace"), visit_id.decode(errors="replace"))


def _owner(key: bytes) -> bytes:
    return key[1 : key.index(SEPARATOR)]


def erasure_key(user_id: str) -> bytes:
    return ERASURE + hashlib.blake2b(user_id.encode(), digest_size=16).digest()


def unpack_erasure(stored: bytes) -> float:
    return unpack(stored, _TIME)


class Readers:
    """Each table is in order of age, and keyed as in the `reader-state` topic.

    `changes` gathers the records to store, with None for a deletion.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.readers: OrderedDict[bytes, Reader] = OrderedDict()
        self.dormant: OrderedDict[bytes, Reader] = OrderedDict()  # see `Reader.lasting`
        # Slates that teach nothing are kept apart, so that a flood of them evicts no other.
        self.slates: OrderedDict[bytes, bytes] = OrderedDict()
        self.unlearned: OrderedDict[bytes, bytes] = OrderedDict()
        # Those two, and two more for each window that a placement has of its own.
        self.open: dict[tuple[float | None, bool], OrderedDict[bytes, bytes]]
        self.open = {(None, True): self.slates, (None, False): self.unlearned}
        self.early: OrderedDict[bytes, list[Arrival]] = OrderedDict()
        self.held: OrderedDict[bytes, list[Arrival]] = OrderedDict()  # clicks from mail
        self._waiting = {EARLY: self.early, HELD: self.held}
        self.erasures: OrderedDict[bytes, float] = OrderedDict()
        self._owned: dict[bytes, list[bytes]] = {}  # the keys of each reader's slates and events
        self.changes: dict[bytes, bytes | None] = {}
        self.watermark = -math.inf  # every input has been forwarded up to this time
        self.overflowed_at = -math.inf  # by that time, when a slate was last dropped for room
        self._reached: dict[str, float] = {}

    def load(self, key: bytes, value: bytes | None) -> None:
        """Take in a stored record."""
        kind = key[:1]
        if kind == READER:
            self._put_reader(key, unpack(value, _READER) if value else None)
        elif kind == SLATE and value:
            visit = peek_visit(value := migrated(value, "open slate"))
            if key not in (table := self._table_for(visit)):
                self._forget(key)  # the visit id may have come again
                self._own(key)
            table[key] = value
        elif kind in self._waiting and value:
            self._put_waiting(key, unpack(value, ARRIVALS))
        elif kind in (SLATE, EARLY, HELD):
            self._forget(key)
        elif kind == ERASURE and value:
            self.erasures[key] = unpack_erasure(value)
        elif kind == ERASURE:
            self.erasures.pop(key, None)
        elif kind != POSITION:
            raise unknown_kind("reader", value)

    def reader(self, user_id: str | None) -> Reader:
        """The stored reader, or a new one that is stored only if it is saved."""
        if not user_id:
            return Reader()
        return self.readers.get(key := reader_key(user_id)) or self.dormant.get(key) or Reader()

    def save(self, user_id: str | None, reader: Reader) -> None:
        if user_id:
            self._save(reader_key(user_id), reader)

    def _save(self, key: bytes, reader: Reader) -> None:
        self._put_reader(key, reader)
        self.changes[key] = pack(reader.stored())

    def _put_reader(self, key: bytes, reader: Reader | None) -> bool:
        """Returns whether there was one before."""
        before = self.readers.pop(key, None) or (self.dormant and self.dormant.pop(key, None))
        if reader:
            (self.readers if reader.active_at or not reader.lasting() else self.dormant)[key] = (
                reader
            )
        return bool(before)

    def slate(self, key: bytes) -> OpenSlate | None:
        for table in self.open.values():
            if stored := table.get(key):
                return unpack_slate(stored)
        return None

    def save_slate(self, key: bytes, stored: bytes, visit: VisitRecord) -> None:
        """`stored` is the visit's packed OpenSlate. To move it to another table, close it first."""
        if key not in (table := self._table_for(visit)):
            self._own(key)
        table[key] = self.changes[key] = stored

    def _table_for(self, visit: VisitRecord) -> OrderedDict[bytes, bytes]:
        if (name := (visit.window, not visit.unlearned)) not in self.open:
            self.open[name] = OrderedDict()
        return self.open[name]

    def has_room(self, time: float, window: float | None) -> bool:
        """Whether a slate that arrives at this time can be kept for its whole window.

        To drop an old slate would lose its clicks and keep its showings. So past half of the limit,
        new ones are let in at the pace that just fills it, and the others teach nothing.
        """
        limit, slates = self.settings.max_open_slates, self.open.get((window, True))
        if not slates or len(slates) < limit / 2:
            return True
        age = time - peek_visit(next(iter(slates.values()))).arrival
        filled = age / (window or self.settings.attribution_window)
        return len(slates) < limit * min(1, 0.5 + 0.5 * filled)

    def close_slate(self, key: bytes) -> None:
        self._forget(key)
        self.changes[key] = None

    def _own(self, key: bytes) -> None:
        """Note a new key, so that an erasure need not search for it."""
        if owner := _owner(key):
            self._owned.setdefault(owner, []).append(key)

    def _forget(self, key: bytes) -> None:
        tables = self.open.values() if key[:1] == SLATE else self._waiting.values()
        for table in tables:
            if table.pop(key, None):
                self._disown(key)

    def _disown(self, key: bytes) -> None:
        if key in (keys := self._owned.get(owner := _owner(key), [])):
            keys.remove(key)
            if not keys:
                del self._owned[owner]

    def waiting(self, kind: bytes, slate_key: bytes) -> list[Arrival]:
        """The EARLY events that wait for this slate's visit, or its HELD clicks."""
        table = self._waiting[kind]
        return table.get(kind + slate_key[1:], []) if table else []

    def save_waiting(self, kind: bytes, slate_key: bytes, arrivals: list[Arrival]) -> None:
        key = kind + slate_key[1:]
        if arrivals:
            self._put_waiting(key, arrivals)
            self.changes[key] = pack(arrivals)
        else:
            self.close_slate(key)

    def _put_waiting(self, key: bytes, arrivals: list[Arrival]) -> None:
        if key not in (table := self._waiting[key[:1]]):
            self._own(key)
        table[key] = arrivals

    def erase(self, user_id: str, time: float) -> None:
        """Remove all of a reader. A hash of the id stays, to turn away their earlier events."""
        if self._put_reader(reader_key(user_id), None):
            self.changes[reader_key(user_id)] = None
        for key in self._owned.pop(user_id.encode(), []):
            self.close_slate(key)
        key = erasure_key(user_id)
        self.erasures[key] = max(time, self.erasures.pop(key, time))
        self.changes[key] = pack(self.erasures[key])

    def is_erased(self, user_id: str | None, arrival: float) -> bool:
        """Whether an event that arrived then belongs to a reader who has been erased since."""
        erased_at = self.erasures.get(erasure_key(user_id)) if self.erasures and user_id else None
        return erased_at is not None and arrival <= erased_at

    def note(self, progress: Progress) -> None:
        if len(self._reached) > progress.sources:  # an input has been taken out of --sources
            self._reached.clear()
        self._reached.update(progress.reached)
        if len(self._reached) >= progress.sources:
            self.watermark = min(self._reached.values())

    def evict(self, evicted: Counter[tuple[str, str]]) -> list[Arrival]:
        """Drop what is too old or too much, counting it by kind and cause.

        Age is judged by the inputs' progress and never by the clock, so that after an outage the
        backlog's clicks still find their slates. Returns the early events that were given up on.
        """
        settings = self.settings
        closed = self.watermark - settings.attribution_window
        idle = self.watermark - settings.reader_retention

        def trim(
            kind: str, table: OrderedDict[bytes, _T], limit: float, too_old: Callable[[_T], bool]
        ) -> dict[bytes, _T]:
            over = int(min(max(0, len(table) - limit), _MOST_EVICTED))
            aged = sum(1 for _ in takewhile(too_old, islice(table.values(), over, _MOST_EVICTED)))
            dropped = dict(table.popitem(last=False) for _ in range(over + aged))
            self.changes.update(dict.fromkeys(dropped))
            for key in dropped if kind in ("slate", "early") else ():
                self._disown(key)
            for cause, count in (("limit", over), ("age", aged)):
                if count:
                    evicted[kind, cause] += count
            return dropped

        gone = trim("reader", self.readers, settings.max_readers, lambda r: r.active_at < idle)
        for key, reader in gone.items():
            if lasting := reader.lasting():
                self._save(key, lasting)
        if self.dormant:
            trim("reader", self.dormant, settings.max_readers, lambda _: False)
        if len(self.unlearned) > settings.max_open_slates:
            self.overflowed_at = self.watermark
        for (window, teaches), slates in list(self.open.items()):
            before = self.watermark - window - _CLOSING if window else closed
            trim("slate", slates, settings.max_open_slates, partial(_opened_before, before))
            if window and not slates:
                del self.open[window, teaches]
        trim("erasure", self.erasures, math.inf, lambda time: time < min(closed, idle))
        early = trim("early", self.early, settings.max_early_events, lambda a: a[0].time < closed)
        return [arrival for arrivals in early.values() for arrival in arrivals]


def _opened_before(time: float, stored: bytes) -> bool:
    return peek_visit(stored).arrival < time
