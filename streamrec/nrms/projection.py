"""The projection from a sentence encoder's width down to the model's.

`python -m streamrec.nrms.projection` rebuilds the file that ships for the default encoder, from
nothing but the words in that encoder's own vocabulary. It ships, rather than being computed on
first use, because every machine must get the same bits.
"""

from collections.abc import Sequence

import numpy as np
import safetensors.numpy

from streamrec.nrms.model import DEFAULT_ENCODER, DEFAULT_PROJECTION, Architecture
from streamrec.nrms.readers import Vectors
from streamrec.nrms.sentences import SentenceEncoder

_FITTED_TITLES = 2000
# The default encoder's: the standard deviation of the cosine between two headlines, and about the
# length of a title's mean token state, to which the learning rate is suited.
_SPREAD, _LENGTH = 0.104, 4.2
_VOCABULARY_SCALE = 0.9  # real headlines spread about a tenth more under a fit to the vocabulary
# Changing any of these changes vectors under the same model id.
_PHRASES = {1: 1000, 3: 400, 8: 200}  # how many there are of each length, in words
_COMMON_WORDS, _ROUNDS = 30_000, 6


def shipped() -> dict[str, Vectors]:
    """The default encoder's `projection`, and its `probe`."""
    return safetensors.numpy.load_file(DEFAULT_PROJECTION)


def fit(
    encoder: SentenceEncoder, size: int, titles: Sequence[str] = ()
) -> tuple[dict[str, Vectors], float]:
    """An encoder's `centre` and `projection`, and the scale that gives it the default's spread.

    Many encoders put all texts in a narrow cone, where any two have a cosine near 0.8. The centre
    is that cone's axis. It is fitted to `titles`, or if those are too few to the vocabulary.
    """
    sample = titles[:: 1 + len(titles) // _FITTED_TITLES]
    if len(sample) <= size:
        return _fit_to_vocabulary(encoder, size), _VOCABULARY_SCALE
    vectors = encoder.vectors(sample)
    centre = vectors.mean(axis=0)
    vectors = vectors - centre
    projection = _widened(principal_directions(vectors), size)
    units = vectors @ projection
    units /= np.linalg.norm(units, axis=1, keepdims=True).clip(min=1e-9)
    spread = (units @ units.T)[np.triu_indices(len(units), 1)].std()
    fitted = {"centre": centre, "projection": _scaled(projection, vectors)}
    return fitted, _SPREAD / max(float(spread), _SPREAD / 2)


def _fit_to_vocabulary(encoder: SentenceEncoder, size: int) -> dict[str, Vectors]:
    """From random phrases of the encoder's own words, so it favours no language that it knows.

    What the phrases of each length share is projected out, which takes the cone's axis with it.
    """
    words, rng = encoder.words()[:_COMMON_WORDS] or ["a"], np.random.RandomState(0)
    groups = [
        encoder.vectors([" ".join(words[i] for i in row) for row in rng.choice(len(words), (n, k))])
        for k, n in _PHRASES.items()
    ]
    vectors = np.concatenate(groups).astype(np.float64)
    shared = np.linalg.qr(np.transpose([group.mean(axis=0) for group in groups])).Q
    vectors -= vectors @ shared @ shared.T
    # Each process fits its own, and they must agree. Rounding can swap two eigenvectors, while a
    # few rounds of subspace iteration from a fixed start barely feel it.
    width = vectors.shape[1]
    directions = rng.normal(size=(width, min(size, width - len(groups))))
    for _ in range(_ROUNDS if width - len(groups) > size else 1):
        directions, upper = np.linalg.qr(vectors.T @ (vectors @ directions))
        directions *= np.sign(np.diag(upper))
    projection = _scaled(_widened(directions, size), vectors)
    return {"centre": np.zeros(width, np.float32), "projection": projection}


def _widened(directions: np.ndarray, size: int) -> np.ndarray:
    """The first `size`, with zeros for those that a narrow encoder lacks."""
    return np.pad(directions[:, :size], [(0, 0), (0, max(0, size - directions.shape[1]))])


def _scaled(projection: np.ndarray, vectors: np.ndarray) -> Vectors:
    length = max(np.linalg.norm(vectors @ projection, axis=1).mean(), 1e-9)
    return np.ascontiguousarray(projection * (_LENGTH / length), np.float32)


def principal_directions(vectors: np.ndarray) -> Vectors:
    """The directions [width, width] that hold the most of the vectors, largest first."""
    vectors = vectors.astype(np.float64)
    directions = np.linalg.eigh(vectors.T @ vectors).eigenvectors[:, ::-1]
    largest = np.abs(directions).argmax(axis=0)
    directions *= np.sign(directions[largest, np.arange(len(largest))])  # eigh leaves signs open
    return np.ascontiguousarray(directions, np.float32)


def default_projection() -> dict[str, Vectors]:
    settings = Architecture()
    encoder = SentenceEncoder(DEFAULT_ENCODER, settings.title_length)
    words = sorted(w for w in encoder.vocabulary() if w.isascii() and w.isalpha() and len(w) > 2)
    # The first direction is what all words share. It says nothing of a title's subject.
    projection = principal_directions(encoder.vectors(words))[:, 1 : settings.word_dim + 1].copy()
    return {"projection": projection, "probe": encoder.probe}


if __name__ == "__main__":
    safetensors.numpy.save_file(default_projection(), DEFAULT_PROJECTION)
