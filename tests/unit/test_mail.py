"""Newsletters and pushes."""

import json
from collections import Counter
from urllib.parse import urlsplit

import msgspec
import numpy as np
import pytest

from streamrec.catalog.placements import BadPlacement, read_placement
from streamrec.datasets.ids import listed_readers
from streamrec.errors import UserError
from streamrec.events import Click, Conversion, Headline, Impression, Visit
from streamrec.events.preferences import read_preferences
from streamrec.mail.audience import Audience
from streamrec.mail.lines import lines
from streamrec.settings import DAY, HOUR
from streamrec.state.messages import Erase, Prefer
from streamrec.web.api.links import link_maker
from tests.support.api import memory_api
from tests.support.desk import MODEL, Desk, ids


def mailing(**options):
    desk = Desk(12)
    desk.place("daily", **{"count": 4, "attribution_window": "3d"} | options)
    return desk


def learned(desk):
    """All that ranks on the site."""
    records = desk.topics["bandit-state"].items()
    return {key: value for key, value in records if key[:1] not in b"lh"}


def test_a_click_hours_later_is_credited_and_can_earn_a_conversion():
    desk = mailing()
    mail, page = desk.visit("ana", placement="daily"), desk.visit("ben")
    desk.wait(12 * HOUR)
    desk.restore()
    for answer in (mail, page, mail):
        desk.click(answer, 2)
    desk.send(Conversion("1", "ana"))
    desk.restore()
    desk.wait(20)
    assert desk.shared.policies["mail"] == [0, 1] and desk.shared.clicks == 1
    assert desk.shared.conversions == [1, 1] and desk.history("ana") == ids(mail)[1:2]
    desk.wait(3 * DAY)
    assert not any(desk.readers.open.values()) and not desk.readers.held


def test_unopened_mail_opens_and_scanners_change_nothing_that_ranks():
    desk = mailing()
    desk.click(desk.visit("reader"))
    before, shown = learned(desk), desk.shared.impressions
    for number in range(30):
        mail = desk.visit(f"u{number}", placement="daily")
        if number % 2:
            desk.send(Impression(mail.visit_id, ids(mail), mail.user_id))
        for slot in range(1, 5) if number % 3 else ():
            desk.click(mail, slot)
            desk.wait(3)
    desk.wait(20)
    assert learned(desk) == before and desk.shared.impressions == shown
    assert desk.shared.unlearned["click"] == {"scanner": 80}
    assert not desk.history("u29") and not desk.readers.reader("u29").shown
    desk.wait(HOUR)
    desk.click(mail, 1)
    desk.click(mail, 3)
    desk.wait(20)
    assert desk.history("u29") == ids(mail)[::2] and desk.shared.policies["mail"] == [0, 2]


def test_in_a_backlog_a_readers_click_is_still_told_from_the_scanners():
    desk = mailing()
    mail = desk.visit("ana", placement="daily")
    for seconds, slot in ((1, 1), (1, 2), (2, 3), (2, 4), (900, 2)):
        desk.send(Click(ids(mail)[slot - 1], "ana", mail.visit_id), arrival=desk.now + seconds)
    desk.wait(HOUR)
    assert desk.history("ana") == ids(mail)[1:2]


def test_a_window_of_up_to_two_hours_is_a_pages_and_teaches_as_any():
    desk = mailing(attribution_window="90m")
    answer = desk.visit("ana", placement="daily")
    desk.wait(HOUR)
    desk.click(answer)
    assert desk.shared.policies == {"linucb": [4, 1]}


def test_mail_takes_no_room_from_the_sites_open_slates():
    desk = Desk(3, max_open_slates=10)
    for number in range(30):
        desk.visit(f"u{number}", mail=True)
    desk.click(desk.visit("ana"))
    assert desk.shared.clicks == 1


def test_a_placement_does_not_repeat_itself_or_a_copy_until_its_time_is_up():
    desk = mailing(repeat_after="36h")
    desk.pin("a0", 1, 9 * DAY)
    first = desk.slate("ana", placement="daily")
    desk.publish("copy", first[1])
    desk.wait(DAY)
    desk.restore()
    second = desk.slate("ana", placement="daily")
    assert len({*first, *second} - {"copy"}) == 8 and desk.slate("ana")[0] == "a0"
    desk.wait(13 * HOUR)
    assert desk.slate("ana", placement="daily")[0] == "a0"


def test_over_http_it_does_not_repeat_before_a_ranker_has_stored_it():
    with memory_api() as api:
        api("/v1/placements/top", {"count": 3, "repeat_after": "1h"}, "PUT")
        visit = {"user_id": "ana", "placement": "top"}
        assert len({name for _ in range(2) for name in api("/v1/slates", visit).ids[0]}) == 6


def test_an_erasure_takes_held_clicks_too():
    desk = mailing()
    desk.click(desk.visit("ana", placement="daily"))
    desk.send(Erase("ana"))
    desk.wait(30)
    assert [key[:1] for key in desk.topics["reader-state"]] == [b"x"]


def test_a_link_in_an_earlier_mail_does_not_bring_an_erased_reader_back():
    desk = mailing()
    [old], [other] = (desk.send(Visit("mail-1", name, "daily")) for name in ("ana", "ben"))
    desk.send(Erase("ana"), Erase("nobody"))
    desk.wait(HOUR)
    desk.click(old)
    desk.wait(30)
    assert not [key for key in desk.topics["reader-state"] if b"ana" in key]
    [new] = desk.send(Visit("mail-2", "ana", "daily"))
    for answer in (old, new, other):
        desk.click(answer, 2)
    desk.wait(30)
    assert (desk.history("ana"), desk.history("ben")) == (ids(new)[1:2], ids(other)[1:2])


def test_a_window_past_the_limit_is_refused():
    with pytest.raises(BadPlacement, match="attribution_window: must be at most 7 days, not 8d"):
        read_placement({"attribution_window": "8d"})


def test_a_link_counts_its_click_and_leads_on_whatever_happens_and_cannot_be_changed():
    with memory_api(api_key="site") as api:
        link = link_maker(api.url, b"site")("a&na", "mail-1", "a0", "https://news.example/ü?a=1")
        path = f"{urlsplit(link).path}?{urlsplit(link).query}"
        for options in ({}, {"method": "HEAD"}, {"User_Agent": "LinkCheckBot/1.0"}):
            reply = api(f"{path}&utm_source=mail", **options)
            assert (reply.status, reply.headers["Location"]) == (
                302,
                "https://news.example/%C3%BC?a=1",
            )
        api.kafka_up = False
        assert api(path).status == 302
        assert list(map(json.loads, api.values("click"))) == [
            {"article_id": "a0", "user_id": "a&na", "visit_id": "mail-1"}
        ]
        for changed in (path.replace("news.", "other."), path.replace("u=a", "u=b"), path[:-3]):
            assert api(changed).status == 403
    with pytest.raises(UserError, match="needs the API's --api-key"):
        link_maker("https://rec.news.example", b"")


@pytest.mark.parametrize(
    "text",
    [
        "ana\n10045\n",
        "\ufeffSubscribers, March\r\n\r\nE-mail;User ID;Entitlements\r\n"
        "a@news.example;ana;Gold\r\n;;\r\nb@news.example;10045.0;\r\n",
        'user_id,name\n"ana","Diaz, Ana"\n"10,045",Bo\n',
    ],
)
def test_a_list_is_read_as_a_spreadsheet_saves_it(tmp_path, text):
    (path := tmp_path / "list.csv").write_text(text, newline="")
    found = list(listed_readers(path, ["entitlements"]))
    assert [each.user_id for each in found] == ["ana", "10045"]
    assert found[0].fields == ({"entitlements": ["gold"]} if "Gold" in text else {})


def test_an_audience_is_those_who_care_and_have_neither_read_nor_muted_it():
    desk, rng = Desk(), np.random.default_rng(0)
    subjects = rng.normal(size=(2, MODEL.dim))
    for number in range(12):
        vector = subjects[number % 2] + rng.normal(size=MODEL.dim)
        desk.publish(f"a{number}", vector=vector, tags=["golf"] if number == 0 else [])
    desk.publish("copy", "a0")
    reads = {"lapsed": "246", "fan": "246", "both": "2135", "other": "135", "read": "20"}
    for user_id, numbers in (reads | {"muted": "246", "erased": "246", "copied": "2"}).items():
        desk.send(*(Click(f"a{number}", user_id) for number in numbers))
        desk.wait(12 * DAY * (user_id == "lapsed"))
    desk.send(Click("copy", "copied"), Erase("erased"))
    for user_id, choice in (("muted", "mute"), ("follower", "follow")):
        desk.send(Prefer(user_id, read_preferences({choice: {"tags": ["golf"]}})))
    audience = Audience(desk.ranker.catalog, "a0", desk.now)
    for record in desk.topics["reader-state"].items():
        audience.take(*record)
    order = [user_id for user_id, _ in audience.best(10)]
    assert order[:3] == ["follower", "fan", "both"] and set(order[3:]) == {"other", "lapsed"}
    with pytest.raises(UserError, match="no article 'gone'"):
        Audience(desk.ranker.catalog, "gone", desk.now)


def test_a_later_run_leaves_out_what_has_been_withdrawn_since():
    desk, counts = Desk(), Counter()
    desk.publish("tested", "Own", headlines=[Headline("b", "Other")])
    desk.publish("short", expires_at=desk.now + 60)
    slate = json.loads(msgspec.json.encode(desk.send(Visit("v", "7", mail=True))[0]))
    next(item for item in slate["items"] if item["article_id"] == "tested")["headline"] = "b"

    def titles():
        slates = [("7.0", json.dumps(slate).encode())]
        [line] = map(json.loads, lines(slates, desk.ranker.catalog, None, None, counts, desk.now))
        assert line["listed_as"] == "7.0"
        return {item["article_id"]: item["title"] for item in line["items"]}

    assert titles()["tested"] == "Other" and "short" in titles()
    desk.now += 100
    desk.publish("tested", "Own", headlines=[])
    assert titles() == {"tested": "Own"} and counts["slots_withdrawn"] == 1
