"""Following, muting, and a reader's copy of their data."""

import time

import pytest

from streamrec.evaluation.reader_copy import as_text, copy_of, slates_of
from streamrec.events import MODES, Click, Conversion, Visit
from streamrec.events.preferences import MOST_CHOICES, NOTHING, changed, read_preferences
from streamrec.settings import DAY
from streamrec.state.codec import pack
from streamrec.state.messages import Erase, Prefer
from tests.support.api import memory_api, token
from tests.support.desk import Desk

NEWS, RANDOM_ID = "https://news.example", "w_" + "a" * 32
SPORT = {"sections": ["Sport"]}


def newsroom(**settings):
    desk = Desk(**settings)
    for number in range(4):
        desk.publish(f"s{number}", section="sport")
        desk.publish(f"b{number}", section="business", tags=[f"t{number}"], author=f"Ana {number}")
    return desk


def prefer(desk, user_id, **choices):
    desk.send(Prefer(user_id, read_preferences(choices)))


@pytest.mark.parametrize("settings", [{"explore": 1}, {"holdout": 1}])
def test_a_mute_holds_in_every_mode_and_for_copies_and_gives_way_only_to_a_pin(settings):
    desk = newsroom(**settings)
    desk.publish("copy", "b2")
    mute = SPORT | {"tags": ["T0"], "authors": ["ana 1"], "articles": ["b2"]}
    prefer(desk, "ana", mute=mute, follow={"sections": ["sport", "business"]})
    desk.pin("s1", 50)
    everything = list(desk.ranker.catalog.entries)
    for mode in MODES:
        assert desk.slate("ana", mode=mode, article_id="x", candidates=everything) == ["b3"]
    desk.pin("s0", 1)
    assert desk.slate("ana") == ["s0", "b3"] and len(desk.slate("ben")) == 8


def test_a_follow_is_favoured_and_has_a_mode_that_reaches_past_the_pool():
    desk = newsroom(pool_size=8)
    prefer(desk, "ana", follow={"tags": ["t0"], "authors": ["Ana 2"]})
    assert set(desk.slate("ana")[:2]) == {"b0", "b2"}
    desk.wait(1)
    for number in range(20):
        desk.publish(f"newer{number}")
    desk.pin("s0", 1)
    answer = desk.visit("ana", mode="following")
    assert (answer.mode, {item.article_id for item in answer.items}) == ("following", {"b0", "b2"})
    assert desk.slate("ben", mode="following") == desk.slate(mode="following") == []


@pytest.mark.parametrize("pushed_out_by", ["age", "limit"])
def test_preferences_outlive_the_history_and_go_with_an_erasure(pushed_out_by):
    desk = newsroom(max_readers=3)
    prefer(desk, "ana", mute=SPORT)
    desk.send(Click("b0", "ana"))
    if pushed_out_by == "age":
        desk.wait(31 * DAY)
    else:
        desk.send(*(Click("b0", f"u{number}") for number in range(9)))
    desk.restore()
    for name in ("sport", "business"):
        desk.publish(name, section=name, sites={"post": None})
    assert not desk.history("ana")
    assert desk.slate("ana", site="post", candidates=["sport", "business"]) == ["business"]
    desk.send(Erase("ana"))
    assert desk.readers.reader("ana").preferences is None


def test_they_are_merged_on_signing_in():
    desk = newsroom()
    prefer(desk, "device", mute=SPORT)
    prefer(desk, "ana", mute={"tags": ["t0"]})
    desk.send(Visit("v", "ana", previous_user_id="device"))
    assert set(desk.slate("ana")) == {"b1", "b2", "b3"} and len(desk.slate("device")) == 8


def test_a_full_list_forgets_its_oldest():
    held = read_preferences({"mute": {"articles": list(range(MOST_CHOICES))}})
    after = changed(held, read_preferences({"mute": {"articles": ["new"]}}), NOTHING).mute.articles
    assert (len(after), after[0], after[-1]) == (MOST_CHOICES, "1", "new")


def test_over_http_a_change_holds_at_once_and_through_an_older_stored_reader():
    with memory_api() as api:
        path, visit = "/v1/readers/a%2Fna/preferences", {"user_id": "a/na"}
        assert api(path, {"mute": SPORT}, "PUT").json["mute"]["sections"] == ["sport"]
        api.replica.readers.load(b"ra/na", pack([time.time() - 5]))
        assert set(api("/v1/slates", visit).ids[0]) == {"a1", "a3", "a5"}
        api(
            path,
            {"add": {"mute": {"articles": ["a1"]}, "follow": SPORT}, "remove": {"mute": SPORT}},
        )
        [slate] = api("/v1/slates?reasons=true", visit).json["slates"]
        assert [item["why"]["kind"] for item in slate["items"]][:3] == ["followed"] * 3
        assert len(slate["items"]) == 5
        assert "muted" in api("/v1/stories/a1?user_id=a%2Fna").json["why"]
        assert not any(api(path, {}, "PUT").json["mute"].values())
        for sent, cause in (
            ({"mute": {"section": ["sport"]}}, "mute.section: is not one of sections"),
            ({"follow": {"articles": ["a1"]}}, "follow.articles: is not one of"),
            ({"mute": {"tags": "golf"}}, "mute.tags: expected a list"),
            ({"mute": {"tags": list(range(201))}}, "the limit is 200"),
        ):
            assert cause in api(path, sent, "PUT").json["error"]


def test_the_first_page_after_signing_in_has_the_earlier_history_and_mutes():
    with memory_api() as api:
        api("/v1/slates", {"user_id": "device", "article_id": "a1"})
        api("/v1/readers/device/preferences", {"mute": SPORT}, "PUT")
        for user_id, expected in (("ana", 2), ("ben", 6)):  # a device joins only one
            visit = {"user_id": user_id, "previous_user_id": "device"}
            assert len(api("/v1/slates", visit).ids[0]) == expected


def test_nobody_reads_or_changes_another_readers_choices():
    with memory_api(api_key="site", editor_key="desk", allow_origin=[NEWS]) as api:
        own, body = token("site", "ana"), {"mute": SPORT}

        def statuses(user_id, query="", extra={}, **options):  # noqa: B006
            path = f"/v1/readers/{user_id}"
            return [
                api(path + query, **options).status,
                api(f"{path}/preferences{query}", body | extra, "PUT", **options).status,
                api(f"{path}/preferences{query}", {"add": body} | extra, **options).status,
            ]

        assert statuses("ben") == statuses("ben", key="guess") == [401] * 3
        for options in (
            {"key": "desk"},
            {"key": own},
            {"Origin": NEWS},
            {"query": f"?token={own}"},
        ):
            assert statuses("ben", **options) == [403] * 3
        assert statuses("ana", key=token("site", "ana", lasts=-1)) == [403] * 3
        assert not api.records
        for options in ({"key": "site"}, {"key": own}, {"query": f"?token={own}", "Origin": NEWS}):
            assert statuses("ana", **options) == [200] * 3
        signed = {"token": token("site", "ana", ["gold"]), "entitlements": ["gold"]}
        assert statuses("ana", extra=signed, Origin=NEWS) == [403, 200, 200]
        assert statuses(RANDOM_ID, Origin=NEWS) == [403, 403, 200]
        assert api("/v1/readers/ana?within=7d", key=own).status == 403
        assert api("/v1/readers/ana", method="DELETE", key=own).status == 401


def test_the_copy_has_headlines_but_none_that_is_not_public():
    desk = Desk()
    desk.publish("a", "Ferry strike ends", url="https://news.example/a")
    desk.publish("b", "Rates rise")
    desk.publish("secret", "Under embargo", published_at=desk.now + 60)
    desk.place("top", repeat_after="1d")
    desk.click(desk.visit("ana", placement="top", candidates=["a"], context={"device": "phone"}))
    desk.send(Click("secret", "ana"), Conversion("order-1", "ana"))
    prefer(desk, "ana", mute={"articles": ["b"]}, follow=SPORT)
    found = copy_of("ana", desk.readers.reader("ana"), None, desk.ranker.catalog, desk.now)
    assert [story.title for story in found.history] == ["Ferry strike ends", None]
    assert found.shown_lately == found.not_to_repeat == found.history[:1]
    text = "\n".join(as_text(found))
    for part in (
        "The section sport",
        "Rates rise (b)",
        "order-1, after opening Ferry",
        "device=phone",
    ):
        assert part in text


def test_the_copy_has_a_former_ids_slates_and_names_no_story_that_was_taken_down():
    desk = Desk(1)
    desk.send(Visit("v", "device"), Visit("w", "ana", previous_user_id="device"))
    desk.publish("a0", status="retracted")
    past = slates_of("ana", reader := desk.readers.reader("ana"))
    past.add(pack(desk.outcomes))
    slates = copy_of("ana", reader, past, desk.ranker.catalog, desk.now).slates
    assert sorted(slate.user_id for slate in slates) == ["ana", "device"]
    assert [slot.title for slate in slates for slot in slate.items] == [None, None]
