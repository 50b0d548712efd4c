"""LightGBM's lambdarank on streamrec's features, trained afresh each day on all earlier ones."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from streamrec.arrays import Array
from streamrec.bandit import features
from streamrec.evaluation.playback import Scored
from streamrec.settings import DAY

_INPUTS = [feature not in features.LOG_SCORES for feature in features.SHARED]
_OPTIONS = {"objective": "lambdarank", "learning_rate": 0.05, "num_leaves": 15}
_OPTIONS |= {"min_data_in_leaf": 100, "num_threads": 1, "verbose": -1}
_MOST_TREES, _PATIENCE, _HELD_OUT = 500, 30, 0.2


def _rows(impressions: Sequence[Scored]) -> Array:
    return np.concatenate([each.z[:, _INPUTS] for each in impressions])


def _trained(earlier: list[Scored]) -> Any:
    """The newest impressions choose the number of trees, and are then learned from too."""
    import lightgbm

    def dataset(part: list[Scored]) -> lightgbm.Dataset:
        labels = np.concatenate([each.clicked for each in part])
        return lightgbm.Dataset(_rows(part), labels, group=[len(each.z) for each in part])

    usable = [each for each in earlier if 0 < each.clicked.sum() < len(each.clicked)]
    cut, stop = (
        int(len(usable) * (1 - _HELD_OUT)),
        lightgbm.early_stopping(_PATIENCE, verbose=False),
    )
    options = _OPTIONS | {"eval_at": [10]}
    trial = lightgbm.train(
        options, dataset(usable[:cut]), _MOST_TREES, [dataset(usable[cut:])], callbacks=[stop]
    )
    return lightgbm.train(_OPTIONS, dataset(usable), trial.best_iteration)


def score_log(impressions: list[Scored], score_from: float) -> Iterator[Scored]:
    """Those from `score_from` on, with LightGBM's scores as a last row."""
    later = [each for each in impressions if each.visit.time >= score_from]
    for day, group in groupby(later, lambda each: (each.visit.time - score_from) // DAY):
        start, part = score_from + day * DAY, list(group)
        scores = _trained([e for e in impressions if e.visit.time < start]).predict(_rows(part))
        ends = np.cumsum([len(each.z) for each in part])
        for each, own in zip(part, np.split(scores, ends[:-1]), strict=True):
            yield each._replace(scores=np.vstack([each.scores, own]))
