"""Crediting conversions, and seeking them."""

import itertools
import math

import numpy as np
import pytest

from streamrec.bandit.experiments import CONVERSIONS, SHAPE, VISITS
from streamrec.bandit.goals import CLICKS
from streamrec.bandit.ledger import Sheet
from streamrec.catalog.history import Experiment
from streamrec.catalog.placements import BadPlacement, Variant, read_placement
from streamrec.evaluation import showings
from streamrec.evaluation.variants import compare
from streamrec.events import Click, Conversion, Visit
from streamrec.events.decoding import BadEvent, decode
from streamrec.settings import DAY, HOUR
from streamrec.state.messages import Erase
from tests.support.api import memory_api
from tests.support.desk import MODEL, Desk


def counted(desk):
    sheet = Sheet(math.inf)
    for outcome in desk.outcomes:
        sheet.add(outcome)
    found = showings.summarise(sheet.counts(), desk.ranker.catalog, 0, math.inf).conversions
    assert desk.shared.conversions == [found.total, found.credited]
    return found.total, found.by_article


def open_story(desk, user_id, article_id, **fields):
    desk.click(desk.visit(user_id, candidates=[article_id], **fields))
    desk.wait(60)


def test_it_goes_to_the_click_on_its_article_or_else_the_last_and_counts_once():
    desk = Desk(4)
    for user_id, name in itertools.product(("ana", "ben", "cy"), ("a0", "a1")):
        open_story(desk, user_id, name)
    desk.send(Click("a2", "ben"))  # from search, so no slate's
    sent = [Conversion("1", "ana", article_id="a0"), Conversion("2", "ben", article_id="a2")]
    for _ in range(2):
        desk.send(*sent, Conversion("3", "cy"), Conversion("4", "stranger"))
        desk.restore()
    assert counted(desk) == (4, {"a1": 2, "a0": 1})
    assert desk.shared.unlearned["conversion"] == {"duplicate": 4}


@pytest.mark.parametrize("order", [*itertools.permutations(range(4))])
def test_every_order_of_a_visit_two_clicks_and_a_conversion_gives_one_result(order):
    desk = Desk(3)
    desk.place("top", variants=[{"name": "all", "share": 1}])
    clicks = [Click(name, "ana", "v") for name in ("a0", "a1")]
    events = [Visit("v", "ana", "top"), *clicks, Conversion("1", "ana", article_id="a1")]
    for place in order:
        desk.send(events[place])
        desk.wait(2)
        desk.restore()
    assert counted(desk) == (1, {"a1": 1})
    [counts] = desk.learner.experiments.counts.values()
    assert counts[CONVERSIONS].sum() == 1


def test_a_click_that_it_overtook_is_credited_and_one_on_a_later_slate_is_not():
    desk = Desk(2)
    earlier = desk.visit("ana", candidates=["a0"])
    desk.wait(5)
    desk.send(Conversion("1", "ana"), Conversion("2", "ben"))
    desk.wait(5)
    desk.click(earlier)
    open_story(desk, "ben", "a1")
    assert counted(desk) == (2, {"a0": 1})


def test_the_window_runs_to_the_conversions_own_time():
    desk = Desk(1, conversion_window=HOUR)
    for user_id in ("ana", "ben"):
        open_story(desk, user_id, "a0")
    paid_at = desk.now
    desk.wait(1.5 * HOUR)
    desk.send(Conversion("1", "ana"), Conversion("2", "ben", timestamp=paid_at))
    assert counted(desk) == (2, {"a0": 1})


@pytest.mark.parametrize("signs_in_first", [True, False])
def test_a_click_from_before_signing_in_is_credited(signs_in_first):
    desk = Desk(2)
    open_story(desk, "device", "a1")
    events = [Conversion("1", "ana"), Visit("v", "ana", previous_user_id="device")]
    for event in events[::-1] if signs_in_first else events:
        desk.send(event)
    assert counted(desk) == (1, {"a1": 1})


@pytest.mark.parametrize("order", [*itertools.permutations(range(4))])
def test_signing_in_joins_conversions_and_late_clicks_in_any_order(order):
    desk = Desk(2)
    [slate] = desk.send(Visit("v", "device"))
    events = [
        Visit("w", "ana", previous_user_id="device"),
        Click("a1", "device", slate.visit_id),
        Conversion("1", "device"),
        Conversion("1", "ana"),
    ]
    for number in order:
        desk.now += 1
        desk.send(events[number])
    assert counted(desk) == (1, {"a1": 1})
    assert [len(desk.readers.reader(name).conversions) for name in ("ana", "device")] == [1, 0]


def test_a_repeat_is_harmless_after_the_history_has_gone_and_an_erasure_removes_all():
    desk = Desk(1)
    open_story(desk, "ana", "a0")
    desk.send(Conversion("1", "ana"))
    desk.wait(40 * DAY)
    desk.restore()
    assert not desk.history("ana") and not desk.readers.readers
    desk.send(Conversion("1", "ana"), Erase("ana"))
    desk.send(Conversion("2", "ana"), arrival=desk.now - 1)
    assert counted(desk)[0] == 1
    assert not any(b"ana" in key + value for key, value in desk.topics["reader-state"].items())


def selling(**settings):
    """Clicks are alike everywhere. One subject converts, and its stories are new each day."""
    desk, rng = Desk(**settings), np.random.default_rng(0)
    subjects = rng.normal(size=(2, MODEL.dim))

    def publish(name, subject):
        desk.publish(name, vector=subjects[subject] + rng.normal(size=MODEL.dim))

    for number in range(12):
        publish(f"old{number}", number % 2)
        for reader in (f"{number}-{turn}" for turn in range(15)):
            desk.click(desk.visit(reader, candidates=[f"old{number}"]))
            if number % 2 and reader[-1] in "13":
                desk.send(Conversion(reader, reader))
    desk.wait(1)
    for number in range(8):
        publish(f"new{number}", number % 2)
    desk.place("plain", variety=0)
    desk.place("selling", variety=0, goals={"Subscription": 200})
    return desk


def test_goals_lift_new_stories_like_those_that_converted_but_not_for_a_subscriber():
    desk, new = selling(), [f"new{number}" for number in range(8)]

    def scores(user_id, placement, **fields):
        answer = desk.visit(user_id, placement=placement, candidates=new, learn=False, **fields)
        return {item.article_id: item.score for item in answer.items}

    for _ in range(2):
        assert (
            set(list(scores("x", "selling"))[:4])
            == set(new[1::2])
            != set(list(scores("x", "plain"))[:4])
        )
        assert scores("1-1", "selling") == scores("1-1", "plain")
        assert scores("x", "selling", entitlements=["gold"]) == scores("x", "plain")
        desk.restore()


def test_subscribers_clicks_do_not_count_against_a_story():
    desk = selling()
    for number in range(5):
        open_story(desk, f"gold{number}", "new1", entitlements=["gold"])
    for user_id in ("1-1", "x"):
        open_story(desk, user_id, "new1")
    assert desk.learner.goals.kinds["subscription"].get(["new1"])[0, CLICKS] == 1


def test_an_experiment_can_be_judged_by_conversions():
    rng, counts = np.random.default_rng(0), {}
    for name, clicks, conversions in (("plain", 60, 1), ("selling", 50, 3)):
        counts[name] = np.zeros(SHAPE)
        counts[name][[VISITS, 2, CONVERSIONS]] = rng.poisson(
            [[500], [clicks], [conversions]], (3, 128)
        )
    experiment = Experiment("top", [Variant(name=name, share=0.5) for name in counts], 0, None)
    assert compare(experiment, counts).winner == "plain"
    result = compare(experiment, counts, metric="conversions")
    assert result.winner == "selling" and "more conversions for a visit" in result.verdict


def test_bad_input_is_named_and_only_the_servers_may_send_one():
    assert decode(
        "conversion", b'{"conversionId": 7, "user_id": "u", "kind": "Gift "}'
    ) == Conversion("7", "u", "gift")
    for sent in (b'{"conversion_id": "1"}', b'{"conversion_id": "1", "user_id": "undefined"}'):
        with pytest.raises(BadEvent, match="user_id"):
            decode("conversion", sent)
    with pytest.raises(BadPlacement, match=r"goals\.gift: must be from 0"):
        read_placement({"goals": {"gift": -1}})
    with memory_api(api_key="site", allow_origin=["https://news.example"]) as api:
        sent = {"conversion_id": "1", "user_id": "w_" + "0" * 32}
        assert api("/v1/conversions", sent, Origin="https://news.example").status == 401
        assert api("/v1/conversions", [sent], key="site").status == 202
        assert len(api.values("conversion")) == 1
