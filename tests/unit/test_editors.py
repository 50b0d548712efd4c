"""Several editors: versions, keys, the log, warnings, drafts and search."""

import time
from functools import partial
from itertools import starmap
from urllib.parse import urlencode

import pytest

from streamrec.catalog import edits
from streamrec.catalog.catalog import Pin
from streamrec.catalog.editors import give_key, withdraw_key
from tests.support.api import memory_api

PIN = {"slot": 1, "seconds": 600}


def store(api, edit):
    list(starmap(api.replica.catalog.apply, edit.records))


@pytest.fixture
def api():
    with memory_api(api_key="site", editor_key="desk", editor_header="X-Editor") as api:
        for name in ("ana", "ben"):
            edit, key = give_key(api.replica.catalog, name, time.time())
            store(api, edit)
            setattr(api, name, partial(api, key=key))
        yield api


def latest(api):
    return api.ana("/v1/log").json["entries"][0]


def undo(api, entry):
    return api.ana("/v1/undo", {"entry": entry["id"]})


def test_every_route_that_changes_something_refuses_a_version_that_is_not_the_latest(api):
    variants = [{"name": name, "share": 0.5} for name in "xy"]
    tested = {"headlines": [{"id": name, "title": name} for name in "bc"]}
    for path, body in (
        ("placements/top", {"variants": variants}),
        ("pins/a0", PIN),
        ("takedowns/a1", b""),
        ("stories/a2/headlines", tested),
    ):
        assert api.ben(f"/v1/{path}", body, "PUT").status < 300
    written = len(api.records)
    for method, path, body in (
        ("PUT", "placements/top", {}),
        ("DELETE", "placements/top", None),
        ("POST", "promotions", {"placement": "top", "variant": "x"}),
        ("POST", "undo", {"placement": "top"}),
        ("POST", "undo", {"article_id": "a0"}),
        ("PUT", "pins/a0", PIN),
        ("DELETE", "pins/a0", None),
        ("PUT", "takedowns/a1", None),
        ("DELETE", "takedowns/a1", None),
        ("PUT", "stories/a2/headlines", {"winner": "b"}),
        ("DELETE", "stories/a2/headlines/b", None),
    ):
        for version in (0, 5):
            reply = api.ana(f"/v1/{path}?if_version={version}", body, method)
            assert (reply.status, reply.json["error"][:19]) == (409, "if_version: ben has")
    assert len(api.records) == written


def test_of_two_replicas_changes_to_one_version_only_the_first_in_kafka_holds(api):
    catalog, write = api.replica.catalog, api.write

    def overtaken(*arguments):
        api.write = write
        earlier = Pin("a0", 3, "rail", time.time() - 1, time.time() + 600)
        store(api, edits.pin(catalog, earlier).by("ben"))
        return write(*arguments)

    api.write = overtaken
    assert api.ana("/v1/pins/a0?if_version=0", PIN, "PUT").status == 409
    assert [pin["slot"] for pin in api.ana("/v1/pins").json["pins"]] == [3]
    assert [change.editor for change in catalog.pin_changes.changes()] == ["ben"]


def test_the_log_names_each_editor_and_a_withdrawn_key_stops_working(api):
    for number, options in enumerate(({}, {"X_Editor": "cy@news.example"})):
        api(f"/v1/pins/a{number}", PIN, "PUT", "desk", **options)
        time.sleep(0.002)
    api.ben("/v1/takedowns/a2", b"", "PUT", X_Editor="ana")
    entries = api.ana("/v1/log").json["entries"]
    assert [(e["editor"], e["kind"]) for e in entries[:3]] == [
        ("ben", "takedown"),
        ("cy@news.example", "pins"),
        (None, "pins"),
    ]
    assert [e["differences"] for e in entries[3:]] == [[], []] and undo(
        api, entries[3]
    ).status == 409
    assert api("/v1/pins", X_Editor="cy").status == 401
    assert api("/v1/pins", key="desk", X_Editor="cy", Sec_Fetch_Site="cross-site").status == 403
    assert api.ben("/v1/slates", {}).status == 403
    store(api, withdraw_key(api.replica.catalog, "ben", time.time()))
    assert (api.ben("/v1/pins").status, api.ana("/v1/pins").status) == (401, 200)


def test_undo_takes_back_only_its_own_pin_or_says_who_is_in_the_way(api):
    api.ana("/v1/pins/a0", PIN, "PUT")
    first = latest(api)
    api.ben("/v1/pins/a0", PIN | {"placement": "rail"}, "PUT")
    second = latest(api)
    assert undo(api, first).status == 200
    assert [pin["placement"] for pin in api.ana("/v1/pins").json["pins"]] == ["rail"]
    assert "undone already" in undo(api, first).json["error"]
    api.ben("/v1/pins/a0", PIN | {"placement": "rail", "slot": 2}, "PUT")
    assert undo(api, second).json["error"] == "entry: ben has changed the same thing since"


def test_undo_takes_back_only_its_own_settings_and_boosts(api):
    boosts, entries = [{"tag": name, "factor": 2} for name in "xy"], []
    for editor, sent in (
        (api.ana, {"count": 3}),
        (api.ana, {"count": 4, "boosts": boosts[:1]}),
        (api.ben, {"count": 4, "boosts": boosts, "mode": "latest"}),
    ):
        editor("/v1/placements/top", sent, "PUT")
        entries.append(latest(api))
    assert undo(api, entries[0]).status == 409  # it would delete what came after
    assert undo(api, entries[1]).json["placement"] == {
        "count": 3,
        "mode": "latest",
        "boosts": boosts[1:],
    }
    api.ben("/v1/placements/top", method="DELETE")
    assert undo(api, entries[2]).status == 409
    assert undo(api, latest(api)).json["placement"]["count"] == 3


def test_only_the_pin_for_everywhere_can_be_removed(api):
    for placement in ("*", "rail"):
        api.ana("/v1/pins/a0", PIN | {"placement": placement}, "PUT")
    assert api.ana("/v1/pins/a0?placement=*", method="DELETE").json["removed"] == 1
    assert [pin["placement"] for pin in api.ana("/v1/pins").json["pins"]] == ["rail"]


def test_what_has_no_effect_says_why_when_it_is_made_and_in_the_list(api):
    api.publish("old", expires_at=time.time() - 5)
    api.publish("locked", entitlement="gold", section="sport")
    api.ana("/v1/placements/top", {"count": 5, "sections": ["sport"]}, "PUT")
    for name, sent, why in (
        ("a0", {"slot": 9, "placement": "top"}, "cannot show in top, which has 5 slots"),
        ("a1", {"placement": "top"}, "takes only other sections"),
        ("a2", {"placement": "tpo"}, "No page has asked for “tpo”"),
        ("old", {}, "The story expired"),
        ("locked", {"slot": 2}, "paywalled"),
        ("a4", {"slot": 3}, None),
    ):
        made = api.ana(f"/v1/pins/{name}", PIN | sent, "PUT").json
        assert made in api.ana("/v1/pins").json["pins"]
        assert why in made["warnings"][0] if why else "warnings" not in made

    api.ana("/v1/placements/*", {"boosts": [{"article_id": "a0", "factor": 0}]}, "PUT")
    targets = (
        {"article_id": "a0"},
        {"section": "Sprots"},
        {"section": "business"},
        {"section": "sport"},
    )
    sent = {"sections": ["sport"], "boosts": [target | {"factor": 2} for target in targets]}
    made = api.ana("/v1/placements/top", sent, "PUT").json
    buried, misspelt, filtered, working = made["boost_warnings"]
    assert "buried" in buried and "Did you mean “sport”" in misspelt and "leave its" in filtered
    assert working is None and made in api.ana("/v1/placements").json["placements"]
    api.ana("/v1/takedowns/old", b"", "PUT")
    assert "expired" in api.ana("/v1/takedowns/old", method="DELETE").json["warnings"][0]


def test_a_draft_is_previewed_and_warned_of_and_nothing_goes_live(api):
    variants = [{"name": "x", "share": 0.5}, {"name": "y", "share": 0.5, "count": 1}]
    api.ana("/v1/placements/top", live := {"count": 2, "variants": variants}, "PUT")

    def preview(draft, **visit):
        return api.ana("/v1/previews", {"placement": "top", "draft": draft, **visit})

    assert set(preview({"sections": ["sport"]}).ids[0]) == {"a0", "a2", "a4"}
    said = " ".join(preview(live | {"sections": ["sprots"]}, user_id="nobody").json["warnings"])
    for part in (
        "Did you mean “sport”",
        "No story fits",
        "starts the experiment again",
        "Nothing is known",
    ):
        assert part in said
    assert preview({"count": 0}).status == 400
    assert len(api("/v1/slates", {"placement": "top"}, key="site").ids[0]) <= 2


def test_other_settings_start_an_experiment_again_and_a_boost_does_not(api):
    def began(**fields):
        variants = [{"name": name, "share": 0.5} for name in "xy"]
        api.ana("/v1/placements/top", {"variants": variants, **fields}, "PUT")
        return api.replica.catalog.placements.experiment("top").version

    assert began() == began(boosts=[{"tag": "x", "factor": 2}]) < began(count=3)


def test_a_search_is_by_words_and_phrases_and_comes_in_pages(api):
    titles = [
        "Post office shuts",
        "Postponed: cup final",
        "The final cup of Café tea",
        "東京の天気",
    ]
    for number, title in enumerate(titles):
        api.publish(f"s{number}", title, url=f"https://post.example/{number}")

    def found(query):
        stories = api.ana("/v1/stories?" + urlencode({"q": query})).json["stories"]
        return "".join(sorted(story["article_id"][1] for story in stories))

    queries = [
        "POST",
        "post*",
        "cup final",
        "“cup final”",
        "cafe",
        "東京",
        "京東",
        "s2",
        "https://post.example/1",
        "?",
    ]
    assert list(map(found, queries)) == ["0", "01", "12", "1", "2", "3", "", "2", "1", ""]
    api.publish("s0", "Corrected")
    assert (found("post"), found("corrected")) == ("", "0")
    for number in range(54):
        api.publish(f"d{number}")
        api.ana(f"/v1/takedowns/d{number}", b"", "PUT")
    pages = [api.ana(f"/v1/stories?status=retracted&offset={n}").json for n in (0, 50)]
    assert len({story["article_id"] for page in pages for story in page["stories"]}) == 54
