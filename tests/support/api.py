"""Calls the HTTP API as any client would, and serves it from memory for tests with no broker."""

import asyncio
import hashlib
import hmac
import http.client
import json
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np

from streamrec.catalog.catalog import revision_record, text_hash, vector_record
from streamrec.catalog.revisions import Revision
from streamrec.events import Article
from streamrec.service.api import Endpoint
from streamrec.settings import Settings
from streamrec.state.codec import unpack
from streamrec.state.messages import ARRIVALS
from streamrec.web.api.backend import Backend
from streamrec.web.api.replica import Replica
from streamrec.web.api.routes import Routes
from streamrec.web.api.server import Gate, serving
from streamrec.web.console import files as console
from tests.support.desk import MODEL


class Reply(NamedTuple):
    status: int
    json: Any
    headers: Any

    @property
    def ids(self):
        """Each slate's articles."""
        assert self.status == 200, self.json
        return [[item["article_id"] for item in slate["items"]] for slate in self.json["slates"]]


def call(url, path, body=None, method=None, key=None, **headers):
    """`body` is bytes, or a value for JSON. In a header's name, _ stands for -."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers |= {"Authorization": f"Bearer {key}"} if key else {}
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
        response = connection.getresponse()
        text, is_json = response.read(), response.getheader("Content-Type") == "application/json"
    return Reply(response.status, json.loads(text) if is_json else text, response.headers)


def token(key, user_id, entitlements=(), lasts=60):
    expires = int(time.time() + lasts)
    text = "\n".join([str(expires), user_id, ",".join(entitlements)])
    return f"{expires}.{hmac.new(key.encode(), text.encode(), hashlib.sha256).hexdigest()}"


class MemoryApi:
    """The real routes and replica, with a list in place of Kafka. It has six articles, a0 to a5."""

    def __init__(self, settings):
        self.endpoint, self.replica = Endpoint(settings), Replica(settings, MODEL, time.time())
        self.url, self.kafka_up, self.records = self.endpoint.url, True, []
        self.crawls = Counter()
        self.endpoint.access.editor_keys = self.replica.catalog.editor_keys.current
        for number in range(6):
            self.publish(f"a{number}", section=("sport", "business")[number % 2])

    def __call__(self, *arguments, **options):
        return call(self.url, *arguments, **options)

    def publish(self, article_id, title=None, **fields):
        article, catalog = Article(article_id, title or article_id, **fields), self.replica.catalog
        # They are a little alike, as real headlines are, so that each has a related one.
        vector = np.random.default_rng(catalog.version).normal(0.3, 1, MODEL.dim) / MODEL.dim**0.5
        catalog.apply(*revision_record(Revision(article, time.time() - 1, catalog.version, 0, 1e4)))
        catalog.apply(*vector_record(article_id, MODEL.id, text_hash(article), vector))
        self.replica.refresh(time.time())

    def write(self, target, records, wait):
        self.records += [(*target, *record) for record in records if self.kafka_up]
        for record in records if self.kafka_up and target[0] == "catalog" else ():
            self.replica.catalog.apply(*record)
        done = asyncio.get_running_loop().create_future()
        done.set_result(self.kafka_up)
        return done

    def find_slates(self, past, since):
        pass

    def stalled(self):
        return {}

    def answered(self, route, status, seconds):
        pass

    def unlogged(self):
        pass

    def crawled(self, route, count):
        self.crawls[route] += count

    def values(self, topic):
        return [value for name, _, _, value in self.records if name == topic]

    def arrivals(self):
        return [one for value in self.values("reader-events") for one in unpack(value, ARRIVALS)]


@contextmanager
def memory_api(**settings):
    api = MemoryApi(Settings(**{"explore": 0, **settings}))
    loop, listening, stop = asyncio.new_event_loop(), threading.Event(), asyncio.Event()

    async def serve():
        access, rates = api.endpoint.access, api.endpoint.rates
        routes = Routes(api.replica, Backend(api, api, api), 6, access.site_key).table()
        routes += console.routes()
        async with serving(Gate(access, rates, api).application(routes), api.endpoint.listener()):
            listening.set()
            await stop.wait()

    thread = threading.Thread(target=loop.run_until_complete, args=[serve()], daemon=True)
    thread.start()
    try:
        assert listening.wait(30)
        yield api
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()
        loop.close()
        api.endpoint.socket.close()
