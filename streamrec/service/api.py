"""The api role: follows the other roles' state, and serves HTTP from it on an event loop."""

import asyncio
import logging
import socket
import threading
import time
from contextlib import ExitStack, closing
from functools import cache
from typing import Any

from confluent_kafka import KafkaException

from streamrec.errors import UserError
from streamrec.evaluation.past_slates import PastSlates
from streamrec.kafka import clients
from streamrec.kafka.follower import Follower
from streamrec.kafka.writer import Writer
from streamrec.nrms.model import Model
from streamrec.ranking.warmup import warm_up
from streamrec.service import metrics
from streamrec.service.agreement import Agreement
from streamrec.service.deployment import Deployment
from streamrec.service.provisioning import Layout
from streamrec.service.restore import RestoreProgress
from streamrec.service.stalls import StallWatch
from streamrec.service.throttling import Throttling
from streamrec.service.worker import Worker
from streamrec.settings import Settings
from streamrec.state.codec import pack
from streamrec.web.api.access import Access, entries
from streamrec.web.api.backend import Backend
from streamrec.web.api.rates import RateLimit
from streamrec.web.api.refusal import Refusal
from streamrec.web.api.replica import Replica
from streamrec.web.api.routes import Routes
from streamrec.web.api.server import Gate, serving
from streamrec.web.console import files as console
from streamrec.web.listening import bind, url_of
from streamrec.web.live.overview import Control

log = logging.getLogger(__name__)

_FOLLOW_EVERY = 0.05
_LEARN_EVERY = 0.5  # a new index for the bandit's sake alone comes no more often
_SLICE, _SLICES = 200, 25  # Kafka's client keeps the interpreter while it hands over a slice
_NO_EVENTS = "reader-events", pack([])


class Endpoint:
    """The API's port and rules. It is made before anything slow, and raises UserError."""

    def __init__(self, settings: Settings) -> None:
        self.access = Access(settings)
        self.rates = RateLimit(settings.api_rate_limit, entries(settings.trusted_proxy))
        self.socket = bind(settings.api_host, settings.api_port, "the API")
        self.url, self._address = url_of(self.socket), self.socket.getsockname()[:2]

    def listener(self) -> socket.socket:
        """Each session closes its own, so that connections are refused until the next serves."""
        if self.socket.fileno() < 0:
            self.socket = bind(self._address[0], self._address[1], "the API")
        return self.socket


class _Archive:
    def __init__(self, settings: Settings, stop: threading.Event) -> None:
        self._settings, self.stalled = settings, StallWatch(settings, stop).stalled

    def find_slates(self, past: PastSlates, since: float) -> None:
        try:
            Deployment(self._settings).find_slates(past, since)
        except (KafkaException, UserError) as error:
            raise Refusal(503, f"kafka: the log cannot be read ({error})") from None


class _Monitor:
    def __init__(self, writer: Writer) -> None:
        self._throttling = Throttling(writer.write)
        metrics.start_at_zero(metrics.HTTP_REQUESTS, ["/v1/slates"], ["200", "429", "500", "503"])
        self._visits = metrics.EVENTS.labels("page-visit")

    def answered(self, route: str, status: int, seconds: float) -> None:
        requests, times = _series(route, status)
        requests.inc()
        times.observe(seconds)
        if status == 200 and route == "/v1/slates":  # other events are counted from their topics
            self._visits.inc()
        elif status == 429:
            self._throttling.note(time.time())

    def unlogged(self) -> None:
        metrics.UNLOGGED_VISITS.inc()

    def crawled(self, route: str, count: int) -> None:
        metrics.CRAWLED.labels(route).inc(count)


@cache
def _series(route: str, status: int) -> tuple[Any, Any]:
    return metrics.HTTP_REQUESTS.labels(route, status), metrics.HTTP_SECONDS.labels(route)


class ApiWorker(Worker):
    """Connections are refused until it has its state, so a load balancer tries another replica."""

    name = "api"
    _followed_at = 0.0

    def __init__(
        self,
        settings: Settings,
        layout: Layout,
        stop: threading.Event,
        model: Model,
        endpoint: Endpoint,
        control: Control | None = None,
    ) -> None:
        super().__init__(settings, layout, stop)
        self._model, self._endpoint, self._agreement = model, endpoint, Agreement(settings)
        self._control = control
        metrics.MODEL.labels(self.name, model.id).set(1)

    def run(self) -> None:
        warm_up(self.settings, self._model)
        super().run()

    def session(self) -> None:
        replica = self.replica = Replica(self.settings, self._model, self.started_at, self._control)
        self._endpoint.access.editor_keys = replica.catalog.editor_keys.current
        sinks = {("catalog", 0): replica.catalog.apply, ("bandit-state", 0): replica.snapshot.apply}
        sinks |= {("reader-state", n): replica.readers.load for n in range(self.layout.partitions)}
        with closing(Follower(self.settings, sinks)) as follower:
            follower.catch_up(self.stop, RestoreProgress(self.name, self.beat))
            replica.refresh(time.time())
            replica.search.refresh()
            self._report_state(replica)
            with asyncio.Runner(loop_factory=replica.aside.serving_loop) as runner:
                runner.run(self._serve(replica, follower))

    def _report_state(self, replica: Replica) -> None:
        catalog, snapshot = replica.catalog, replica.snapshot
        metrics.API_READERS.set_function(lambda: len(replica.readers))
        metrics.CATALOG_AGE.set_function(
            lambda: time.time() - (catalog.heartbeats.get(catalog.model) or self.started_at)
        )
        metrics.BANDIT_AGE.set_function(
            lambda: time.time() - (snapshot.shared.time or self.started_at)
        )

    async def _serve(self, replica: Replica, follower: Follower) -> None:
        """This thread serves. Another follows Kafka, and builds each index."""
        endpoint, ended, encoded = self._endpoint, threading.Event(), threading.Event()
        following = asyncio.ensure_future(
            asyncio.to_thread(self._follow, replica, follower, encoded, ended)
        )
        with closing(Writer(self.settings, _NO_EVENTS)) as writer, ExitStack() as stack:
            stack.callback(ended.set)
            tasks = following, asyncio.create_task(writer.keep_connected())

            async def pause() -> None:
                """Raises whatever has ended one of the tasks."""
                for task in (await asyncio.wait(tasks, timeout=0.05))[0]:
                    task.result()
                replica.expire(time.time())

            while not writer.available:
                await pause()
            backend = Backend(
                writer, _Archive(self.settings, self.stop), monitor := _Monitor(writer)
            )
            routes = Routes(replica, backend, self.layout.partitions, endpoint.access.site_key)
            gate = Gate(endpoint.access, endpoint.rates, monitor)
            async with serving(
                gate.application(routes.table() + console.routes()), endpoint.listener()
            ):
                log.info("the API is at %s, with %d readers", endpoint.url, len(replica.readers))
                log.info("the console is at %s/console/", endpoint.url)
                while True:
                    if time.monotonic() - self._followed_at < 1:
                        self.beat()
                    self.ready = encoded.is_set() and not replica.too_stale(time.time())
                    await pause()

    def _follow(
        self, replica: Replica, follower: Follower, encoded: threading.Event, ended: threading.Event
    ) -> None:
        """Sets `encoded` once this model has the titles that others have.

        In a rollout, staying unready until then leaves the traffic to the old model's replicas.
        """
        catalog, told_at, built_at = replica.catalog, 0.0, 0.0
        while not self.stop.is_set() and not ended.is_set():
            self.watch.check(every=1)
            self._followed_at = time.monotonic()
            with replica.aside:
                behind = all(follower.poll(most=_SLICE) == _SLICE for _ in range(_SLICES))
                index, indexer, now = replica.index, replica.indexer, time.time()
                edited = (index.listing, index.plans) != (indexer.listing(now), indexer.plans())
                if edited or not 0 <= now - built_at < _LEARN_EVERY:
                    replica.refresh(built_at := now)
                self._agreement.check(replica.snapshot.shared.rankers, now)
                if not encoded.is_set() and now - told_at >= 1:
                    if missing := catalog.awaiting_model():
                        log.info("api waits for an articles role: %d titles left", missing)
                        told_at = now
                    else:
                        encoded.set()
            # With many articles, building takes at most half of the time.
            ended.wait(max(time.time() - now, _FOLLOW_EVERY * (not behind)))
        raise clients.Stopped
