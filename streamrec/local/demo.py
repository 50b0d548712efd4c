"""The demo: a broker, every role and a simulated audience, all in this process's care."""

import math
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Event

from streamrec.catalog import edits
from streamrec.catalog.catalog import Catalog
from streamrec.catalog.placements import read_placement
from streamrec.local import waiting
from streamrec.local.broker import KafkaUnavailable, LocalKafka, in_process_cluster
from streamrec.local.guard import refuse_real_articles
from streamrec.local.jvm import find_jars, find_java
from streamrec.service.deployment import Deployment
from streamrec.service.runner import API, ROLES, Service
from streamrec.settings import Settings
from streamrec.simulator.audience import PLACEMENT, SLOTS, Audience

_TICK = 0.05


@contextmanager
def broker(settings: Settings, say: Callable[[str], None]) -> Iterator[tuple[str, Settings]]:
    """Gives the kind of broker (external, kafka or in-process), and settings that point at it."""
    token = secrets.token_hex(3)
    # With a name of its own, no worker leaves a file of names in the user's state folder.
    settings = replace(settings, instance=f"demo-{token}")
    if settings.bootstrap_servers:
        prefix = settings.topic_prefix or f"demo-{token}-"
        refuse_real_articles(settings := replace(settings, topic_prefix=prefix))
        say(f"Using Kafka at {settings.bootstrap_servers}, with --topic-prefix {prefix}")
        yield "external", settings
        return
    with ExitStack() as stack:
        try:
            find_java()
            find_jars()
            say("Starting Apache Kafka on this machine")
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="streamrec-demo-"))
            kind, servers = "kafka", stack.enter_context(LocalKafka(Path(folder))).bootstrap_servers
        except KafkaUnavailable as error:
            say(f"No real Kafka here ({error}). Using librdkafka's in-process cluster instead.")
            kind, servers = "in-process", stack.enter_context(in_process_cluster())
        yield kind, replace(settings.unsecured(), bootstrap_servers=servers)


@contextmanager
def open_newsroom(settings: Settings, seed: int, report: waiting.Report) -> Iterator["Demo"]:
    """Start every role, and give it the stories and histories from before the start."""
    with waiting.new_client(settings) as client:
        totals = (audience := Audience(client, seed)).totals
        with Service(
            settings, (*ROLES, API), lambda: (totals.impressions, totals.random_clicks)
        ) as service:
            waiting.await_ready(service, report)
            report = waiting.watching(service, report)
            client.connect()
            _set_placement(settings)
            waiting.await_articles(settings, audience.publish(0.0), set(), report)
            waiting.load_histories(settings, client, audience.histories(), report)
            with closing(waiting.Learning(settings)) as learning:
                yield Demo(service, audience, learning)


def _set_placement(settings: Settings) -> None:
    """So that the console has a placement to show, and an experiment to read."""
    variants = [{"name": "most read", "share": 0.1, "mode": "most-read"}]
    placement = read_placement(
        {"count": SLOTS, "variants": [*variants, {"name": "personal", "share": 0.9}]}
    )
    Deployment(settings).edit(edits.set_placement(Catalog(), PLACEMENT, placement, time.time()))


class Demo:
    def __init__(self, service: Service, audience: Audience, learning: waiting.Learning) -> None:
        self._service, self.audience, self._learning = service, audience, learning
        assert service.page and service.endpoint
        self.page, self.api = service.page.address, service.endpoint.url
        self.console = service.console

    def play(self, duration: float, show: Callable[[float], None], enough: Event) -> None:
        """Let readers come for `duration` seconds or until `enough`, then wait for all they sent.

        `show` is called often, with the seconds gone.
        """
        audience, start, now = self.audience, time.monotonic(), 0.0
        report = waiting.watching(self._service, lambda *_: show(now))
        while now < duration and not enough.is_set():
            time.sleep(_TICK)
            now = min(time.monotonic() - start, duration)
            audience.act(now)
            report("", 0, 0)
        stage = waiting.Stage("Answering visits", audience.totals.visits, report, "ranker role")
        while not stage.finished(audience.totals.recommendations):
            audience.look(_TICK)
        audience.click(math.inf)
        self._learning.wait(audience.totals.visits, audience.totals.clicks, report)
