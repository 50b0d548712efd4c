"""The faults. Each one lasts until the service has recovered from it, and is timed."""

import os
import random
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tests.faults.fleet import Broken, wait_for
from tests.faults.network import CUT, LIST_OFFSETS

OTHER_MODEL = Path(__file__).parents[1] / "fixtures" / "model-v1"
_MET_NEWER_STATE = 2  # an exit status
_EACH = ("kill", "pause", "terminate", "scale", "cut", "slow", "jump")
# Lanes run side by side, and a lane's faults come in turn.
# The quick lanes go round again, so that they last as long as the first.
EVERY_FAULT = (
    [(kind, "intake") for kind in ("kill", "slow_start", *_EACH)] + [("crash_broker", "broker")],
    [(kind, "ranker") for kind in ("kill", *_EACH)],
    [(kind, "learner") for kind in ("kill", *_EACH)] * 2,
    [(kind, "articles") for kind in _EACH],
    [(kind, "api") for kind in _EACH] * 3,
)
BEFORE_UPGRADE = [("kill", "intake"), ("kill", "ranker")], [("kill", "learner")]


@dataclass
class Fault:
    name: str
    target: str
    start: float
    end: float
    wait: float  # the longest that anything waited for the target


class Injector:
    def __init__(self, cluster, fleet, logs, load, callers, seed, session_timeout, say):
        self.cluster, self.fleet, self.logs, self.load = cluster, fleet, logs, load
        self.callers, self.session_timeout, self.say = callers, session_timeout, say
        self.faults = []
        self.compacted = 0
        self._random = random.Random(seed)
        self._abandoned = threading.Event()

    def round(self, lanes):
        """Inject each lane's (kind, target) pairs, in a seeded order and at seeded moments."""
        with ThreadPoolExecutor(len(lanes)) as pool:
            try:
                runs = [pool.submit(self._lane, lane, self._random.random()) for lane in lanes]
                for run in as_completed(runs):
                    run.result()
            except BaseException:
                self._abandoned.set()
                raise

    def _lane(self, faults, seed):
        rng = random.Random(seed)
        for kind, target in rng.sample(faults, len(faults)):
            time.sleep(rng.uniform(0.2, 1))
            self.check()
            getattr(self, kind)(target, random.Random(rng.random()))

    def check(self):
        self.fleet.check()
        self.load.check()
        if self._abandoned.is_set():
            raise Broken("the round was abandoned")

    def _wait(self, condition, what):
        return wait_for(condition, what, self.check)

    @contextmanager
    def _timed(self, name, target):
        load, start = self.load, time.monotonic()
        meters = {"learner": load.heads, "articles": load.vectors, "api": self.callers.answers}
        meter, everything = meters.get(target, load.answers), target in ("all", "broker")
        yield
        for process in self.fleet.running(None if everything else target):
            self._wait_for_resumption(process)
        end, has_api = time.monotonic(), bool(self.fleet.running("api"))
        others = [load.heads, load.vectors, *[self.callers.logs] * has_api] if everything else []
        for each in (meter, *others):
            self._wait(lambda one=each: one.through > end, f"recovery from: {name}, {target}")
        self.faults.append(Fault(name, target, start, end, meter.longest_wait(start, end)))
        self.say(f"{name}, {target}: the longest wait was {self.faults[-1].wait:.1f} s")

    def _wait_for_resumption(self, process):
        try:
            self._wait(partial(self._has_resumed, process), f"{process.log_file} to be ready")
        except Broken as error:
            if not self._abandoned.is_set():
                error.add_note(process.log_with_stacks())
            raise

    def _has_resumed(self, process):
        """Or another lane has ended it."""
        return process not in self.fleet.running() or (process.ready and process.healthy)

    def _victim(self, role, rng):
        """A process that has work, so never a standby."""
        candidates, draw = self.fleet.running(role), rng.random()
        work = "ready" if role == "api" else "partitions"
        busy = self._wait(lambda: [p for p in candidates if p.metric(work)], f"a {role}")
        return busy[int(draw * len(busy))]

    def kill(self, role, rng):
        victim = self._victim(role, rng)
        with self._timed("kill -9, restarted at once", role):
            self.fleet.kill(victim)
            self.fleet.start(role)

    def terminate(self, role, rng):
        victim = self._victim(role, rng)
        with self._timed("SIGTERM, then restarted", role):
            self.fleet.terminate(victim)
            self.fleet.start(role)

    def slow_start(self, role, rng):
        """As beside a broker that has just started: the restore ends before a lookup does."""
        victim = self._victim(role, rng)
        with self._timed("Restarted, with slow offset lookups", role):
            self.fleet.terminate(victim)
            process = self.fleet.start(role)
            with self.cluster.delaying(process.popen.pid, 0.3, LIST_OFFSETS):
                self._wait(lambda: process.metric("partitions"), f"the new {role}'s partitions")
                time.sleep(4)

    def pause(self, role, rng):
        """For up to twice the group's timeout, which by default passes a transaction's too."""
        victim = self._victim(role, rng)
        extra = rng.uniform(1, 1 + self.session_timeout)
        with self._timed("Paused past its timeout", role):
            victim.pause()
            time.sleep(self.session_timeout + extra)
            victim.resume()
            time.sleep(1)  # until it finds out, it still says that it is ready

    def cut(self, role, rng):
        """The process runs on, and what it sent meanwhile reaches the brokers afterwards."""
        victim = self._victim(role, rng)
        with self._timed("Network cut", role):
            with self.cluster.delaying(victim.popen.pid, CUT):
                time.sleep(rng.uniform(0.5, 2 * self.session_timeout))
            time.sleep(1)

    def slow(self, role, rng):
        victim = self._victim(role, rng)
        with (
            self._timed("Network slow", role),
            self.cluster.delaying(victim.popen.pid, rng.uniform(0.05, 0.5)),
        ):
            time.sleep(2)

    def jump(self, role, rng):
        """Intake's is never behind: that would move arrivals, which the oracle cannot know."""
        victim, jumps = self._victim(role, rng), [signal.SIGUSR1, signal.SIGUSR2]
        with self._timed("Clock jumps 20 s, and back", role):
            for number in jumps if role == "intake" else rng.sample(jumps, 2):
                victim.popen.send_signal(number)
                time.sleep(1)

    def roll_out(self):
        """To the other model, one process at a time."""
        fleet = self.fleet
        fleet.model = None if fleet.model else OTHER_MODEL
        with self._timed("Model rollout", "all"):
            for role in ("articles", "ranker", "api"):
                for old in fleet.running(role):
                    fleet.wait_until_ready(fleet.start(role))
                    fleet.terminate(old)

    def upgrade(self, module, roles):
        """To these processes, as the manual says. An old one that does not stop is killed."""
        fleet = self.fleet
        fleet.module, old = module, fleet.retire()
        with self._timed("Upgrade from the oldest release", "all"):
            for role in sorted(roles, key=("ranker", "learner", "intake", "articles", "api").index):
                fleet.wait_until_ready(fleet.start(role))
                if found := [process for process in old if process.role == role]:
                    old.remove(victim := found[0])
                    victim.popen.kill()
                    if victim.popen.wait() not in (-signal.SIGKILL, _MET_NEWER_STATE):
                        raise Broken(f"the old {role} crashed:\n{victim.log[-3000:]}")
        self.load.first_release = False

    def scale(self, role, rng):
        with self._timed("Worker added", role):
            self.fleet.start(role)
        victim = self._victim(role, rng)
        with self._timed("Worker removed", role):
            self.fleet.terminate(victim)
            time.sleep(1)

    def crash_broker(self, _, rng):
        cluster = self.cluster
        if cluster.nodes == 1:
            with self._timed("Only broker killed, restarted at once", "broker"):
                cluster.stop_node(0, kill=True)
                cluster.start_node(0)
            return
        node = self.logs.leader(rng.choice(("outcomes", "reader-events", "bandit-state")))
        with self._timed("Leader killed, of three brokers", "broker"):
            cluster.stop_node(node, kill=True)
            killed = time.monotonic()
            self._wait(lambda: self.load.answers.through > killed + 1, "answers from two brokers")
            cluster.start_node(node)
            self._wait(self.logs.fully_replicated, "the broker to catch up")

    def freeze_broker(self, seconds):
        """Of three brokers, the leader of the rankers' outcomes."""
        node = self.logs.leader("outcomes")
        pid, where = self.cluster.pids[node], "Leader" if self.cluster.nodes > 1 else "Only broker"
        with self._timed(f"{where} frozen for {seconds} s", "broker"):
            os.kill(pid, signal.SIGSTOP)
            try:
                time.sleep(seconds)
            finally:
                os.kill(pid, signal.SIGCONT)
            self._wait(self.logs.fully_replicated, "the broker to catch up")

    def start_from_copy(self):
        """The broker's files, as if `tar` had read them before any open transaction began.

        The roles are held meanwhile, so that none is copied halfway through its commit.
        """
        cluster, held, writer = self.cluster, self.fleet.running(), self.logs.open_transaction()
        with self._timed("Started from a copy with open transactions", "broker"):
            for process in held:
                process.pause()
            time.sleep(2)
            cluster.stop_node(0, kill=True)
            data = cluster.data_dir / "node-0" / "data"
            original, left_out = data.with_name("original"), "__transaction_state-*"
            shutil.copytree(data.rename(original), data, ignore=shutil.ignore_patterns(left_out))
            shutil.rmtree(original)
            cluster.start_node(0)
            cluster.abort_hanging()
            for process in held:
                process.resume()
        writer.purge()

    def restore_from_compacted(self):
        """Leaves no copy of the state in memory, so all that follows rests on compacted topics."""
        state = ["reader-state", "bandit-state", *["catalog"] * self.load.publishing]
        self.compacted += self.logs.compact(state, self.check)
        with self._timed("kill -9 of everything, after compaction", "all"):
            victims = self.fleet.running()
            for victim in victims:
                self.fleet.kill(victim)
            for victim in victims:
                self.fleet.start(victim.role)
