"""The catalog: articles, their vectors, pins and placements, from the compacted topic's records.

Compaction keeps the last write of a key, not the newest revision. So each revision, each model's
vector, each pin and each change of a placement has a key of its own, and the records give one
result in any order.
"""

import itertools
import math
import zlib
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np

from streamrec.arrays import Array, grown
from streamrec.catalog.arms import HeadlineEdit, arms_of, titles_hash
from streamrec.catalog.duplicates import EDITION, StoryIndex, edition_of
from streamrec.catalog.facets import label_hashes
from streamrec.catalog.history import Change, History, Placements
from streamrec.catalog.placements import Placement
from streamrec.catalog.revisions import ArticleState, Revision, merge, superseded
from streamrec.catalog.vectors import VectorStore
from streamrec.events import Article
from streamrec.events.text import clean_title, fold_label
from streamrec.hashes import hash_ids
from streamrec.state.codec import SEPARATOR, Record, pack, unknown_kind, unpack

REVISION, VECTOR, PIN, HEARTBEAT, ARM_VECTORS = b"a", b"v", b"p", b"h", b"w"
# Editors' changes: of a placement, of an article's pins, take-down and headlines.
CHANGE, PIN_CHANGE, TAKEDOWN, HEADLINE_CHANGE = b"c", b"q", b"t", b"e"
EDITOR_KEY = b"k"  # kept as those are
# What an index needs of each article. `starts` and `ends` are 0 while it cannot be served.
_FACTS = np.dtype(
    [
        *((time, np.float64) for time in ("born", "starts", "ends")),
        *((key, np.uint64) for key in ("hash", "section", "story")),
        ("desk", np.uint64),  # a hash of its section and its sites
        *EDITION,
        ("vector", np.int64),  # its place in the VectorStore
        ("stamp", np.int64),  # the version at which that vector came; 0 for none
        ("revised", np.int64),  # it rises when its text may have changed
        ("labels", np.int32),  # how many it has
        *(
            (flag, np.bool_)
            for flag in ("locked", "repeatable", "dated", "sited", "open_ended", "tested")
        ),
    ],
    align=True,
)


class Vector(msgspec.Struct, array_like=True):
    text_hash: int
    values: bytes  # float16


class Pin(msgspec.Struct, array_like=True):
    article_id: str
    slot: int
    placement: str | None
    made_at: float
    until: float


_REVISION = msgspec.msgpack.Decoder(Revision)
_VECTOR = msgspec.msgpack.Decoder(Vector)
_PIN = msgspec.msgpack.Decoder(Pin)
_CHANGES: dict[bytes, msgspec.msgpack.Decoder[Any]] = {
    CHANGE: msgspec.msgpack.Decoder(Change[Placement]),
    PIN_CHANGE: msgspec.msgpack.Decoder(Change[list[Pin]]),
    TAKEDOWN: msgspec.msgpack.Decoder(Change[bool]),
    HEADLINE_CHANGE: msgspec.msgpack.Decoder(Change[HeadlineEdit]),
    EDITOR_KEY: msgspec.msgpack.Decoder(Change[bytes]),
}
_TIME = msgspec.msgpack.Decoder(float)


def _key(kind: bytes, article_id: str, detail: str) -> bytes:
    return kind + article_id.encode() + SEPARATOR + detail.encode()


def revision_record(revision: Revision) -> Record:
    """The same input record always gives the same key, so writing it twice is harmless."""
    source = f"{revision.partition}:{revision.offset}:{revision.arrival:.3f}"
    return _key(REVISION, revision.article.article_id, source), pack(revision)


def text_hash(article: Article) -> int:
    """Of all that goes into an article's vector. With no summary, it is the title's alone."""
    text = "\n".join(part for part in (article.title, article.summary) if part)
    return zlib.crc32(text.encode())


def vector_record(article_id: str, model: str, text: int, vector: Array) -> Record:
    """`text` is the `text_hash` of what was encoded."""
    stored = Vector(text, vector.astype(np.float16).tobytes())
    return _key(VECTOR, article_id, model), pack(stored)


def vector_size(records: dict[bytes, bytes | None], model: str) -> int:
    """Of this model's vectors among the catalog's records, or 0."""
    for key, value in records.items():
        if value and key[:1] == VECTOR and key.endswith(SEPARATOR + model.encode()):
            return len(unpack(value, _VECTOR).values) // 2
    return 0


def arm_vectors_record(entry: "Entry", model: str, vectors: Array) -> Record:
    stored = Vector(titles_hash(entry.state.arms), vectors.astype(np.float16).tobytes())
    return _key(ARM_VECTORS, entry.article_id, model), pack(stored)


def pin_record(pin: Pin) -> Record:
    return _key(PIN, pin.article_id, pin.placement or ""), pack(pin)


def change_record(kind: bytes, change: Change[Any]) -> Record:
    return _key(kind, change.name, str(change.version)), pack(change)


def heartbeat_record(model: str, now: float, suited: bool = True) -> Record:
    """An encoder that cannot read the catalog's headlines beats under another key."""
    return _key(HEARTBEAT, "" if suited else "unsuited", model), pack(now)


@dataclass(slots=True)
class Entry:
    """What is known of one article."""

    article_id: str
    row: int
    revisions: dict[bytes, Revision] = field(default_factory=dict)
    encoded: dict[str, int] = field(default_factory=dict)  # each model's `text_hash` of what it saw
    arm_vectors: dict[str, Vector] = field(default_factory=dict)  # by model
    state: ArticleState = field(default_factory=ArticleState)

    @property
    def title(self) -> str:
        return (self.state.article and self.state.article.title) or ""


class Catalog:
    """Holds the vectors of one model, or with no `dim` only which articles have one.

    An article can be served once any model has encoded it. During a rollout, one that this model
    has not reached yet has a zero vector, so it is ranked without its text.
    """

    def __init__(self, model: str = "", dim: int = 0) -> None:
        self.model = model
        self.entries: dict[str, Entry] = {}
        self.pins: dict[bytes, Pin] = {}
        self.placements, self.pin_changes = Placements(), History[list[Pin]]()
        self.takedowns = History[bool]()  # no revision ends one, nor does the article's removal
        self.headline_edits = History[HeadlineEdit]()
        self.editor_keys = History[bytes]()  # by the editor's name: a hash of their key
        self.histories: dict[bytes, History[Any]] = {
            CHANGE: self.placements,
            PIN_CHANGE: self.pin_changes,
            TAKEDOWN: self.takedowns,
            HEADLINE_CHANGE: self.headline_edits,
            EDITOR_KEY: self.editor_keys,
        }
        self.heartbeats: dict[str, float] = {}
        self._suited: dict[str, bool] = {}
        self.unencoded: dict[str, Entry] = {}  # those whose present text this model has not seen
        self.unencoded_arms: dict[str, Entry] = {}  # the same, for the arms of their tests
        # When the articles that last got their first vector had arrived, for whoever times that.
        self.newcomers = deque[float](maxlen=10_000)
        self.version = 0  # rises with each change that an index could show
        # These arrays have a row for each entry.
        self.facts = np.zeros(1, _FACTS)
        self.ids, self.states, self.labels = (np.zeros(1, object) for _ in range(3))
        self.vectors, self.duplicates = VectorStore(dim), StoryIndex()
        self._free_rows, self._revisions = list[int](), itertools.count(1)

    def apply(self, key: bytes, value: bytes | None) -> None:
        kind = key[:1]
        if kind not in (REVISION, VECTOR, PIN, HEARTBEAT, ARM_VECTORS, *_CHANGES):
            raise unknown_kind("catalog", value)
        article_id, detail = (part.decode() for part in key[1:].split(SEPARATOR))
        if kind == HEARTBEAT:
            self.heartbeats[detail] = unpack(value, _TIME) if value else 0.0
            self._suited[detail] = not article_id
            return
        if kind in _CHANGES:
            history = self.histories[kind]
            history.apply(article_id, int(detail), unpack(value, _CHANGES[kind]) if value else None)
            if kind not in (TAKEDOWN, HEADLINE_CHANGE) or article_id not in self.entries:
                return
        # A new article is in no index until its vector comes.
        self.version += kind != REVISION or article_id in self.entries
        if kind == PIN:
            self.pins.pop(key, None)
            if value:
                self.pins[key] = unpack(value, _PIN)
            return
        entry = self.entries.get(article_id) or self._add(article_id)
        if kind == VECTOR:
            self._set_vector(entry, detail, unpack(value, _VECTOR) if value else None)
        elif kind == ARM_VECTORS:
            entry.arm_vectors.pop(detail, None)
            entry.arm_vectors |= {detail: unpack(value, _VECTOR)} if value else {}
        else:
            self._revise(entry, key, value if kind == REVISION else None)
        state = entry.state
        servable = state.article and entry.encoded and not state.retracted
        facts = self.facts[entry.row]
        facts["starts"], facts["ends"] = (state.starts, state.ends) if servable else (0, 0)
        if state.article and entry.encoded.get(self.model) != text_hash(state.article):
            self.unencoded[article_id] = entry
        else:
            self.unencoded.pop(article_id, None)
        self.unencoded_arms.pop(article_id, None)
        stored = entry.arm_vectors.get(self.model)
        if state.arms[1:] and not (stored and stored.text_hash == titles_hash(state.arms)):
            self.unencoded_arms[article_id] = entry
        if not (entry.revisions or entry.encoded or entry.arm_vectors):
            del self.entries[article_id]
            self.facts[entry.row] = 0
            self._free_rows.append(entry.row)

    def _add(self, article_id: str) -> Entry:
        row = self._free_rows.pop() if self._free_rows else len(self.entries)
        for name in ("facts", "ids", "states", "labels"):
            setattr(self, name, grown(getattr(self, name), row + 1))
        facts, self.ids[row] = self.facts[row], article_id
        facts["hash"] = facts["story"] = hash_ids([article_id])[0]  # it has no title yet
        entry = self.entries[article_id] = Entry(article_id, row)
        return entry

    def _revise(self, entry: Entry, key: bytes, value: bytes | None) -> None:
        if value:
            entry.revisions[key] = revision = unpack(value, _REVISION)
            _normalise(revision.article)
        else:
            entry.revisions.pop(key, None)
        title, state = entry.title, merge(entry.revisions.values())
        down = entry.article_id in self.takedowns.current
        edit = self.headline_edits.get(entry.article_id)
        arms = arms_of(state.article, edit) if state.article else ()
        entry.state = (
            replace(state, retracted=state.retracted or down, arms=arms) if down or arms else state
        )
        article, facts = entry.state.article or Article(""), self.facts[entry.row]
        facts["born"], facts["repeatable"] = entry.state.born, article.repeatable
        facts["section"] = hash_ids([article.section])[0] if article.section else 0
        facts["locked"], facts["dated"] = bool(article.entitlement), bool(article.published_at)
        facts["sited"], facts["open_ended"] = bool(article.sites), article.expires_at is None
        facts["tested"], facts["revised"] = bool(arms), next(self._revisions)
        facts["desk"] = zlib.crc32(repr((article.section, sorted(article.sites or ()))).encode())
        facts["hour"], facts["summary"] = edition_of(entry.state.born, article.summary)
        self.states[entry.row], self.labels[entry.row] = entry.state, label_hashes(article)
        facts["labels"] = len(self.labels[entry.row]) // 8
        if entry.title != title and self.vectors.dim:  # only a catalog that serves needs this
            self.duplicates.remove(title)
            facts["story"] = self.duplicates.add(entry.title) or facts["hash"]

    def _set_vector(self, entry: Entry, model: str, vector: Vector | None) -> None:
        if vector:
            if entry.state.article and not entry.encoded:
                self.newcomers.append(entry.state.first_arrival)
            entry.encoded[model] = vector.text_hash
        else:
            entry.encoded.pop(model, None)
        if model == self.model and self.vectors.dim:
            facts = self.facts[entry.row]
            facts["vector"] = self.vectors.add(vector.values, self.facts["vector"]) if vector else 0
            facts["stamp"] = self.version if vector else 0

    def encoder_suits(self) -> bool:
        """Whether the model that was last heard from can read the headlines."""
        return (
            not self.heartbeats
            or self._suited[max(self.heartbeats, key=self.heartbeats.__getitem__)]
        )

    def awaiting_model(self) -> int:
        """How many articles another model has encoded, and this one not yet."""
        waiting = self.unencoded.values()
        return sum(bool(entry.encoded) and self.model not in entry.encoded for entry in waiting)

    def live_rows(self, now: float) -> Array:
        return np.flatnonzero((self.facts["starts"] <= now) & (now < self.facts["ends"]))

    def aged_rows(self, now: float) -> Array:
        """Those that are past the age limit, and have no `expires_at` of their own."""
        ends = self.facts["ends"]
        return np.flatnonzero((ends > 0) & (ends <= now) & self.facts["open_ended"])

    def is_live(self, article_id: str, now: float) -> bool:
        entry = self.entries.get(article_id)
        return bool(entry and entry.encoded and entry.state.status(now) == "live")

    def newest_first(self, rows: Array) -> Array:
        """These rows, in an order that a restore keeps."""
        return rows[np.lexsort((self.facts["hash"][rows], -self.facts["born"][rows]))]

    def next_change(self, now: float) -> float:
        """When the next embargo, article or pin ends."""
        times = np.concatenate([self.facts["starts"], self.facts["ends"]])
        ends = [pin.until for pin in self.pins.values() if pin.until > now]
        return min([float(times[times > now].min(initial=math.inf)), *ends])

    def garbage(self, now: float, retention: float, limit: int) -> tuple[list[bytes], int]:
        """The keys to delete, in a safe order, and how many articles go with them.

        Those are ended pins, superseded revisions, editors' old changes, articles dead for
        longer than `retention`, and past `limit` articles the longest dead and then the oldest.
        """

        longest_age = self.placements.longest_age()

        def death(entry: Entry) -> float:
            last = max((r.arrival for r in entry.revisions.values()), default=-math.inf)
            if entry.article_id in self.takedowns.current:
                last = max(last, self.takedowns.latest(entry.article_id).time)
            if entry.state.retracted or not entry.state.article:
                return last
            wanted_until = entry.state.born + longest_age - retention  # by some placement
            return max(last, entry.state.ends, wanted_until)

        keys = [key for key, pin in self.pins.items() if pin.until <= now]
        keys += [change_record(CHANGE, old)[0] for old in self.placements.garbage(now - retention)]
        ended = self.pin_changes.garbage(now - retention, lambda ps: all(p.until < now for p in ps))
        keys += [change_record(PIN_CHANGE, old)[0] for old in ended]
        keys += [change_record(TAKEDOWN, old)[0] for old in self.takedowns.garbage(now - retention)]
        outdated = self.headline_edits.garbage(-math.inf) + [
            change
            for name in self.headline_edits.current.keys() - self.entries.keys()
            for change in self.headline_edits.changes(name)
        ]
        keys += [change_record(HEADLINE_CHANGE, old)[0] for old in outdated]
        entries = [(death(entry), entry) for entry in self.entries.values()]
        if (excess := len(entries) - limit) > 0:
            entries.sort(key=lambda pair: (min(pair[0], now), pair[1].state.born))
        removed = 0
        for place, (died, entry) in enumerate(entries):
            if place < excess or died + retention < now:
                # Vectors go first, so that no subset of the revisions can be served meanwhile, and
                # retractions last, so that a crash halfway leaves the article retracted.
                keys += [_key(VECTOR, entry.article_id, model) for model in entry.encoded]
                keys += [_key(ARM_VECTORS, entry.article_id, model) for model in entry.arm_vectors]
                keys += sorted(entry.revisions, key=lambda k: entry.revisions[k].article.status)
                removed += 1
            else:
                keys += superseded(entry.revisions)
        return keys, removed


def _normalise(article: Article) -> None:
    """What an earlier release stored gets the treatment that new text has had already."""
    article.title = article.title and (clean_title(article.title) or article.title)
    article.section = article.section and (fold_label(article.section) or None)
    article.tags = [folded for tag in article.tags if (folded := fold_label(tag))]
