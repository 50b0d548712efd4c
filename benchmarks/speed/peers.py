"""The least that a Kafka service can do. `Stage.start_peer` runs these."""

import asyncio
import gc
import sys
import time
from typing import Any

from streamrec.cli.run import GC_THRESHOLDS
from streamrec.kafka import clients
from streamrec.kafka.writer import Writer
from streamrec.settings import Connection
from streamrec.web.api.server import serving
from streamrec.web.listening import bind


def echo(connection: Connection, interval: str) -> None:
    """Copies each visit to the output in transactions, with the service's own client settings.

    `interval` is the least time between two of them, as the service's --commit-interval is.
    """
    producer = clients.producer(connection, {"transactional.id": connection.topic("echo")})
    consumer = clients.consumer(connection, "echo", {"enable.partition.eof": False})
    consumer.subscribe([connection.topic("page-visit")])
    producer.init_transactions()
    output = connection.topic("recommendations")
    while True:
        if first := consumer.consume(1, 0.05):
            due = time.monotonic() + float(interval)
            producer.begin_transaction()
            for message in first + consumer.consume(4000, 0):
                producer.produce(output, message.value(), message.key())
            offsets = consumer.position(consumer.assignment())
            producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
            producer.commit_transaction()
            time.sleep(max(0, due - time.monotonic()))


def faust_copy(connection: Connection, folder: str) -> None:
    """Copies each visit's bytes to the output, with no transactions and no decoding."""
    import faust
    import uvloop

    asyncio.set_event_loop(uvloop.new_event_loop())
    app = faust.App(
        connection.topic("copy"),
        broker=f"kafka://{connection.bootstrap_servers}",
        datadir=folder,
        key_serializer="raw",
        value_serializer="raw",
        producer_linger=0.02,
        producer_max_batch_size=500_000,
        stream_buffer_maxsize=50_000,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
    )
    output = app.topic(connection.topic("recommendations"))

    @app.agent(app.topic(connection.topic("page-visit")))
    async def copy(stream: Any) -> None:
        async for key, value in stream.items():
            await output.send(key=key, value=value)

    faust.Worker(app, loglevel="error", quiet=True).execute_from_commandline()


def bare_endpoint(connection: Connection, port: str) -> None:
    """Produces each request's body and waits for Kafka, on the API's own server and writer."""
    from aiohttp import web

    async def serve() -> None:
        # A topic that no role reads, so that this side causes no other work.
        writer = Writer(connection, ("dead-letter", b""))

        async def handle(request: web.Request) -> web.Response:
            logged = await writer.write(("dead-letter", 0), [(None, await request.read())], 0.5)
            body = b'{"slates":[],"logged":%b}' % (b"true" if logged else b"false")
            return web.Response(body=body, content_type="application/json")

        app = web.Application()
        app.router.add_post("/v1/slates", handle)
        async with serving(app, bind("127.0.0.1", int(port), "the bare endpoint")):
            await writer.keep_connected()

    asyncio.run(serve())


if __name__ == "__main__":
    gc.set_threshold(*GC_THRESHOLDS)
    peers = {"echo": echo, "faust": faust_copy, "bare": bare_endpoint}
    peers[sys.argv[1]](Connection(*sys.argv[2:4]), sys.argv[4])
