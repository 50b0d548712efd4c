"""Runs some roles in one process, a thread for each worker."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from confluent_kafka import KafkaException
from threadpoolctl import threadpool_limits

from streamrec.kafka import clients
from streamrec.nrms.model import load_model
from streamrec.service import provisioning
from streamrec.service.api import ApiWorker, Endpoint
from streamrec.service.intake import IntakeWorker
from streamrec.service.learner import LearnerWorker
from streamrec.service.ranker import RankerWorker
from streamrec.service.stalls import StallWatch
from streamrec.service.watchdog import Watchdog
from streamrec.service.worker import Worker
from streamrec.settings import Settings
from streamrec.web.live.overview import Control
from streamrec.web.live.page import Page

log = logging.getLogger(__name__)

ROLES = ("intake", "articles", "ranker", "learner")  # every deployment has these
API = "api"
_STOP_WAIT = 20.0  # for all workers together; only one that cannot reach Kafka needs it


class Service:
    """`start` returns at once. The first failure of any worker stops them all.

    With the `demo`'s control there is always a live page. It and the API may take any free port.
    """

    def __init__(
        self, settings: Settings, roles: Sequence[str] = ROLES, demo: Control | None = None
    ) -> None:
        self.settings, self.roles, self._demo = settings, roles, demo
        self.page: Page | None = None
        self.endpoint = Endpoint(settings) if API in roles else None
        self.model = load_model(settings.model, settings.encoder)
        self.stop = threading.Event()
        self.failure: BaseException | None = None
        self.workers: list[Worker] = []
        self._watchdog = Watchdog(settings, self.workers)
        self._expected = len(roles) + ("articles" in roles)
        self._threads: list[threading.Thread] = []

    @property
    def ready(self) -> bool:
        workers = self.workers
        return len(workers) == self._expected and all(worker.ready for worker in workers)

    @property
    def healthy(self) -> bool:
        """Kafka being down is no reason for a restart."""
        return not self.failure and not self._watchdog.stuck

    @property
    def console(self) -> str | None:
        return f"{self.endpoint.url}/console/" if self.endpoint else None

    def start(self) -> None:
        if "articles" in self.roles and (self.settings.page_port or self._demo):
            self.page = Page(self.settings, self._demo)
            log.info("the live page is at %s", self.page.address)
        threadpool_limits(1, user_api="blas")  # batches are small, and other roles need the cores
        self._spawn("start", self._start_workers)

    def close(self) -> None:
        """Let each worker finish its batch and leave its group. Raises a worker's failure."""
        self.stop.set()
        deadline = time.monotonic() + _STOP_WAIT
        for thread in self._threads:  # the first of them may still be adding to the list
            thread.join(max(0, deadline - time.monotonic()))
        if self.page:
            self.page.close()
        if self.endpoint:
            self.endpoint.socket.close()
        if self.failure:
            raise self.failure

    def __enter__(self) -> "Service":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _spawn(self, name: str, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except clients.Stopped:
                pass
            except BaseException as error:
                self.failure = self.failure or error
                self.stop.set()

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _prepare_topics(self) -> provisioning.Layout:
        while not self.stop.is_set():
            try:
                return provisioning.ensure(self.settings)
            except clients.Unreachable as error:
                log.warning("%s; retrying", error)
            except KafkaException as error:
                log.warning("cannot check the topics yet: %s; retrying", error.args[0].str())
            self.stop.wait(0.5)
        raise clients.Stopped

    def _start_workers(self) -> None:
        common = self.settings, self._prepare_topics(), self.stop
        self._spawn("watchdog", partial(self._watchdog.run, self.stop))
        if "intake" in self.roles:
            self._launch(IntakeWorker(*common))
        if "ranker" in self.roles:
            self._launch(RankerWorker(*common, self.model))
        if "learner" in self.roles:
            self._launch(LearnerWorker(*common))
        if self.endpoint:
            self._launch(ApiWorker(*common, self.model, self.endpoint, self._demo))
        if "articles" in self.roles:  # only this role loads Faust and torch
            from streamrec.service.articles import ArticlesWorker

            self._launch(ArticlesWorker(*common, self.page))
            if self.page:
                stalled = StallWatch(self.settings, self.stop).stalled
                self._spawn("page", partial(self.page.run, self.stop, stalled))
            from streamrec.service.encoder import EncoderWorker

            self._launch(EncoderWorker(*common, self.model))

    def _launch(self, worker: Worker) -> None:
        self.workers.append(worker)
        self._spawn(worker.name, worker.run)
