"""Notices a worker that makes no progress while Kafka answers, so that its process is restarted."""

import faulthandler
import logging
import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from confluent_kafka import KafkaException

from streamrec.errors import UserError
from streamrec.kafka import follower
from streamrec.service import metrics
from streamrec.service.stalls import Stalls
from streamrec.service.worker import Worker
from streamrec.settings import Settings

log = logging.getLogger(__name__)

STUCK_AFTER = 60.0  # longer than any rebalance, transaction and retry together
EXIT_AFTER = 300.0  # for where nothing reads the probe
EVERY = 5.0
_PAUSE = 10.0  # a look that is this late shows that the process itself stood still


@contextmanager
def exit_if_frozen(after: float = EXIT_AFTER) -> Iterator[None]:
    """Print each thread's stack and exit, if no Python has run for `after` seconds.

    A native call that hangs with the GIL held stops the `Watchdog` too. This timer needs no GIL.
    """
    done = threading.Event()

    def put_off() -> None:
        while not done.is_set():
            faulthandler.dump_traceback_later(after, exit=True, file=2)
            done.wait(after / 20)
        faulthandler.cancel_dump_traceback_later()

    thread = threading.Thread(target=put_off, name="freeze-timer", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Watchdog:
    """A worker makes progress if it beats, and commits on each partition where records wait."""

    def __init__(self, settings: Settings, workers: Sequence[Worker]) -> None:
        self._settings, self._workers = settings, workers
        self._stalls: dict[str, Stalls] = {}
        self.stuck: list[str] = []

    def run(self, stop: threading.Event) -> None:
        """Raises UserError once a worker has been stuck for too long."""
        outage_at = judged_at = time.monotonic()
        try:
            while not stop.wait(EVERY):
                if time.monotonic() - judged_at > EVERY + _PAUSE:
                    outage_at = time.monotonic()
                idle = None
                with suppress(KafkaException, UserError, OSError):  # the roles report the cause
                    idle = {w.name: self._idle_for(w, outage_at, stop) for w in self._workers}
                if idle is None:
                    outage_at = time.monotonic()
                self._judge(idle or {worker.name: 0 for worker in self._workers})
                judged_at = time.monotonic()
        finally:
            for stalls in self._stalls.values():
                stalls.close()

    def _idle_for(self, worker: Worker, outage_at: float, stop: threading.Event) -> float:
        now, since = time.monotonic(), worker.beat_at
        if worker.inputs:
            if worker.name not in self._stalls:
                self._stalls[worker.name] = Stalls(self._settings, worker.name)
            since = min(since, self._stalls[worker.name].look(now, worker.claimed) or math.inf)
        if now - since > EVERY:  # a new client tells whether Kafka answers
            follower.ranges(self._settings, [(self._settings.topic("catalog"), 0)], stop)
        return now - max(since, outage_at)

    def _judge(self, idle: dict[str, float]) -> None:
        stuck = [name for name, seconds in idle.items() if seconds > STUCK_AFTER]
        for name, seconds in idle.items():
            metrics.STUCK.labels(name).set(name in stuck)
            text = f"{name} has made no progress for {seconds:.0f} s, though Kafka answers"
            if seconds > EXIT_AFTER:
                raise UserError(
                    f"{text}; start it again, and ask `streamrec doctor` if this recurs"
                )
            if name in stuck and name not in self.stuck:
                log.error("%s; /healthz now fails", text)
        self.stuck = stuck
