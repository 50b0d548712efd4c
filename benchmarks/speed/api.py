"""The api role on real Kafka, beside an endpoint that only produces a record and waits for it.

The pool has 5,000 live articles, one more is published each second, and every role is running.
The other roles have idle priority, as if they were on other machines.
"""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread, Timer

import msgspec
import numpy as np

from benchmarks.speed import load
from benchmarks.speed.http_load import drive, flood, listens
from benchmarks.speed.stage import Stage, wait_until
from streamrec.service.runner import ROLES
from tests.support.ports import free_port

ARTICLES, PACE = 5000, 500
_PAGE = b',"widgets":[{"count":4},{"count":3,"mode":"most-read"},{"count":3,"mode":"latest"}]}'
_FULL_PAGE = b',"widgets":[{},{},{}]}'


@contextmanager
def _publishing(stage: Stage) -> Iterator[None]:
    stop = Event()

    def publish() -> None:
        for number in itertools.count():
            stage.send("article-published", {"article_id": number, "title": f"Late news {number}"})
            if stop.wait(1):
                return

    thread = Thread(target=publish)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


class Rig:
    """The two endpoints, and what is sent to them. One slate in ten is clicked, over Kafka."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.ports = stage, {"api": free_port(), "bare": free_port()}
        self._numbers = itertools.count(10**8)  # apart from those of `Stage.drive`
        self.failed = self._answers = 0

    def _bodies(self, ending: bytes) -> Iterator[bytes]:
        return (load.visit(number)[1][:-1] + ending for number in self._numbers)

    def _check(self, status: int, body: bytes) -> None:
        self.failed += status != 200 or not body.endswith(b'"logged":true}')
        self._answers += 1
        if status == 200 and not self._answers % load.VISITS_A_CLICK:
            for slate in msgspec.json.decode(body)["slates"][:1]:
                ids = {name: slate[name] for name in ("user_id", "visit_id")}
                self.stage.send("click", ids | {"article_id": slate["items"][0]["article_id"]})
                self.stage.clicks += 1

    def _run(self, work: Callable, name: str, ending: bytes, *amounts: float) -> np.ndarray:
        return asyncio.run(work(self.ports[name], self._bodies(ending), self._check, *amounts))

    def paced(
        self, name: str, seconds: float, pace: float = PACE, settle: bool = True
    ) -> np.ndarray:
        """Each request's milliseconds."""
        delays = 1000 * self._run(drive, name, b"}", int(seconds * pace), pace)
        if settle:
            self.stage.settle()
        return delays

    def cost(self, name: str, requests: int, ending: bytes = b"}") -> float:
        """The process's CPU-microseconds for each request of a flood that it served and logged."""
        before, self.failed = self.stage.cpu_seconds()[name], 0
        self._run(flood, name, ending, requests, 256)
        spent = self.stage.cpu_seconds()[name] - before
        self.stage.settle()
        return 1e6 * spent / (requests - self.failed)


def measure(servers: str, _: Path, rounds: int = 7, seconds: float = 5) -> dict[str, float]:
    """The sides take turns, so that a shared machine is fair to them."""
    with Stage(servers) as stage:
        rig, requests = Rig(stage), int(1200 * seconds)
        stage.seed(ARTICLES)
        stage.start_peer("bare", rig.ports["bare"])
        stage.start(*ROLES, "ranker2", idle=True)
        stage.start("api", flags=("--api-port", str(rig.ports["api"])))
        wait_until(lambda: listens(rig.ports["bare"]), 10)
        with _publishing(stage):
            for name in rig.ports:  # long enough for the broker's compiler to settle
                rig.cost(name, requests)
                rig.paced(name, 10 * seconds)
            rig.failed = 0
            turns = [[rig.paced(name, seconds) for name in rig.ports] for _ in range(rounds)]
            light = [np.percentile(rig.paced(n, 2 * seconds, 100), [50, 99]) for n in rig.ports]
            failed_before = rig.failed
            sides = ("api", b"}"), ("bare", b"}"), ("api", _PAGE), ("api", _FULL_PAGE)
            costs = np.array(
                [[rig.cost(n, requests // 2, end) for n, end in sides] for _ in range(rounds)]
            )
            rig.failed = 0
            # It lasts until the other ranker has taken over: the session's end, then the restore.
            Timer(1, stage.processes["ranker2"].kill).start()
            killed = np.percentile(rig.paced("api", 3 * seconds), 99)
            stage.skip_answers()
            stage.drive(int(seconds * PACE), PACE)  # for the roles to go back to frequent commits
            topics = 1000 * np.median(stage.drive(int(seconds * PACE), PACE))
    (p50, bare_p50), (p99, bare_p99) = np.percentile(np.array(turns), [50, 99], axis=(0, 2))
    slate, bare = np.median(costs[:, :2], axis=0)
    share, page, full_page = np.median(costs[:, 1:] / costs[:, :1], axis=0)
    by_round = np.percentile(np.array(turns)[:, 0], 99, axis=1)
    return {
        "p50 ms": p50,
        "p99 ms": p99,
        "p99 ms, best round": by_round.min(),
        "p99 ms, worst round": by_round.max(),
        "bare p50 ms": bare_p50,
        "bare p99 ms": bare_p99,
        "p50 over bare": p50 / bare_p50,
        "p99 over bare": p99 / bare_p99,
        "p50 ms at 100 a second": light[0][0],
        "p99 ms at 100 a second": light[0][1],
        "bare p50 ms at 100 a second": light[1][0],
        "bare p99 ms at 100 a second": light[1][1],
        "p50 ms through the topics": topics,
        "that over p50": topics / p50,
        "requests/CPU-second": 1e6 / slate,
        "bare requests/CPU-second": 1e6 / bare,
        "share of bare": share,
        "3 widgets, 10 slots, over 1 slate": page,
        "3 widgets, 30 slots, over 1 slate": full_page,
        "failed or unlogged, with no fault": failed_before,
        "failed or unlogged, ranker killed": rig.failed,
        "p99 with that kill over p99": killed / p99,
    }


def replica(servers: str, _: Path, readers: int = 10**6) -> dict[str, float]:
    """A replica's start and memory, with no readers and with many."""
    result = {}
    for count in (0, readers):
        with Stage(servers, readers=count) as stage:
            stage.seed(ARTICLES)
            start = time.perf_counter()
            stage.start("api", flags=("--api-port", str(free_port())))
            result[f"seconds until ready, {count:,} readers"] = time.perf_counter() - start
            if stage.roles["api"].metric("streamrec_api_readers") != count:
                raise AssertionError("the replica was ready without all of its readers")
            result[f"MB resident, {count:,} readers"] = (
                stage.processes["api"].memory_info().rss / 1e6
            )
    return result


def everything(servers: str, folder: Path) -> dict[str, float]:
    return measure(servers, folder) | replica(servers, folder)


def quickly(servers: str, folder: Path) -> dict[str, float]:
    """Shows that it runs. The figures are rough."""
    return measure(servers, folder, rounds=1, seconds=2) | replica(servers, folder, 50_000)
