"""The Faust app is at least once: no offset is committed past an article that was not written."""

import json
import threading
from types import SimpleNamespace

from confluent_kafka import Producer
from prometheus_client import REGISTRY

from streamrec.kafka.topics import MAX_RECORD_BYTES
from streamrec.service import provisioning
from streamrec.service.articles import ArticlesWorker
from streamrec.service.faust_transport import _CommittedReader
from streamrec.settings import Settings
from tests.faults.fleet import wait_for
from tests.faults.logs import Logs
from tests.faults.trial import stored_catalog


def restarts():
    return REGISTRY.get_sample_value("streamrec_restarts_total", {"role": "articles"}) or 0


def test_a_refused_write_is_not_passed_by_the_dead_letter_behind_it(kafka, prefix):
    settings, logs, stop = (
        Settings(kafka, prefix, partitions=1),
        Logs(kafka, prefix),
        threading.Event(),
    )
    worker = ArticlesWorker(settings, provisioning.ensure(settings), stop)
    logs.configure(["catalog"], {"max.message.bytes": 100})
    newsroom = Producer(logs.config)
    for value in (json.dumps({"article_id": "a1", "title": "A long title " * 10}), "not JSON"):
        newsroom.produce(prefix + "article-published", value)
    assert newsroom.flush(60) == 0
    thread, before = threading.Thread(target=worker.run, daemon=True), restarts()
    thread.start()
    try:
        wait_for(lambda: restarts() > before, "the write to be refused")
        logs.configure(["catalog"], {"max.message.bytes": MAX_RECORD_BYTES})
        logs.wait_until_consumed("articles", "article-published", lambda: None)
    finally:
        stop.set()
        thread.join(60)
    assert list(stored_catalog(logs).entries) == ["a1"]


def test_a_consumer_thread_that_never_stops_holds_up_neither_its_role_nor_the_exit():
    released = threading.Event()
    thread = _CommittedReader.Worker(SimpleNamespace(_start_thread=released.wait))
    thread.patience = 0.01
    thread.start()
    thread.stop()
    assert thread.is_alive() and thread.daemon
    released.set()
