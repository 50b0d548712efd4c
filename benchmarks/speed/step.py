"""The ranker's whole step, from Kafka's bytes to Kafka's bytes, and the learner's."""

import itertools
import time
from typing import Any

import numpy as np

from benchmarks.speed import load
from benchmarks.speed.turns import ROOT, Sides
from streamrec.bandit.learner import Learner
from streamrec.catalog import edits
from streamrec.catalog.placements import Placement, read_placement
from streamrec.events import Click, Recommendation
from streamrec.events.decoding import decode
from streamrec.ranking.rank import score_candidates
from streamrec.ranking.ranker import Ranker
from streamrec.readers.partition import Readers
from streamrec.service.provisioning import Layout
from streamrec.service.ranker import count, records
from streamrec.settings import Settings
from streamrec.simulator.headlines import TOPICS
from streamrec.state import messages
from streamrec.state.codec import pack, unpack
from streamrec.state.outcomes import unpack_outcomes
from tests.support import release

_SIDE = """
import gc, sys
from benchmarks.speed.step import Rig
from streamrec.cli.run import GC_THRESHOLDS
gc.set_threshold(*GC_THRESHOLDS)
rig = Rig()
if sys.argv[1]:
    rig.steer()
rig.run(50_000)
for _ in sys.stdin:
    print(1 / rig.run(5120)[0], flush=True)
"""


class Rig:
    """A ranker and a learner under the standard load, each with its own CPU clock.

    The service's clock runs as if visits came at `pace` a second, so the ranker solves the bandit
    afresh as often as it would then. Slates close after `window` seconds of that clock.
    """

    def __init__(
        self,
        articles: int = load.ARTICLES,
        readers: int = load.READERS,
        batch: int = 256,
        pace: float = 10_000,
        window: float = 1,
        **settings: Any,
    ) -> None:
        self.settings = Settings(**{"pool_size": articles, "attribution_window": window} | settings)
        self.readers, self.batch, self.pace = readers, batch, pace
        self.now = self._learned_at = time.time()
        self.ranker, self.learner = Ranker(self.settings, load.MODEL), Learner(self.settings)
        self.table = self.ranker.partitions[0] = Readers(self.settings)
        for record in load.catalog_records(self.now, articles):
            self.ranker.catalog.apply(*record)
        for _, key, value in load.reader_records(self.now, readers):
            self.table.load(key, value)
        self.visits, self.on_learned = 0, lambda records: None
        self.ranker_seconds = self.learner_seconds = 0.0
        self._numbers, self._rng = itertools.count(), np.random.default_rng(2)
        self._answers: list[Recommendation] = []
        self._outcomes: list[bytes] = []

    def steer(self) -> None:
        """Give the load's placement boosts, more variety and an experiment."""
        boosts = [{"section": "sport", "factor": 2}, {"section": "politics", "factor": 0.5}]
        boosts += [{"article_id": load.article_id(load.ARCHIVE), "factor": 5}]
        variants = [{"name": "a", "share": 0.5}, {"name": "b", "share": 0.5, "variety": 0.5}]
        placement = read_placement({"variety": 0.3, "boosts": boosts, "variants": variants})
        self.place(placement)

    def place(self, placement: Placement) -> None:
        catalog = self.ranker.catalog
        for record in edits.set_placement(catalog, "home-top", placement, self.now).records:
            catalog.apply(*record)

    def turn(self) -> None:
        """One batch of visits, with clicks on a tenth of the last batch's slates."""
        events: list[Any] = [
            Click(
                a.items[min(self._rng.geometric(0.3), load.SLOTS) - 1].article_id,
                a.user_id,
                a.visit_id,
            )
            for a in self._answers
            if self._rng.random() < 1 / load.VISITS_A_CLICK
        ]
        for number in itertools.islice(self._numbers, self.batch):
            events.append(decode("page-visit", load.visit(number, self.readers)[1]))
        self.now += self.batch / self.pace
        self.table.watermark = self.now
        value = pack([messages.Arrival(event, self.now) for event in events])

        start = time.process_time()
        arrivals = [(0, arrival) for arrival in unpack(value, messages.ARRIVALS)]
        effects = self.ranker.step(arrivals, self.now)
        written = records(self.settings, effects, Layout(1))
        count(effects)
        self.ranker_seconds += time.process_time() - start

        self.visits += self.batch
        self._answers = effects.recommendations()
        self._outcomes += [record[1] for record in written if record[0] == "outcomes"]
        if self.now - self._learned_at >= self.settings.learn_interval:
            start = time.process_time()
            outcomes = self.learner.read(
                ((unpack_outcomes(v), self.now) for v in self._outcomes), self.now
            )
            published = self.learner.step(outcomes, self.now)
            middle = time.process_time()
            for record in published:
                self.ranker.snapshot.apply(*record)
            self.on_learned(published)
            self.learner_seconds += middle - start
            self.ranker_seconds += time.process_time() - middle
            self._outcomes, self._learned_at = [], self.now

    def run(self, visits: int) -> tuple[float, float]:
        """Visits a CPU-second of the ranker, and of the learner."""
        self.visits, self.ranker_seconds, self.learner_seconds = 0, 0.0, 1e-9
        while self.visits < visits:
            self.turn()
        return self.visits / self.ranker_seconds, self.visits / self.learner_seconds

    def settled(self, visits: int = 50_000) -> tuple[float, float]:
        """The same, once the bandit has learned from as many visits."""
        self.run(visits)
        return self.run(visits)


def _vowpal_wabbit(rig: Rig) -> tuple[float, float]:
    """Visits a second of prediction alone, given the bandit's own features ready made."""
    from vowpalwabbit import Workspace

    index, texts = rig.ranker.indexer.index(rig.now), []
    ids = index.listing.ids.tolist()

    def words(values: np.ndarray) -> str:
        return " ".join(f"{place}:{value:.3g}" for place, value in enumerate(values) if value)

    for number in range(8):
        x, scores = score_candidates(
            index, rig.table.reader(load.user_id(number)), ids, False, rig.now
        )
        actions = [f"|a {name} |z {words(row)}" for name, row in zip(ids, scores.z, strict=True)]
        texts.append([f"shared |x {words(x)}", *actions])
    peer = Workspace("--cb_explore_adf -q xa --epsilon 0.02 --quiet")
    for turn, lines in enumerate(texts * 5):
        labelled = [*lines]
        labelled[1 + turn] = f"0:{-(turn % 2)}:0.5 {labelled[1 + turn]}"
        peer.learn(labelled)

    def predict(examples: list[Any]) -> int:
        for example in examples:
            np.argpartition(peer.predict(example), -load.SLOTS)
        return len(examples)

    from_text = load.rate(lambda: predict(texts))
    parsed = [peer.parse(lines) for lines in texts]
    return from_text, load.rate(lambda: predict(parsed))


def beside_release() -> dict[str, float]:
    with Sides(_SIDE) as sides:
        sides.add("release", release.unpack(release.LAST))
        sides.add("plain", ROOT)
        sides.add("steered", ROOT, "steer")
        sides.take_turns(21)
    return {
        "cost over the last release's": sides.ratio("plain", "release"),
        "cost with a full placement": sides.ratio("steered", "plain"),
    }


def measure() -> dict[str, float]:
    rig = Rig()
    ranker, learner = rig.settled()
    from_text, parsed = _vowpal_wabbit(rig)
    rig.batch, rig.pace = 16, 1000
    return {
        "ranker visits/s, batches of 256": ranker,
        "ranker visits/s, batches of 16": rig.run(20_000)[0],
        "Vowpal Wabbit visits/s, text": from_text,
        "Vowpal Wabbit visits/s, pre-parsed": parsed,
        "ratio to text": ranker / from_text,
        "ratio to pre-parsed": ranker / parsed,
        "learner visits/s": learner,
        **beside_release(),
    }


def scaling() -> dict[str, float]:
    """What a visit costs the ranker with ten times the articles or readers.

    Of the 50,000, the pool takes 5,000. The filters leave a fifth, from all over the catalog.
    """
    wide, filtered = (Rig(50_000, pool_size=5000) for _ in range(2))
    sections = sorted({topic.section for topic in TOPICS})
    filtered.place(Placement(sections=sections[: len(sections) // 5 + 1], exclude_tags=["none"]))
    pairs = {
        "10,000 articles over 1,000": (Rig(10_000), standard := Rig()),
        "1,000,000 readers over 100,000": (Rig(readers=10**6), standard),
        "50,000 articles over 5,000": (wide, usual := Rig(5000)),
        "the same, with filters": (filtered, usual),
    }
    for rig in {rig for pair in pairs.values() for rig in pair}:
        rig.run(30_000)
    return {  # in turns, so that a shared machine is fair to both
        name: np.median([base.run(5120)[0] / rig.run(5120)[0] for _ in range(7)])
        for name, (rig, base) in pairs.items()
    }
