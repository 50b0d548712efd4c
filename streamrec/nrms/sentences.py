"""A frozen sentence encoder: texts in, token states and sentence vectors out."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamrec.errors import UserError
from streamrec.nrms.readers import Vectors
from streamrec.settings import DEFAULT_ENCODER

log = logging.getLogger(__name__)

MAX_CHARACTERS = 2000  # far past any title length in tokens, and bounds the tokenizer's work
_PROBE = "Storm closes the harbour as 12 ferries wait"


class SentenceEncoder:
    """A transformer from the Hugging Face hub or a folder. Reads up to `length` tokens of a text.

    With `declared`, it follows the prompt, pooling and layers that its authors declare, and
    without, it averages the tokens. `known_as` is its usual name, if `name` is a copy.
    Raises UserError, with the cause, if it cannot be had or cannot be followed.
    """

    def __init__(
        self,
        name: str,
        length: int,
        device: torch.device | str = "cpu",
        declared: bool = True,
        known_as: str | None = None,
    ) -> None:
        # These take seconds to import, and the `paper` preset does without them.
        import transformers
        from huggingface_hub.utils import logging as hub_logging

        from streamrec.nrms.hub import MODULES, copies_of
        from streamrec.nrms.pooling import Pooling, read_pooling

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        hub_logging.set_verbosity_error()
        declared = declared and name != DEFAULT_ENCODER  # which declares the average
        self._device, self._length = device, length
        errors: list[Exception] = []
        for folder in copies_of(name, errors, with_modules=declared):
            try:
                self.pooling = read_pooling(folder, known_as or name) if declared else Pooling()
                self._load(folder / self.pooling.transformer)
            except Exception as error:  # each file format and each kind of network has its own
                errors.append(error)
                continue
            if declared and not (folder / MODULES).is_file():
                log.warning(
                    "the encoder %s has no %s to say how it pools, so its tokens are averaged. "
                    "One that was trained to compare sentences ranks better",
                    *(name, MODULES),
                )
            return
        cause = str(errors[-1]).strip().partition("\n")[0]
        raise UserError(
            f"cannot load the encoder {name} ({cause}). --encoder takes a sentence encoder with "
            "safetensors weights: a folder, or a name on the Hugging Face hub, if that is in reach"
        )

    def _load(self, folder: Path) -> None:
        self._tokenizer, network = _transformer(folder)
        self._network = network.to(self._device)
        self._skipped = 0
        if prompt := self.pooling.prompt:
            ids = self._tokenizer(prompt.lower() if self.pooling.lower_case else prompt).input_ids
            prefix = len(ids) - (ids[-1] in self._tokenizer.all_special_ids)
            self._skipped = 0 if self.pooling.pools_prompt else prefix
        self.probe: Vectors = self.pooling(self.states([_PROBE])[0]).numpy()

    def gave(self, probe: Vectors) -> bool:
        """Whether `probe` is this encoder's, allowing for another machine's rounding."""
        return probe.shape == self.probe.shape and bool(
            np.linalg.norm(probe - self.probe) < 0.02 * np.linalg.norm(probe)
        )

    def vocabulary(self) -> list[str]:
        return list(self._tokenizer.get_vocab())

    def words(self) -> list[str]:
        """The tokens that are words or long parts of one, in their order: the commonest first."""
        numbers = self._tokenizer.get_vocab()
        bare = (token.lstrip("▁Ġ") for token in sorted(numbers, key=numbers.get))
        return [word for word in bare if word.isalpha() and len(word.encode()) > 3]

    def vectors(self, texts: Sequence[str]) -> Vectors:
        """The texts' sentence vectors [n, width], at unit length."""
        vectors = torch.stack([self.pooling(states) for states in self.states(texts)])
        return torch.nn.functional.normalize(vectors, dim=1).numpy()

    def states(self, texts: Sequence[str]) -> list[Tensor]:
        """Each text's last-layer states [tokens, width], on the CPU: those that are pooled."""
        tokens = self._tokens(texts)
        order = sorted(range(len(tokens)), key=lambda i: len(tokens[i]))
        result = {}
        for start in range(0, len(order), 32):
            group = order[start : start + 32]
            for i, padded in zip(group, self._run([tokens[i] for i in group]).cpu(), strict=True):
                result[i] = padded[min(self._skipped, len(tokens[i]) - 1) : len(tokens[i])]
        return [result[i] for i in range(len(tokens))]

    def _tokens(self, texts: Sequence[str]) -> list[list[int]]:
        if not texts:
            return []
        # The tokenizer refuses a lone surrogate, which a title cut inside an emoji can hold.
        texts = [text[:MAX_CHARACTERS].encode(errors="ignore").decode() for text in texts]
        texts = [self.pooling.prompt + text for text in texts]
        if self.pooling.lower_case:
            texts = [text.lower() for text in texts]
        length = self._length + len(self._tokenizer.tokenize(self.pooling.prompt))
        tokens = self._tokenizer(texts, truncation=True, max_length=length)["input_ids"]
        return [ids or [0] for ids in tokens]

    @torch.no_grad()
    def _run(self, tokens: list[list[int]]) -> Tensor:
        longest, pad = max(map(len, tokens)), self._tokenizer.pad_token_id or 0
        ids = [row + [pad] * (longest - len(row)) for row in tokens]
        mask = [[1] * len(row) + [0] * (longest - len(row)) for row in tokens]
        return self._network(
            input_ids=torch.tensor(ids, device=self._device),
            attention_mask=torch.tensor(mask, device=self._device),
        ).last_hidden_state


def _transformer(folder: Path) -> tuple[Any, Any]:
    """A folder's tokenizer and network. Code that comes with them is never run."""
    import transformers

    options: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    if not (folder / "config.json").is_file():
        raise ValueError("it has no config.json")
    if transformers.AutoConfig.from_pretrained(folder, **options).is_encoder_decoder:
        raise ValueError("it is an encoder-decoder model, which streamrec does not run")
    if not any(folder.glob("*.safetensors")):
        raise ValueError("it has no safetensors weights, and .bin files are not read")
    network, loaded = transformers.AutoModel.from_pretrained(
        folder, use_safetensors=True, output_loading_info=True, **options
    )
    # They would be drawn at random on every start. The pooler is not used.
    if missing := sorted(key for key in loaded["missing_keys"] if "pooler" not in key):
        raise ValueError(f"its weights lack {missing[0]}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **options)
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # made up when files are missing
        raise ValueError("its tokenizer's files are missing")
    return tokenizer, network.float().eval()
