"""Headline tests, from an article's event to the figures that editors see."""

import json
import random
from collections import Counter

import numpy as np
import pytest

from benchmarks.quality import headlines as benchmark
from streamrec.bandit import trials as trials_module
from streamrec.bandit.trials import Trials
from streamrec.catalog import headline_edits
from streamrec.catalog.catalog import arm_vectors_record
from streamrec.evaluation.headline_results import describe
from streamrec.events import Click, Headline, Impression, Visit, Widget
from streamrec.events.decoding import BadEvent, Notes, decode, decode_strictly
from streamrec.ranking.headlines import HeadlineTests
from streamrec.state.messages import Erase
from tests.support.api import memory_api
from tests.support.desk import MODEL, Desk, ids

B, C = Headline("b", "Second"), Headline("c", image_url="https://news.example/c.jpg")


class Testing(Desk):
    """One story, `t`, with a test."""

    __test__ = False

    def __init__(self, headlines=(B,), articles=0, **settings):
        super().__init__(articles, **settings)
        self.publish("t", "First", headlines=list(headlines))
        self.wait(1)

    def arms(self, users, **fields):
        visits = [Visit(f"v{next(self.numbers)}", user, **fields) for user in users]
        self.answers = self.send(*visits)
        return [i.headline for a in self.answers for i in a.items if i.article_id == "t"]

    def crowd(self, size=60, **fields):
        return self.arms([f"u{next(self.numbers)}" for _ in range(size)], **fields)

    def edit(self, change, *arguments):
        catalog = self.ranker.catalog
        self.write(
            *change(catalog, catalog.entries["t"].state.article, *arguments, self.now).records
        )

    def result(self):
        return describe(self.ranker.catalog, self.ranker.snapshot.trials, "t", self.now, False)

    def counts(self):
        return {each.id: (each.impressions, each.clicks) for each in self.result().headlines}


def test_every_mode_picks_a_headline_with_the_chance_that_it_logs_and_other_stories_have_none():
    desk = Testing([B, C], articles=2)
    for mode in ("personal", "related", "most-read", "latest", "given"):
        seen = Counter(desk.crowd(150, mode=mode, candidates=["a0", "t"], article_id="a1"))
        assert seen.keys() == {"original", "b", "c"} and min(seen.values()) > 25
    items = {i.headline: i for answer in desk.answers for i in answer.items}
    assert items[None].article_id == "a0" and items[None].headline_propensity is None
    assert items["b"].headline_propensity == pytest.approx(1 / 3, abs=0.06)
    assert (items["original"].headline_title, items["b"].headline_title) == (None, "Second")
    assert (items["c"].headline_title, items["c"].headline_image_url) == ("First", C.image_url)


def test_a_reader_keeps_their_first_headline_while_the_shares_move_and_through_a_restore():
    desk, users = Testing(), [f"r{n}" for n in range(30)]
    first = desk.arms(users)
    for _ in range(8):
        chosen = zip(desk.crowd(), desk.answers, strict=True)
        desk.send(*(Click("t", a.user_id, a.visit_id) for arm, a in chosen if arm == "b"))
    assert Counter(desk.crowd())["b"] > 55
    desk.restore()
    assert desk.arms(users) == first and set(first) == {"original", "b"}
    loser = users[first.index("original")]
    desk.visit("account", previous_user_id=loser, candidates=[])
    assert desk.arms(["account"]) == ["original"]
    desk.send(Erase("account"))
    assert not desk.readers.reader("account").headlines


def test_outcomes_count_once_in_any_order_and_only_what_was_seen():
    desk = Testing()
    early = Click("t", "ann", "v")
    desk.send(early, early)
    [answer] = desk.send(Visit("v", "ann", reports_impressions=True))
    desk.send(
        Visit("v", "ann"), early, Impression("v", ["t"], "ann"), Impression("v", ["t"], "ann")
    )
    desk.visit("bob", reports_impressions=True)
    desk.click(desk.visit("cy", learn=False))
    desk.restore()
    assert desk.counts() == {"original": (0, 0), "b": (0, 0)} | {answer.items[0].headline: (1, 1)}


def test_it_stays_one_story_and_a_correction_starts_only_that_arm_again():
    desk = Testing([B, C])
    desk.crowd()
    before = desk.counts()
    desk.publish("t", "First", tags=["kept"])
    assert desk.counts() == before and desk.slate(mode="most-read") == ["t"]
    before = desk.counts()
    desk.publish("t", "First", headlines=[Headline("b", "Second, corrected"), C])
    desk.wait(1)
    assert desk.counts() == before | {"b": (0, 0)}
    assert [each.title for each in desk.result().past] == ["Second"]
    desk.publish("t", "First", headlines=[])
    assert set(desk.crowd()) == {None} and desk.result().status == "ended"


def test_an_editors_withdrawal_holds_at_once_and_through_the_cmss_next_saves():
    desk, users = Testing([B, C]), [f"r{n}" for n in range(40)]
    first = desk.arms(users)
    desk.edit(headline_edits.withdraw, "b")
    after = desk.arms(users)
    assert "b" not in after and all(a in ("b", b) for a, b in zip(first, after, strict=True))
    desk.publish("t", "First", headlines=[B, C, Headline("d", "Fourth")])
    assert set(desk.crowd()) == {"original", "c", "d"}
    desk.edit(headline_edits.set_headlines, [Headline("e", "Fifth")], None)
    desk.publish("t", "First", headlines=[B, C, Headline("d", "Fourth")])
    assert set(desk.crowd()) == {"original", "e"}
    desk.edit(headline_edits.fix_winner, "e")
    assert set(desk.arms(users)) == {"e"} and desk.result().winner == "e"
    desk.edit(headline_edits.fix_winner, None)
    desk.edit(headline_edits.withdraw, "original")
    desk.restore()
    assert set(desk.crowd()) == {"e"}


def test_neither_a_better_place_nor_a_better_hour_favours_an_arm():
    """`b` comes once the story's click rate has fallen from 40% to 8%, and is as good."""
    desk, rng = Testing([C], attribution_window=3600), random.Random(1)
    late = []
    for turn in range(30):
        if turn == 8:
            desk.publish("t", "First", headlines=[C, B])
        desk.wait(60)
        desk.crowd(100, placement="top" if turn < 8 else "foot")
        due, late = late, [a for a in desk.answers if rng.random() < (0.4 if turn < 8 else 0.08)]
        desk.send(*(Click("t", a.user_id, a.visit_id) for a in due))
    original, _, b = desk.result().headlines
    assert original.clicks / original.impressions > 1.5 * b.clicks / b.impressions
    assert abs(b.lift) < 0.3 and desk.result().winner is None


@pytest.mark.parametrize(("reward", "winner"), [("clicks", "b"), ("attention", "original")])
def test_with_reading_time_a_headline_that_is_clicked_and_left_loses(reward, winner):
    desk, rng = Testing(reward=reward), random.Random(0)
    for _ in range(25):
        chosen = zip(desk.crowd(100), desk.answers, strict=True)
        clicked = [(arm, a) for arm, a in chosen if rng.random() < (0.6 if arm == "b" else 0.3)]
        for ms in ({"b": None, "original": None}, {"b": 1000, "original": 60_000}):
            desk.send(*(Click("t", a.user_id, a.visit_id, dwell_ms=ms[arm]) for arm, a in clicked))
    assert max(desk.result().headlines, key=lambda each: each.chance_best).id == winner
    assert Counter(desk.crowd())[winner] > 55


def test_what_won_earlier_tests_starts_ahead_also_after_a_restore():
    desk, rng = Desk(), np.random.default_rng(0)
    style = rng.normal(size=MODEL.dim)

    def start(name):
        desk.publish(name, headlines=[B])
        vectors = rng.normal(size=(2, MODEL.dim)) + np.outer([0, 1], style)
        desk.write(arm_vectors_record(desk.ranker.catalog.entries[name], MODEL.id, vectors))
        desk.wait(1)
        return desk.send(*(Visit(f"{name}-{n}", candidates=[name]) for n in range(60)))

    for name in "pqrstuvw":
        won = [a for a in start(name) if a.items[0].headline == "b"]
        desk.send(*(Click(name, None, answer.visit_id) for answer in won))
    desk.restore()
    assert sum(answer.items[0].headline == "b" for answer in start("new")) > 50


def test_given_keeps_the_editors_order_and_drops_only_what_must_not_be_served():
    desk = Testing(articles=14)
    desk.publish("locked", entitlement="premium")
    desk.publish("gone", status="retracted")
    desk.publish("later", published_at=desk.now + 60)
    desk.publish("theirs", sites={"other": None})
    desk.send(Click("a3", "ann"))
    desk.pin("a0", 1)
    order = ["a3", "t", "locked", *(f"a{n}" for n in range(13, 3, -1))]
    asked = ["gone", *order, "later", "theirs", "unknown", "t"]
    assert desk.slate("ann", mode="given", candidates=asked) == order
    assert desk.slate("ann", mode="given", candidates=asked, count=2) == order[:2]
    page = [Widget(count=20), Widget(mode="given", candidates=["t", "a1"])]
    assert ids(desk.send(Visit("page", "bob", widgets=page))[1]) == ["t", "a1"]
    assert desk.slate(mode="given") == []
    assert sum(shown for shown, _ in desk.counts().values()) == 4
    assert desk.shared.policies.keys() == {"linucb"}  # the ranking learns nothing from them


@pytest.mark.parametrize(
    ("headlines", "cause"),
    [
        ([{"id": "b", "title": "x"}, {"id": "b", "title": "y"}], "'b' is used twice"),
        ([{"id": n, "title": "x"} for n in range(8)], "the limit is 7"),
        ([{"id": "b", "title": " "}], "entry 1: title: is empty"),
        ([{"id": "b"}], "title: is empty"),
        ([{"id": "b", "image_url": "javascript:alert(1)"}], "image_url: must begin with http"),
        ([{"id": "original", "title": "x"}], "is the article's own"),
        ([{"title": "x"}], "id: is required"),
        (["x"], "an object with an id"),
    ],
)
def test_bad_headlines_are_explained_and_the_story_is_still_published(headlines, cause):
    sent, notes = json.dumps({"article_id": 1, "title": "T", "headlines": headlines}), Notes()
    assert decode("article-published", sent.encode(), notes=notes).headlines is None
    assert cause in notes.ignored[0].message
    with pytest.raises(BadEvent, match=cause):
        decode_strictly("article-published", sent.encode())


def test_over_http_the_card_is_the_chosen_arms_and_editors_run_the_test():
    origin, path = "https://news.example", "/v1/stories/a%2F1/headlines"
    with memory_api(api_key="key", editor_key="desk", allow_origin=[origin]) as api:
        api.publish("a/1", "First", image_url="https://news.example/1.jpg")

        def edit(body, method="PUT", end=""):
            return api(path + end, body, method=method, key="desk")

        def cards():
            visit = {"mode": "given", "candidates": ["a/1"], "reports_impressions": True}
            answers = (api("/v1/slates", visit | {"visit_id": n}, key="key") for n in range(40))
            items = (answer.json["slates"][0]["items"][0] for answer in answers)
            return {(item.get("headline"), item["title"], item["image_url"][-5:]) for item in items}

        assert cards() == {(None, "First", "1.jpg")}
        listed = [{"id": "b", "title": "<b>Second</b>"}, {"id": "c", "imageUrl": C.image_url}]
        made = edit({"headlines": listed}).json
        assert [each["chance_best"] for each in made["headlines"]] == [1 / 3] * 3
        arms = (
            ("original", "First", "1.jpg"),
            ("b", "<b>Second</b>", "1.jpg"),
            ("c", "First", "c.jpg"),
        )
        assert cards() == set(arms)
        assert edit(None, "DELETE", "/b").status == 200 and cards() == {arms[0], arms[2]}
        assert edit({"winner": "c"}, end=f"?if_version={made['version']}").status == 409
        assert edit({"winner": "b"}).status == edit(None, "DELETE", "/z").status == 409
        assert edit({"winner": "c"}).json["winner"] == "c" and cards() == {arms[2]}
        assert edit({}).status == edit({"headlines": listed * 2}).status == 400
        assert api(path, {"headlines": []}, method="PUT", key="key").status == 403
        assert api("/v1/stories/none/headlines", key="desk").status == 404
        [listed] = api("/v1/headline-tests", key="desk").json["tests"]
        assert listed["status"] == "fixed"

        api.records.clear()
        edit({"winner": None})
        for mode in ("given", "given", "given", "given", "personal"):
            api("/v1/slates", {"widgets": [{"mode": mode, "candidates": ["a/1"]}]}, Origin=origin)
        logged = [arrival.event for arrival in api.arrivals()]
        assert [each.slates[0].named_by_page for each in logged] == [False] * 4 + [True]
        assert [each.slates[0].capped for each in logged[:4]] == [[], [], [], ["a/1"]]


def simulate(rates, tests, showings):
    rng, played = np.random.default_rng(0), []
    for number in range(tests):
        true = rates(rng)
        test = benchmark.Test(str(number), 0, ["x"] * len(true), true)
        played.append(benchmark.play(Trials(), test, np.zeros((len(test.rates), 2)), showings, rng))
    return benchmark.Played(*np.array(played, float).T)


@pytest.mark.slow
def test_identical_arms_seldom_give_a_winner_and_a_far_better_one_does():
    assert simulate(lambda _: np.full(2, 0.02), 60, 20_000).declared.mean() <= 0.05
    assert simulate(lambda _: np.array([0.02, 0.05]), 10, 60_000).declared.mean() >= 0.7


@pytest.mark.slow
def test_the_gain_that_editors_see_is_right_on_average_and_within_its_margin():
    played = simulate(lambda rng: 0.02 * rng.lognormal(0, 0.28, 4), 100, 5000)
    errors = played.gain - played.true_gain
    assert played.true_gain.mean() > 10 and abs(errors.mean()) < 3 * errors.std() / 10
    assert np.mean(abs(errors) <= played.margin) >= 0.88


def test_old_tests_and_old_arms_are_forgotten_with_their_records(monkeypatch):
    monkeypatch.setattr(trials_module, "MOST_TRIALS", 2)
    desk = Testing()
    for number in range(30):
        desk.publish("t", "First", headlines=[Headline("b", f"Try {number}")])
        desk.wait(1)
        desk.click(desk.visit())
    assert len(desk.result().past) == 22
    desk.publish("t", status="retracted")
    for name in "xy":
        desk.publish(name, headlines=[B])
        desk.wait(1)
    desk.restore()
    assert (
        desk.ranker.snapshot.trials.trials.keys() == desk.learner.trials.tallies.keys() == {*"xy"}
    )


def test_tests_that_are_updated_in_place_have_the_shares_of_ones_built_afresh():
    desk = Desk(2)
    desk.publish("t", "Own", headlines=[Headline("b", "Other")])
    for number in range(60):
        desk.now += 2
        answer = desk.visit(f"u{number}", mode="given", candidates=["t"])
        if answer.items[0].headline == "b":
            desk.click(answer)
    index = desk.ranker.indexer.index(desk.now + 2)
    afresh = HeadlineTests(index.listing, desk.ranker.snapshot.trials)
    assert index.tests._offers.tobytes() == afresh._offers.tobytes()
    assert len(set(desk.ranker.snapshot.trials.shares("t").values())) == 2
