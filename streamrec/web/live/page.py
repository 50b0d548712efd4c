"""The live page's port and figures, which outlast a Faust session.

A thread of its own follows `catalog` and `bandit-state`, and keeps the figures ready as JSON. A
view only hands out the latest bytes, so no number of viewers makes work for the articles' loop.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing

import msgspec

from streamrec.bandit.snapshot import Snapshot
from streamrec.catalog.catalog import Catalog
from streamrec.kafka import clients
from streamrec.kafka.follower import Follower
from streamrec.settings import Settings
from streamrec.web.listening import bind, url_of
from streamrec.web.live.overview import STEPS, Control, Overview

log = logging.getLogger(__name__)

Stalled = Callable[[], dict[str, float]]  # the roles for which records wait, and since when

_EVERY = 1.0
_LOADING = dict.fromkeys(STEPS, b'{"status":"loading"}')


class Page:
    """Takes its port at once, or raises UserError. With a --page-port of 0 it takes a free one."""

    def __init__(self, settings: Settings, control: Control | None = None) -> None:
        self._settings, self._control, self.states = settings, control, _LOADING
        self.socket = bind(settings.page_host, settings.page_port, "the live page")
        self.socket.listen()
        self.address = url_of(self.socket) + "/"

    def close(self) -> None:
        self.socket.close()

    def run(self, stop: threading.Event, stalled: Stalled) -> None:
        """Until `stop` is set. It never raises, as the page is not worth stopping a role for."""
        while not stop.is_set():
            try:
                self._follow(stop, stalled)
            except clients.Stopped:
                return
            except Exception as error:
                log.warning("the live page starts over from the stored state: %r", error)
                self.states = _LOADING
                stop.wait(5)

    def _follow(self, stop: threading.Event, stalled: Stalled) -> None:
        catalog, snapshot = Catalog(), Snapshot()
        overview = Overview(catalog, snapshot, self._control)
        sinks = {("catalog", 0): catalog.apply, ("bandit-state", 0): snapshot.apply}
        with closing(Follower(self._settings, sinks)) as follower:
            follower.catch_up(stop)  # half a catalog can lack a retraction
            while not stop.is_set():
                asked = stalled(), time.time()
                self.states = {s: msgspec.json.encode(overview.state(s, *asked)) for s in STEPS}
                due = time.monotonic() + _EVERY
                while time.monotonic() < due and not stop.is_set():
                    follower.poll(0.1)
