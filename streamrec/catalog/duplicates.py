"""Finds the copies of a story by their headlines, so that it holds whatever the model is.

Two headlines are one story if they differ only in known labels, such as "WATCH:" or a site's name,
or if one is the other with a short part added at either end. No word may change. So "Leeds: X" and
"York: X" are two stories, though each is a copy of a plain "X".

A daily item keeps its headline. So articles from different days with different summaries are never
copies.
"""

import hashlib
import math
import zlib
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays import inlined
from streamrec.catalog.title_forms import forms_of
from streamrec.events.text import fold_label
from streamrec.settings import HOUR

# Words that stand in more headlines than this, each time with another label, are the name of a
# series or of a site, and join nothing. This also bounds the work of an add.
MAX_VERSIONS = 16
EDITION = ("summary", np.uint16), ("hour", np.int32)  # a record's fields, for `same_edition`
_NEXT_DAY = 16  # hours. A calendar day would part a story at 23:50 from its copy at 00:10


def edition_of(born: float, summary: str | None) -> tuple[int, int]:
    """The hour, and a hash of the summary that is 0 for none."""
    text = zlib.crc32(fold_label(summary).encode()) % 0xFFFF + 1 if summary else 0
    return int(born / HOUR) if math.isfinite(born) else 0, text


@inlined
def same_edition(one: Any, other: Any) -> bool:
    """Of two articles whose headlines are one story's."""
    differ = one.summary != other.summary and one.summary != 0 and other.summary != 0
    return not (differ and abs(one.hour - other.hour) >= _NEXT_DAY)


class StoryIndex:
    """The headlines that are held, and which of them are copies of each other.

    >>> index = StoryIndex()
    >>> first = index.add("Bank holds rates steady")
    >>> index.add("BANK HOLDS RATES STEADY!") == first
    True
    >>> update, other = index.add("UPDATE 1-Bank holds rates steady"), index.add("Bank cuts rates")
    >>> positions, keys = index.copies(np.array([other, first], np.uint64))
    >>> positions.tolist(), keys.tolist() == [update]
    ([1], True)
    """

    def __init__(self) -> None:
        self._held: dict[int, int] = {}  # how many titles have each key
        # A form is hashed as a key is, so a held key is also the form of its own whole text.
        self._by_bare_form = _Multimap()
        self._by_inner_form = _Multimap()
        self._copies = _Multimap()

    def add(self, title: str) -> int:
        """Hold a title once more, and give its key: 0 if it has no letter or digit.

        Titles that differ only in encoding, case or punctuation have one key, in every process.
        """
        return self._count(title, 1)

    def remove(self, title: str) -> None:
        """Undo one `add` of this title."""
        self._count(title, -1)

    def copies(self, stories: NDArray[np.uint64]) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
        """Pairs of a position in `stories` and another held key of the same story, in order."""
        copies, positions, others = self._copies, [], []
        copied = np.isin(stories, np.fromiter(copies, np.uint64, len(copies)))
        for position in np.flatnonzero(copied).tolist():
            for other in sorted(copies.of(int(stories[position]))):
                positions.append(position)
                others.append(other)
        return np.array(positions, np.int64), np.array(others, np.uint64)

    def _count(self, title: str, change: int) -> int:
        forms = forms_of(title)
        if not forms.whole:
            return 0
        key = _hash(forms.whole)
        held = self._held.get(key, 0) + change
        if held < 0:
            return key
        bare = key if forms.bare == forms.whole else _hash(forms.bare)
        inner = [_hash(form) for form in forms.inner]
        touched = {key, bare, *inner}
        before = {form: self._pairs(form) for form in touched}

        self._held[key] = held
        if not held:
            del self._held[key]
        if bare != key:
            self._by_bare_form.count(bare, key, change)
        for form in inner:
            self._by_inner_form.count(form, key, change)

        for form, old in before.items():
            new = self._pairs(form)
            for one, other in old ^ new:
                step = 1 if (one, other) in new else -1
                self._copies.count(one, other, step)
                self._copies.count(other, one, step)
        return key

    def _pairs(self, form: int) -> set[tuple[int, int]]:
        """The keys that this form joins, the smaller of each pair first."""
        bare, inner = self._by_bare_form.of(form), self._by_inner_form.of(form)
        same = [*bare] if len(bare) <= MAX_VERSIONS else []
        if form in self._held:
            same.append(form)
        longer = [*inner] if len(inner) <= MAX_VERSIONS else []
        return {(a, b) if a < b else (b, a) for a in same for b in same + longer if a != b}


class _Multimap(dict[int, int | Counter[int]]):
    """Counted values under each key. Most keys have one value once, which is stored bare."""

    def of(self, key: int) -> Collection[int]:
        values = self.get(key, ())
        return (values,) if isinstance(values, int) else values

    def count(self, key: int, value: int, change: int) -> None:
        values = self.get(key)
        if values is None:
            if change > 0:
                self[key] = value
            return
        if isinstance(values, int):
            values = self[key] = Counter({values: 1})
        values[value] += change
        if values[value] <= 0:
            del values[value]
        if not values:
            del self[key]


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) or 1
