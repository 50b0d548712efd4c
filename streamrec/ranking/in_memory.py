"""The ranker and the learner joined directly, for evaluation, simulation and warming up."""

import itertools
from collections.abc import Iterable

import numpy as np

from streamrec.arrays import Array
from streamrec.bandit.learner import Learner
from streamrec.catalog.catalog import revision_record, text_hash, vector_record
from streamrec.catalog.revisions import Revision
from streamrec.events import Article, Recommendation
from streamrec.nrms.model import Model
from streamrec.ranking.ranker import Ranker
from streamrec.readers.partition import Readers
from streamrec.settings import Settings
from streamrec.state.codec import pack_list
from streamrec.state.messages import Arrival, Message, Progress
from streamrec.state.outcomes import Outcome, unpack_outcomes


class InMemoryService:
    """The service's own steps with no Kafka between them. The caller says when each one runs."""

    def __init__(self, settings: Settings, model: Model) -> None:
        self.settings, self.model = settings, model
        self.ranker, self.learner = Ranker(settings, model), Learner(settings)
        self.readers = self.ranker.partitions[0] = Readers(settings)
        self._offsets = itertools.count()
        self._outcomes: list[bytes] = []

    def publish(self, article: Article, vector: Array | None, now: float) -> None:
        """With no vector, the article is ranked without its text."""
        revision = Revision(article, now, next(self._offsets), 0, self.settings.article_life)
        self.ranker.catalog.apply(*revision_record(revision))
        if article.status == "published":
            model, values = ("none", np.zeros(0)) if vector is None else (self.model.id, vector)
            record = vector_record(article.article_id, model, text_hash(article), values)
            self.ranker.catalog.apply(*record)

    def send(self, events: Iterable[Message], now: float) -> list[Recommendation]:
        """Events arrive and are handled now. A reader's second visit is answered after others'."""
        return self.receive([Arrival(event, now) for event in events], now)

    def receive(self, arrivals: list[Arrival], now: float) -> list[Recommendation]:
        """The same, for events that have their own times of arrival."""
        progress = Arrival(Progress({"all": now}, 1), now)
        effects = self.ranker.step([(0, arrival) for arrival in (*arrivals, progress)], now)
        self._outcomes += effects.outcomes
        if effects.messages:
            self.receive(effects.messages, now)
        return effects.recommendations()

    def take_outcomes(self) -> list[Outcome]:
        """The outcomes since the last call."""
        packed, self._outcomes = self._outcomes, []
        return unpack_outcomes(pack_list(packed))

    def learn(self, now: float, outcomes: list[Outcome] | None = None) -> None:
        """Learn from these outcomes, or from all that are waiting, and let the ranker know."""
        for record in self.learner.step(
            self.take_outcomes() if outcomes is None else outcomes, now
        ):
            self.ranker.snapshot.apply(*record)
