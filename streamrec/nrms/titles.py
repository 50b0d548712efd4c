"""The news encoder for serving: titles in, article vectors out."""

from collections.abc import Sequence

import numpy as np
import torch

from streamrec.nrms.model import Model
from streamrec.nrms.network import Network
from streamrec.nrms.readers import Vectors
from streamrec.nrms.words import TokenStates, WordIds, Words

_BLOCK = 1024  # titles whose token states are held at once


class TitleEncoder:
    """Loads a model's news encoder, which may download the sentence encoder once.

    `threads` limits torch for the whole process. Raises UserError if the encoder cannot be had.
    """

    def __init__(self, model: Model, threads: int | None = None) -> None:
        if threads:
            torch.set_num_threads(threads)
        self._settings = model.settings
        self._network = Network.of(model)
        pretrained = model.settings.preset == "pretrained"
        self._words: Words = TokenStates(model) if pretrained else WordIds(model.settings)

    @torch.inference_mode()
    def encode(self, titles: Sequence[str]) -> Vectors:
        """The vectors r [n, dim], in the order given. A long title is cut."""
        distinct = sorted(dict.fromkeys(titles), key=len)
        vectors = np.empty((len(distinct), self._settings.dim), np.float32)
        for start in range(0, len(distinct), _BLOCK):
            words = self._words(distinct[start : start + _BLOCK])
            r = self._network.encode_titles(words) * self._settings.article_scale
            vectors[start : start + _BLOCK] = r.numpy()
        rows = {title: row for row, title in enumerate(distinct)}
        return vectors[[rows[title] for title in titles]]
