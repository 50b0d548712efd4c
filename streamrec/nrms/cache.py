"""Keeps frozen token states between batches, within a memory bound."""

from collections.abc import Sequence

from torch import Tensor

from streamrec.nrms.words import Words

_ENTRY_BYTES = 600  # a tensor's and a dictionary entry's own bookkeeping


class WordCache:
    """Remembers what `words` gives until `limit` bytes are used, then computes the rest afresh.

    Nothing is evicted: training draws titles at random, so the common ones arrive first.
    """

    def __init__(self, words: Words, limit: int) -> None:
        self._words = words
        self._limit = limit
        self._kept: dict[str, Tensor] = {}
        self.used = 0

    def __call__(self, titles: Sequence[str]) -> list[Tensor]:
        missing = [title for title in dict.fromkeys(titles) if title not in self._kept]
        fresh = dict(zip(missing, self._words(missing), strict=True))
        for title, states in fresh.items():
            size = states.untyped_storage().nbytes() + _ENTRY_BYTES
            if self.used + size <= self._limit:
                self._kept[title] = states
                self.used += size
        return [fresh[title] if title in fresh else self._kept[title] for title in titles]
