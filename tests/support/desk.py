"""A ranker and a learner with no Kafka, and a dict for each compacted topic."""

import itertools

import numpy as np

from streamrec.bandit.learner import Learner
from streamrec.bandit.snapshot import Snapshot
from streamrec.catalog import edits
from streamrec.catalog.catalog import (
    Pin,
    pin_record,
    revision_record,
    text_hash,
    vector_record,
)
from streamrec.catalog.placements import read_placement
from streamrec.catalog.revisions import Revision
from streamrec.events import Article, Click, Visit
from streamrec.nrms.model import load_model
from streamrec.ranking.deadlines import mark_stale
from streamrec.ranking.ranker import Ranker
from streamrec.readers.partition import Readers
from streamrec.settings import Settings
from streamrec.state.codec import pack_list
from streamrec.state.messages import Arrival, Progress
from streamrec.state.outcomes import unpack_outcomes

START = 1_800_000_000.0
MODEL = load_model(None)


def compact(topic, records):
    for key, value in records:
        topic.pop(key, None)
        if value is not None:
            topic[key] = value


class Desk:
    def __init__(self, articles=0, **settings):
        self.settings, self.now = Settings(**{"explore": 0, **settings}), START
        self.topics = {"catalog": {}, "reader-state": {}, "bandit-state": {}}
        self.outcomes, self.numbers = [], itertools.count()
        self.restore()
        for number in range(articles):
            self.publish(f"a{number}")

    def restore(self):
        self.ranker, stored = Ranker(self.settings, MODEL), Snapshot()
        self.readers = self.ranker.partitions[0] = Readers(self.settings)
        for topic, sink in [
            ("catalog", self.ranker.catalog.apply),
            ("reader-state", self.readers.load),
            ("bandit-state", self.ranker.snapshot.apply),
            ("bandit-state", stored.apply),
        ]:
            for record in self.topics[topic].items():
                sink(*record)
        self.learner = Learner(self.settings, stored)

    @property
    def shared(self):
        return self.learner.shared

    def write(self, *records):
        compact(self.topics["catalog"], records)
        for record in records:
            self.ranker.catalog.apply(*record)

    def publish(self, article_id, title=None, vector=None, **fields):
        article, number = Article(article_id, title or article_id, **fields), next(self.numbers)
        revision = Revision(article, self.now, number, 0, self.settings.article_life)
        if vector is None:
            vector = np.random.default_rng(number).normal(size=MODEL.dim)
        unit = vector / np.linalg.norm(vector)
        self.write(
            revision_record(revision), vector_record(article_id, MODEL.id, text_hash(article), unit)
        )

    def pin(self, article_id, slot, seconds=60, placement=None):
        self.write(pin_record(Pin(article_id, slot, placement, self.now, self.now + seconds)))

    def place(self, name, **fields):
        placement = read_placement(fields, name)
        self.write(*edits.set_placement(self.ranker.catalog, name, placement, self.now).records)

    def send(self, *events, arrival=None, pause=0):
        """`pause` is how long the commit is held up."""
        arrivals = [(0, Arrival(event, arrival or self.now)) for event in events]
        self.effects = effects = self.ranker.step(arrivals, self.now)
        mark_stale(effects, self.ranker.partitions, self.now + pause)
        compact(self.topics["reader-state"], effects.state.get(0, {}).items())
        outcomes = unpack_outcomes(pack_list(effects.outcomes))
        self.outcomes += outcomes
        records = self.learner.step(outcomes, self.now)
        compact(self.topics["bandit-state"], records)
        for record in records:
            self.ranker.snapshot.apply(*record)
        for message in effects.messages:
            self.send(message.event, arrival=message.time)
        return effects.recommendations()

    def visit(self, user_id=None, **fields):
        [answer] = self.send(Visit(f"v{next(self.numbers)}", user_id, **fields))
        return answer

    def slate(self, user_id=None, **fields):
        return ids(self.visit(user_id, **fields))

    def click(self, answer, slot=1):
        self.send(Click(answer.items[slot - 1].article_id, answer.user_id, answer.visit_id))

    def wait(self, seconds):
        """Time passes, and intake keeps up."""
        self.now += seconds
        self.send(Progress({"all": self.now}, 1))

    def history(self, user_id):
        return self.readers.reader(user_id).reads()


def ids(answer):
    return [item.article_id for item in answer.items]
