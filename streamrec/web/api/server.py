"""The HTTP server, and what every route has in common: access, rates, CORS, errors and timing."""

import asyncio
import logging
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial

from aiohttp import web

from streamrec.web.api.access import FOR_PAGES, Access, OpenTo
from streamrec.web.api.backend import Monitor
from streamrec.web.api.calls import Call, Route, reply
from streamrec.web.api.rates import RateLimit
from streamrec.web.api.refusal import Refusal
from streamrec.web.listening import MAX_HEADER

log = logging.getLogger(__name__)

MAX_IN_FLIGHT = 4096
HEADER_WAIT = 10.0
_IDLE_WAIT = 620.0  # longer than load balancers keep a connection, so that they close it first
_LAST_BODY_WAIT = 2.0
_SHUTDOWN_WAIT = 6.0  # longer than any request waits for Kafka

# aiohttp would log a malformed request's lines, and one of them may hold a key.
_SILENT = logging.Logger(__name__, logging.CRITICAL)
_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_PUBLIC = _PRIVATE | {
    "Cache-Control": "public, max-age=3600",
    "Access-Control-Allow-Origin": "*",
    "Vary": "Accept-Encoding",
}
_PREFLIGHT = {
    "Access-Control-Allow-Methods": "GET, POST, PUT",
    "Access-Control-Allow-Headers": "Authorization, Content-Type, traceparent, tracestate",
    "Access-Control-Max-Age": "7200",
}
_ADVICE = {401: {"WWW-Authenticate": "Bearer"}} | {s: {"Retry-After": "1"} for s in (429, 503)}


class Gate:
    """Stands before each route."""

    def __init__(self, access: Access, rates: RateLimit, monitor: Monitor) -> None:
        self._access, self._rates, self._monitor = access, rates, monitor
        self._in_flight = 0

    def application(self, routes: list[Route]) -> web.Application:
        app, by_path = web.Application(), dict[str, dict[str, Route]]()
        for route in routes:
            by_path.setdefault(route.path, {})[route.method] = route
        for path, methods in by_path.items():
            pattern = path.replace("}", r":[\s\S]+}")  # an id may be a URL
            app.router.add_route("*", pattern, partial(self._handle, path, methods))
        app.router.add_route("*", r"/{rest:[\s\S]*}", partial(self._handle, "other", {}))
        return app

    async def _handle(
        self, path: str, methods: dict[str, Route], request: web.Request
    ) -> web.Response:
        started, origin = time.perf_counter(), request.headers.get("Origin")
        route = methods.get("GET" if request.method == "HEAD" else request.method)
        self._in_flight += 1
        try:
            if route:
                response = await route.handle(self._let_in(route, request))
            else:
                response = self._unrouted(methods, request.method, origin)
        except Refusal as refusal:
            response = reply(
                {"error": str(refusal).encode(errors="replace").decode()}, refusal.status
            )
            response.headers.update(_ADVICE.get(refusal.status, {}))
        except Exception:
            log.exception("%s %s failed", request.method, path)
            response = reply({"error": "service: failed; its log has the cause"}, 500)
        finally:
            self._in_flight -= 1
        public = route and route.open_to is OpenTo.ANYONE and response.status == 200
        for name, value in (_PUBLIC if public else _PRIVATE).items():
            response.headers.setdefault(name, value)
        if origin in self._access.origins and not public:
            response.headers["Access-Control-Allow-Origin"] = origin or ""
        self._monitor.answered(path, response.status, time.perf_counter() - started)
        return response

    def _let_in(self, route: Route, request: web.Request) -> Call:
        if self._in_flight > MAX_IN_FLIGHT:
            raise Refusal(503, "service: is overloaded")
        try:
            trusted = self._access.is_trusted(route.open_to, request.headers)
        except Refusal:
            self._limited(request)  # so that keys cannot be guessed quickly
            raise
        if not trusted:
            return self._limited(request)
        editor = self._access.editor(request.headers) if route.open_to is OpenTo.EDITORS else None
        return Call(request, True, lambda calls: None, editor=editor)

    def _limited(self, request: web.Request) -> Call:
        """A call that has been counted against its address's rate."""
        hops = (
            request.headers.getall("X-Forwarded-For", ())
            or [hop.get("for", "") for hop in request.forwarded]
            or request.headers.getall("X-Real-IP", ())
        )
        source = self._rates.caller(request.remote or "", hops)
        spend = partial(self._rates.spend, source, now=time.monotonic())
        spend(1)
        site = self._access.sites.get(request.headers.get("Origin", ""))
        return Call(request, False, spend, source, site)

    def _unrouted(self, methods: dict[str, Route], method: str, origin: str | None) -> web.Response:
        if not methods:
            raise Refusal(404, "path: there is no such route; /openapi.json lists them")
        if method == "OPTIONS" and origin is not None:
            for_pages = any(route.open_to in FOR_PAGES for route in methods.values())
            if not for_pages or origin not in self._access.origins:
                raise Refusal(403, "Origin: is not an --allow-origin of this route")
            return web.Response(status=204, headers=_PREFLIGHT)
        allowed = ", ".join(methods)
        response = reply({"error": f"method: this route takes {allowed}"}, 405)
        response.headers["Allow"] = allowed
        return response


class _Connection(web.RequestHandler):
    """Closes if a request's headers are slow to come. aiohttp has only its long idle timeout."""

    _timed = -1  # how many requests had come when the last timer was set

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._expect_headers()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._waiter and not self._waiter.done():  # it still waits for a request
            self._expect_headers()

    def _expect_headers(self) -> None:
        if self._timed != self._request_count:
            self._timed = self._request_count
            self._loop.call_later(HEADER_WAIT, self._close_if_stuck, self._timed)

    def _close_if_stuck(self, count: int) -> None:
        if self._request_count == count:
            self.force_close()


@asynccontextmanager
async def serving(app: web.Application, listener: socket.socket) -> AsyncIterator[None]:
    """On leaving, it closes the listener and finishes the requests that it has."""
    loop, runner = asyncio.get_running_loop(), web.AppRunner(app, shutdown_timeout=_SHUTDOWN_WAIT)
    await runner.setup()
    assert runner.server
    connection = partial(
        _Connection,
        runner.server,
        loop=loop,
        access_log=_SILENT,
        logger=_SILENT,
        keepalive_timeout=_IDLE_WAIT,
        max_field_size=MAX_HEADER,
    )
    try:
        with closing(await loop.create_server(connection, sock=listener, backlog=1024)):
            yield
    finally:
        # aiohttp reads nothing more once it is closing, not even the rest of a body.
        deadline, connections = loop.time() + _LAST_BODY_WAIT, runner.server.connections
        while loop.time() < deadline and any(map(_awaits_body, connections)):
            await asyncio.sleep(0.01)
        await runner.cleanup()


def _awaits_body(connection: web.RequestHandler) -> bool:
    request = connection._current_request
    return request is not None and not request.content.is_eof()
