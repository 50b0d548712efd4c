"""What each part of the model earns: the figures with one part at a time taken out.

python -m benchmarks.quality.ablation --log FOLDER FROM --views FILE FROM --seeds 1 2 3
"""

import argparse
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.quality.loop import SCENARIOS, START, Oracle, Policy, run
from benchmarks.quality.service import Service
from benchmarks.quality.vectors import MODEL, encoded_log
from streamrec.datasets.page_views import read_page_views
from streamrec.datasets.records import LoggedVisit
from streamrec.evaluation import next_read
from streamrec.evaluation.comparison import measure_all
from streamrec.evaluation.playback import Playback, Scored
from streamrec.ranking.in_memory import InMemoryService
from streamrec.ranking.rank import score_candidates
from streamrec.simulator.newsroom import Newsroom
from streamrec.times import parse_time

_publish = InMemoryService.publish
# What is patched to take each part out.
PARTS: dict[str, dict[str, object]] = {
    "nothing": {},
    "nrms": {
        "ranking.in_memory.InMemoryService.publish": lambda s, a, _, t: _publish(s, a, None, t)
    },
    "network": {"bandit.learner.Learner._train": lambda *_: None},
    "read-counts": {"bandit.reads.ReadCounts.add": lambda *_: []},
    "per-article": {"bandit.learner.RIDGE": 1e9, "bandit.snapshot.RIDGE": 1e9},
}


class _Alone(Playback):
    """Scores no policy but the service's own."""

    def _score(self, visit: LoggedVisit) -> Scored:
        reader, index = self._service.readers.reader(visit.user_id), self._service.ranker.indexer
        asked = [*visit.candidates], visit.article_id is not None, visit.time
        x, found = score_candidates(index.index(visit.time), reader, *asked)
        return Scored(visit, found.scores[None], np.isin(asked[0], visit.clicked), x, found.z)


def auc(folder: Path, score_from: float) -> Callable[[], float]:
    log, vectors = encoded_log(folder)
    return lambda: (
        measure_all(_Alone(log, MODEL, vectors), score_from, ["own"]).estimate("own", "auc").mean
    )


def hit_rate(file: Path, score_from: float, context: list[str]) -> Callable[[], float]:
    views = read_page_views(file, context)
    asked = views, next_read.catalog_of(views), {}, MODEL, score_from
    return lambda: float((next_read.score_next_reads(*asked)[1][:, -1] > 0).mean())


def share_of_best(seeds: list[int]) -> Callable[[], float]:
    def clicks(policy: type[Policy]) -> np.ndarray:
        scenario = SCENARIOS["quiet"]
        worlds = {seed: Newsroom(scenario.world, seed, START) for seed in seeds}
        return np.array([run(scenario, policy(*pair[::-1])).clicks for pair in worlds.items()])

    best = clicks(Oracle)
    return lambda: float(np.mean(clicks(Service) / best))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quality.ablation")
    add = parser.add_argument
    add("--log", nargs=2, action="append", default=[], metavar=("FOLDER", "SCORE_FROM"))
    add("--views", nargs=2, action="append", default=[], metavar=("FILE", "SCORE_FROM"))
    add("--context", nargs="*", default=[], help="Columns of the page views.")
    add("--seeds", nargs="*", type=int, default=[], help="For the closed loop's `quiet` site.")
    add("--without", nargs="+", choices=PARTS, default=list(PARTS))
    given = parser.parse_args()
    columns = {f"{Path(p).name}, AUC": auc(Path(p), parse_time(t)) for p, t in given.log}
    for path, time in given.views:
        columns[f"{Path(path).name}, HR@10"] = hit_rate(Path(path), parse_time(time), given.context)
    if given.seeds:
        columns["Closed loop, share of the best"] = share_of_best(given.seeds)
    print(f"| Without | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for part in given.without:
        with ExitStack() as patches:
            for name, value in PARTS[part].items():
                patches.enter_context(patch(f"streamrec.{name}", value))
            figures = [f"{measure():.4f}" for measure in columns.values()]
        print(f"| {part} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
