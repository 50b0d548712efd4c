"""Loopback ports for servers that bind them later, often in another process.

A port found by binding port 0 is not safe for that: once it is let go, the system may give it to
anyone. These are below the system's range and LocalKafka's, and each test worker has its own.
"""

import os
import random
import socket
from itertools import cycle

_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_ours = range(10000 + _worker, 15000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
# Taken in turn, since one that has been handed out may not be bound yet.
_ports = cycle(random.SystemRandom().sample(_ours, len(_ours)))


def free_port() -> int:
    for port in _ports:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port
