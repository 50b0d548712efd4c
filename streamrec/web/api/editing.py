"""The routes with which editors change things: placements, pins and take-downs."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from itertools import starmap
from typing import Annotated

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from streamrec.catalog import edits
from streamrec.catalog.history import Conflict
from streamrec.catalog.placements import MAX_BYTES, BadPlacement, read_placement
from streamrec.events import public_fields
from streamrec.settings import time_zone
from streamrec.web.api import bodies
from streamrec.web.api.access import Audience
from streamrec.web.api.backend import Log, write_or_refuse
from streamrec.web.api.calls import Call, Route, reply
from streamrec.web.api.refusal import Refusal
from streamrec.web.api.replica import Replica

_LISTED_CHANGES = 100


class Undo(Struct, forbid_unknown_fields=True):
    """Names a placement, or an article whose pins are meant."""

    placement: str | None = None
    article_id: str | None = None
    to: Annotated[int | None, Meta(description="A version. By default, one step back.")] = None
    if_version: Annotated[int | None, Meta(description="Only if this is the latest.")] = None


class Promotion(Struct, forbid_unknown_fields=True):
    placement: str
    variant: str


class Placements(Struct):
    placements: list[edits.PlacementChange]


class Pins(Struct):
    pins: list[edits.PinInForce]


class Changes(Struct):
    placements: list[edits.PlacementChange]
    pins: list[edits.PinChange]
    takedowns: list[edits.TakedownChange]


class Editing:
    def __init__(self, replica: Replica, log: Log) -> None:
        self._catalog, self._consult, self._log = replica.catalog, replica.consult, log
        self._zone = time_zone(replica.settings.timezone)
        self._turn = asyncio.Lock()  # each edit builds on the last

    def table(self) -> list[Route]:
        return [
            Route(method, path, Audience.EDITORS, handle)
            for method, path, handle in (
                ("GET", "/v1/placements", self.placements),
                ("GET", "/v1/placements/{name}", self.placement),
                ("PUT", "/v1/placements/{name}", self.set_placement),
                ("DELETE", "/v1/placements/{name}", self.set_placement),
                ("POST", "/v1/promotions", self.promote),
                ("GET", "/v1/pins", self.pins),
                ("PUT", "/v1/pins/{article_id}", self.pin),
                ("DELETE", "/v1/pins/{article_id}", self.unpin),
                ("GET", "/v1/changes", self.changes),
                ("POST", "/v1/undo", self.undo),
                ("PUT", "/v1/takedowns/{article_id}", self.take_down),
                ("DELETE", "/v1/takedowns/{article_id}", self.put_back),
            )
        ]

    async def placements(self, _: Call) -> web.Response:
        return reply(Placements(await self._consult(lambda _: edits.placements(self._catalog))))

    async def placement(self, call: Call) -> web.Response:
        def find(_: float) -> edits.PlacementChange:
            change = self._catalog.placements.latest(call.id_in_path("name"))
            if change.value is None:
                raise Refusal(404, "name: there is no such placement")
            return edits.describe_placement(self._catalog, change)

        return reply(await self._consult(find))

    async def set_placement(self, call: Call) -> web.Response:
        name, version = call.id_in_path("name"), call.if_version()
        put = call.request.method == "PUT"
        sent = bodies.read_object(await call.body(4 * MAX_BYTES)) if put else None

        def edit(now: float) -> edits.Edit:
            placement = read_placement(sent, name, self._zone) if put else None
            self._catalog.placements.expect(name, version)
            return edits.set_placement(self._catalog, name, placement, now)

        return await self.apply(edit)

    async def promote(self, call: Call) -> web.Response:
        sent = bodies.read_struct(await call.body(MAX_BYTES), Promotion)
        return await self.apply(
            lambda now: edits.promote(self._catalog, sent.placement, sent.variant, now)
        )

    async def pins(self, _: Call) -> web.Response:
        return reply(Pins(await self._consult(partial(edits.pins, self._catalog))))

    async def pin(self, call: Call) -> web.Response:
        article_id, body = call.id_in_path("article_id"), await call.body(MAX_BYTES)
        return await self.apply(
            lambda now: edits.pin(self._catalog, bodies.read_pin(article_id, body, now))
        )

    async def unpin(self, call: Call) -> web.Response:
        article_id, placement = call.id_in_path("article_id"), call.query("placement")
        return await self.apply(lambda now: edits.unpin(self._catalog, article_id, placement, now))

    async def changes(self, call: Call) -> web.Response:
        names = call.query("placement"), call.query("article_id")
        found = await self._consult(lambda _: edits.changes(self._catalog, *names, _LISTED_CHANGES))
        return reply(Changes(*found))

    async def undo(self, call: Call) -> web.Response:
        sent = bodies.read_struct(await call.body(MAX_BYTES), Undo)
        if not (name := sent.placement or sent.article_id) or (sent.placement and sent.article_id):
            raise Refusal(400, "body: must name either a placement or an article_id")
        catalog = self._catalog

        def edit(now: float) -> edits.Edit:
            if sent.placement:
                catalog.placements.expect(name, sent.if_version)
                return edits.undo_placement(catalog, name, now, sent.to)
            catalog.pin_changes.expect(name, sent.if_version)
            return edits.undo_pins(catalog, name, now, sent.to)

        return await self.apply(edit)

    async def take_down(self, call: Call) -> web.Response:
        """A mistyped id is refused, or the editor would believe that the story was down."""
        if (article_id := call.id_in_path("article_id")) not in self._catalog.entries:
            raise Refusal(404, "article_id: the catalog has no such article to take down")
        return await self.apply(partial(edits.set_taken_down, self._catalog, article_id, True), 202)

    async def put_back(self, call: Call) -> web.Response:
        article_id, catalog = call.id_in_path("article_id"), self._catalog
        entry = catalog.entries.get(article_id)
        if article_id not in catalog.takedowns.current:
            if not entry or not entry.state.article:
                raise Refusal(404, "article_id: the catalog has no such article to put back")
            if not entry.state.retracted:
                raise Refusal(409, "article_id: is not taken down")
        answer = await self.apply(partial(edits.set_taken_down, catalog, article_id, False), 202)
        if entry and entry.state.retracted and entry.state.article:  # by the CMS as well
            updated_at = max(time.time(), entry.state.updated_at) + 1  # whichever clock is ahead
            article = msgspec.structs.replace(entry.state.article, updated_at=updated_at)
            record = article_id.encode(), msgspec.json.encode(public_fields(article))
            await write_or_refuse(self._log, ("article-published", -1), [record])
        return answer

    async def apply(self, edit: Callable[[float], edits.Edit], status: int = 200) -> web.Response:
        async with self._turn:
            try:
                records, answer = await self._consult(edit)
            except (BadPlacement, Conflict) as error:
                raise Refusal(409 if isinstance(error, Conflict) else 400, str(error)) from None
            await write_or_refuse(self._log, ("catalog", 0), records)
            # Here and now, so that the editor's next call sees it.
            await self._consult(lambda _: list(starmap(self._catalog.apply, records)))
        return reply(answer, status)
