"""`batch` for 100,000 readers and `audience` over a million, each beside what a ranker does."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.speed import load
from benchmarks.speed.api import ARTICLES, Rig
from benchmarks.speed.live import FLOOD
from benchmarks.speed.recovery import MILLION, command, ranker_start
from benchmarks.speed.stage import Stage
from streamrec.catalog import edits
from streamrec.catalog.catalog import Catalog
from streamrec.catalog.placements import Placement
from streamrec.service.deployment import Deployment
from streamrec.service.runner import ROLES

_PACE = 100  # requests a second, meanwhile


def batch(servers: str, _: Path) -> dict[str, float]:
    with Stage(servers) as stage, tempfile.TemporaryDirectory() as folder:
        stage.seed()
        daily = Placement(count=load.SLOTS, attribution_window="2d", repeat_after="7d")
        Deployment(stage.settings).edit(edits.set_placement(Catalog(), "daily", daily, time.time()))
        stage.start(*ROLES, idle=True)
        stage.drive(10_000, FLOOD)
        flooded = 30_000 / stage.drive(30_000, FLOOD * 100).max()
        stage.settle()

        def send(name: str, count: int) -> tuple[float, float]:
            (readers := Path(folder, "readers")).write_text(
                "\n".join(map(load.user_id, range(count)))
            )
            files = "--readers", readers, "--out", Path(folder, "slates")
            return command(stage, "batch", "--placement", "daily", "--id", name, *files)

        ranker = stage.processes["ranker"]
        before, (seconds, memory) = ranker.memory_info().rss, send("all", load.READERS)
        result = {"a flood's visits/s": flooded, "batch readers/s": load.READERS / seconds}
        result |= {
            "that over the flood's": load.READERS / seconds / flooded,
            "batch MB resident": memory,
        }
        result["ranker's bytes more for each reader"] = (
            ranker.memory_info().rss - before
        ) / load.READERS
        result["the same again, s"] = send("all", load.READERS)[0]

        rig = Rig(stage)
        stage.start("api", flags=("--api-port", str(rig.ports["api"])))
        rig.paced("api", 10, _PACE)
        usual, during = [rig.paced("api", 15, _PACE)], []
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(send, "some", load.READERS // 2)
            while not running.done():
                during.append(rig.paced("api", 5, _PACE, settle=False))
        result["MB resident for half as many"] = running.result()[1]
        stage.settle()
        usual.append(rig.paced("api", 15, _PACE))
    p99, sending = (np.percentile(np.concatenate(each), 99) for each in (usual, during))
    return result | {"HTTP p99 ms": p99, "during a batch": sending, "ratio": sending / p99}


def audience(servers: str, _: Path) -> dict[str, float]:
    with Stage(servers, readers=MILLION) as stage:
        stage.seed(ARTICLES)
        seconds, memory = command(stage, "audience", load.article_id(load.ARCHIVE), "--count", 3)
        ranker = ranker_start(stage)
    result = {"ranker's restore, s": ranker, "audience, s": seconds}
    return result | {"ratio": seconds / ranker, "audience MB resident": memory}
