"""Plays a click log through a deployment's public topics."""

import secrets
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from statistics import fmean

from streamrec.client import BadEvent, Client, Recommendation
from streamrec.datasets.logs import Log, LoggedVisit
from streamrec.errors import UserError
from streamrec.kafka import clients
from streamrec.local import waiting
from streamrec.local.guard import REPLAYED
from streamrec.readers.reader import MAX_HISTORY
from streamrec.service.runner import ROLES
from streamrec.settings import Connection, Settings

# Few enough that the bandit hears of most clicks before it ranks the visits that follow.
_VISITS_IN_FLIGHT = 32


@dataclass
class Played:
    visits: int = 0
    recommendations: int = 0
    stale: int = 0
    impressions: int = 0
    clicks: int = 0
    logged_clicks: int = 0
    top1_ctr: float = 0.0
    random_top1_ctr: float = 0.0  # expected of a uniform choice among the candidates
    models: list[str] = field(default_factory=list)


def is_served(connection: Connection) -> bool:
    """Whether any role is running under this prefix. Raises UserError if Kafka is unreachable."""
    admin = clients.admin(connection)
    clients.cluster(connection, admin)
    ours = {connection.topic_prefix + role for role in ROLES}
    return bool(ours & clients.busy_groups(admin))


def replay(settings: Settings, log: Log, count: int, report: waiting.Report) -> Played:
    """Play every visit of the log, and return once the learner has applied the clicks."""
    histories: dict[str, tuple[str, ...]] = {}
    for visit in log.visits:
        if visit.user_id:
            histories.setdefault(visit.user_id, visit.history[-MAX_HISTORY:])
    try:
        with waiting.new_client(settings) as client:
            client.connect()
            _publish(settings, client, log, report)
            waiting.load_histories(settings, client, histories, report)
            with closing(waiting.Learning(settings)) as learning:
                played = _Player(client, histories, count).play(log.visits, report)
                client.flush()
                learning.wait(played.visits, played.clicks, report)
    except BadEvent as error:
        raise UserError(f"the log holds a value that the service would refuse: {error}") from None
    return played


def _publish(settings: Settings, client: Client, log: Log, report: waiting.Report) -> None:
    """Articles that are only in histories are published as expired, so no visit is served them."""
    live = {article_id for visit in log.visits for article_id in visit.candidates}
    needed = live.union(*{visit.history[-MAX_HISTORY:] for visit in log.visits})
    needed.update(visit.article_id for visit in log.visits if visit.article_id)
    now = time.time()
    for number, article_id in enumerate(sorted(needed), 1):
        article = log.articles[article_id]
        expires_at = now + settings.article_life if article_id in live else now - 1
        title, section = article.title or article_id, article.section
        client.publish(article_id, title, section=section, expires_at=expires_at, author=REPLAYED)
        report("Publishing articles", number, len(needed))
    client.flush()
    waiting.await_articles(settings, needed, live, report)


class _Player:
    def __init__(self, client: Client, histories: dict[str, tuple[str, ...]], count: int) -> None:
        self._client, self._count = client, count
        self._read = {user_id: set(history) for user_id, history in histories.items()}
        self._open: dict[str, LoggedVisit] = {}
        self._played, self._top1_clicks = Played(), 0
        self._run = secrets.token_hex(4)  # the service drops a visit id that it has just seen

    def play(self, visits: list[LoggedVisit], report: waiting.Report) -> Played:
        played = self._played
        stage = waiting.Stage("Playing visits", len(visits), report, "intake and ranker roles")
        while not stage.finished(played.recommendations):
            for visit in visits[played.visits : played.recommendations + _VISITS_IN_FLIGHT]:
                self._send(visit)
            for slate in self._client.recommendations(0.1):
                if answered := self._open.pop(slate.visit_id, None):
                    self._react(answered, slate)
        played.top1_ctr = self._top1_clicks / len(visits)
        played.random_top1_ctr = fmean(len(v.clicked) / max(1, len(v.candidates)) for v in visits)
        return played

    def _note_reads(self, user_id: str | None, article_ids: Iterable[str]) -> list[str]:
        """Those of these articles that the service has not been told this reader has read."""
        if not user_id:
            return []
        new = [article_id for article_id in article_ids if article_id not in self._read[user_id]]
        self._read[user_id].update(new)
        return new

    def _send(self, visit: LoggedVisit) -> None:
        # MIND has one history for each reader. In other logs, it grows from row to row.
        for article_id in self._note_reads(visit.user_id, visit.history[-MAX_HISTORY:]):
            self._client.click(article_id, visit.user_id)
        self._played.visits += 1
        visit_id = f"{self._run}-{self._played.visits}-{visit.visit_id[:200]}"
        self._open[visit_id] = visit
        self._client.visit(
            visit.user_id,
            visit_id=visit_id,
            candidates=visit.candidates,
            article_id=visit.article_id,
            count=self._count,
            deadline_ms=waiting.PATIENCE * 1000,
            timestamp=visit.time,
        )

    def _react(self, visit: LoggedVisit, slate: Recommendation) -> None:
        played, shown = self._played, [item.article_id for item in slate.items]
        played.recommendations += 1
        played.models = sorted({*played.models, slate.model})
        played.logged_clicks += len(visit.clicked)
        played.stale += slate.stale
        if slate.stale or not shown:
            return
        # Ignored by a service that learns from its recommendations.
        self._client.impression(slate.visit_id, shown, visit.user_id)
        clicked = [article_id for article_id in shown if article_id in visit.clicked]
        for article_id in clicked:
            self._client.click(article_id, visit.user_id, slate.visit_id)
        self._note_reads(visit.user_id, clicked)
        played.impressions += len(shown)
        played.clicks += len(clicked)
        self._top1_clicks += shown[0] in visit.clicked
