"""The articles role's other half: encodes titles into the catalog, and clears out old records.

Its only state is the catalog: whatever lacks this model's vector is work to do. So a new article,
an edited title and a new model are one case. Each model has its own group, with one active member.
"""

import heapq
import logging
import threading
import time
from collections import deque
from contextlib import closing
from functools import partial
from itertools import islice

import msgspec
import numpy as np
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from streamrec.arrays import Array
from streamrec.catalog.catalog import (
    VECTOR,
    Catalog,
    Entry,
    Vector,
    arm_vectors_record,
    heartbeat_record,
    text_hash,
    vector_record,
)
from streamrec.kafka import clients, follower
from streamrec.nrms.model import Model
from streamrec.nrms.titles import TitleEncoder
from streamrec.service import metrics
from streamrec.service.provisioning import Layout
from streamrec.service.restore import RestoreProgress
from streamrec.service.worker import Worker
from streamrec.settings import Settings
from streamrec.state.codec import SEPARATOR, Record, unpack

log = logging.getLogger(__name__)

_TITLES_AT_ONCE = 64
_JUDGED = 200  # live titles, for their language
_CHECKED = 32  # stored vectors, at each start
_VECTOR = msgspec.msgpack.Decoder(Vector)
_HEARTBEAT_EVERY = 2.0
_TIDY_EVERY = 30.0


def _urgency(now: float, entry: Entry) -> tuple[bool, bool, float]:
    """Those that can be served go first, then those with a date of their own, then the newest."""
    state = entry.state
    return state.ends > now, bool(state.article and state.article.published_at), state.born


class StoredSamples:
    """A few of the vectors that the catalog's records hold for one model."""

    def __init__(self, model: str) -> None:
        self._suffix = SEPARATOR + model.encode()
        self._records = deque[Record](maxlen=_CHECKED)

    def apply(self, key: bytes, value: bytes | None) -> None:
        if value and key.startswith(VECTOR) and key.endswith(self._suffix):
            self._records.append((key, value))

    def current(self, catalog: Catalog) -> tuple[list[Array], list[str], list[str | None]]:
        """The vectors, titles and summaries of those whose text has not changed since."""
        vectors, titles, summaries = [], [], []
        for key, value in self._records:
            entry = catalog.entries.get(key[1:].removesuffix(self._suffix).decode())
            stored = unpack(value or b"", _VECTOR)
            if (
                entry
                and (article := entry.state.article)
                and text_hash(article) == stored.text_hash
            ):
                vectors.append(np.frombuffer(stored.values, np.float16))
                titles.append(entry.title)
                summaries.append(article.summary)
        return vectors, titles, summaries


class EncoderWorker(Worker):
    name = "encoder"

    def __init__(
        self, settings: Settings, layout: Layout, stop: threading.Event, model: Model
    ) -> None:
        super().__init__(settings, layout, stop)
        self.model = model
        metrics.MODEL.labels(self.name, model.id).set(1)
        metrics.start_at_zero(metrics.EVICTED, ["article"], ["age", "limit"])
        self.titles = TitleEncoder(model, settings.threads)
        self.titles.encode(["A first title, which is always slow"])

    def session(self) -> None:
        settings, catalog = self.settings, Catalog(self.model.id)
        self._errors: list[KafkaError] = []
        producer = self.producer({"on_delivery": lambda error, _: self._errors.append(error)})
        # The group only elects the active encoder. Its consumer stays at the end of the topic.
        group = f"encoder-{self.model.id}"
        samples = StoredSamples(self.model.id)

        def apply(key: bytes, value: bytes | None) -> None:
            catalog.apply(key, value)
            samples.apply(key, value)

        with (
            closing(follower.Follower(settings, {("catalog", 0): apply})) as reader,
            closing(
                clients.member(settings, group, settings.session_timeout, "latest")
            ) as election,
        ):
            reader.catch_up(self.stop, RestoreProgress(self.name, self.beat))
            self.titles.check(*samples.current(catalog))
            election.subscribe([settings.topic("catalog")])
            beat_at = tidied_at = 0.0
            while not self.stop.is_set():
                election.consume(10_000, 0)
                self.watch.check(every=1)
                active = TopicPartition(settings.topic("catalog"), 0) in election.assignment()
                self.ready = bool(election.memberid())
                election.expect(self.ready)
                if self.ready:
                    self.beat()
                metrics.PARTITIONS.labels(self.name).set(active)
                metrics.TITLES_WAITING.set(len(catalog.unencoded))
                if reader.poll(0 if active and catalog.unencoded else 0.1) > 1000 or not active:
                    continue
                now = time.time()
                records = self._encode(catalog, now) + self._encode_arms(catalog)
                encoded = len(records)
                if now - beat_at >= _HEARTBEAT_EVERY:
                    records.append(
                        heartbeat_record(self.model.id, beat_at := now, self._suits(catalog, now))
                    )
                self._write(producer, catalog, records)
                metrics.TITLES_ENCODED.inc(encoded)
                if now - tidied_at >= min(_TIDY_EVERY, settings.article_retention):
                    reader.catch_up(self.stop)
                    self._tidy(producer, catalog, tidied_at := now)

    def _suits(self, catalog: Catalog, now: float) -> bool:
        rows = catalog.live_rows(now)
        ids = catalog.ids[rows[:: 1 + len(rows) // _JUDGED]]
        return self.titles.suits([catalog.entries[article_id].title for article_id in ids])

    def _encode(self, catalog: Catalog, now: float) -> list[Record]:
        entries = heapq.nlargest(
            _TITLES_AT_ONCE, catalog.unencoded.values(), key=partial(_urgency, now)
        )
        if not entries:
            return []
        articles = [entry.state.article for entry in entries if entry.state.article]
        vectors = self.titles.encode(
            [a.title or "" for a in articles], [a.summary for a in articles]
        )
        return [
            vector_record(article.article_id, self.model.id, text_hash(article), vector)
            for article, vector in zip(articles, vectors, strict=True)
        ]

    def _encode_arms(self, catalog: Catalog) -> list[Record]:
        entries = islice(catalog.unencoded_arms.values(), _TITLES_AT_ONCE // 8)
        return [
            arm_vectors_record(
                entry, self.model.id, self.titles.encode([arm.title for arm in entry.state.arms])
            )
            for entry in entries
        ]

    def _tidy(self, producer: Producer, catalog: Catalog, now: float) -> None:
        limit = self.settings.max_articles
        excess = max(0, len(catalog.entries) - limit)
        keys, articles = catalog.garbage(now, self.settings.article_retention, limit)
        self._write(producer, catalog, [(key, None) for key in keys])
        if excess:
            log.warning("the catalog is over --max-articles; its %d oldest are removed", excess)
        metrics.EVICTED.labels("article", "limit").inc(excess)
        metrics.EVICTED.labels("article", "age").inc(articles - excess)

    def _write(self, producer: Producer, catalog: Catalog, records: list[Record]) -> None:
        for key, value in records:
            producer.produce(self.settings.topic("catalog"), value, key, 0)
        cut_off_at = time.monotonic() + self.settings.session_timeout
        while producer.flush(1):
            self.watch.check(every=1)
            if time.monotonic() > cut_off_at:
                self.ready = False
                metrics.PARTITIONS.labels(self.name).set(0)
            if self.stop.is_set():
                producer.purge(blocking=False)
                raise clients.Stopped
        if self._errors:
            raise KafkaException(self._errors[0])
        for record in records:  # now, so that the same work is not done again before they come back
            catalog.apply(*record)
