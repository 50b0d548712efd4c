"""What a visit can ask for: modes, widgets, filters and entitlements."""

import json
from datetime import UTC

import numpy as np
import pytest

from streamrec.evaluation.lift import Tally
from streamrec.evaluation.lift_summary import summarise
from streamrec.events import MODES, Click, Impression, Visit, Widget
from streamrec.events.decoding import decode
from streamrec.ranking.request import in_holdout
from tests.support.desk import MODEL, Desk, ids


def two_stories(**settings):
    """Four articles on a war, and four on tennis."""
    desk, axes = Desk(**settings), np.eye(MODEL.dim)
    for story, name in enumerate(("war", "tennis")):
        for n in range(4):
            desk.publish(f"{name}{n}", vector=axes[story] + 0.8 * axes[2 + 4 * story + n])
    return desk


def stories(slate):
    return {article_id[:-1] for article_id in slate}


def test_latest_is_by_publication_whatever_is_read_and_never_explores():
    desk = Desk(explore=1)
    for name, age in (("b", 20), ("c", 86_000), ("a", 19), ("embargoed", -60)):
        desk.publish(name, published_at=desk.now - age)
    desk.send(*(Click("c", f"u{n}") for n in range(20)))
    answer = desk.visit("new", mode="latest")
    assert (ids(answer), answer.mode, answer.policy) == (["a", "b", "c"], "latest", "latest")
    assert {(item.reason, item.propensity) for item in answer.items} == {("ranked", 1)}


def test_most_read_is_by_recent_reads_less_the_readers_own():
    desk = Desk(4)
    desk.send(*(Click("a0", f"u{n}") for n in range(30)))
    desk.now += 2 * 3600
    desk.send(*(Click(name, f"u{n}") for name, k in (("a1", 9), ("a2", 5)) for n in range(k)))
    assert desk.slate(mode="most-read") == ["a1", "a2", "a0", "a3"]
    assert desk.slate("u7", mode="most-read") == ["a2", "a3"]


def test_an_anonymous_visit_follows_its_page():
    desk = two_stories()
    assert stories(desk.slate(article_id="war0", count=3)) == {"war"}
    assert stories(desk.slate(article_id="tennis0", count=3)) == {"tennis"}


def test_related_stays_on_the_pages_story_for_any_reader_after_much_learning():
    desk = two_stories()
    for turn in range(30):  # everybody goes from this tennis story to the war
        readers = [f"u{turn}-{n}" for n in range(20)]
        desk.send(*(Visit("v", reader, article_id="tennis0") for reader in readers))
        desk.send(*(Click(f"war{n % 2}", reader, "v") for n, reader in enumerate(readers)))
    desk.send(Click("war2", "hawk"), Click("war3", "hawk"))
    assert "war" in stories(desk.slate("hawk", article_id="tennis0", count=3))
    for reader in ("hawk", None):
        slate = desk.slate(reader, article_id="tennis0", mode="related", count=3)
        assert stories(slate) == {"tennis"}


def test_related_with_no_page_is_personal_and_says_so():
    assert Desk(2).visit("u", mode="related").mode == "personal"


def test_an_anonymous_history_is_used_and_never_stored_and_a_known_readers_is_ignored():
    desk = two_stories()
    desk.send(Click("war0", "u"))
    assert stories(desk.slate("u", history=["tennis0", "tennis1"], count=2)) == {"war"}
    assert set(desk.slate(history=["tennis0", "tennis1"], count=2)) == {"tennis2", "tennis3"}
    desk.slate(history=["kept-in-the-browser"], article_id="war1")
    stored = [value for topic in desk.topics.values() for value in topic.items()]
    assert "kept-in-the-browser" not in repr((stored, desk.outcomes))
    assert desk.history("u") == ["war0"]


@pytest.mark.parametrize("learn_from", ["recommendations", "impressions"])
def test_a_preview_follows_its_page_and_counts_as_neither_shown_nor_read(learn_from):
    desk = two_stories(learn_from=learn_from)
    answer = desk.visit("u", article_id="tennis0", count=3, learn=False, previous_user_id="d")
    desk.send(Impression(answer.visit_id, ids(answer), "u"))
    assert stories(ids(answer)) == {"tennis"}
    assert (desk.shared.impressions, desk.shared.reads, desk.history("u")) == (0, 0, [])
    assert not desk.readers.reader("u").shown and not desk.readers.reader("d").joined_to
    desk.click(answer)  # from a newsletter, say: a real read, but of no slate that teaches
    assert (desk.shared.clicks, desk.history("u")) == (0, ids(answer)[:1])


@pytest.mark.parametrize("mode", MODES[:4])  # the others serve only what is named or followed
def test_a_live_blog_comes_again_after_it_is_read_but_not_on_its_own_page(mode):
    desk = Desk(2)
    desk.publish("live", repeatable=True)
    desk.send(Click("live", "u"), Click("a0", "u"))
    assert desk.slate("u", mode=mode, article_id="a1") == ["live"]
    assert desk.slate("u", mode=mode, article_id="live") == []


def test_widgets_choose_in_order_under_the_visits_filters_and_their_own():
    desk = Desk()
    for n in range(8):
        desk.now += 1
        desk.publish(f"a{n}", section="sport" if n % 2 else "news", tags=["ad"] * (n == 6))
    widgets = [
        Widget("top", count=2),
        Widget(sections=["sport"], exclude=["a1"]),
        Widget(candidates=["a7", "a6", "a0"], mode="most-read"),
        Widget(candidates=[]),
        Widget(),
    ]
    visit = Visit("v", "u", "page", mode="latest", exclude_tags=["ad"], widgets=widgets)
    answers = desk.send(visit, visit)
    assert [(a.visit_id, a.placement, a.mode, ids(a)) for a in answers] == [
        ("v:0", "top", "latest", ["a7", "a5"]),
        ("v:1", "page", "latest", ["a3"]),
        ("v:2", "page", "most-read", ["a0"]),
        ("v:3", "page", "latest", []),
        ("v:4", "page", "latest", ["a4", "a2", "a1"]),
    ]
    desk.send(Click("a3", "u", "v:1"), Click("a0", "u", "v:1"))
    assert (desk.shared.impressions, desk.shared.clicks) == (7, 1)


def test_no_story_is_in_two_widgets_even_as_a_copy_a_pin_or_a_random_slot():
    desk = Desk(300, explore=0.3)
    for name in ("one", "copy"):
        desk.publish(name, "Ferry strike ends after talks through the night")
    desk.pin("copy", 2)
    for reader in "uvw":
        slates = list(map(ids, desk.send(Visit("v", reader, widgets=[Widget(count=15)] * 20))))
        served = [article_id for slate in slates for article_id in slate]
        assert slates[0][1] == "copy" and "one" not in served
        assert len(served) == len(set(served)) == 300


@pytest.mark.parametrize(
    "filters, expected",
    [
        ({"sections": ["sport"]}, "a"),
        ({"sections": ["Sport/*"]}, "abc"),
        ({"sections": ["sport/golf/*", "sports"]}, "bcd"),
        ({"tags": ["X", "y"]}, "abd"),
        ({"tags": ["x"], "exclude_tags": ["y"], "sections": ["sport/*"]}, "a"),
        ({"tags": ["unknown"]}, ""),
        ({"tags": []}, "abcde"),
    ],
)
def test_tags_and_sub_sections_filter_a_visit_and_a_widget(filters, expected):
    desk = Desk()
    desk.publish("a", section="sport", tags=["x"])
    desk.publish("b", section="sport/golf", tags=["x", "y"])
    desk.publish("c", section="sport/golf/open")
    desk.publish("d", section="sports", tags=["y"])
    desk.publish("e")
    for name, fields in (("v", filters), ("w", {"widgets": [filters]})):
        visit = decode("page-visit", json.dumps({"visit_id": name, **fields}).encode(), UTC)
        assert sorted(ids(*desk.send(visit))) == list(expected)


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize(
    "settings, fields",
    [
        ({}, {}),
        ({"explore": 1}, {}),
        ({"holdout": 1, "holdout_policy": "popular"}, {}),
        ({"holdout": 1, "holdout_policy": "most-read"}, {}),
        ({"bandit": "disjoint"}, {}),
        ({"pool_size": 1}, {"candidates": ["locked", "a0"]}),
        ({}, {"widgets": [Widget(candidates=["locked"]), Widget()]}),
        ({}, {"learn": False}),
        *(({}, {"mode": mode, "article_id": "a1"}) for mode in MODES[:4]),
    ],
)
def test_a_locked_article_is_served_only_to_those_entitled(settings, fields, pinned):
    desk = Desk(**settings)
    desk.publish("locked", entitlement="premium")
    desk.now += 1
    desk.publish("a0")
    desk.publish("a1")
    if pinned:
        desk.pin("locked", 1)
    labels = None, [], ["basic"], ["free"], ["basic", "premium"]
    visits = [Visit("v", str(n), entitlements=held, **fields) for n, held in enumerate(labels)]
    served = {answer.user_id for answer in desk.send(*visits) if "locked" in ids(answer)}
    assert served == {"4"}


def test_a_revision_keeps_the_lock_until_it_says_free():
    desk = Desk(1)
    for fields, slate in [({"entitlement": "premium"}, []), ({}, []), ({"entitlement": "free"}, 1)]:
        desk.now += 1
        desk.publish("a0", **fields)
        assert desk.slate() == (slate and ["a0"])
        desk.restore()
        assert desk.slate() == (slate and ["a0"])


def test_a_most_read_holdout_is_the_reports_baseline_and_a_most_read_widget_is_not():
    desk, tally = Desk(5, holdout=0.5), Tally()
    desk.send(*(Click(name, f"w{n}") for name, k in (("a2", 40), ("a0", 20)) for n in range(k)))
    answers = desk.send(*(Visit("v", f"u{n}", count=2) for n in range(30)))
    held = [answer for answer in answers if in_holdout(answer.user_id, 0.5)]
    assert {(a.policy, *ids(a)) for a in held} == {("most-read-holdout", "a2", "a0")}
    assert desk.visit(held[0].user_id, mode="latest", count=1).policy == "latest"
    desk.visit(mode="most-read", count=1)
    for outcome in desk.outcomes:
        tally.add(outcome)
    report = summarise(tally, 0.95)
    assert report["baseline"] == "most-read-holdout"
    assert {name: arm["impressions"] for name, arm in report["policies"].items()} == {
        "most-read-holdout": 2 * len(held),
        "linucb": 2 * (30 - len(held)),
        "most-read": 1,
        "latest": 1,
    }
