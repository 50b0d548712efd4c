"""The table of routes, and what those for a site do once their caller has been let in."""

import asyncio
import gzip
import re
import secrets
import time
from functools import partial
from importlib.resources import files

import msgspec
from aiohttp import web

from streamrec.events import Article, Click, Event, Visit, public_fields
from streamrec.events.decoding import SIZE_LIMITS, Notes
from streamrec.ranking.intake import partition_of
from streamrec.settings import time_zone
from streamrec.state.codec import pack
from streamrec.state.messages import Arrival, Erase
from streamrec.web.api import bodies, keyless, openapi
from streamrec.web.api.access import Audience
from streamrec.web.api.backend import Backend, write_or_refuse
from streamrec.web.api.calls import Call, Route, reply
from streamrec.web.api.editing import Editing
from streamrec.web.api.headlines import Headlines
from streamrec.web.api.inquiries import Inquiries
from streamrec.web.api.queue import Queue
from streamrec.web.api.refusal import Refusal
from streamrec.web.api.replica import Replica

_EVENTS_AT_ONCE = 25  # are checked before visits get a turn
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_ENDINGS = {True: b',"logged":true}', False: b',"logged":false}'}


class Routes:
    def __init__(
        self, replica: Replica, backend: Backend, partitions: int, site_key: bytes
    ) -> None:
        log, archive, monitor = backend
        editing, inquiries = Editing(replica, log), Inquiries(replica, archive)
        # An id may hold a slash, so the longer paths under /v1/stories come first.
        self._for_editors = (
            editing.table() + Headlines(replica, editing).table() + inquiries.table()
        )
        self._replica, self._log, self._monitor = replica, log, monitor
        self._partitions, self._site_key = partitions, site_key
        self._queue = Queue(log, partitions, replica.settings.api_log_timeout)
        self._script = files("streamrec.web").joinpath("widget.js").read_bytes()
        self._zipped_script = gzip.compress(self._script)
        self._zone = time_zone(replica.settings.timezone)

    def table(self) -> list[Route]:
        pages, site = Audience.PAGES, Audience.SITE
        return [
            Route("POST", "/v1/slates", pages, self.slates),
            Route("POST", "/v1/articles", site, partial(self.events, "article-published")),
            Route("POST", "/v1/clicks", pages, partial(self.events, "click")),
            Route("POST", "/v1/impressions", pages, partial(self.events, "impression")),
            Route("DELETE", "/v1/readers/{user_id}", site, self.erase),
            *self._for_editors,
            Route("GET", "/openapi.json", Audience.ANYONE, self.description),
            Route("GET", "/widget.js", Audience.ANYONE, self.widget),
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
            if isinstance(event, Click) and event.user_id and not event.dwell_ms:
                self._replica.readers.apply(event.user_id, event, time.time())
        return reply({"accepted": len(events)}, 202)

    def _check(self, topic: str, value: bytes, call: Call) -> tuple[Event, bytes]:
        """The event, and its JSON as it was sent but for a token."""
        event, sent = bodies.read_event(topic, value, self._zone)
        if isinstance(event, Article):
            return event, value
        if not call.trusted:
            keyless.admit(event, sent, self._site_key, call.site, time.time())
        return event, value if sent.pop("token", None) is None else msgspec.json.encode(sent)

    def _of_page(self, event: Event, call: Call) -> tuple[Event, bytes]:
        """Only the fields that were understood are kept."""
        assert not isinstance(event, Article)
        event = self._replica.admitted(event, call.source, time.time())
        return event, msgspec.json.encode(public_fields(event))

    async def erase(self, call: Call) -> web.Response:
        user_id = call.id_in_path("user_id")
        target = "reader-events", partition_of(user_id, self._partitions)
        await write_or_refuse(self._log, target, [(None, pack([Arrival(Erase(user_id), 0.0)]))])
        self._replica.readers.forget(user_id)
        return reply({"user_id": user_id, "status": "queued"}, 202)

    async def description(self, _: Call) -> web.Response:
        audiences = tuple((route.method, route.path, route.audience) for route in self.table())
        document = await asyncio.to_thread(openapi.document, audiences)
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
    key = event.article_id if isinstance(event, Article) else event.user_id or event.visit_id
    return str(key).encode()


def _ignored(notes: Notes) -> bytes:
    """The answer's field that names what a misspelt filter, say, would leave undone in silence."""
    if not (names := notes.unknown - {"token"}):
        return b""
    return b',"ignored":' + msgspec.json.encode(sorted(names))
