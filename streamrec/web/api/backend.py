"""What the API needs from the process that runs it."""

import asyncio
from typing import NamedTuple, Protocol

from streamrec.evaluation.past_slates import PastSlates
from streamrec.kafka.writer import DELIVERY_TIMEOUT, Records, Target
from streamrec.web.api.refusal import Refusal


class Log(Protocol):
    """Where records go. `kafka.writer.Writer` is the real one."""

    def write(self, target: Target, records: Records, wait: float) -> asyncio.Future[bool]:
        """True once they are all stored. False comes after `wait` seconds at the latest."""


class Archive(Protocol):
    def find_slates(self, past: PastSlates, since: float) -> None:
        """Give it the log from this time on, and the erasures that are queued. It blocks."""

    def stalled(self) -> dict[str, float]:
        """The roles for which records wait unread, and since when. It does not block."""


class Monitor(Protocol):
    def answered(self, route: str, status: int, seconds: float) -> None: ...

    def unlogged(self) -> None:
        """A visit was answered with `"logged": false`."""

    def crawled(self, route: str, count: int) -> None:
        """A crawler sent this many visits or events, which teach nothing."""


class Backend(NamedTuple):
    log: Log
    archive: Archive
    monitor: Monitor


async def write_or_refuse(log: Log, target: Target, records: Records) -> None:
    if not await log.write(target, records, DELIVERY_TIMEOUT):
        raise Refusal(503, "kafka: has not confirmed this; sending it again is safe")
