"""The untrained model's vectors of real headlines, kept between runs since they take minutes."""

import zlib
from pathlib import Path

import numpy as np
import platformdirs

from streamrec.arrays import Array
from streamrec.datasets.logs import Log, read_logs
from streamrec.evaluation.texts import needed_titles
from streamrec.nrms.model import load_model

MODEL = load_model(None)


def encode(titles: list[str]) -> Array:
    cache = platformdirs.user_cache_path("streamrec", ensure_exists=True)
    file = cache / f"vectors-{MODEL.id}-{zlib.crc32(' '.join(titles).encode())}.npy"
    if not file.exists():
        from streamrec.nrms.titles import TitleEncoder

        np.save(file, TitleEncoder(MODEL, 1).encode(titles))
    return np.load(file)


def encoded_log(folder: Path) -> tuple[Log, dict[str, Array]]:
    log = read_logs([folder])
    titles = dict(sorted(needed_titles(log, MODEL.history).items()))
    return log, dict(zip(titles, encode([*titles.values()]) if titles else (), strict=True))
