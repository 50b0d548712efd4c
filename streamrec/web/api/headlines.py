"""The routes with which editors run headline tests."""

from collections.abc import Callable
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from streamrec.catalog import headline_edits
from streamrec.catalog.catalog import HEADLINE_CHANGE
from streamrec.catalog.edits import Edit
from streamrec.evaluation import headline_results
from streamrec.events import Article, Headline
from streamrec.web.api import bodies
from streamrec.web.api.access import OpenTo
from streamrec.web.api.calls import Call, Route, reply
from streamrec.web.api.editing import Editing
from streamrec.web.api.refusal import Refusal
from streamrec.web.api.replica import Replica

_MAX_BODY = 256 * 1024
_PATH = "/v1/stories/{article_id}/headlines"


class HeadlineChange(Struct):
    """It needs one of the two."""

    headlines: Annotated[list[Headline] | None, Meta(description="[] ends the test.")] = None
    winner: Annotated[str | None, Meta(description="null lets the test go on.")] = None


class Headlines:
    def __init__(self, replica: Replica, editing: Editing) -> None:
        self._replica, self._catalog, self._editing = replica, replica.catalog, editing
        self._by_reading = replica.settings.reward != "clicks"

    def table(self) -> list[Route]:
        return [
            Route(method, path, OpenTo.EDITORS, handle)
            for method, path, handle in (
                ("GET", "/v1/headline-tests", self.tests),
                ("GET", _PATH, self.test),
                ("PUT", _PATH, self.change),
                ("DELETE", _PATH + "/{headline_id}", self.withdraw),
            )
        ]

    async def tests(self, _: Call) -> web.Response:
        state = self._catalog, self._replica.snapshot.trials
        found = self._replica.consult(
            lambda now: headline_results.latest(*state, now, self._by_reading)
        )
        return reply(await found)

    async def test(self, call: Call) -> web.Response:
        article_id, trials = call.id_in_path("article_id"), self._replica.snapshot.trials

        def describe(now: float) -> headline_results.HeadlineTest:
            if article_id not in trials.trials:
                self._article(article_id)
            return headline_results.describe(
                self._catalog, trials, article_id, now, self._by_reading
            )

        return reply(await self._replica.consult(describe))

    async def change(self, call: Call) -> web.Response:
        sent = bodies.read_object(await call.body(_MAX_BODY))
        if unknown := sent.keys() - HeadlineChange.__struct_fields__:
            raise Refusal(
                400, f"{min(unknown)[:40]}: is not a field here; send headlines or winner"
            )
        headlines = bodies.read_field("headlines", sent.get("headlines"))
        winner = bodies.read_field("winner", sent.get("winner"), "placement")
        if headlines is None and "winner" not in sent:
            raise Refusal(400, "headlines: is required, or else winner")

        def edit(article: Article, now: float) -> Edit:
            if headlines is None:
                return headline_edits.fix_winner(self._catalog, article, winner, now)
            return headline_edits.set_headlines(self._catalog, article, headlines, winner, now)

        return await self._apply(call, edit)

    async def withdraw(self, call: Call) -> web.Response:
        name, catalog = call.id_in_path("headline_id"), self._catalog
        return await self._apply(
            call, lambda a, now: headline_edits.withdraw(catalog, a, name, now)
        )

    async def _apply(self, call: Call, edit: Callable[[Article, float], Edit]) -> web.Response:
        name = call.id_in_path("article_id")
        await self._editing.apply(
            call, HEADLINE_CHANGE, name, lambda now: edit(self._article(name), now)
        )
        return await self.test(call)

    def _article(self, article_id: str) -> Article:
        entry = self._catalog.entries.get(article_id)
        if not entry or not entry.state.article:
            raise Refusal(404, "article_id: the catalog has no such article")
        return entry.state.article
