"""The editors' routes, with no broker."""

import json
import time

import pytest

from tests.support.api import memory_api
from tests.support.desk import Desk

EXPERIMENT = {"variants": [{"name": "a", "share": 0.5}, {"name": "b", "share": 0.5, "count": 1}]}


@pytest.fixture
def api():
    with memory_api() as served:
        yield served


def test_a_placement_takes_effect_is_listed_and_can_be_undone(api):
    first = api("/v1/placements/home", {"count": 2, "sections": ["Sport"]}, "PUT").json
    assert len(api("/v1/slates", {"placement": "home"}).ids[0]) == 2
    assert api("/v1/placements").json == {"placements": [first]}
    assert api("/v1/placements/home", method="DELETE").json["placement"] is None
    assert api("/v1/placements/home").status == 404
    assert api("/v1/undo", {"placement": "home"}).json["placement"] == first["placement"]
    changes = api("/v1/changes?placement=home").json["placements"]
    assert [change["action"] for change in changes] == ["undo", "delete", "set"]
    assert api(f"/v1/placements/home?if_version={first['version']}", {}, "PUT").status == 409


def test_a_bad_placement_is_refused_with_its_field_and_nothing_is_written(api):
    reply = api("/v1/placements/home", {"boosts": [{"tag": "a", "factor": -1}]}, "PUT")
    assert (reply.status, reply.json["error"][:17], api.records) == (400, "boosts[0].factor:", [])
    api.kafka_up = False
    assert api("/v1/placements/home", {}, "PUT").status == 503
    assert api("/v1/placements").json == {"placements": []}


def test_an_experiment_is_previewed_read_and_promoted(api):
    api("/v1/placements/home", EXPERIMENT, "PUT")
    written = len(api.records)
    previews = [api(f"/v1/previews?variant={name}", {"placement": "home"}) for name in "ab"]
    assert [len(preview.ids[0]) for preview in previews] == [6, 1]
    assert len(api.records) == written
    assert api("/v1/experiments/home").json["variants"].keys() == {"a", "b"}
    assert api("/v1/promotions", {"placement": "home", "variant": "c"}).status == 400
    assert api("/v1/promotions", {"placement": "home", "variant": "b"}).json["placement"] == {
        "count": 1
    }
    assert api("/v1/experiments/home").json["ended_at"]


def test_a_preview_of_a_reader_changes_nothing_of_them(api):
    api("/v1/previews", {"user_id": "ana", "article_id": "a0"})
    assert "a0" in api("/v1/slates", {"user_id": "ana"}).ids[0]


def test_an_unpin_can_be_undone(api):
    pin = api("/v1/pins/a3", {"slot": 1, "seconds": 60}, "PUT").json
    api("/v1/pins/a3", method="DELETE")
    pin["version"] = api("/v1/undo", {"article_id": "a3"}).json["version"]
    assert api("/v1/pins").json == {"pins": [pin]}


def test_what_is_put_back_is_the_article_as_it_was(api):
    api.publish("paid", "For subscribers", entitlement="premium", tags=["x"])
    assert api("/v1/takedowns/paid", method="DELETE").status == 409
    assert api("/v1/takedowns/piad", method="PUT").status == 404
    api("/v1/takedowns/paid", method="PUT")
    api.publish("paid", status="retracted")
    api("/v1/takedowns/paid", method="DELETE")
    [back] = map(json.loads, api.values("article-published"))
    assert (back["title"], back["entitlement"], back["tags"]) == (
        "For subscribers",
        "premium",
        ["x"],
    )


def test_a_take_down_needs_no_other_role_and_outlasts_the_cms_until_it_is_put_back(api):
    def served():
        items = api("/v1/slates", {"candidates": ["a1"]}).json["slates"][0]["items"]
        return [item["title"] for item in items]

    for _ in range(2):
        assert api("/v1/takedowns/a1", method="PUT").status == 202
    [(topic, _, key, value)] = api.records
    api.publish("a1", "Corrected", updated_at=time.time())
    assert served() == [] and "An editor took it down" in api("/v1/stories/a1").json["why"]

    ranker = Desk(3)
    ranker.write((key, value))
    ranker.publish("a1", updated_at=ranker.now)
    for _ in range(2):  # the second time, the record comes before the article
        assert (topic, sorted(ranker.slate())) == ("catalog", ["a0", "a2"])
        ranker.topics["catalog"] = {key: value} | ranker.topics["catalog"]
        ranker.restore()
    assert key not in ranker.ranker.catalog.garbage(ranker.now + 1e8, 1, 9)[0]

    assert api("/v1/takedowns/a1", method="DELETE").status == 202
    assert served() == ["Corrected"] and api.values("article-published") == []
    changes = api("/v1/changes?article_id=a1").json["takedowns"]
    assert [change["action"] for change in changes] == ["put-back", "take-down"]


def test_stories_are_found_by_any_word_in_any_case_or_accent(api):
    api.publish("m", "Malmö’s café reopens", section="food")
    for query in ("malmo", "CAF%C3%89+food", "malmo%27s"):
        assert [one["article_id"] for one in api(f"/v1/stories?q={query}").json["stories"]] == ["m"]
    assert api("/v1/stories?status=retracted").json == {"stories": [], "matches": 0}
    api("/v1/placements/sport", {"sections": ["sport"]}, "PUT")
    assert "leave it out" in api("/v1/stories/m?placement=sport").json["why"]


def test_reasons_come_on_request_and_never_name_a_headline_that_is_not_public(api):
    api.publish("secret", "Embargoed", published_at=4e9)
    visit = {"mode": "related", "count": 1}
    assert "why" not in api("/v1/slates", visit).json["slates"][0]["items"][0]
    texts = [
        api("/v1/slates?reasons=true", visit | {"article_id": page}).json["slates"][0]["items"][0][
            "why"
        ]["text"]
        for page in ("a0", "secret", "never-published")
    ]
    assert texts == ["Related to “a0”", "Related to what you are reading", "Among the latest"]
