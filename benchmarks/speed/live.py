"""The whole service on real Kafka, a process for each role, with transactions on."""

import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import numpy as np

from benchmarks.speed.stage import Stage, wait_until
from streamrec.client import Client
from streamrec.ranking.intake import partition_of
from streamrec.stream import clients
from streamrec.stream.service import ROLES

FLOOD = 1e9  # visits a second: all at once
_SAME = 1e-5  # two scores closer than this are equal


def _efficiency(stage: Stage, visits: int, pace: float) -> tuple[dict[str, float], np.ndarray]:
    """Each process's CPU-microseconds a visit, and the visits' delays."""
    before = stage.cpu_seconds()
    delays = stage.drive(visits, pace)
    stage.settle()
    if stage.stale:
        raise AssertionError("stale visits teach nothing, so they would flatter the learner")
    spent = {name: now - before[name] for name, now in stage.cpu_seconds().items()}
    return {name: 1e6 * seconds / visits for name, seconds in spent.items()}, delays


def _log_bytes(data_dir: Path, prefix: str) -> Counter[str]:
    sizes = Counter[str]()
    for segment in data_dir.rglob(f"{prefix}*/*.log"):
        sizes[segment.parent.name.removeprefix(prefix).rpartition("-")[0]] += segment.stat().st_size
    return sizes


def throughput(servers: str, _: Path) -> dict[str, float]:
    """Visits a CPU-second under a flood, where each side batches as well as it can."""
    with Stage(servers) as stage:
        stage.start_peer("faust")
        stage.drive(10_000, FLOOD)
        peer = 1e6 / _efficiency(stage, 100_000, FLOOD)[0]["faust"]
    with Stage(servers) as stage:
        stage.seed()
        stage.start(*ROLES)
        _efficiency(stage, 50_000, FLOOD)
        costs, delays = _efficiency(stage, 100_000, FLOOD)
    return {
        "streamrec visits/CPU-second": 1e6 / sum(costs.values()),
        "Faust copy visits/CPU-second": peer,
        "ratio (target 2)": 1e6 / sum(costs.values()) / peer,
        **{f"{name} CPU µs/visit": cost for name, cost in costs.items()},
        "visits/s on the clock, with broker and load": len(delays) / delays.max(),
    }


def latency(servers: str, data_dir: Path) -> dict[str, float]:
    """At 1,000 visits a second for 30 s; and the cost there against a tenth of that rate."""
    with Stage(servers) as stage:
        stage.start_peer("echo")
        stage.drive(10_000, 1000)
        echo = 1000 * np.percentile(stage.drive(30_000, 1000), [50, 99])
    with Stage(servers) as stage:
        stage.seed()
        stage.start(*ROLES)
        _efficiency(stage, 10_000, 1000)
        before = _log_bytes(data_dir, stage.settings.topic_prefix)
        costs, delays = _efficiency(stage, 30_000, 1000)
        written = _log_bytes(data_dir, stage.settings.topic_prefix) - before
        slow, _ = _efficiency(stage, 1000, 100)
    with Stage(servers, partitions=1) as stage:
        stage.seed()
        stage.start(*ROLES)
        _efficiency(stage, 5000, 1000)
        single = 1000 * np.percentile(_efficiency(stage, 30_000, 1000)[1], [50, 99])
    ours = 1000 * np.percentile(delays, [50, 99])
    return {
        "streamrec p50 ms": ours[0],
        "streamrec p99 ms (aim 100)": ours[1],
        "streamrec p50 ms, --partitions 1": single[0],
        "streamrec p99 ms, --partitions 1": single[1],
        "echo p50 ms": echo[0],
        "echo p99 ms": echo[1],
        "p99 ratio (at most 3)": ours[1] / echo[1],
        **{f"{name} CPU µs/visit": cost for name, cost in costs.items()},
        "CPU at 1,000/s over 100/s (at most 10)": 10 * sum(costs.values()) / sum(slow.values()),
        "bytes/visit, all topics": sum(written.values()) / len(delays),
        **{f"bytes/visit, {name}": size / len(delays) for name, size in written.most_common(7)},
    }


def freshness(servers: str, _: Path, trials: int = 30) -> dict[str, float]:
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

        def scores(*articles: str) -> np.ndarray:
            # With no time to wait the probes are stale, so they leave no mark on the scores.
            sent = [
                client.visit(n, candidates=[a], deadline_ms=0) for n in probes for a in articles
            ]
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
                    for name in pair:
                        client.publish(name, "A notice", published_at=1e9, expires_at=4e9)
                    wait_until(lambda p=pair: (gap(*p) < _SAME).all(), 30, 0)
                    visits = [client.visit(name, candidates=[name]) for name in pair]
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


def million(servers: str, _: Path) -> dict[str, float]:
    """A ranker's restore of a million readers from Kafka."""
    with Stage(servers, readers=10**6) as stage:
        stage.seed()
        start = time.perf_counter()
        stage.start("ranker")
        seconds = time.perf_counter() - start
        wait_until(lambda: stage.roles["ranker"].metric('streamrec_held{kind="reader"}') == 10**6)
        return {"seconds from launch to ready": seconds}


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
            samples.append(
                [process.memory_info().rss / 2**20 for process in stage.processes.values()]
            )
            print(*(f"{size:.0f}" for size in samples[-1]), "MB", file=sys.stderr)
    return {
        f"{name} MB at minute {minute}": samples[minute - 1][place]
        for place, name in enumerate(ROLES)
        for minute in (minutes // 2, minutes)
    }
