"""The API's routes, over real HTTP and with no broker."""

import asyncio
import gzip
import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import checks
from schemathesis.specs.openapi import checks as openapi_checks

from streamrec.catalog.catalog import heartbeat_record
from streamrec.events import Click, Visit
from streamrec.ranking.intake import partition_of
from streamrec.readers.partition import erasure_key, reader_key
from streamrec.readers.reader import Reader
from streamrec.settings import Settings
from streamrec.state.codec import pack
from streamrec.state.messages import Erase
from streamrec.web.api.queue import MAX_WAITING, Queue
from streamrec.web.api.readers import FollowedReaders
from streamrec.web.api.refusal import Refusal
from streamrec.web.api.replica import Replica
from tests.support.api import memory_api
from tests.support.desk import MODEL

ALL = {f"a{number}" for number in range(6)}


@pytest.fixture
def api():
    with memory_api() as served:
        yield served


def test_a_page_gets_a_slate_for_each_widget_and_the_ranker_gets_the_same(api):
    widgets = [{"count": 2, "sections": ["sport"]}, {"count": 9, "placement": "foot"}]
    trace = "00-" + "a" * 32 + "-" + "b" * 16 + "-01"
    page = {"visit_id": "v", "user_id": "ana", "article_id": "a1", "widgets": widgets}
    reply = api("/v1/slates", page, traceparent=trace)
    top, foot = reply.ids
    assert reply.json["logged"] is True and reply.headers["Cache-Control"] == "no-store"
    assert [slate["visit_id"] for slate in reply.json["slates"]] == ["v:0", "v:1"]
    assert len(top) == 2 and set(top) < {"a0", "a2", "a4"}
    assert sorted(top + foot) == sorted(ALL - {"a1"})
    [arrival] = api.arrivals()
    assert [slate.slots.article_ids for slate in arrival.event.slates] == reply.ids
    assert arrival.headers == [("traceparent", trace.encode())]
    assert api.records[0][:2] == ("reader-events", partition_of("ana", 6))


def test_items_carry_cards_that_follow_revisions(api):
    card = {"url": "https://news.example/é", "summary": "}],{", "author": "Desk", "section": "arts"}
    card |= {"image_url": "https://news.example/i.jpg", "entitlement": "premium"}
    odd, visit = '"},{"article_id":', {"sections": ["arts"], "entitlements": ["premium"]}
    for title in ('A "quoted" <b>', "Corrected"):
        api.publish(odd, title, published_at=1.7e9, expires_at=4e9, **card)
        [item] = api("/v1/slates", visit).json["slates"][0]["items"]
        wanted = card | {"article_id": odd, "title": title, "published_at": "2023-11-14T22:13:20Z"}
        assert item.items() >= wanted.items() and item["reason"] == "ranked"
    assert api("/v1/slates", {"sections": ["arts"]}).ids == [[]]


def test_what_a_replica_has_just_accepted_counts_at_once(api):
    api("/v1/slates", {"user_id": "ana", "article_id": "a0"})
    api("/v1/slates", {"user_id": "ana", "article_id": "a2", "learn": False})
    assert api("/v1/clicks", {"user_id": "ana", "article_id": "a1"}).json == {"accepted": 1}
    assert set(api("/v1/slates", {"user_id": "ana"}).ids[0]) == ALL - {"a0", "a1"}
    assert api("/v1/readers/ana", method="DELETE").status == 202
    assert api.arrivals()[-1].event == Erase("ana")
    assert set(api("/v1/slates", {"user_id": "ana"}).ids[0]) == ALL


def test_a_read_outlasts_older_records_and_an_erasure_ends_it():
    readers, stored = FollowedReaders(500), Reader()
    readers.apply("ana", Click("here"), 10)
    stored.read("elsewhere", 5)
    readers.load(reader_key("ana"), pack(stored.stored()))
    readers.load(b"s-an-open-slate", b"is not even read")
    assert (len(readers), readers.reader("ana", 11).reads()) == (1, ["elsewhere", "here"])
    readers.load(reader_key("ana"), None)
    assert readers.reader("ana", 12).reads() == []
    for end in (lambda: readers.load(erasure_key("bo"), pack(1.0)), lambda: readers.expire(1e4)):
        readers.apply("bo", Click("never stored"), 13)
        end()
        assert readers.reader("bo", 14).reads() == []


def test_a_repeated_visit_gets_its_first_answer_until_an_article_is_retracted():
    with memory_api(explore=1) as api:
        visit = {"visit_id": "v", "user_id": "ana", "count": 3}
        first = api("/v1/slates", visit)
        assert api("/v1/slates", visit).json == first.json
        api.publish(gone := first.ids[0][0], status="retracted")
        assert gone not in api("/v1/slates", visit).ids[0]


def test_one_readers_visits_at_one_moment_see_each_other(api):
    visits, now = (
        [Visit("1", "ana", article_id="a0"), Visit("2", "ana"), Visit("3", "bo")],
        time.time(),
    )
    slates = [api.replica.answer(visit, False, now).answered.slates[0] for visit in visits]
    assert ["a0" in slate.slots.article_ids for slate in slates] == [False, False, True]


def test_fields_that_mean_nothing_are_named_and_several_authors_make_one_byline(api):
    api.publish("joint", author=["Ana", "Bo"])
    reply = api("/v1/slates", {"section": "arts", "Authors": ["BO"], "widgets": [{"size": 3}]}).json
    assert reply["ignored"] == ["section", "size"]
    assert [item["author"] for item in reply["slates"][0]["items"]] == ["Ana, Bo"]
    assert "ignored" not in api("/v1/slates", {"excludeTags": ["a"]}).json


def test_pages_are_served_while_an_editors_search_waits_for_the_catalog(api):
    with ThreadPoolExecutor(1) as pool:
        with api.replica.aside:  # as the thread that follows Kafka does
            search = pool.submit(api, "/v1/stories?q=a1")
            assert [len(api("/v1/slates", {}).ids[0]) for _ in range(5)] == [6] * 5
            assert api("/widget.js").status == 200 and not search.done()
        assert search.result().json["matches"] == 1


def test_events_reach_their_topic_as_sent_and_keyed(api):
    events = [b'{"articleId": 7,  "title": "T", "ours": [1]}', b'{"article_id":"b","title":"U"}']
    body = gzip.compress(b"\xef\xbb\xbf [" + b" , ".join(events) + b"]")
    reply = api("/v1/articles", body, Content_Encoding="gzip", Content_Type="text/plain")
    assert (reply.status, reply.json) == (202, {"accepted": 2})
    assert [record[2:] for record in api.records] == [(b"7", events[0]), (b"b", events[1])]
    assert api("/v1/impressions", []).json == {"accepted": 0}


GOOD = {"article_id": "a", "user_id": "ana"}


@pytest.mark.parametrize(
    ("path", "body", "status", "error"),
    [
        ("/v1/clicks", [GOOD] * 30 + [{"user_id": "ana"}], 400, "index 30: article_id: is req"),
        ("/v1/clicks", [GOOD, 5], 400, "index 1: body: the value is not a JSON object"),
        ("/v1/clicks", [GOOD] * 1001, 413, "body: has too many events; the limit is 1,000"),
        ("/v1/clicks", [GOOD | {"pad": "x" * 300_000}], 413, "index 0: body: the value is too"),
        ("/v1/clicks", b"[{", 400, "body: "),
        ("/v1/clicks", b"[" * 100_000, 400, "body: "),
        ("/v1/slates", b"", 400, "body: the value is empty"),
        ("/v1/slates", {"mode": "newest"}, 400, "mode: expected one of"),
        ("/v1/slates", {"widgets": [{}, {"count": 0}]}, 400, "widgets: entry 2: count: "),
        ("/v1/slates", {"pad": "x" * 300_000}, 413, "body: is over the limit"),
        ("/v1/slates", None, 405, "method: this route takes POST"),
        ("/v2/slates", {}, 404, "path: "),
    ],
    ids=range(12),
)
def test_a_bad_request_is_told_why_and_sends_nothing(api, path, body, status, error):
    reply = api(path, body)
    assert reply.status == status and reply.json["error"].startswith(error)
    assert api.records == []


def test_a_compressed_body_is_limited_by_its_real_size(api):
    assert api("/v1/slates", gzip.compress(b" " * 10**6), Content_Encoding="gzip").status == 413


def test_without_kafka_slates_are_unlogged_and_the_rest_is_refused(api):
    api.kafka_up = False
    assert api("/v1/slates", {}).json["logged"] is False
    refused = api("/v1/clicks", GOOD | {"article_id": "a0"})
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    assert api("/v1/pins/a0", {"slot": 1, "seconds": 9}, "PUT").status == 503
    assert api("/v1/pins").json == {"pins": []}
    assert "a0" in api("/v1/slates", {"user_id": "ana"}).ids[0]


def test_a_catalog_that_may_lack_retractions_is_not_served(api):
    api.replica.settings = replace(api.replica.settings, api_max_staleness=1e-6)
    assert api("/v1/slates", {}).json["error"].startswith("catalog: not heard from")
    api.replica.catalog.apply(*heartbeat_record("any model", time.time() + 60))
    api.replica.refresh(time.time())
    assert api("/v1/slates", {}).status == 200


def test_a_restart_does_not_make_an_old_catalog_fresh():
    restarted = Replica(Settings(), MODEL, started_at=10_000)
    restarted.catalog.apply(*heartbeat_record(MODEL.id, 8000))
    restarted.refresh(10_000)
    assert restarted.too_stale(10_001) == 2001


def test_overload_is_refused_at_once_and_one_turns_slates_share_records(api, monkeypatch):
    async def flood(names):
        queue = Queue(api, 1, 0.5)
        waiting = [queue.add(partial(api.replica.answer, Visit(n), False), None) for n in names]
        if len(names) == MAX_WAITING:
            with pytest.raises(Refusal, match="overloaded"):
                queue.add(print, None)
        return await asyncio.gather(*waiting, return_exceptions=True)

    monkeypatch.setattr("streamrec.web.api.queue.MAX_WAIT", 600)
    names = [str(number) for number in range(MAX_WAITING)]
    assert [json.loads(slates)[0]["visit_id"] for slates, _ in asyncio.run(flood(names))] == names
    assert len(api.arrivals()) == len(names) > 20 * len(api.records)
    monkeypatch.setattr("streamrec.web.api.queue.MAX_WAIT", -1)
    assert [type(each) for each in asyncio.run(flood(["first", "kept waiting"]))] == [
        tuple,
        Refusal,
    ]


def test_pins_are_set_listed_served_and_removed(api):
    api.publish("https://news.example/a?b")
    path = "/v1/pins/https%3A%2F%2Fnews.example%2Fa%3Fb"
    pin = api(path, {"slot": 2, "seconds": "2h", "placement": "top"}, "PUT").json
    assert (pin["article_id"], pin["status"]) == ("https://news.example/a?b", "live")
    assert api("/v1/pins").json == {"pins": [pin]}
    assert api("/v1/slates", {"placement": "top"}).ids[0][1] == pin["article_id"]
    for wrong in ({"slot": 0, "seconds": 1}, {"slot": 1}, {"slot": 1, "seconds": -1}):
        assert api(path, wrong, "PUT").status == 400
    assert api(path + "?placement=foot", method="DELETE").json["removed"] == 0
    assert api(path, method="DELETE").json["removed"] == 1
    assert api("/v1/pins").json == {"pins": []}


NEED_A_NAME = {"placements", "experiments", "promotions", "undo", "takedowns", "past-slates"}
NEED_A_NAME |= {"stories", "mail-links"}


def test_every_operation_keeps_to_the_openapi_document(api):
    schema = schemathesis.openapi.from_dict(api("/openapi.json").json)
    schema.validate()
    operations, statuses = [result.ok() for result in schema.get_all_operations()], set()
    assert len(operations) == 37
    conformance = [
        checks.not_a_server_error,
        openapi_checks.status_code_conformance,
        openapi_checks.content_type_conformance,
        openapi_checks.response_schema_conformance,
    ]
    for operation in operations:

        @settings(max_examples=8, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(operation.as_strategy())
        def check(case):
            response = case.call_and_validate(base_url=api.url, checks=conformance)
            statuses.add((case.operation.label, response.status_code))

        check()
    succeeded = {label for label, status in statuses if status < 300}
    # These need a name that exists, which test_api_editing.py gives them.
    unreached = {operation.label for operation in operations} - succeeded
    assert {label.split("/")[2] for label in unreached} <= NEED_A_NAME
