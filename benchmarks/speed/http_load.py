"""An HTTP client that takes little CPU from the server that it measures on the same machine."""

import asyncio
import re
import socket
import time
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

Check = Callable[[int, bytes], None]  # is given each answer's status and body
_HEAD = b"POST /v1/slates HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
_LENGTH = re.compile(rb"Content-Length: (\d+)")


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


class _Pool:
    """Keeps connections alive, and opens another when all are busy."""

    def __init__(self, port: int) -> None:
        self._port, self._idle = port, []

    async def post(self, body: bytes) -> tuple[int, bytes]:
        idle = self._idle
        reader, writer = (
            idle.pop() if idle else await asyncio.open_connection("127.0.0.1", self._port)
        )
        writer.write(_HEAD % len(body) + body)
        head = await reader.readuntil(b"\r\n\r\n")
        answer = await reader.readexactly(int(_LENGTH.search(head)[1]))
        idle.append((reader, writer))
        return int(head[9:12]), answer

    def close(self) -> None:
        for _, writer in self._idle:
            writer.close()


async def drive(
    port: int, bodies: Iterator[bytes], check: Check, count: int, pace: float
) -> np.ndarray:
    """Send on a fixed schedule, whatever comes back. Returns the seconds from when each was due."""
    pool, delays, start = _Pool(port), np.zeros(count), time.perf_counter()

    async def send(number: int, body: bytes) -> None:
        answer = await pool.post(body)
        delays[number] = time.perf_counter() - start - number / pace
        check(*answer)

    async with asyncio.TaskGroup() as group:
        for number, body in enumerate(islice(bodies, count)):
            while (early := start + number / pace - time.perf_counter()) > 0:
                await asyncio.sleep(max(early, 0.001))
            group.create_task(send(number, body))
    pool.close()
    return delays


async def flood(
    port: int, bodies: Iterator[bytes], check: Check, count: int, connections: int
) -> None:
    """Each connection sends its next request as soon as it has an answer."""
    pool, left = _Pool(port), islice(bodies, count)

    async def send() -> None:
        for body in left:
            check(*await pool.post(body))

    await asyncio.gather(*(send() for _ in range(connections)))
    pool.close()
