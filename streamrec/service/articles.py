"""The articles role's Faust app: checks each published article and adds it to the catalog.

Faust cannot commit writes and offsets together, so this is at least once, and its writes are
harmless to repeat. Titles are encoded apart, in `encoder`, so a retraction waits for none of them.
"""

import asyncio
import logging
import threading
import time
from collections import deque
from dataclasses import dataclass
from functools import partial
from typing import Any

import aiokafka.client
from aiokafka.errors import KafkaError as FaustKafkaError
from aiokafka.protocol.metadata import MetadataRequest
from confluent_kafka import KafkaError, KafkaException, Producer

from streamrec.catalog.catalog import revision_record
from streamrec.catalog.revisions import Revision
from streamrec.events import Article
from streamrec.events.json_values import is_framed
from streamrec.events.records import Found
from streamrec.events.refusals import BadEvent
from streamrec.kafka.topics import MAX_RECORD_BYTES
from streamrec.ranking.intake import dead_letter
from streamrec.service import incidents
from streamrec.service.faust_transport import App, credentials
from streamrec.service.inputs import Inputs, Tally
from streamrec.service.provisioning import Layout
from streamrec.service.worker import Worker
from streamrec.settings import Settings
from streamrec.web.live import views
from streamrec.web.live.page import Page

log = logging.getLogger(__name__)

_TOPIC = "article-published"
_MOST_IN_FLIGHT = 2000

# aiokafka lets the broker create any topic that it asks about, and has no setting for that.
aiokafka.client.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)


@dataclass(slots=True)
class _Write:
    event: Any
    tally: Tally
    undelivered: int


class _DisklessApp(App):
    logger = logging.getLogger("faust.app")  # or Faust would log under this module's name

    def _create_directories(self) -> None:
        """Faust makes folders for its tables in the working directory. This app has no tables."""


class ArticlesWorker(Worker):
    name = "articles"
    recoverable = (KafkaException, FaustKafkaError, ConnectionError, TimeoutError)
    _failure: Exception | None = None

    def __init__(
        self, settings: Settings, layout: Layout, stop: threading.Event, page: Page | None = None
    ) -> None:
        super().__init__(settings, layout, stop)
        self._page = page
        self._inputs = Inputs(settings, self.name, self.inputs, self.sources, stop, self.beat)

    def session(self) -> None:
        # An event is acknowledged only once its record is in Kafka, so a failure loses nothing.
        producer = self.producer({"delivery.report.only.error": False})
        try:
            asyncio.run(self._serve(producer))
        finally:
            producer.purge(blocking=False)

    def _new_app(self) -> App:
        settings = self.settings
        servers = [server.strip() for server in settings.bootstrap_servers.split(",")]
        return _DisklessApp(
            settings.topic_prefix + self.name,
            broker=[f"kafka://{server.rpartition('://')[2]}" for server in servers],
            broker_credentials=credentials(settings),
            broker_session_timeout=settings.session_timeout,
            broker_heartbeat_interval=min(0.5, settings.session_timeout / 4),
            broker_rebalance_timeout=20,
            broker_request_timeout=max(30, settings.session_timeout),
            broker_commit_interval=1,
            broker_commit_livelock_soft_timeout=365 * 86400,  # a quiet night is no fault
            consumer_max_fetch_size=MAX_RECORD_BYTES,
            consumer_metadata_max_age_ms=10_000,  # how soon it finds a new topic
            key_serializer="raw",
            value_serializer="raw",
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            stream_wait_empty=False,
            stream_recovery_delay=0,
            web_enabled=bool(self._page),
            loop=asyncio.get_running_loop(),
        )

    async def _serve(self, producer: Producer) -> None:
        app, self._failure = self._new_app(), None
        self._pending = deque[_Write]()
        # So the articles are read again whenever their topic, or the catalog, is a new one.
        ids, target = self.watch.ids, self.settings.topic("catalog")
        app.signature = lambda topic: f"{ids.get(topic, '')}>{ids[target]}"
        app.on_expired = self._report_expired
        if self._page:
            views.mount(app, self._page)

        @app.agent(app.topic(*self.subscription), name="catalog")
        async def catalog(stream: Any) -> None:
            # Faust would acknowledge even an event that raised, so that is done by hand.
            async for event in stream.noack().events():
                try:
                    message, tally = event.message, Tally(self._inputs)
                    record = message.topic, message.value, message.key, tally
                    if is_framed(message.value) or is_framed(message.key):  # it may have to wait
                        found = await asyncio.to_thread(self._inputs.read, *record)
                    else:
                        found = self._inputs.read(*record)
                    self._write(producer, event, found, tally)
                except Exception as error:
                    self._failure = error
                    return
                while len(self._pending) > _MOST_IN_FLIGHT:
                    await asyncio.sleep(0.01)

        starting = asyncio.ensure_future(app.start())
        try:
            while not self.stop.is_set():
                producer.poll(0)
                self.watch.check(every=1)
                if failure := self._failure or (starting.done() and starting.exception()):
                    raise failure
                if app.crashed or app.should_stop:
                    raise ConnectionError(f"Faust stopped: {app.crash_reason!r}")
                self.ready = starting.done() and not app.rebalancing
                if self.ready and not self._inputs.waiting:
                    self.beat([(p.topic, p.partition) for p in app.assignor.assigned_actives()])
                await asyncio.sleep(0.05)
        finally:
            starting.cancel()
            producer.flush(2)
            try:
                await asyncio.wait_for(app.stop(), 10)
            except TimeoutError:
                log.warning("articles could not leave its group")

    def _report_expired(self, topic: str, partition: int, start: int, end: int) -> None:
        where = f"partition {partition}, from offset {start} to {end}"
        self.report(incidents.describe(self.settings, self.name, "expired", topic, where))

    def _write(self, producer: Producer, event: Any, found: list[Found], tally: Tally) -> None:
        message, settings, now = event.message, self.settings, time.time()
        # Faust commits past an offset that is not acknowledged if the next one is, and a dead
        # letter can land before the article ahead of it. So events are acknowledged in order.
        pending, write = self._pending, _Write(event, tally, len(found))
        pending.append(write)

        def acknowledge() -> None:
            while pending and not pending[0].undelivered:
                done = pending.popleft()
                done.tally.report()
                done.event.ack()

        def delivered(error: KafkaError | None, _: object) -> None:
            if error:
                self._failure = KafkaException(error)
                return
            write.undelivered -= 1
            acknowledge()

        for _, article in found:
            if isinstance(article, Article):
                arrival = message.timestamp if 0 < (message.timestamp or 0) < now else now
                age = settings.article_life
                key, value = revision_record(
                    Revision(article, arrival, message.offset, message.partition, age)
                )
                producer.produce(settings.topic("catalog"), value, key, 0, on_delivery=delivered)
                tally.accepted[_TOPIC] += 1
            else:
                assert isinstance(article, BadEvent)
                source = message.topic, message.partition, message.offset
                room = self.layout.room("dead-letter")
                letter = dead_letter(_TOPIC, source, str(article), message.value or b"", room)
                target = settings.topic("dead-letter")
                producer.produce(target, letter, None, 0, on_delivery=delivered)
                tally.refused.append((_TOPIC, source, article.cause, str(article)))
        acknowledge()
