"""The news encoder for serving: titles in, article vectors out."""

from collections.abc import Sequence

import numpy as np
import torch

from streamrec.errors import UserError
from streamrec.nrms.model import Model
from streamrec.nrms.network import Network
from streamrec.nrms.readers import Vectors
from streamrec.nrms.words import TokenStates, WordIds, Words

_BLOCK = 1024  # titles whose token states are held at once
_SUMMARY_WEIGHT = 0.5  # beside the title's 1


class TitleEncoder:
    """Loads a model's news encoder, which may download the sentence encoder once.

    `threads` limits torch for the whole process. Raises UserError if the encoder cannot be had.
    """

    def __init__(self, model: Model, threads: int | None = None) -> None:
        if threads:
            torch.set_num_threads(threads)
        self._settings = model.settings
        self._network = Network.of(model)
        self._encoder = model.encoder
        self._known_by_name_alone = not model.weights  # any other is held to a probe sentence
        self._scale = model.settings.article_scale
        self._words: Words
        if model.settings.preset == "pretrained":
            self._words = states = TokenStates(model)
            self._scale *= states.scale
        else:
            self._words = WordIds(model.settings)

    def encode(
        self, titles: Sequence[str], summaries: Sequence[str | None] | None = None
    ) -> Vectors:
        """The vectors r [n, dim], in the order given. A long title or summary is cut.

        A summary is encoded as a title is, and turns its article's vector towards its own. The
        vector keeps its length, so articles with and without one are scored on the same scale.
        """
        vectors = self._encode(titles)
        pairs = zip(range(len(titles)), summaries, strict=True) if summaries is not None else ()
        given = {row: summary for row, summary in pairs if summary and not summary.isspace()}
        if given:
            own = vectors[list(given)]
            both = _unit(own) + _SUMMARY_WEIGHT * _unit(self._encode(list(given.values())))
            vectors[list(given)] = _unit(both) * np.linalg.norm(own, axis=1, keepdims=True)
        return vectors

    def suits(self, titles: Sequence[str]) -> bool:
        """False if the encoder is for English, and many of these are not."""
        return not isinstance(self._words, TokenStates) or self._words.language.suits(titles)

    def check(
        self,
        stored: Sequence[Vectors],
        titles: Sequence[str],
        summaries: Sequence[str | None] | None = None,
    ) -> None:
        """Raise UserError unless these articles still get the vectors `stored` under this model.

        An untrained model's id holds its encoder's name alone, and what a name means can change.
        """
        if not self._known_by_name_alone or not titles:
            return
        vectors = np.array(stored, np.float32)
        errors = np.linalg.norm(self.encode(titles, summaries) - vectors, axis=1)
        if (errors > 0.05 * np.linalg.norm(vectors, axis=1)).any():
            raise UserError(
                f"{self._encoder} no longer gives the vectors that are stored under its name. "
                "Put the earlier files back, or give the new ones a name of their own (another "
                "folder, or --encoder NAME@REVISION), which rolls them out as a new model"
            )

    @torch.inference_mode()
    def _encode(self, titles: Sequence[str]) -> Vectors:
        distinct = sorted(dict.fromkeys(titles), key=len)
        vectors = np.empty((len(distinct), self._settings.dim), np.float32)
        for start in range(0, len(distinct), _BLOCK):
            words = self._words(distinct[start : start + _BLOCK])
            r = self._network.encode_titles(words) * self._scale
            vectors[start : start + _BLOCK] = r.numpy()
        rows = {title: row for row, title in enumerate(distinct)}
        return vectors[[rows[title] for title in titles]]


def _unit(vectors: Vectors) -> Vectors:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
