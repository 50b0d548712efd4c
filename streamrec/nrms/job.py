"""What a training run is asked for. `train` has a flag for each field, which gives its meaning."""

from dataclasses import dataclass
from pathlib import Path

from streamrec.settings import DEFAULT_ENCODER


@dataclass(frozen=True)
class Job:
    out: Path
    preset: str = "pretrained"
    encoder: str = DEFAULT_ENCODER
    glove: Path | None = None
    until: float | None = None
    validation: float = 0.2
    device: str = "auto"
    resume: bool = False
    epochs: int = 10
    patience: int = 2
    negatives: int = 4
    batch_size: int = 64
    learning_rate: float = 3e-4
    seed: int = 0
    cache_mb: int = 2048
    final_pass: bool = True
    require_gain: bool = True
