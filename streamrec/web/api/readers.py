"""Every reader as the rankers last stored them, and what this replica has seen of them since."""

from collections import OrderedDict, deque

import msgspec
from msgspec import Struct, field

from streamrec.events import Click, Visit
from streamrec.readers import repeats
from streamrec.readers.changes import Assigned, Change, apply, handed_over, signs_in
from streamrec.readers.partition import ERASURE, READER, erasure_key, reader_key
from streamrec.readers.reader import Reader
from streamrec.settings import MINUTE
from streamrec.state.codec import unpack
from streamrec.state.messages import Prefer

_MOST_RECENT = 100_000
_RECENT_FOR = 30 * MINUTE
_MOST_UNSTORED = 20  # reads of one reader
_READER = msgspec.msgpack.Decoder(Reader)


class _Recent(Struct, gc=False):
    reader: Reader
    used_at: float
    stored: bytes | None  # the record that `reader` was made from
    unstored: dict[str, float] = field(default_factory=dict)  # reads, and their times
    unstored_choices: tuple[tuple[Prefer, float], ...] = ()


class FollowedReaders:
    """Records stay packed until their reader comes, which makes loading quick and small.

    `load` may be called from another thread than the rest.
    """

    def __init__(self, cap: int) -> None:
        self._cap, self._erased = cap, deque[bytes]()
        self._stored: dict[bytes, bytes] = {}
        # By erasure key, the longest idle first.
        self._recent: OrderedDict[bytes, _Recent] = OrderedDict()

    def __len__(self) -> int:
        return len(self._stored)

    def __contains__(self, user_id: str) -> bool:
        return reader_key(user_id) in self._stored or erasure_key(user_id) in self._recent

    def load(self, key: bytes, value: bytes | None) -> None:
        """Take in a record of `reader-state`."""
        kind = key[:1]
        if kind == READER and value:
            self._stored[key] = value
        elif kind == READER:
            self.forget(key[1:].decode())
        elif kind == ERASURE and value:
            self._erased.append(key)

    def forget(self, user_id: str) -> None:
        self._stored.pop(reader_key(user_id), None)
        self._erased.append(erasure_key(user_id))

    def reader(self, user_id: str, now: float) -> Reader:
        return self._look_up(user_id, now).reader

    def apply(self, user_id: str, event: Change, now: float) -> Reader:
        """Change the reader as their ranker will. A read holds until a ranker has stored it."""
        recent = self._look_up(user_id, now)
        previous_id = signs_in(recent.reader, event) if isinstance(event, Visit) else None
        reads = [read.article_id] if (read := apply(recent.reader, event, now, self._cap)) else []
        if isinstance(event, Prefer):
            recent.unstored_choices = *recent.unstored_choices[-_MOST_UNSTORED:], (event, now)
        if previous_id and (
            merge := handed_over(self.reader(previous_id, now), previous_id, user_id)
        ):
            apply(recent.reader, merge, now, self._cap)
            reads, self.reader(previous_id, now).joined_to = merge.history + reads, user_id
        for article_id in reads:
            recent.unstored[article_id] = now
            if len(recent.unstored) > _MOST_UNSTORED:
                del recent.unstored[next(iter(recent.unstored))]
        return recent.reader

    def expire(self, now: float) -> None:
        self._drop_erased()
        recent = self._recent
        while recent and (
            len(recent) > _MOST_RECENT or next(iter(recent.values())).used_at < now - _RECENT_FOR
        ):
            recent.popitem(last=False)

    def _drop_erased(self) -> None:
        while self._erased:
            self._recent.pop(self._erased.popleft(), None)

    def _look_up(self, user_id: str, now: float) -> _Recent:
        self._drop_erased()
        key, stored = erasure_key(user_id), self._stored.get(reader_key(user_id))
        recent = self._recent.pop(key, None) or _Recent(Reader(), now, None)
        if stored and stored is not recent.stored:
            _rebase(recent, stored, self._cap)
        recent.used_at, self._recent[key] = now, recent
        return recent


def _rebase(recent: _Recent, stored: bytes, cap: int) -> None:
    """Take a newer record, and keep what it lacks."""
    ours, reader = recent.reader, unpack(stored, _READER)
    reader.vector, reader.vector_stamp = ours.vector, ours.vector_stamp
    reader.interests = ours.interests
    if reader.active_at < ours.active_at:
        reader.active_at, reader.shown = ours.active_at, ours.shown
        reader.served = repeats.joined(reader.served, ours.served, ours.active_at)
        apply(reader, Assigned(ours.headlines), ours.active_at, cap)
    choices, recent.unstored_choices, stored_at = recent.unstored_choices, (), reader.preferred_at
    for choice, time in choices:
        if int(1000 * time) > stored_at:
            apply(reader, choice, time, cap)
            recent.unstored_choices += ((choice, time),)
    for article_id, time in list(recent.unstored.items()):
        if reader.has_read(article_id) or reader.joined_to:
            del recent.unstored[article_id]
        else:
            apply(reader, Click(article_id), time, cap)
    recent.reader, recent.stored = reader, stored
