"""What is served, beside a plain float64 transcription, over random pools, readers and filters."""

import random
from collections import defaultdict

import numpy as np
import pytest

from streamrec.bandit.features import NAMES
from streamrec.bandit.network import AVERAGE, HIDDEN
from streamrec.events import Click, Visit, Widget
from streamrec.ranking.rank import rank
from streamrec.readers.changes import apply
from tests.support.desk import MODEL, Desk, ids
from tests.support.reference import Reference, passes

LABELS = {
    "sections": ["sport", "sport/golf", "sport/*", "arts", "world"],
    "tags": ["a", "b", "c"],
    "authors": ["ana", "bo", "cy"],
    "languages": ["de", "de-at", "en"],
}


class Site(Desk):
    """Random articles, after enough traffic that every part of the model has learned something."""

    def __init__(self, seed, articles, turns, **settings):
        super().__init__(variety=0, max_showings=0, **settings)
        self.rng, self.shown = random.Random(seed), defaultdict(lambda: defaultdict(list))
        rng, noise = self.rng, np.random.default_rng(seed)
        topics = noise.normal(size=(6, MODEL.dim))
        self.names = [f"a{number}" for number in range(articles)]
        for name in self.names:
            self.publish(
                name,
                vector=rng.choice(topics) + noise.normal(size=MODEL.dim),
                section=rng.choice([None, "sport", "sport/golf", "sports", "arts", "world"]),
                tags=rng.sample(LABELS["tags"], rng.randrange(3)),
                author=rng.choice([None, "Ana", "BO", ["Ana", "Cy"]]),
                language=rng.choice([None, "de", "de-at", "dek", "en"]),
                entitlement=rng.choice([None] * 5 + ["premium"]),
                repeatable=rng.random() < 0.1,
                published_at=self.now - rng.uniform(0, 80_000),
            )
        for _ in range(turns):
            self.now += rng.choice([5, 20, 200, 1900])
            readers = rng.sample(range(20), 10)
            visits = [self.visit_of(f"u{n}", count=3) for n in readers]
            clicks = [Click(self.often_read(), f"u{rng.randrange(20)}") for _ in range(4)]
            for answer in self.send(*visits):
                for name in ids(answer):
                    self.shown[answer.user_id][name].append(int(self.now))
                if ids(answer) and rng.random() < 0.4:
                    clicks.append(Click(rng.choice(ids(answer)), answer.user_id, answer.visit_id))
            self.send(*clicks)
        self.now += 1900
        self.names.append("new")
        self.publish("new")
        self.send(*(Click(self.often_read(), f"u{number}") for number in range(8)))

    def often_read(self):
        return self.names[int(len(self.names) * self.rng.random() ** 3)]

    def visit_of(self, user_id, **fields):
        page = self.often_read() if self.rng.random() < 0.5 else None
        context = {"device": self.rng.choice("xy"), "region": self.rng.choice("ns")}
        return Visit(f"v{next(self.numbers)}", user_id, article_id=page, context=context, **fields)

    def filters(self):
        names = [prefix + name for name in LABELS for prefix in ("", "exclude_")]
        return {
            name: self.rng.sample(LABELS[name.removeprefix("exclude_")], self.rng.randint(1, 2))
            for name in names
            if self.rng.random() < 0.1
        }

    def ranked(self, visit):
        """The answers to a preview, their traces, and the reference for its reader."""
        visit.learn, traces, indexer = False, [], self.ranker.indexer
        reader, index = self.readers.reader(visit.user_id).copy(), indexer.index(self.now)
        apply(reader, visit, self.now, self.settings.reader_cap)
        rank(index, reader, index.plans.request(visit, self.now), self.now, traces)
        shown, on_article = self.shown[visit.user_id], bool(visit.article_id)
        reference = Reference(indexer, reader, shown, on_article, self.now)
        return self.send(visit), traces, reference


@pytest.mark.parametrize(("seed", "bandit"), [(1, "hybrid"), (2, "hybrid"), (3, "disjoint")])
def test_every_served_score_and_slate_is_the_plain_one(seed, bandit):
    """The pool is no longer than a shortlist, so nothing but rounding may differ."""
    site, checked = Site(seed, 31, 25, bandit=bandit), 0
    rng, in_use = site.rng, set()
    for turn in range(12):
        boost = {"language": "de", "factor": rng.choice([0.5, 3])}
        site.place("p", alpha=(alpha := rng.choice([0, 0.3, 2])), boosts=[boost], **site.filters())
        modes = [rng.choice(["personal"] * 3 + ["related", "most-read", "latest"]) for _ in "ab"]
        widgets = [Widget(mode=mode, count=6, **site.filters()) for mode in modes]
        widgets[0].placement, widgets[1].exclude = "p", rng.sample(site.names, 3)
        visit = site.visit_of(f"u{2 * turn}", widgets=widgets, **site.filters())
        visit.entitlements = rng.choice([None, ["premium"]])
        visit.candidates = None if turn % 4 else rng.sample(site.names, 8)
        answers, traces, reference = site.ranked(visit)
        reference.candidates = visit.candidates or []
        taken = [visit.article_id]
        for widget, answer, trace in zip(widgets, answers, traces, strict=True):
            placement = site.ranker.catalog.placements.get(widget.placement or "")
            eligible = {
                name: article
                for name, article in ((name, reference.article(name)) for name in site.names)
                if all(passes(article, each) for each in (visit, widget, placement) if each)
                and name not in (*taken, *(widget.exclude or ()))
                and name in (visit.candidates or site.names)
                and (visit.entitlements or not article.entitlement)
                and (article.repeatable or name not in reference.history)
            }
            level = reference.level(trace.index.listing.ids[trace.listed[:10]]) if eligible else 0
            scores = {}
            for name, article in eligible.items():
                score = reference.score(name, answer.policy, alpha if placement else 0.3, level)
                boosted = placement and article.language in ("de", "de-at")
                scores[name] = score * boost["factor"] ** np.sign(score) if boosted else score
                in_use |= {key for key, value in reference.features(name).items() if value}
            served = pytest.approx([item.score for item in answer.items], rel=2e-4, abs=2e-7)
            assert [scores[name] for name in ids(answer)] == served
            assert sorted(scores.values(), reverse=True)[:6] == served
            taken += ids(answer)
            checked += len(answer.items)
    assert checked > 50
    assert set(reference.features("a0")) - in_use <= {"slot", "network", "linucb", "read_before"}


def share_of_top_ten_listed(site, readers):
    held = []
    for number in range(readers):
        _, [trace], _ = site.ranked(site.visit_of(f"u{number}"))
        eligible = np.flatnonzero(trace.tiers)
        best = eligible[np.argsort(-trace.score(eligible).scores)[:10]]
        held += list(np.isin(best, trace.listed))
        assert len(trace.listed) == 40
    return np.mean(held)


def test_the_shortlist_goes_by_what_the_network_makes_of_the_likely_articles():
    """Most of a real pool has no chance, and the network may treat that part quite otherwise."""
    site = Site(8, 1000, 10)
    constant, fresh, similarity = map(NAMES.index, ("constant", "fresh_24h", "similarity"))
    weights = site.ranker.snapshot.network[AVERAGE]
    weights[:] = 0
    weights[similarity, HIDDEN] = 2
    # A unit that sinks all but the newest third, and the more the closer they are to the reader.
    weights[[constant, fresh, similarity, -1], 0] = 32, -40, 3, -4
    site.now += 1
    assert share_of_top_ten_listed(site, 20) >= 0.95


@pytest.mark.slow
def test_the_shortlist_holds_nearly_all_of_the_exhaustive_top_ten():
    """On the first and last of these sites, clicks teach that closeness to a read is bad."""
    held = [share_of_top_ten_listed(Site(seed, 1500, 150), 20) for seed in (4, 5, 6, 7)]
    assert np.mean(held) >= 0.95 and min(held) >= 0.85
