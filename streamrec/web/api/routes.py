"""The table of routes, and what those for a site do once their caller has been let in."""

import asyncio
import gzip
import re
import secrets
import time
from functools import partial

import msgspec
from aiohttp import web

from streamrec.events import Article, Click, Conversion, Event, Visit, public_fields
from streamrec.events.decoding import SIZE_LIMITS, Notes
from streamrec.settings import time_zone
from streamrec.web.api import bodies, keyless, links, openapi
from streamrec.web.api.access import OpenTo
from streamrec.web.api.backend import Backend, write_or_refuse
from streamrec.web.api.calls import Call, Route, reply
from streamrec.web.api.crawlers import is_crawler
from streamrec.web.api.editing import Editing
from streamrec.web.api.headlines import Headlines
from streamrec.web.api.inquiries import Inquiries
from streamrec.web.api.queue import Queue
from streamrec.web.api.reader_routes import ReaderRoutes
from streamrec.web.api.refusal import Refusal
from streamrec.web.api.replica import Replica
from streamrec.web.widget import bundle

_EVENTS_AT_ONCE = 25  # are checked before visits get a turn
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_ENDINGS = {True: b',"logged":true}', False: b',"logged":false}'}


class Routes:
    def __init__(
        self, replica: Replica, backend: Backend, partitions: int, site_key: bytes
    ) -> None:
        log, archive, monitor = backend
        editing, inquiries = Editing(replica, log), Inquiries(replica, archive)
        self._for_readers = ReaderRoutes(replica, log, inquiries, partitions, site_key).table()
        # An id may hold a slash, so the longer paths under /v1/stories come first.
        self._for_editors = (
            editing.table() + Headlines(replica, editing).table() + inquiries.table()
        )
        self._replica, self._log, self._monitor = replica, log, monitor
        self._site_key = site_key
        self._queue = Queue(log, partitions, replica.settings.api_log_timeout)
        self._script = bundle().encode()
        self._zipped_script = gzip.compress(self._script)
        self._zone = time_zone(replica.settings.timezone)

    def table(self) -> list[Route]:
        pages, site = OpenTo.PAGES, OpenTo.SITE
        return [
            Route("POST", "/v1/slates", pages, self.slates),
            Route("POST", "/v1/articles", site, partial(self.events, "article-published")),
            Route("POST", "/v1/clicks", pages, partial(self.events, "click")),
            Route("POST", "/v1/impressions", pages, partial(self.events, "impression")),
            Route("POST", "/v1/conversions", site, partial(self.events, "conversion")),
            Route("GET", links.PATH, OpenTo.ANYONE, self.follow_link),
            *self._for_readers,
            *self._for_editors,
            Route("GET", "/openapi.json", OpenTo.ANYONE, self.description),
            Route("GET", "/widget.js", OpenTo.ANYONE, self.widget),
        ]

    async def slates(self, call: Call) -> web.Response:
        body = await call.body(SIZE_LIMITS["page-visit"])
        notes, defaults = Notes(), {"visit_id": ""}
        visit, sent = bodies.read_event("page-visit", body, self._zone, defaults, notes)
        assert isinstance(visit, Visit)
        now, visit.visit_id = time.time(), visit.visit_id or secrets.token_hex(16)
        if not call.trusted:
            keyless.admit(visit, sent, self._site_key, call.site, now)
        if call.from_crawler:
            visit.learn = False
            self._monitor.crawled("/v1/slates", 1)
        if age := self._replica.too_stale(now):
            raise Refusal(
                503, f"catalog: not heard from for {age:.0f} s, so it may lack retractions"
            )
        trace = call.request.headers.get("traceparent")
        traced = trace and _TRACEPARENT.fullmatch(trace)
        reasons = call.request.query.get("reasons", "").lower() in ("true", "1")
        slates, logged = await self._queue.add(
            partial(self._replica.answer, visit, reasons, address=call.source),
            [("traceparent", traced[0].encode())] if traced else None,
        )
        if not logged:
            self._monitor.unlogged()
        parts = b'{"slates":', slates, _ignored(notes), _ENDINGS[logged]
        return web.Response(body=b"".join(parts), content_type="application/json")

    async def events(self, topic: str, call: Call) -> web.Response:
        body = await call.body(bodies.MAX_BODY)
        entries = bodies.split_array(
            body, bodies.MAX_EVENTS if call.trusted else keyless.MAX_EVENTS
        )
        if entries:
            call.spend(len(entries) - 1)
        events = []
        for index, value in enumerate([body] if entries is None else entries):
            if index and not index % _EVENTS_AT_ONCE:
                await asyncio.sleep(0)
            try:
                events.append(self._check(topic, value, call))
            except Refusal as refusal:
                where = "" if entries is None else f"index {index}: "
                raise Refusal(refusal.status, f"{where}{refusal}") from None
        if call.from_crawler:
            self._monitor.crawled(call.request.path, len(events))
            return reply({"accepted": len(events)}, 202)
        events = events if call.trusted else [self._of_page(event, call) for event, _ in events]
        await write_or_refuse(self._log, (topic, -1), [(_key(e), value) for e, value in events])
        for event, _ in events:
            # Only a ranker can tell whether a click from a mail is a scanner's.
            if (
                isinstance(event, Click)
                and event.user_id
                and not (event.dwell_ms or event.is_from_mail)
            ):
                self._replica.readers.apply(event.user_id, event, time.time())
        return reply({"accepted": len(events)}, 202)

    def _check(self, topic: str, value: bytes, call: Call) -> tuple[Event, bytes]:
        """The event, and its JSON as it was sent but for a token."""
        event, sent = bodies.read_event(topic, value, self._zone)
        if isinstance(event, Article | Conversion):
            return event, value
        if not call.trusted:
            keyless.admit(event, sent, self._site_key, call.site, time.time())
        return event, value if sent.pop("token", None) is None else msgspec.json.encode(sent)

    def _of_page(self, event: Event, call: Call) -> tuple[Event, bytes]:
        """Only the fields that were understood are kept."""
        assert not isinstance(event, Article | Conversion)
        event = self._replica.admitted(event, call.source, time.time())
        return event, msgspec.json.encode(public_fields(event))

    async def follow_link(self, call: Call) -> web.Response:
        """A link in a mail. Its reader gets to the story whatever becomes of the click."""
        click, address = links.read_link(call.request.query, self._site_key)
        agent = call.request.headers.get("User-Agent", "")[:512]
        if call.request.method == "HEAD" or is_crawler(agent):
            self._monitor.crawled(links.PATH, 1)
        else:
            record = _key(click), msgspec.json.encode(public_fields(click))
            await self._log.write(("click", -1), [record], self._replica.settings.api_log_timeout)
        return web.Response(
            status=302, headers={"Location": address, "Referrer-Policy": "no-referrer"}
        )

    async def description(self, _: Call) -> web.Response:
        routes = tuple((route.method, route.path, route.open_to) for route in self.table())
        document = await asyncio.to_thread(openapi.document, routes)
        return web.Response(body=document, content_type="application/json")

    async def widget(self, call: Call) -> web.Response:
        zipped = "gzip" in call.request.headers.get("Accept-Encoding", "").lower()
        return web.Response(
            body=self._zipped_script if zipped else self._script,
            content_type="text/javascript",
            charset="utf-8",
            headers={"Content-Encoding": "gzip"} if zipped else None,
        )


def _key(event: Event) -> bytes:
    if isinstance(event, Article):
        return event.article_id.encode()
    return str(event.user_id or getattr(event, "visit_id", "")).encode()


def _ignored(notes: Notes) -> bytes:
    """The answer's field that names what a misspelt filter, say, would leave undone in silence."""
    if not (names := notes.unknown - {"token"}):
        return b""
    return b',"ignored":' + msgspec.json.encode(sorted(names))
