"""Notices headlines that an encoder for English cannot read."""

import logging
import re
from collections.abc import Collection, Container, Iterable, Sequence

from streamrec.settings import UNSUITED

log = logging.getLogger(__name__)

_LETTERS = re.compile(r"[^\W\d_]+")
_SAMPLE = 400  # letters: about ten headlines
_LEAST_ENGLISH = 0.45  # English headlines have about 0.85, and other languages 0.35 or less
_MOST_FOREIGN = 0.2  # of a catalog. Names make a few English headlines in a hundred look foreign
_MOST_TOKENS = 60_000  # an encoder for many languages has far more


class LanguageCheck:
    """Judges headlines by how much of them is in an English encoder's vocabulary."""

    def __init__(self, tokens: Collection[str]) -> None:
        few = tokens if len(tokens) < _MOST_TOKENS else ()
        self._vocabulary = {token.lstrip("▁Ġ").lower() for token in few}
        self._for_english = {"although", "government", "throughout"} <= self._vocabulary
        self._letters = self._english = 0
        self._warned = False

    def suits(self, titles: Sequence[str]) -> bool:
        counts = [count_letters(title[:120], self._vocabulary) for title in titles]
        foreign = sum(english < _LEAST_ENGLISH * letters for letters, english in counts)
        return not self._for_english or foreign < max(3, _MOST_FOREIGN * len(titles))

    def see(self, titles: Iterable[str]) -> None:
        """Warns, once, if most of a run of headlines is not English."""
        for title in titles:
            if self._warned or not self._for_english:
                return
            letters, english = count_letters(title[:120], self._vocabulary)
            self._letters += letters
            self._english += english
            if self._letters >= _SAMPLE:
                self._warned = self._english < _LEAST_ENGLISH * self._letters
                self._letters = self._english = 0
                if self._warned:
                    log.warning("%s. One such is %r", UNSUITED, title[:120])


def count_letters(title: str, vocabulary: Container[str]) -> tuple[int, int]:
    """The letters in a title's words, and how many of them are in English words.

    Words of up to three Latin letters are left out, since an English vocabulary has most of them.

    >>> count_letters("El gobierno sube el salario in Madrid", {"el", "in", "madrid"})
    (25, 6)
    """
    words = [w for w in _LETTERS.findall(title.lower()) if len(w) > 3 or not w.isascii()]
    english = [word for word in words if word.isascii() and word in vocabulary]
    return sum(map(len, words)), sum(map(len, english))
