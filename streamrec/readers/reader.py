"""One reader: what they have read and been shown, and how much more they may teach."""

import struct
import zlib
from operator import itemgetter

import msgspec
from msgspec import Struct

from streamrec.events.preferences import Preferences
from streamrec.settings import DAY, HOUR, MINUTE
from streamrec.state.codec import SEPARATOR
from streamrec.state.outcomes import Converted

MAX_HISTORY = 200
EARLIER = 10  # how many of the last reads count as read together with the next
MAX_RECENT = 64  # first reads of the last hour that are counted for the site
SHOWN_FOR = int(2 * DAY)  # how long a showing is remembered
SESSION_GAP = 30 * MINUTE

_CLICK_COST, _REPEATED_CLICK_COST = 4, 20
_RECENT = struct.Struct("<Id?")  # a hash of the id, when it was first read, and whether clicked


class Reader(Struct, array_like=True, gc=False):
    """Only `changes.apply` changes what they have read and seen. The last three fields are a cache.

    `history` is ids between separator bytes, oldest first. `shown` is as `showings` describes.
    """

    active_at: float = 0.0
    spent: float = 0.0  # of the cap on teaching, as of `active_at`
    history: bytes = SEPARATOR
    shown: bytes = b""
    spent_on_clicks: float = 0.0
    recent: bytes = b""  # the first reads of the last hour, each as _RECENT
    read_at: float = 0.0
    touches_until: float = 0.0  # when the last of `touches` is of no more use
    context: bytes = b""  # their last visit's labels and site, for reads that come with none
    former_ids: tuple[str, ...] = ()  # those that they had before signing in
    joined_to: str | None = None  # for such an id: the one that took its history
    headlines: bytes = b""  # their `assignments`, newest first
    preferred_at: int = 0  # in milliseconds: when they last changed their preferences
    preferences: Preferences | None = None
    conversions: tuple[Converted, ...] = ()
    touches: bytes = b""  # their latest clicks on slates, as `conversions` packs them
    served: bytes = b""  # what placements may not repeat, as `repeats` describes
    joined_at: float = 0.0
    vector: bytes = b""
    vector_stamp: int = 0
    interests: bytes = b""

    def stored(self) -> tuple[object, ...]:
        return msgspec.structs.astuple(self)[:-3]

    def copy(self) -> "Reader":
        return msgspec.structs.replace(self)

    def lasting(self) -> "Reader | None":
        """What is kept of them once they have long been idle, if any. It has no `active_at`."""
        if not (self.preferences or self.conversions):
            return None
        kept = Reader(former_ids=self.former_ids, joined_to=self.joined_to)
        kept.preferred_at, kept.preferences = self.preferred_at, self.preferences
        kept.conversions = tuple(msgspec.structs.replace(c, touch=None) for c in self.conversions)
        return kept

    def reads(self) -> list[str]:
        """The history, oldest first."""
        return [part.decode() for part in self.history.split(SEPARATOR) if part]

    def last_reads(self, count: int) -> list[str]:
        """The newest of the history, oldest first."""
        return [part.decode() for part in self.history.rsplit(SEPARATOR, count + 1)[1:-1]]

    def has_read(self, article_id: str) -> bool:
        return SEPARATOR + article_id.encode() + SEPARATOR in self.history

    def append(self, article_id: str) -> None:
        """Put an article at the end of the history, or move it there."""
        others = _without(self.history, article_id)
        if others.count(SEPARATOR) > MAX_HISTORY:
            others = others[others.index(SEPARATOR, 1) :]
        self.history = others + article_id.encode() + SEPARATOR

    def read(self, article_id: str, time: float) -> bool:
        """Add a read. Returns whether it counts for the site: a repeat or a flood does not."""
        recent = [entry for entry in _RECENT.iter_unpack(self.recent) if entry[1] > time - HOUR]
        if counts := len(recent) < MAX_RECENT and not self.has_read(article_id):
            recent.append((_hash(article_id), time, False))
        self.recent = b"".join([_RECENT.pack(*entry) for entry in recent])
        self.append(article_id)
        self.read_at = max(self.read_at, time)
        return counts

    def without(self, article_ids: list[str]) -> "Reader":
        """A copy that has not read these articles."""
        reader = self.copy()
        for article_id in article_ids:
            reader.history = _without(reader.history, article_id)
        return reader

    def reads_since(self, time: float) -> list[tuple[str, float]]:
        """Each first read from `time` on, which is within the last hour, with its own time."""
        later = [entry for entry in _RECENT.iter_unpack(self.recent) if entry[1] >= time]
        ids = {_hash(article_id): article_id for article_id in self.reads()} if later else {}
        return [(ids[name], read_at) for name, read_at, _ in later if name in ids]

    def as_of(self, time: float) -> "Reader":
        """A copy that has read only what it had before `time`, which is within the last hour."""
        if self.read_at < time:
            return self.copy()
        reader = self.without([article_id for article_id, _ in self.reads_since(time)])
        earlier = [entry for entry in _RECENT.iter_unpack(self.recent) if entry[1] < time]
        reader.recent = b"".join([_RECENT.pack(*entry) for entry in earlier])
        name, reader.read_at, _ = max(earlier, key=itemgetter(1), default=(0, 0.0, False))
        # An old article that they have read again since was not their newest then.
        for article_id in reader.reads()[::-1] if earlier else ():
            if _hash(article_id) == name:
                reader.append(article_id)
                break
        return reader

    def note_activity(self, time: float, cap: int) -> None:
        """Their allowances refill at `cap` an hour."""
        if time > self.active_at:
            if (idle := time - self.active_at) > SHOWN_FOR:
                self.shown = b""  # before its short clock can wrap around
            if self.touches and time > self.touches_until:
                self.touches = b""
            refill = idle * cap / HOUR
            self.spent = self.spent - refill if self.spent > refill else 0.0
            if self.spent_on_clicks:
                self.spent_on_clicks = max(0.0, self.spent_on_clicks - refill)
            self.active_at = time

    def spend(self, cost: float, cap: int) -> bool:
        """Take `cost` from their allowance to teach, if it is there."""
        if self.spent + cost > cap:
            return False
        self.spent += cost
        return True

    def spend_on_click(self, article_id: str, cap: int) -> bool:
        """Take from a second allowance of that size. Clicking one article again costs far more.

        A click is not a repeat just because the visit to its article's page came first.
        """
        again = self.has_read(article_id) and not self._mark_clicked(article_id)
        cost = min(cap, _REPEATED_CLICK_COST if again else _CLICK_COST)
        if self.spent_on_clicks + cost > cap:
            return False
        self.spent_on_clicks += cost
        return True

    def _mark_clicked(self, article_id: str) -> bool:
        """Returns whether this is the first click on an article that was first read lately."""
        wanted = _hash(article_id)
        for place, (name, _, clicked) in enumerate(_RECENT.iter_unpack(self.recent)):
            if name == wanted and not clicked:
                end = (place + 1) * _RECENT.size
                self.recent = self.recent[: end - 1] + b"\1" + self.recent[end:]
                return True
        return False


def _without(history: bytes, article_id: str) -> bytes:
    return history.replace(SEPARATOR + article_id.encode() + SEPARATOR, SEPARATOR)


def _hash(article_id: str) -> int:
    return zlib.crc32(article_id.encode())
