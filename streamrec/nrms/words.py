"""What the news encoder reads: a frozen encoder's token states, or ids in a word table."""

import re
import unicodedata
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from streamrec.errors import UserError
from streamrec.nrms import projection
from streamrec.nrms.language import LanguageCheck
from streamrec.nrms.model import DEFAULT_ENCODER, Architecture, Model
from streamrec.nrms.sentences import MAX_CHARACTERS, SentenceEncoder

_WORD = re.compile(r"\w+|[^\w\s]")


# Gives one tensor for each title, with one entry for each of its words.
Words = Callable[[Sequence[str]], list[Tensor]]


class WordIds:
    """The `paper` preset's input. A word outside the vocabulary is 0, and so is an empty title."""

    def __init__(self, settings: Architecture) -> None:
        self._ids = {word: number for number, word in enumerate(settings.vocabulary, 1)}
        self._length = settings.title_length

    def __call__(self, titles: Sequence[str]) -> list[Tensor]:
        return [
            torch.tensor([self._ids.get(w, 0) for w in split_words(title)[: self._length]] or [0])
            for title in titles
        ]


class TokenStates:
    """The `pretrained` preset's input: a sentence encoder's last layer, projected down.

    `weights` holds what a trained model must keep: the projection, its centre if it has one, and a
    probe sentence's vector, by which it recognises the encoder that it was trained on. `scale`
    gives the untrained network's vectors the default encoder's spread. An encoder with no
    projection yet gets one that is fitted to `titles`, or without them to its vocabulary.
    """

    def __init__(
        self, model: Model, device: torch.device | str = "cpu", titles: Sequence[str] = ()
    ) -> None:
        settings, shipped = model.settings, projection.shipped()
        encoder = self._encoder = SentenceEncoder(
            str(model.encoder),
            settings.title_length,
            device,
            declared=settings.pooling == "declared",
            known_as=settings.encoder,
        )
        is_default = encoder.gave(shipped["probe"])  # under any name or path
        if "probe" in model.weights:
            if not encoder.gave(model.weights["probe"]):
                raise UserError(
                    f"{model.encoder} is not the encoder that this model was trained on "
                    f"({settings.encoder}, as it was then). Use that one, as a folder or as "
                    "--encoder NAME@REVISION, or train again"
                )
        elif settings.encoder == DEFAULT_ENCODER and not is_default:
            raise UserError(
                f"{model.encoder} does not give the default encoder's vectors, so they would not "
                "match the stored ones. Delete this copy of it, and let it be downloaded again "
                "from a hub that has the pinned revision"
            )
        self.scale = 1.0
        if "projection" in model.weights:
            fitted = {k: v for k, v in model.weights.items() if k in ("projection", "centre")}
        elif is_default:
            fitted = {"projection": shipped["projection"]}
        else:
            fitted, self.scale = projection.fit(encoder, settings.word_dim, titles)
        self.weights = fitted | {"probe": encoder.probe}
        self._projection = torch.tensor(fitted["projection"])
        self._centre = torch.tensor(fitted["centre"]) if "centre" in fitted else None
        self.language = LanguageCheck(encoder.vocabulary())

    def __call__(self, titles: Sequence[str]) -> list[Tensor]:
        self.language.see(titles)
        return [self._project(states) for states in self._encoder.states(titles)]

    def _project(self, states: Tensor) -> Tensor:
        """With a centre, the tokens are moved so that their mean is the encoder's own vector.

        The untrained network averages them, so it gives that vector whatever the pooling, and
        training still has each word's difference from the rest to attend to.
        """
        if self._centre is None:
            return states @ self._projection
        vector = F.normalize(self._encoder.pooling(states), dim=0) - self._centre
        mean = states.mean(0)
        differences = (states - mean) / mean.norm().clamp(min=1e-12)
        # Padded or cut, where a Dense layer or several poolings change the width.
        return (vector + F.pad(differences, (0, len(vector) - len(mean)))) @ self._projection


def split_words(title: str) -> list[str]:
    """
    >>> split_words("Café prices: up 5%")
    ['café', 'prices', ':', 'up', '5', '%']
    """
    return _WORD.findall(unicodedata.normalize("NFKC", title[:MAX_CHARACTERS]).lower())
