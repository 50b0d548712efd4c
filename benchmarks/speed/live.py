"""The whole service on real Kafka, a process for each role, with transactions on."""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from benchmarks.speed.stage import Stage, wait_until
from streamrec.client import Client
from streamrec.kafka import clients
from streamrec.ranking.intake import partition_of
from streamrec.service.runner import ROLES
from streamrec.settings import Settings

FLOOD = 1e9  # visits a second: all at once
_FLOODED = 30_000  # visits, few enough for the last to be clicked within the window
_ECHO_INTERVALS = 0.0, 0.01, Settings.commit_interval
_SAME = 1e-5  # two scores closer than this are equal
_APART = "probes"  # a site that the load never visits, so that it shows none of its stories


def efficiency(stage: Stage, visits: int, pace: float) -> tuple[dict[str, float], np.ndarray]:
    """Each process's CPU-microseconds a visit, and the visits' delays."""
    before = stage.cpu_seconds()
    delays = stage.drive(visits, pace)
    stage.settle()
    if stage.stale:
        raise AssertionError("stale visits teach nothing, so they would flatter the learner")
    spent = {name: now - before[name] for name, now in stage.cpu_seconds().items()}
    return {name: 1e6 * seconds / visits for name, seconds in spent.items()}, delays


def _warm_up(stage: Stage, visits: int, pace: float, window: float = 30) -> None:
    """Start every role, and bring it to where each visit also closes an old slate."""
    stage.seed()
    stage.start(*ROLES, flags=("--attribution-window", str(window)))
    while not stage.roles["ranker"].metric('streamrec_evicted_total{cause="age",kind="slate"}'):
        efficiency(stage, visits // 2, pace)
    efficiency(stage, visits // 2, pace)


def _log_bytes(data_dir: Path, prefix: str) -> Counter[str]:
    sizes = Counter[str]()
    for segment in data_dir.rglob(f"{prefix}*/*.log"):
        sizes[segment.parent.name.removeprefix(prefix).rpartition("-")[0]] += segment.stat().st_size
    return sizes


def throughput(servers: str, _: Path, rounds: int = 5) -> dict[str, float]:
    """Visits a CPU-second under a flood, where each side batches as well as it can."""
    with tempfile.TemporaryDirectory() as folder, Stage(servers) as peer, Stage(servers) as stage:
        peer.start_peer("faust", folder)
        peer.drive(10_000, FLOOD)
        _warm_up(stage, 2 * _FLOODED, FLOOD)
        theirs, costs, paces = [], [], []
        for _round in range(rounds):  # in turns, so that a shared machine is fair to both
            theirs.append(efficiency(peer, _FLOODED, FLOOD)[0]["faust"])
            spent, delays = efficiency(stage, _FLOODED, FLOOD)
            costs.append([spent[name] for name in ROLES])
            paces.append(len(delays) / delays.max())
    ours = np.sum(costs, axis=1)
    ratios = np.array(theirs) / ours
    return {
        "streamrec visits/CPU-second": 1e6 / np.median(ours),
        "Faust copy visits/CPU-second": 1e6 / np.median(theirs),
        "ratio": np.median(ratios),
        "ratio, worst round": ratios.min(),
        "ratio, best round": ratios.max(),
        **{f"{n} CPU µs/visit": c for n, c in zip(ROLES, np.median(costs, axis=0), strict=True)},
        "visits/s on the clock, with broker and load": np.median(paces),
    }


def latency(servers: str, _: Path, rounds: int = 5) -> dict[str, float]:
    """At 1,000 visits a second, in turns of 10 s. The echo has the pacing that suits it best."""
    with ExitStack() as stack:
        sides = {name: stack.enter_context(Stage(servers)) for name in ("ours", *_ECHO_INTERVALS)}
        for interval in _ECHO_INTERVALS:
            sides[interval].start_peer("echo", interval)
            sides[interval].drive(10_000, 1000)
        _warm_up(sides["ours"], 30_000, 1000)  # also for the broker's compiler to settle
        turns = [[stage.drive(10_000, 1000) for stage in sides.values()] for _ in range(rounds)]
    delays = 1000 * np.array(turns)  # by round, side and visit
    p50, p99 = np.percentile(delays, [50, 99], axis=(0, 2))
    echo = 1 + int(np.argmin(p99[1:]))
    by_round = np.percentile(delays[:, 0], 99, axis=1)
    return {
        "streamrec p50 ms": p50[0],
        "streamrec p99 ms": p99[0],
        "streamrec p99 ms, best round": by_round.min(),
        "streamrec p99 ms, worst round": by_round.max(),
        "echo p50 ms": p50[echo],
        "echo p99 ms": p99[echo],
        "echo's interval ms": 1000 * _ECHO_INTERVALS[echo - 1],
        "p99 ratio": p99[0] / p99[echo],
    }


def cost(servers: str, data_dir: Path) -> dict[str, float]:
    """CPU and bytes at 1,000 visits a second, and that CPU against a tenth of the rate."""
    with Stage(servers) as stage:
        _warm_up(stage, 10_000, 1000)
        before = _log_bytes(data_dir, stage.settings.topic_prefix)
        costs, delays = efficiency(stage, 20_000, 1000)
        written = _log_bytes(data_dir, stage.settings.topic_prefix) - before
        slow, _ = efficiency(stage, 1000, 100)
    return {
        **{f"{name} CPU µs/visit": spent for name, spent in costs.items()},
        "CPU at 1,000/s over 100/s": 10 * sum(costs.values()) / sum(slow.values()),
        "bytes/visit, all topics": sum(written.values()) / len(delays),
        **{f"bytes/visit, {name}": size / len(delays) for name, size in written.most_common(7)},
    }


def freshness(servers: str, _: Path, trials: int = 100) -> dict[str, float]:
    """Until a probing visit shows the change, so each figure includes that visit's own trip."""

    with Stage(servers) as stage, Client(servers, stage.settings.topic_prefix) as client:
        stage.seed()
        stage.start(*ROLES, "ranker2")
        rankers = [stage.roles["ranker"], stage.roles["ranker2"]]
        wait_until(lambda: all(r.metric("streamrec_partitions{") == 3 for r in rankers))
        done, published, clicked = Event(), [], []

        def background() -> None:
            while not done.is_set():
                stage.drive(1000, 1000)

        # A probe in each partition: half of them are on the ranker that did not see the click.
        names = (f"probe{number}" for number in range(1000))
        probes = list({partition_of(name, 6): name for name in names}.values())

        def ask(reader: str, article: str, **options: Any) -> str:
            return client.visit(reader, candidates=[article], site=_APART, **options)

        def scores(*articles: str) -> np.ndarray:
            # With no time to wait the probes are stale, so they leave no mark on the scores.
            sent = [ask(name, one, deadline_ms=0) for name in probes for one in articles]
            answers = [client.wait_for(visit).items for visit in sent]
            return np.array([items[0].score if items else np.nan for items in answers])

        def gap(one: str, other: str) -> np.ndarray:
            return np.abs(np.diff(scores(one, other).reshape(-1, 2)))

        with ThreadPoolExecutor(1) as pool:
            load_ended = pool.submit(background)
            try:
                for trial in range(trials):
                    article, start = f"fresh{trial}", time.perf_counter()
                    client.publish(article, f"Council votes on plan number {trial} for the harbour")
                    wait_until(lambda a=article: np.isfinite(scores(a)).all(), 30, 0)
                    published.append(time.perf_counter() - start)

                    # Two old stories, alike in all ways, that only a click can set apart.
                    pair = f"clicked{trial}", f"control{trial}"
                    old = {"published_at": 1e9, "expires_at": 4e9, "sites": [_APART]}
                    for name in pair:
                        client.publish(name, "A notice", **old)
                    wait_until(lambda p=pair: (gap(*p) < _SAME).all(), 30, 0)
                    visits = [ask(name, name) for name in pair]
                    client.wait_for(visits[1])
                    time.sleep(1)  # for both showings to be learned
                    wait_until(lambda p=pair: (gap(*p) < _SAME).all(), 30, 0)
                    start = time.perf_counter()
                    client.click(pair[0], pair[0], visits[0])
                    wait_until(lambda p=pair: (gap(*p) > _SAME).all(), 30, 0)
                    clicked.append(time.perf_counter() - start)
            finally:
                done.set()
            load_ended.result()
    return {
        f"{name} p{percent} ms": 1000 * np.percentile(times, percent)
        for name, times in (
            ("publish to recommendable", published),
            ("click to new scores", clicked),
        )
        for percent in (50, 99)
    }


def startup(servers: str, _: Path) -> dict[str, float]:
    """Seconds from launch."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "streamrec", "--help"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    result = {"--help": time.perf_counter() - start}
    with Stage(servers) as stage:
        stage.seed()
        for name in ROLES:
            start = time.perf_counter()
            stage.start(name)
            result[f"{name} ready"] = time.perf_counter() - start
    return result


def soak(servers: str, _: Path, minutes: int = 20) -> dict[str, float]:
    """Memory at 1,000 visits a second, with windows short enough to fill in the first half."""
    flags = ("--attribution-window", "2m", "--reader-retention", "5m", "--commit-interval", "0.2")
    # Readers come once and are forgotten, so readers and slates both turn over many times.
    with Stage(servers, partitions=1) as stage:
        stage.seed()
        stage.readers = 10**7
        stage.producer = clients.producer(stage.settings, {"linger.ms": 50})  # spares the broker
        stage.start(*ROLES, flags=flags)
        samples = []
        for _minute in range(minutes):
            stage.drive(60_000, 1000)
            # Less the mapped files, which the kernel may take back and so hide a leak.
            sizes = (process.memory_info() for process in stage.processes.values())
            samples.append([(size.rss - getattr(size, "shared", 0)) / 2**20 for size in sizes])
            print(*(f"{size:.0f}" for size in samples[-1]), "MB", file=sys.stderr)
    return {
        f"{name} MB at minute {minute}": samples[minute - 1][place]
        for place, name in enumerate(ROLES)
        for minute in (minutes // 2, minutes)
    }
