"""A model and its folder. Nothing here loads torch, so a ranker starts fast and stays small."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from streamrec.errors import UserError
from streamrec.nrms.readers import ReaderEncoder, Vectors
from streamrec.settings import DEFAULT_ENCODER, MULTILINGUAL_ENCODER

__all__ = ["DEFAULT_ENCODER", "Architecture", "Model", "load_model", "save_model"]

FORMAT_VERSION = 2
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
DEFAULT_PROJECTION = Path(__file__).with_name("projection.safetensors")

_Size = Annotated[int, msgspec.Meta(ge=1)]


class Architecture(msgspec.Struct, frozen=True, kw_only=True):
    """The network's shape. The defaults are the `pretrained` preset's."""

    preset: Literal["pretrained", "paper"] = "pretrained"
    encoder: str | None = DEFAULT_ENCODER
    # "declared" follows the encoder's own files, and centres its vectors. "mean" averages its
    # tokens, which is what the default encoder declares and what format 1 did with any.
    pooling: Literal["mean", "declared"] = "mean"
    word_dim: _Size = 128
    heads: _Size = 4
    head_dim: _Size = 32
    additive_dim: _Size = 64
    title_length: _Size = 48
    history: _Size = 50
    # Constants that give the scores the spread that the bandit's priors expect, and keep u within
    # unit length. They change no ranking.
    article_scale: float = 1.0
    reader_scale: float = 1.0
    vocabulary: tuple[str, ...] = ()

    @property
    def dim(self) -> int:
        return self.heads * self.head_dim

    @property
    def residual(self) -> bool:
        return self.preset == "pretrained"


PAPER = Architecture(
    preset="paper",
    encoder=None,
    word_dim=300,
    heads=16,
    head_dim=16,
    additive_dim=200,
    title_length=30,
)


class Model:
    """Settings and weights. With no attention weights, it is the untrained `pretrained` preset.

    `encoder` says where to load the sentence encoder from, if not from where training found it.
    """

    def __init__(
        self, settings: Architecture, weights: Mapping[str, Vectors], encoder: str | None = None
    ) -> None:
        self.settings = settings
        self.weights = weights
        self.encoder = encoder or settings.encoder
        self.id = _digest(settings, weights)[:8]
        self.dim = settings.dim
        self.history = settings.history
        # Training moves a pretrained encoder's vectors only a little, so they stay comparable.
        self.space = f"{settings.encoder or self.id} {self.dim}"
        self._readers = ReaderEncoder(
            weights, settings.heads, settings.residual, settings.article_scale
        )

    def encode_readers(self, vectors: Vectors, rows: NDArray[np.int32]) -> Vectors:
        """The user vectors u [B, dim] of the histories `rows` [B, history].

        `rows` index the article vectors [N, dim], oldest first, with -1 anywhere as padding. Only
        a row's newest `history` articles count, and an empty row gives zeros.
        """
        if rows.shape[1] > self.history:
            newer = np.cumsum(rows[:, ::-1] >= 0, axis=1)[:, ::-1]
            rows = np.where(newer <= self.history, rows, -1)
        readers = self._readers.encode(vectors, rows)
        if self.settings.reader_scale != 1:
            readers *= self.settings.reader_scale
        return readers


class _Version(msgspec.Struct):
    format_version: int


class _Description(_Version):
    digest: str
    training: dict[str, object]
    settings: Architecture


def load_model(folder: Path | None, encoder: str = DEFAULT_ENCODER) -> Model:
    """Read a model folder, or with None give the untrained preset on `encoder`. Uses no network.

    A trained model names its own encoder. For one, any `encoder` but the default is taken as
    another place to find that same encoder.
    """
    encoder = MULTILINGUAL_ENCODER if encoder.lower() == "multilingual" else encoder
    if folder is None:
        if encoder != DEFAULT_ENCODER:
            return Model(Architecture(encoder=encoder, pooling="declared"), {})
        shipped = safetensors.numpy.load_file(DEFAULT_PROJECTION)
        return Model(Architecture(), {"projection": shipped["projection"]})
    if not (folder / DESCRIPTION).is_file():
        raise UserError(
            f"{folder} is not a model folder: there is no {folder / DESCRIPTION}. Give the folder "
            "that `streamrec train --out` wrote, or leave out --model to use the untrained model"
        )
    try:
        text = (folder / DESCRIPTION).read_text(encoding="utf-8-sig")
        version = msgspec.json.decode(text, type=_Version).format_version
        if version > FORMAT_VERSION:
            raise UserError(
                f"{folder} has model format {version}, and this streamrec reads up to "
                f"{FORMAT_VERSION}. Upgrade streamrec, or train again with this version"
            )
        description = msgspec.json.decode(text, type=_Description)
        weights = safetensors.numpy.load((folder / WEIGHTS).read_bytes())
        if _digest(description.settings, weights) != description.digest:
            raise ValueError(f"the weights and settings do not match the digest in {DESCRIPTION}")
    except (ValueError, msgspec.DecodeError, SafetensorError, FileNotFoundError) as error:
        raise UserError(
            f"the model in {folder} is damaged ({error}). Copy the whole folder again, or retrain"
        ) from None
    return Model(description.settings, weights, None if encoder == DEFAULT_ENCODER else encoder)


def save_model(model: Model, folder: Path, training: dict[str, object]) -> None:
    """Write a model folder. `training` is a record for people, and no part of the model's id."""
    digest = _digest(model.settings, model.weights)
    description = _Description(FORMAT_VERSION, digest, training, model.settings)
    folder.mkdir(parents=True, exist_ok=True)
    write_whole(folder / WEIGHTS, safetensors.numpy.save(dict(model.weights)))
    write_whole(folder / DESCRIPTION, msgspec.json.format(msgspec.json.encode(description)) + b"\n")


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that an interrupted write leaves the old one."""
    partial = path.with_suffix(".partial")
    partial.write_bytes(content)
    partial.replace(path)


def _digest(settings: Architecture, weights: Mapping[str, Vectors]) -> str:
    fields = msgspec.structs.asdict(settings)
    if settings.pooling == "mean":  # format 1 has no such setting, and its models keep their ids
        del fields["pooling"]
    digest = hashlib.sha256(msgspec.json.encode(fields, order="sorted"))
    if not weights:  # so that vectors from another way of projecting are encoded again
        digest.update(b"fitted to its vocabulary")
    for name in sorted(weights):
        digest.update(f"{name}{weights[name].shape}".encode())
        digest.update(np.ascontiguousarray(weights[name], "<f4").data)
    return digest.hexdigest()
