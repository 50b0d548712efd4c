"""Lets other threads work beside the serving one, at little cost to a page.

They share one interpreter. So work aside hands it over quickly, and waits while a page needs it.
"""

import asyncio
import selectors
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

_SWITCH_INTERVAL = 0.0001  # for how long a thread may keep the interpreter. Python's own is 5 ms
PATIENCE = 0.1  # one piece of work gives way for no longer, so that a flood cannot hold it up
_Item = TypeVar("_Item")


class Aside:
    """Entered by one thread at a time, which then has the catalog and the bandit to itself."""

    def __init__(self) -> None:
        self._entered, self._serving, self._patience = threading.Lock(), threading.Lock(), 0.0

    def __enter__(self) -> None:
        self._entered.acquire()
        self._usual, self._patience = sys.getswitchinterval(), PATIENCE
        sys.setswitchinterval(_SWITCH_INTERVAL)

    def __exit__(self, *_: object) -> None:
        sys.setswitchinterval(self._usual)
        self._entered.release()

    def give_way(self) -> None:
        """Wait until the serving loop is idle. Work that is long calls this between its steps."""
        if self._serving.locked() and self._patience > 0:
            since = time.monotonic()
            if self._serving.acquire(timeout=self._patience):
                self._serving.release()
            self._patience -= time.monotonic() - since

    def paced(self, items: Iterable[_Item]) -> Iterator[_Item]:
        """These items, for a long loop that should give way."""
        busy = self._serving.locked
        for item in items:
            if busy():  # far cheaper than a call of `give_way` for each item
                self.give_way()
            yield item

    def serving_loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.SelectorEventLoop(_Selector(self._serving))


class _Selector(selectors.DefaultSelector):
    """Holds `busy` except while its loop has nothing to do."""

    def __init__(self, busy: threading.Lock) -> None:
        super().__init__()
        self._busy = busy
        busy.acquire()

    def select(self, timeout: float | None = None) -> list[Any]:
        if timeout == 0:
            return super().select(0)
        self._busy.release()
        try:
            return super().select(timeout)
        finally:
            self._busy.acquire()

    def close(self) -> None:
        super().close()
        self._busy.release()
