"""A loopback proxy before each broker, which can cut or slow one process's connections."""

import asyncio
import threading
from contextlib import contextmanager, suppress

import psutil
import uvloop

from streamrec.local.broker import LocalKafka
from tests.support.ports import free_port

CUT = float("inf")
LIST_OFFSETS = b"\0\2"  # a request's kind, which follows its four bytes of length


class ProxiedKafka(LocalKafka):
    """Clients that start at `proxied_servers` are told to go on using the proxy."""

    def __init__(self, data_dir, nodes=1):
        super().__init__(data_dir, nodes=nodes, listeners={"PROXIED": "PLAINTEXT"})
        self._fronts = {real: free_port() for real in self._listener_ports["PROXIED"]}
        self.proxied_servers = ",".join(f"127.0.0.1:{port}" for port in self._fronts.values())
        self._delays = {}  # by process id
        self._loop = uvloop.new_event_loop()
        self._listeners = []

    def _settings(self, node):
        settings, real = super()._settings(node), self._listener_ports["PROXIED"][node]
        told = settings["advertised.listeners"].replace(f":{real}", f":{self._fronts[real]}")
        return settings | {"advertised.listeners": told}

    def __enter__(self):
        for real, front in self._fronts.items():
            listening = asyncio.start_server(
                lambda *client, real=real: self._join(real, *client), "127.0.0.1", front
            )
            self._listeners.append(self._loop.run_until_complete(listening))
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        return super().__enter__()

    def __exit__(self, *_):
        super().__exit__()
        for listener in self._listeners:
            self._loop.call_soon_threadsafe(listener.close)
        self._loop.call_soon_threadsafe(self._loop.stop)

    @contextmanager
    def delaying(self, pid, seconds, kind=b""):
        """Holds the process's packets this long, or only its requests of one kind.

        What a cut has held arrives after it.
        """
        self._delays[pid] = seconds, kind
        try:
            yield
        finally:
            del self._delays[pid]

    async def _join(self, real, client_reader, client_writer):
        port, is_own = client_writer.get_extra_info("peername")[1], {}

        def delay(data):
            for pid, (seconds, kind) in list(self._delays.items()):
                if pid not in is_own:
                    is_own[pid] = _has_port(pid, port)
                if is_own[pid] and data.startswith(kind, 4 if kind else 0):
                    return seconds
            return 0

        async def carry(reader, writer):
            with suppress(OSError, RuntimeError):  # uvloop's, for a closed connection
                while data := await reader.read(1 << 18):
                    due = self._loop.time()
                    while self._loop.time() < due + delay(data):
                        await asyncio.sleep(0.02)
                    writer.write(data)
                    await writer.drain()
            writer.close()

        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", real)
        except OSError:
            return client_writer.close()
        await asyncio.gather(carry(client_reader, writer), carry(reader, client_writer))


def _has_port(pid, port):
    with suppress(psutil.Error):
        return any(each.laddr.port == port for each in psutil.Process(pid).net_connections("tcp"))
    return False
