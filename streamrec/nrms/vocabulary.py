"""The `paper` preset's vocabulary, and word vectors for it from a GloVe file."""

from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from streamrec.errors import UserError
from streamrec.nrms.readers import Vectors
from streamrec.nrms.words import split_words


def words_in(titles: Iterable[str], at_least: int = 1) -> set[str]:
    """
    >>> words_in(["Rates rise", "Rates fall"], at_least=2)
    {'rates'}
    """
    counts = Counter(word for title in titles for word in split_words(title))
    return {word for word, count in counts.items() if count >= at_least}


def read_glove(path: Path, wanted: Collection[str]) -> dict[str, Vectors]:
    """The vectors of the `wanted` words, from lines of a word and its numbers.

    The first of a word's spellings wins, whatever its case. The size line that opens word2vec's
    and fastText's text files is skipped.
    """
    found: dict[str, Vectors] = {}
    size = 0
    with path.open(encoding="utf-8-sig", errors="replace", newline="\n") as file:
        for number, line in enumerate(file, 1):
            word, _, rest = line.rstrip().partition(" ")
            word = word.lower()
            if not word or (number == 1 and word.isdigit() and rest.isdigit()):
                continue
            if size and (word not in wanted or word in found):
                continue
            fields = rest.split()
            if size and len(fields) > size:  # GloVe has a few entries with spaces, such as ". . ."
                continue
            try:
                vector = np.array(fields, np.float32)
            except ValueError:
                vector = np.empty(0, np.float32)
            if not len(vector) or len(vector) < size or not np.isfinite(vector).all():
                raise UserError(
                    f"{path}, line {number}: expected a word and {size or 'its'} numbers, "
                    "separated by spaces, as in an unzipped GloVe text file"
                )
            size = len(vector)
            if word in wanted:
                found[word] = vector
    if not found:
        raise UserError(f"{path} holds none of the titles' words; is it in the right language?")
    return found
