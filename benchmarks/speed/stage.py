"""A deployment on real Kafka with the standard load's state, and an open-loop driver for it."""

import itertools
import os
import subprocess
import sys
import time
import urllib.request
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any

import msgspec
import numpy as np
import psutil
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from benchmarks.speed import load
from streamrec.kafka import clients
from streamrec.ranking.intake import partition_of
from streamrec.service import provisioning
from streamrec.settings import Settings
from tests.support.ports import free_port


class _Answer(msgspec.Struct):
    visit_id: str
    stale: bool = False
    items: msgspec.Raw = msgspec.Raw()


_ANSWER = msgspec.json.Decoder(_Answer)


def wait_until(done: Callable[[], Any], seconds: float = 300, pause: float = 0.05) -> None:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {seconds} s")
        time.sleep(pause)


class Role:
    """A process of the service."""

    def __init__(self, process: psutil.Popen, port: int) -> None:
        self.process, self.port = process, port

    def get(self, path: str) -> str:
        with (
            suppress(OSError),
            urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}") as reply,
        ):
            return reply.read().decode()
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.process.args} has exited")
        return ""

    def metric(self, name: str) -> float:
        return _total(self.get("/metrics"), name)


def _total(metrics: str, name: str) -> float:
    lines = metrics.splitlines()
    return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))


class Stage(ExitStack):
    """Topics under a fresh prefix. Leaving it ends its processes."""

    def __init__(self, servers: str, readers: int = load.READERS, partitions: int = 6) -> None:
        super().__init__()
        self.settings = settings = Settings(
            servers, f"bench-{uuid.uuid4().hex[:6]}-", partitions=partitions
        )
        self.readers, self.processes = readers, dict[str, psutil.Popen]()
        self.roles: dict[str, Role] = {}
        self.clicks = self.stale = 0
        self._numbers, self._rng = itertools.count(), np.random.default_rng(3)
        provisioning.ensure(settings)
        self.producer = clients.producer(settings, {"linger.ms": 0})
        self.consumer = self.enter_context(closing(clients.consumer(settings, "bench")))
        output = settings.topic("recommendations")
        self.consumer.assign(
            [TopicPartition(output, p, OFFSET_BEGINNING) for p in range(settings.partitions)]
        )

    def seed(self, articles: int = load.ARTICLES) -> None:
        settings, now = self.settings, time.time()
        clients.send(settings, "catalog", 0, list(load.catalog_records(now, articles)))
        producer = clients.producer(settings, {"compression.type": "lz4"})
        for user, key, value in load.reader_records(now, self.readers):
            partition = partition_of(user, settings.partitions)
            producer.produce(settings.topic("reader-state"), value, key, partition)
        producer.flush()

    def _spawn(self, name: str, *arguments: str) -> psutil.Popen:
        process = psutil.Popen([sys.executable, "-m", *arguments], stderr=subprocess.DEVNULL)
        self.callback(process.wait)
        self.callback(lambda: process.poll() is None and process.kill())
        self.processes[name] = process
        return process

    def start_peer(self, name: str, argument: object) -> None:
        where = self.settings.bootstrap_servers, self.settings.topic_prefix
        self._spawn(name, "benchmarks.speed.peers", name, *where, str(argument))

    def start(self, *names: str, flags: tuple[str, ...] = (), idle: bool = False) -> None:
        """A process for each name: a role and perhaps a digit. Returns when all are ready.

        `idle` ones then run only when nothing else wants the core, as if on other machines.
        """
        where = ["--bootstrap-servers", self.settings.bootstrap_servers]
        where += ["--topic-prefix", self.settings.topic_prefix, *flags]
        for name in names:
            port = free_port()
            role = ["--role", name.rstrip("0123456789"), "--metrics-port", str(port)]
            self.roles[name] = Role(self._spawn(name, "streamrec", "run", *role, *where), port)
        wait_until(lambda: all(role.get("/readyz") for role in self.roles.values()))
        for thread in (t for name in names if idle for t in self.processes[name].threads()):
            with suppress(ProcessLookupError):
                os.sched_setscheduler(thread.id, os.SCHED_IDLE, os.sched_param(0))

    def cpu_seconds(self) -> dict[str, float]:
        return {name: sum(process.cpu_times()[:2]) for name, process in self.processes.items()}

    def send(self, topic: str, event: dict[str, Any]) -> None:
        self.producer.produce(self.settings.topic(topic), msgspec.json.encode(event))

    def skip_answers(self) -> None:
        """Pass over the recommendations so far, which `drive` would take for its own."""
        while self.consumer.consume(10_000, 0.5):
            pass

    def drive(self, visits: int, pace: float) -> np.ndarray:
        """Send visits on a fixed schedule, whatever comes back, and click on a tenth of the slates.

        Returns each visit's seconds from when it was due until its answer could be read.
        """
        first, topic = next(self._numbers), self.settings.topic("page-visit")
        self._numbers = itertools.count(first + visits)
        start, sent, answered = time.perf_counter(), 0, 0
        read_at = np.zeros(visits)
        while answered < visits:
            now = time.perf_counter() - start
            if now > visits / pace + 300:
                raise TimeoutError(f"{visits - answered} visits were not answered")
            for number in range(sent, sent := min(visits, int(now * pace) + 1, sent + 5000)):
                user, value = load.visit(first + number, self.readers)
                self.producer.produce(topic, value, user)
            messages = self.consumer.consume(1, 0.001)
            messages += self.consumer.consume(5000, 0) if messages else []
            now = time.perf_counter() - start
            for message in messages:
                if not message.error() and message.key().startswith(b"U"):  # not a probe's
                    answer = _ANSWER.decode(message.value())
                    read_at[int(answer.visit_id[1:]) - first] = now
                    answered, self.stale = answered + 1, self.stale + answer.stale
                    if answer.items and self._rng.random() < 1 / load.VISITS_A_CLICK:
                        self._click(message.key().decode(), answer)
        self.producer.flush()
        return read_at - np.arange(visits) / pace

    def _click(self, user: str, answer: _Answer) -> None:
        items = msgspec.json.decode(answer.items)
        if len(items) != load.SLOTS:
            raise AssertionError(f"a slate has {len(items)} articles")
        item = items[min(self._rng.geometric(0.3), len(items)) - 1]
        self.send(
            "click",
            {"article_id": item["article_id"], "user_id": user, "visit_id": answer.visit_id},
        )
        self.clicks += 1

    def settle(self) -> None:
        """Wait until the learner has learned every click, so that all of the work is counted."""

        def learned() -> bool:
            metrics = self.roles["learner"].get("/metrics")
            if late := _total(metrics, 'streamrec_unlearned_total{cause="late",kind="click"}'):
                raise AssertionError(f"{late:g} clicks came after the window, and taught nothing")
            return _total(metrics, "streamrec_clicks_total") >= self.clicks

        if "learner" in self.roles:
            wait_until(learned, pause=0.2)
