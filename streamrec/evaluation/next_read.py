"""Plays page views through the service's own steps, and scores each policy on the next read.

Every view is a visit to an article's page, and gets a slate of ten. It is a hit if the session's
next article is among them. That read is then sent as the slate's click, too.
"""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, islice, pairwise

import numpy as np
from msgspec.structs import replace

from streamrec.arrays import Array
from streamrec.datasets.page_views import SESSION_GAP, PageViews
from streamrec.errors import UserError
from streamrec.events import Article, Click, Visit
from streamrec.nrms.model import Model
from streamrec.ranking.in_memory import InMemoryService
from streamrec.settings import HOUR, MINUTE, Settings
from streamrec.state.labels import MOST_READ
from streamrec.state.messages import Arrival
from streamrec.times import format_time

POLICIES = (MOST_READ, "read-next", "streamrec")
SLOTS = 10
POOL = Settings.pool_size
LAG = 30.0  # every policy learns this often, so counts reach it up to this late
LIVE_FROM_VIEW = 3  # with no catalog, an article is published at this view


class _Baselines:
    """Most read, with a half-life of 10 minutes, and what followed this article, with 3 hours."""

    def __init__(self, articles: int) -> None:
        self._reads, self._counted_at = np.zeros(articles), -math.inf
        self._next: dict[int, dict[int, float]] = defaultdict(dict)  # log₂ of growing weights
        self._most_read: list[int] = []
        self._ranks, self._followers = np.zeros(articles), dict[int, list[int]]()

    def learn(self, read: Array, pairs: Iterable[tuple[int, int]], now: float) -> None:
        self._reads *= 2 ** ((self._counted_at - now) / (10 * MINUTE))
        self._counted_at, weight = now, now / (3 * HOUR)
        np.add.at(self._reads, read, 1)
        for first, second in pairs:
            counts = self._next[first]
            counts[second] = np.logaddexp2(counts.get(second, -math.inf), weight)

    def prepare(self, live: Array) -> None:
        order = live[np.argsort(-self._reads[live], kind="stable")]
        self._ranks[:] = math.inf
        self._ranks[order] = np.arange(len(order))
        self._most_read, self._followers = order.tolist(), {}

    def slates(self, page: int, read: set[int]) -> list[list[int]]:
        if page not in self._followers:
            counts, ranks = self._next[page], self._ranks
            live = [article for article in counts if ranks[article] < math.inf]
            self._followers[page] = sorted(live, key=lambda a: (-counts[a], ranks[a]))
        most_read = list(islice((a for a in self._most_read if a not in read), SLOTS))
        followers = islice((a for a in self._followers[page] if a not in read), SLOTS)
        return [most_read, list(dict.fromkeys(chain(followers, most_read)))[:SLOTS]]


def check_scorable(views: PageViews, score_from: float) -> None:
    """Raise UserError, with the cause, if no view would be scored."""
    if views.times[-1] < score_from:
        raise UserError(
            f"nothing to score: the views run from {format_time(views.times[0])} to "
            f"{format_time(views.times[-1])}, and --score-from is {format_time(score_from)}"
        )
    followed = (views.next_views >= 0) & (views.articles[views.next_views] != views.articles)
    if not followed[views.times >= score_from].any():
        raise UserError("nothing to score: no view is followed by another article in its session")


def catalog_of(views: PageViews, listed: Sequence[Article] | None = None) -> list[Article]:
    """The articles that may be offered, each with a `published_at`.

    An article that has none is published at its third view. With no list, the ids stand in for it.
    """
    order = np.argsort(views.articles, kind="stable")
    counts = np.bincount(views.articles)
    viewed = np.flatnonzero(counts >= LIVE_FROM_VIEW)
    times = views.times[order[(np.cumsum(counts) - counts)[viewed] + LIVE_FROM_VIEW - 1]]
    noticed = dict(zip([views.article_ids[code] for code in viewed], times.tolist(), strict=True))
    if listed is None:
        listed = [Article(article_id, views.titles.get(article_id)) for article_id in noticed]
    dated = ((each, each.published_at or noticed.get(each.article_id)) for each in listed)
    return [
        replace(each, published_at=time)
        for each, time in dated
        if time is not None and time <= views.times[-1]
    ]


def score_next_reads(
    views: PageViews,
    articles: Sequence[Article],
    vectors: Mapping[str, Array],
    model: Model,
    score_from: float = -math.inf,
    alpha: float = Settings.alpha,
    advance: Callable[[int], object] = lambda _: None,
) -> tuple[Array, Array]:
    """The scored views' readers, and the next read's slot (views, POLICIES), or 0 for a miss.

    Each of `articles` needs its `published_at`.
    """
    player = _Player(views, model, Settings(alpha=alpha, max_readers=sys.maxsize), score_from)
    waiting = sorted(articles, key=lambda article: -(article.published_at or 0))
    edges = np.flatnonzero(np.diff(views.times // LAG, prepend=-1, append=-1)).tolist()
    for start, end in pairwise(edges):
        now = float(views.times[start])
        while waiting and (waiting[-1].published_at or 0) <= now:
            article = waiting.pop()
            player.service.publish(article, vectors.get(article.article_id), now)
        player.play(start, end)
        advance(end - start)
    return np.array(player.readers, np.int64), np.array(player.slots).reshape(-1, len(POLICIES))


class _Player:
    def __init__(
        self, views: PageViews, model: Model, settings: Settings, score_from: float
    ) -> None:
        self.service = InMemoryService(settings, model)
        self.readers: list[int] = []
        self.slots: list[list[int]] = []
        self._views, self._score_from = views, score_from
        self._codes = {article_id: code for code, article_id in enumerate(views.article_ids)}
        self._baselines, self._read = _Baselines(len(self._codes)), defaultdict[int, set[int]](set)
        self._hits: dict[int, Click] = {}  # by the view that is their read
        self._pages: dict[int, int] = {}  # by view: the article before it, if that was lately

    def play(self, start: int, end: int) -> None:
        """Serve these views, and then let every policy learn from them."""
        views, now = self._views, float(self._views.times[end - 1])
        if now >= self._score_from:
            listing = self.service.ranker.indexer.listing(now)
            live = (self._codes.get(i, -1) for i in listing.ids[: min(POOL, listing.live)])
            self._baselines.prepare(np.array([code for code in live if code >= 0], np.int64))
        # A view may be the click on the reader's last slate, so that must be served first.
        turns, seen = defaultdict[int, list[int]](list), Counter[int]()
        for view, reader in enumerate(views.readers[start:end].tolist(), start):
            turns[seen[reader]].append(view)
            seen[reader] += bool(views.reader_ids[reader])
        for turn in turns.values():
            self._serve(turn, now)
        self.service.learn(now)
        followed = [view for view in range(start, end) if view in self._pages]
        pairs = [(self._pages.pop(view), int(views.articles[view])) for view in followed]
        self._baselines.learn(views.articles[start:end], pairs, now)

    def _serve(self, turn: list[int], now: float) -> None:
        views, arrivals = self._views, []
        for view in turn:
            time, user_id = float(views.times[view]), views.reader_ids[views.readers[view]] or None
            visit = Visit(str(view), user_id, article_id=views.article_ids[views.articles[view]])
            codes = ((name, labels, each[view]) for name, (each, labels) in views.context.items())
            visit.context = {name: labels[code] for name, labels, code in codes if code >= 0}
            if view in self._hits:
                arrivals.append(Arrival(self._hits.pop(view), time))
            arrivals.append(Arrival(visit, time))
        for answer in self.service.receive(arrivals, now):
            self._judge(int(answer.visit_id), [item.article_id for item in answer.items])

    def _judge(self, view: int, slate: list[str]) -> None:
        views = self._views
        reader, page, following = (
            int(column[view]) for column in (views.readers, views.articles, views.next_views)
        )
        self._read[reader].add(page)
        if following < 0 or (article := int(views.articles[following])) == page:
            return  # the session ended, or the page was loaded again
        article_id = views.article_ids[article]
        if article_id in slate:
            self._hits[following] = Click(article_id, views.reader_ids[reader], str(view))
        if views.times[following] - views.times[view] <= SESSION_GAP:
            self._pages[following] = page
        if views.times[view] >= self._score_from:
            slots = [_slot(article, s) for s in self._baselines.slates(page, self._read[reader])]
            self.readers.append(reader)
            self.slots.append([*slots, _slot(article_id, slate)])


def _slot(article: object, slate: Sequence[object]) -> int:
    return slate.index(article) + 1 if article in slate else 0


def hit_rates(slots: Array) -> dict[str, Array]:
    """Each view's HR@10 and MRR@10 (views, POLICIES).

    >>> {name: found.tolist() for name, found in hit_rates(np.array([[0, 1, 4]])).items()}
    {'hr10': [[0.0, 1.0, 1.0]], 'mrr10': [[0.0, 1.0, 0.25]]}
    """
    return {"hr10": (slots > 0) * 1.0, "mrr10": (slots > 0) / np.maximum(slots, 1)}
