"""An editor at work on 50,000 live stories: how long they wait, and what readers notice."""

import itertools
import json
import time
import urllib.request
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import numpy as np

from benchmarks.speed import load
from benchmarks.speed.api import Rig
from benchmarks.speed.stage import Stage
from streamrec.service.runner import ROLES

STORIES, PACE, TURNS, SECONDS = 50_000, 100, 6, 10
_PAUSE = 1.0  # between two calls, which is faster than anyone works


def _work(port: int, done: Event, waits: dict[str, list[float]]) -> None:
    pinned = f"pins/{load.article_id(load.ARCHIVE + STORIES - 1)}"
    jobs = [
        ("a search", "GET", "stories?q=in+4%2A", None),
        ("the overview", "GET", "overview", None),
        ("a search", "GET", "stories?q=council&status=live", None),
        ("a pin", "PUT", pinned, {"slot": 1, "seconds": 5, "placement": "other"}),
        ("a search", "GET", "stories", None),
        (
            "a draft's preview",
            "POST",
            "previews",
            {"placement": "p", "draft": {"sections": ["sport"]}},
        ),
        ("the names in use", "GET", "labels", None),
        ("a week's showings", "GET", "showings?period=week", None),
    ]
    for name, method, route, body in itertools.cycle(jobs):
        address, start = f"http://127.0.0.1:{port}/v1/{route}", time.perf_counter()
        data = body and json.dumps(body).encode()
        with urllib.request.urlopen(urllib.request.Request(address, data, method=method)) as reply:
            reply.read()
        waits[name].append(1000 * (time.perf_counter() - start))
        if done.wait(_PAUSE):
            return


def measure(servers: str, _: Path) -> dict[str, float]:
    """Turns with and without the editor alternate."""
    waits, alone, beside = defaultdict[str, list[float]](list), [], []
    with Stage(servers) as stage, ThreadPoolExecutor(1) as pool:
        rig = Rig(stage)
        stage.seed(STORIES)
        stage.start(*ROLES, idle=True)
        stage.start("api", flags=("--api-port", str(rig.ports["api"])))
        rig.paced("api", 2 * SECONDS, PACE)
        for _turn in range(TURNS):
            alone.append(rig.paced("api", SECONDS, PACE))
            working = pool.submit(_work, rig.ports["api"], done := Event(), waits)
            beside.append(rig.paced("api", SECONDS, PACE))
            done.set()
            working.result()
    result = {f"{name}, median ms": np.median(each) for name, each in waits.items()}
    p99, with_editor = (np.percentile(np.concatenate(each), 99) for each in (alone, beside))
    result |= {"the slowest search, ms": max(waits["a search"]), "readers' p99 ms": p99}
    return result | {"with an editor": with_editor, "ratio": with_editor / p99}
