"""The routes with which editors change things: placements, pins and take-downs."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from itertools import starmap
from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from streamrec.catalog import change_log, edits
from streamrec.catalog.catalog import CHANGE, PIN_CHANGE, TAKEDOWN
from streamrec.catalog.checks import Checks
from streamrec.catalog.history import Conflict, changed_since
from streamrec.catalog.placements import MAX_BYTES, BadPlacement
from streamrec.events import public_fields
from streamrec.settings import time_zone
from streamrec.state.codec import Record
from streamrec.web.api import bodies
from streamrec.web.api.access import OpenTo
from streamrec.web.api.backend import Log, write_or_refuse
from streamrec.web.api.calls import Call, Route, reply
from streamrec.web.api.refusal import Refusal
from streamrec.web.api.replica import Replica

_LISTED_CHANGES = 100
_ECHO_WAIT = 2.0  # seconds, for a record to come back from Kafka


class Undo(Struct, forbid_unknown_fields=True):
    """Names an entry of the log, or else a placement, or an article whose pins are meant."""

    entry: Annotated[str | None, Meta(description="Its `id`. Later changes stay.")] = None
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
        self._replica, self._log = replica, log
        self._catalog, self._consult = replica.catalog, replica.consult
        self._zone = time_zone(replica.settings.timezone)
        self._turn = asyncio.Lock()  # each edit builds on the last

    def table(self) -> list[Route]:
        return [
            Route(method, path, OpenTo.EDITORS, handle)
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
                ("GET", "/v1/log", self.log),
                ("POST", "/v1/undo", self.undo),
                ("PUT", "/v1/takedowns/{article_id}", self.take_down),
                ("DELETE", "/v1/takedowns/{article_id}", self.put_back),
            )
        ]

    async def placements(self, _: Call) -> web.Response:
        return reply(Placements(await self._checked(lambda _: edits.placements(self._catalog))))

    async def placement(self, call: Call) -> web.Response:
        def find(_: float) -> list[edits.PlacementChange]:
            change = self._catalog.placements.latest(call.id_in_path("name"))
            if change.value is None:
                raise Refusal(404, "name: there is no such placement")
            return [edits.describe_placement(self._catalog, change)]

        return reply(*await self._checked(find))

    async def set_placement(self, call: Call) -> web.Response:
        name, placement = call.id_in_path("name"), None
        if call.request.method == "PUT":
            sent = bodies.read_object(await call.body(4 * MAX_BYTES))
            placement = bodies.read_placement(sent, name, self._zone)
        edit = partial(edits.set_placement, self._catalog, name, placement)
        return reply(await self.apply(call, CHANGE, name, edit))

    async def promote(self, call: Call) -> web.Response:
        sent = bodies.read_struct(await call.body(MAX_BYTES), Promotion)
        edit = partial(edits.promote, self._catalog, sent.placement, sent.variant)
        return reply(await self.apply(call, CHANGE, sent.placement, edit))

    async def pins(self, _: Call) -> web.Response:
        return reply(Pins(await self._checked(partial(edits.pins, self._catalog))))

    async def pin(self, call: Call) -> web.Response:
        name, body = call.id_in_path("article_id"), await call.body(MAX_BYTES)

        def edit(now: float) -> edits.Edit:
            return edits.pin(self._catalog, bodies.read_pin(name, body, now))

        return reply(await self.apply(call, PIN_CHANGE, name, edit))

    async def unpin(self, call: Call) -> web.Response:
        name = call.id_in_path("article_id")
        edit = partial(edits.unpin, self._catalog, name, call.query("placement"))
        return reply(await self.apply(call, PIN_CHANGE, name, edit))

    async def changes(self, call: Call) -> web.Response:
        names = call.query("placement"), call.query("article_id")
        found = await self._consult(lambda _: edits.changes(self._catalog, *names, _LISTED_CHANGES))
        return reply(Changes(*found))

    async def log(self, call: Call) -> web.Response:
        wanted = call.query("placement"), call.number("offset") or 0
        return reply(await self._consult(partial(change_log.page, self._catalog, *wanted)))

    async def undo(self, call: Call) -> web.Response:
        sent, catalog = bodies.read_struct(await call.body(MAX_BYTES), Undo), self._catalog
        if sum(map(bool, (sent.entry, sent.placement, sent.article_id))) != 1:
            raise Refusal(400, "body: must name one of an entry, a placement and an article_id")
        edit: Callable[[float], edits.Edit]
        if sent.entry:
            if not (named := change_log.named_by(sent.entry)):
                raise Refusal(400, "entry: is not the id of an entry in the log")
            (kind, name, _), edit = named, partial(change_log.undo, catalog, *named)
        elif sent.placement:
            kind, name = CHANGE, sent.placement
            edit = partial(edits.undo_placement, catalog, name, to=sent.to)
        else:
            kind, name = PIN_CHANGE, sent.article_id or ""
            edit = partial(edits.undo_pins, catalog, name, to=sent.to)
        return reply(await self.apply(call, kind, name, edit, sent.if_version) or {})

    async def take_down(self, call: Call) -> web.Response:
        """A mistyped id is refused, or the editor would believe that the story was down."""
        if (name := call.id_in_path("article_id")) not in self._catalog.entries:
            raise Refusal(404, "article_id: the catalog has no such article to take down")
        edit = partial(edits.set_taken_down, self._catalog, name, True)
        return reply(await self.apply(call, TAKEDOWN, name, edit), 202)

    async def put_back(self, call: Call) -> web.Response:
        name, catalog = call.id_in_path("article_id"), self._catalog
        entry = catalog.entries.get(name)

        def edit(now: float) -> edits.Edit:
            if name not in catalog.takedowns.current:
                if not entry or not entry.state.article:
                    raise Refusal(404, "article_id: the catalog has no such article to put back")
                if not entry.state.retracted:
                    raise Refusal(409, "article_id: is not taken down")
            return edits.set_taken_down(catalog, name, False, now)

        answer = await self.apply(call, TAKEDOWN, name, edit)
        if entry and entry.state.retracted and entry.state.article:  # by the CMS as well
            updated_at = max(time.time(), entry.state.updated_at) + 1  # whichever clock is ahead
            article = msgspec.structs.replace(entry.state.article, updated_at=updated_at)
            record = name.encode(), msgspec.json.encode(public_fields(article))
            await write_or_refuse(self._log, ("article-published", -1), [record])
        return reply(answer, 202)

    async def apply(
        self,
        call: Call,
        kind: bytes,
        name: str,
        make: Callable[[float], edits.Edit],
        version: int | None = None,
    ) -> Any:
        """Every change comes through here. Returns its answer, once this replica serves it.

        If the caller names the version that they saw, it holds only if it is the next one in Kafka.
        """
        catalog, history = self._catalog, self._catalog.histories[kind]
        version = call.number("if_version") if version is None else version

        def prepare(now: float) -> tuple[edits.Edit, list[Any]]:
            history.expect(name, version)
            return make(now).by(call.editor), history.changes(name)

        def settle(now: float) -> list[Any]:
            before = history.came_before(edit.changes[0]) if edit.changes else []
            if version is not None and (rivals := [c for c in before if c not in known]):
                undone.extend(edits.withdrawal(catalog, edit))  # another replica's came first
                raise changed_since(rivals[-1])
            self._replica.refresh(now)
            return [edit.answer]

        async with self._turn:
            undone: list[Record] = []
            try:
                edit, known = await self._consult(prepare)
                if edit.changes:
                    last = edit.changes[-1].version
                    await self._write(edit.records, lambda: bool(history.at(name, last)))
                return (await self._checked(settle))[0]
            except (BadPlacement, Conflict) as error:
                if undone:
                    await self._write(undone, lambda: not history.at(name, last))
                raise Refusal(409 if isinstance(error, Conflict) else 400, str(error)) from None

    async def _write(self, records: list[Record], is_back: Callable[[], bool]) -> None:
        """Waits to read them back, so that what others wrote before them is known too."""
        await write_or_refuse(self._log, ("catalog", 0), records)
        deadline = time.monotonic() + _ECHO_WAIT
        while not is_back() and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        if not is_back():
            await self._consult(lambda _: list(starmap(self._catalog.apply, records)))

    async def _checked(self, find: Callable[[float], list[Any]]) -> list[Any]:
        """What is found, with its warnings."""

        def checked(now: float) -> list[Any]:
            found, snapshot = find(now), self._replica.snapshot
            checks = Checks(self._catalog, now, snapshot.ledger.placements, snapshot.goals.kinds)
            return list(map(checks.added_to, found))

        return await self._consult(checked)
