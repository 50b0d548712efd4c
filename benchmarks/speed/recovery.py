"""Restarts, backups and restores, with a million readers."""

import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.speed.api import ARTICLES, Rig
from benchmarks.speed.live import FLOOD, efficiency
from benchmarks.speed.stage import Stage, wait_until
from streamrec.client import Client
from streamrec.service.runner import ROLES

MILLION = 10**6


def command(stage: Stage, *arguments: object, prefix: str = "") -> tuple[float, float]:
    """Its seconds, and the most megabytes that it had resident."""
    where = "--bootstrap-servers", stage.settings.bootstrap_servers
    where += "--topic-prefix", prefix or stage.settings.topic_prefix
    start, most = time.perf_counter(), 0
    line = [sys.executable, "-m", "streamrec", *map(str, arguments), *where]
    process = psutil.Popen(line, stdout=sys.stderr)
    while process.poll() is None:
        with suppress(psutil.Error):
            most = max(most, process.memory_info().rss)
        time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"{line} has failed")
    return time.perf_counter() - start, most / 1e6


def backup(servers: str, _: Path) -> dict[str, float]:
    """Each is timed from its launch, and so is the ranker that they are held against."""
    result = {}
    with tempfile.TemporaryDirectory() as folder:
        for count in (MILLION // 4, MILLION):
            with Stage(servers, readers=count) as stage:
                stage.seed(ARTICLES)
                file = Path(folder, "backup")
                copy = stage.settings.topic_prefix + "copy-"
                saved = command(stage, "backup", "--out", file)
                restored = command(stage, "restore", file, prefix=copy)
                result[f"backup MB resident, {count:,} readers"] = saved[1]
                result[f"restore MB resident, {count:,} readers"] = restored[1]
                if count == MILLION:
                    ranker = ranker_start(stage)
                    result |= {"ranker's restore, s": ranker, "file MB": file.stat().st_size / 1e6}
                    result |= {"backup, s": saved[0], "that over the ranker's": saved[0] / ranker}
                    result |= {"restore, s": restored[0], "and that": restored[0] / ranker}
                    result |= _serving_meanwhile(stage, file)
    return result


def ranker_start(stage: Stage) -> float:
    start = time.perf_counter()
    stage.start("ranker", idle=True)
    seconds = time.perf_counter() - start
    wait_until(lambda: stage.roles["ranker"].metric('streamrec_held{kind="reader"}') == MILLION)
    return seconds


def _serving_meanwhile(stage: Stage, file: Path, pace: int = 200) -> dict[str, float]:
    rig = Rig(stage)
    stage.start("intake", "learner", "articles", idle=True)
    stage.start("api", flags=("--api-port", str(rig.ports["api"])))
    rig.paced("api", 20, pace)
    usual, during = [rig.paced("api", 15, pace)], []
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(command, stage, "backup", "--out", file)
        while not running.done():
            during.append(rig.paced("api", 3, pace))
    usual.append(rig.paced("api", 15, pace))
    p99, backing_up = (np.percentile(np.concatenate(each), 99) for each in (usual, during))
    result = {"HTTP p99 ms": p99, "during a backup": backing_up, "ratio": backing_up / p99}
    return result | {"that backup, s": running.result()[0]}


def restarts(servers: str, _: Path, turns: int = 3, slates: int = 300_000) -> dict[str, float]:
    """The longest wait of a visit, when one of two rankers ends and when it is back."""
    waits: dict[str, list[float]] = {}
    with Stage(servers, readers=MILLION) as stage:
        stage.seed()
        stage.start(*ROLES)
        for _part in range(slates // 50_000):
            efficiency(stage, 50_000, FLOOD)
        stage.start("ranker2")
        for number in (signal.SIGKILL, signal.SIGTERM) * turns:
            with ThreadPoolExecutor(1) as pool:
                back, delays = pool.submit(_restart, stage, "ranker2", number), []
                while not back.done():
                    delays.append(stage.drive(100, 100).max())
                back.result()
            half = len(delays) // 2
            waits.setdefault(f"a ranker gets {number.name}", []).append(max(delays[:half]))
            waits.setdefault("it takes its share back", []).append(max(delays[half:]))
        with Client(servers, stage.settings.topic_prefix) as client:
            for turn, number in enumerate((signal.SIGKILL, signal.SIGTERM) * turns):
                start = time.perf_counter()
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(_restart, stage, "articles", number)
                    time.sleep(2)
                    client.publish(story := f"late{turn}", f"Harbour plan {turn} is put off")
                    wait_until(lambda s=story: client.recommend("probe", candidates=[s]).items)
                seconds = time.perf_counter() - start - 0.5
                waits.setdefault(f"a new story, articles {number.name}", []).append(seconds)
    picks = {"median": np.median, "worst": max}
    return {
        f"{name}: {n} s": pick(each) for name, each in waits.items() for n, pick in picks.items()
    }


def _restart(stage: Stage, name: str, number: int) -> None:
    time.sleep(0.5)  # for the load to be running
    stage.processes[name].send_signal(number)
    stage.processes[name].wait()
    stage.start(name)
