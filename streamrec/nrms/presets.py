"""Each preset as training finds it: settings, a fresh network and the words that it reads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from msgspec.structs import replace

from streamrec.nrms.model import PAPER, Model, load_model
from streamrec.nrms.network import Network
from streamrec.nrms.projection import principal_directions
from streamrec.nrms.readers import Vectors
from streamrec.nrms.vocabulary import read_glove, words_in
from streamrec.nrms.words import SentenceEncoder, TokenStates, WordIds, Words

_PROJECTION_TITLES = 2000


@dataclass
class Start:
    """`frozen` holds the weights that belong in the model folder but are not trained."""

    network: Network
    words: Words
    frozen: dict[str, Vectors]


def start_pretrained(name: str, titles: Sequence[str], device: torch.device) -> Start:
    """An encoder for which no projection ships gets one fitted to the training `titles`."""
    if Path(name).is_dir():
        name = str(Path(name).resolve())  # the model must find it from any working directory
    model = load_model(None, name)
    settings = model.settings
    encoder = SentenceEncoder(name, settings.title_length, device)
    if encoder.shipped_projection() is None:
        sample = titles[:: 1 + len(titles) // _PROJECTION_TITLES]
        directions = principal_directions(encoder, sample)
        if min(len(sample), len(directions)) > settings.word_dim:
            model = Model(settings, {"projection": directions[:, : settings.word_dim].copy()})
    words = TokenStates(model, encoder)
    return Start(Network(settings).to(device), words, words.weights)


def start_paper(
    glove: Path | None, titles: Sequence[str], all_titles: Iterable[str], device: torch.device
) -> Start:
    """The vocabulary is the training `titles`' words, and those of `all_titles` that GloVe has.

    A word that occurs once, and is not in GloVe, is left out, so that "unknown" is trained too.
    """
    vectors = read_glove(glove, words_in(all_titles)) if glove else {}
    settings = replace(
        PAPER,
        vocabulary=tuple(sorted(words_in(titles, at_least=2) | vectors.keys())),
        word_dim=next(map(len, vectors.values()), PAPER.word_dim),
    )
    network = Network(settings, dropout=0.2)
    assert network.table is not None
    for row, word in enumerate(settings.vocabulary, 1):
        if word in vectors:
            network.table.weight.data[row] = torch.from_numpy(vectors[word])
    return Start(network.to(device), WordIds(settings), {})
