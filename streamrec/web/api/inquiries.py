"""The routes with which editors ask: stories, figures, previews, experiments and past slates."""

import asyncio
import secrets
import time
from functools import partial

import msgspec
from aiohttp import web

from streamrec.bandit.ledger import day_of
from streamrec.catalog.checks import Checks
from streamrec.evaluation import showings
from streamrec.evaluation.past_slates import PastSlates
from streamrec.evaluation.variants import METRICS, Result, compare
from streamrec.events import Visit
from streamrec.events.decoding import SIZE_LIMITS
from streamrec.ranking.explanation import explain_article
from streamrec.ranking.index import Index
from streamrec.readers.reader import Reader
from streamrec.settings import DAY, time_zone
from streamrec.times import parse_duration
from streamrec.web.api import bodies, stories
from streamrec.web.api.access import OpenTo
from streamrec.web.api.backend import Archive
from streamrec.web.api.calls import Call, Route, reply
from streamrec.web.api.refusal import Refusal
from streamrec.web.api.replica import Replica
from streamrec.web.live.overview import STEPS

_PERIODS = {"today": (0, 0), "yesterday": (1, 1), "week": (6, 0)}  # the first and last day, as ago
_UNKNOWN_READER = "Nothing is known of this reader, so they are treated as a new one."


class Inquiries:
    """None of these changes anything, or teaches the bandit."""

    def __init__(self, replica: Replica, archive: Archive) -> None:
        self._replica, self._archive = replica, archive
        self._zone = time_zone(replica.settings.timezone)
        self._reading_log = asyncio.Lock()

    def table(self) -> list[Route]:
        return [
            Route(method, path, OpenTo.EDITORS, handle)
            for method, path, handle in (
                ("GET", "/v1/stories", self.stories),
                ("GET", "/v1/stories/{article_id}", self.story),
                ("GET", "/v1/labels", self.labels),
                ("GET", "/v1/overview", self.overview),
                ("GET", "/v1/showings", self.showings),
                ("POST", "/v1/previews", self.preview),
                ("GET", "/v1/experiments/{name}", self.experiment),
                ("GET", "/v1/past-slates", self.past_slates),
            )
        ]

    async def stories(self, call: Call) -> web.Response:
        replica, query = self._replica, call.request.query
        wanted = query.get("q", "")[:4096], query.get("status"), call.number("offset") or 0
        return reply(await replica.consult(partial(replica.search.find, replica.snapshot, *wanted)))

    async def story(self, call: Call) -> web.Response:
        replica, user_id, now = self._replica, call.query("user_id"), time.time()
        reader = replica.readers.reader(user_id, now).copy() if user_id else Reader()
        article_id, placement = call.id_in_path("article_id"), call.query("placement")
        explain = partial(explain_article, replica.indexer, article_id, reader)
        is_unknown = bool(user_id) and reader == Reader()
        found = await replica.consult(lambda now: explain(now, user_id, placement))
        found["why"] += f" {_UNKNOWN_READER}" * is_unknown
        return reply(found)

    async def labels(self, call: Call) -> web.Response:
        replica = self._replica
        found = await replica.consult(partial(replica.search.labels, replica.snapshot))
        return reply(stories.Labels(call.editor, *found))

    async def overview(self, call: Call) -> web.Response:
        span, stalled = int(call.choice("span", [*map(str, STEPS)])), self._archive.stalled()
        return reply(
            await self._replica.consult(partial(self._replica.overview.state, span, stalled))
        )

    async def showings(self, call: Call) -> web.Response:
        first, last = _PERIODS[call.choice("period", [*_PERIODS])]
        where = bodies.read_field("site", call.query("site")), call.query("placement")

        def summary(now: float) -> showings.Showings:
            noon = day_of(int(now), self._zone) + DAY / 2  # a day may have 23 or 25 hours
            period = [day_of(noon - ago * DAY, self._zone) for ago in (first, last - 1)]
            catalog, paced = self._replica.catalog, self._replica.aside.paced
            counts = self._replica.snapshot.ledger.days(period[0], period[1], self._zone, paced)
            until = min(period[1], now)
            return showings.summarise(counts, catalog, period[0], until, *where, paced)

        return reply(await self._replica.consult(summary))

    async def preview(self, call: Call) -> web.Response:
        """With a `draft`, of the visit's placement as it would be once that is saved."""
        body, made_up = await call.body(SIZE_LIMITS["page-visit"]), secrets.token_hex(16)
        visit, sent = bodies.read_event("page-visit", body, self._zone, {"visit_id": made_up})
        assert isinstance(visit, Visit)
        replica, name, visit.learn = self._replica, visit.placement, False
        index, warnings = replica.index, list[str]()
        if sent.get("draft") is not None:
            if not name:
                raise Refusal(400, "placement: is required beside a draft")
            draft = bodies.read_placement(sent["draft"], name, self._zone)
            snapshot = replica.snapshot

            def drafted(now: float) -> tuple[Index, list[str]]:
                checks = Checks(
                    replica.catalog, now, snapshot.ledger.placements, snapshot.goals.kinds
                )
                return replica.indexer.drafted(name, draft, now), checks.of_draft(name, draft)

            index, warnings = await replica.consult(drafted)
        now = time.time()
        if visit.user_id and replica.readers.reader(visit.user_id, now) == Reader():
            warnings.append(_UNKNOWN_READER)
        slates = replica.preview(index, visit, call.query("variant"), True, now).slates
        return reply({"slates": msgspec.Raw(slates), "logged": False, "warnings": warnings})

    async def experiment(self, call: Call) -> web.Response:
        name = call.id_in_path("name")
        replica = self._replica
        metric = call.choice("metric", [*METRICS])

        def result(_: float) -> Result:
            if not (experiment := replica.catalog.placements.experiment(name)):
                raise Refusal(404, "name: this placement has had no experiment")
            counts = replica.snapshot.experiments.of(name, experiment.version)
            return compare(experiment, counts, metric=metric)

        return reply(await replica.consult(result))

    async def past_slates(self, call: Call) -> web.Response:
        visit_id, user_id = call.query("visit_id"), call.query("user_id")
        if not visit_id and not user_id:
            raise Refusal(400, "query: must name a visit_id or a user_id")
        past = PastSlates(visit_id, user_id)
        await self.search_log(past, call.query("within") or 2 * DAY)
        found = await self._replica.consult(lambda _: past.describe(self._replica.catalog))
        return reply({"slates": found})

    async def search_log(self, past: PastSlates, within: str | float) -> None:
        try:
            since = time.time() - parse_duration(within)
        except ValueError as error:
            raise Refusal(400, f"within: {error}") from None
        if self._reading_log.locked():
            raise Refusal(503, "log: is being searched for someone else")
        async with self._reading_log:
            await asyncio.to_thread(self._archive.find_slates, past, max(1, since))
