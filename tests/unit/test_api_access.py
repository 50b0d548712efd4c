"""Who may call the API, and what a page with no key may do."""

import errno
import json
import logging
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from ipaddress import ip_address
from urllib.parse import urlsplit

import pytest

from streamrec.errors import UserError
from streamrec.service.api import Endpoint
from streamrec.settings import Settings
from streamrec.web.api import server
from streamrec.web.api.crawlers import is_crawler
from streamrec.web.api.rates import RateLimit
from streamrec.web.api.refusal import Refusal
from tests.support.api import call, memory_api, token
from tests.support.publisher import eventually

SITE, KEY, EDITOR = "https://news.example", "site-key-é", "editor-key"
WIDGET_ID = "w_" + "0f" * 16
BEARER = f"Bearer {KEY}".encode()


@pytest.fixture(scope="module")
def shared():
    origins = ["HTTPS://news.example:443/, http://localhost:8000"]
    with memory_api(api_key=KEY, editor_key=EDITOR, allow_origin=origins, api_rate_limit=0) as api:
        api.publish("locked", section="arts", entitlement="premium")
        yield api


@pytest.fixture
def api(shared):
    shared.records.clear()
    return shared


@pytest.mark.parametrize(
    ("path", "body", "headers", "status"),
    [
        ("/v1/slates", {}, {"Authorization": BEARER}, 200),
        ("/v1/slates", {}, {"Authorization": BEARER, "Origin": "https://other.example"}, 200),
        ("/v1/slates", {}, {}, 401),
        ("/v1/slates", {}, {"Authorization": "Bearer "}, 401),
        ("/v1/slates", {}, {"Authorization": BEARER[:-1], "Origin": SITE}, 401),
        ("/v1/slates", {}, {"key": EDITOR}, 403),
        ("/v1/slates", {}, {"Origin": SITE}, 200),
        ("/v1/slates", {}, {"Origin": SITE + ".other.example"}, 403),
        ("/v1/slates", {}, {"Origin": "null"}, 403),
        ("/v1/articles", [], {"Origin": SITE}, 401),
        ("/v1/pins", None, {"Origin": SITE}, 401),
        ("/v1/pins", None, {"Authorization": BEARER}, 403),
        ("/v1/pins", None, {"Authorization": f"bearer  {EDITOR}"}, 200),
        ("/v1/readers/ana", None, {"method": "DELETE", "Origin": SITE}, 401),
        ("/v1/slates", None, {"method": "OPTIONS", "Origin": SITE}, 204),
        ("/v1/articles", None, {"method": "OPTIONS", "Origin": SITE}, 403),
        ("/openapi.json", None, {}, 200),
        ("/widget.js", None, {}, 200),
    ],
)
def test_each_route_takes_its_own_key_or_origin(api, path, body, headers, status):
    reply = api(path, body, **headers)
    assert reply.status == status
    if path.startswith("/v1"):
        readable_by = SITE if headers.get("Origin") == SITE else None
        assert reply.headers["Access-Control-Allow-Origin"] == readable_by


def test_an_open_api_refuses_other_sites_pages_and_keeps_its_own_to_their_routes():
    with memory_api(allow_origin=[SITE]) as api:
        assert api("/v1/articles", []).status == 202
        assert api("/v1/slates", {}, Origin="https://other.example").status == 403
        assert api("/v1/pins", Host="other.example").status == 403
        assert api("/v1/articles", [], Origin=SITE).status == 403
        assert api("/v1/slates", {"user_id": "ana"}, Origin=SITE).status == 403
        signed = {"user_id": "ana", "token": token("", "ana")}
        assert api("/v1/slates", signed, Origin=SITE).status == 403


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"api_host": "0.0.0.0"}, "needs --api-key"),
        ({"api_host": "0.0.0.0", "api_key": " "}, "needs --api-key"),
        ({"api_key": "same", "editor_key": "same"}, "must differ"),
        ({"allow_origin": ["*"]}, "--allow-origin takes"),
        ({"allow_origin": [SITE + "/news"]}, "--allow-origin takes"),
        ({"trusted_proxy": ["proxy"]}, "--trusted-proxy"),
    ],
)
def test_unsafe_settings_are_refused_at_start(settings, error):
    with pytest.raises(UserError, match=error):
        Endpoint(Settings(**settings))


def test_a_key_from_a_file_works_and_no_key_is_logged(tmp_path, caplog):
    (tmp_path / "key").write_text("from-a-file\r\n")
    caplog.set_level(logging.DEBUG)
    with memory_api(api_key_file=tmp_path / "key", editor_key=EDITOR) as api:
        assert api("/v1/slates", {}, key="from-a-file").status == 200
        address = urlsplit(api.url)
        with socket.create_connection((address.hostname, address.port)) as client:
            client.sendall(b"GET / HTTP/1.1\r\nAuthorization Bearer from-a-file\r\n\r\n")
            assert b" 400 " in client.recv(100)
        assert EDITOR not in repr(api.replica.settings)
    assert "from-a-file" not in caplog.text


PREMIUM = {"user_id": "ana", "entitlements": ["Premium"]}


@pytest.mark.parametrize(
    ("visit", "error"),
    [
        ({"user_id": "ana"}, "user_id"),
        ({"userId": "ana"}, "user_id"),
        ({"user_id": WIDGET_ID + "\n"}, "user_id"),
        ({"user_id": WIDGET_ID, "previous_user_id": "ana"}, "previous_user_id"),
        ({"user_id": WIDGET_ID, "entitlements": ["premium"]}, "entitlements"),
        (PREMIUM | {"token": token(KEY, "bo", ["Premium"], 1e4)}, "token: was not signed"),
        (PREMIUM | {"token": token(KEY, "ana", [], 1e4)}, "token: was not signed"),
        (PREMIUM | {"token": token(EDITOR, "ana", ["Premium"], 1e4)}, "token: was not signed"),
        (PREMIUM | {"token": token(KEY, "ana", ["Premium"], -1)}, "token: has expired"),
        (PREMIUM | {"token": 5}, "token: expected"),
        (
            {"user_id": "ana", "Entitlements": ["premium"], "token": token(KEY, "ana", [], 1e4)},
            "entitlements",
        ),
        (
            {"user_id": "a", "entitlements": ["premium\n"], "token": token(KEY, "a\npremium", [])},
            "entitlements",
        ),
        ({"user_id": "a", "previous_user_id": "b", "token": token(KEY, "a", [], 1e4)}, "previous"),
        ({"widgets": [{"candidates": ["a"] * 101}]}, "candidates: has 101"),
        ({"count": 100, "widgets": [{}] * 3}, "widgets: ask for 300"),
        ({"pad": "x" * 70_000}, "body: is over"),
    ],
    ids=range(16),
)
def test_a_page_cannot_pose_as_a_reader_or_ask_for_much(api, visit, error):
    reply = api("/v1/slates", visit, Origin=SITE)
    assert reply.status in (403, 413) and reply.json["error"].startswith(error)
    assert api.records == []


def test_a_signed_page_is_its_reader_and_the_token_stays_out_of_kafka(api):
    signed = PREMIUM | {"token": token(KEY, "ana", ["Premium"])}
    visit = signed | {"sections": ["arts"], "previous_user_id": WIDGET_ID}
    assert api("/v1/slates", visit, Origin=SITE).ids == [["locked"]]
    click = {"article_id": "a1", "user_id": "ana", "visit_id": "v"}
    assert api("/v1/clicks", signed | click | {"timestamp": 5}, Origin=SITE).status == 202
    assert api("/v1/clicks", signed | click, Authorization=BEARER).status == 202
    assert api("/v1/clicks", [signed | click, click], Origin=SITE).status == 403
    assert api("/v1/clicks", [signed | click] * 51, Origin=SITE).status == 413
    assert list(map(json.loads, api.values("click"))) == [click, PREMIUM | click]
    assert signed["token"][-20:] not in repr(api.records)


def test_crawlers_and_a_pages_own_candidates_are_served_and_teach_nothing(api):
    crawler = {"Origin": SITE, "User_Agent": "Mozilla/5.0 (compatible; bingbot/2.0)"}
    assert len(api("/v1/slates", {"count": 2}, **crawler).ids[0]) == 2
    assert api("/v1/slates", {"candidates": ["a1"]}, Origin=SITE).ids == [["a1"]]
    api("/v1/slates", {"candidates": ["a1"]}, Authorization=BEARER)
    api("/v1/slates", {"user_id": WIDGET_ID}, Origin=SITE)
    api("/v1/slates", {"widgets": [{"candidates": ["a1"]}, {}]}, Origin=SITE)
    logged = [arrival.event for arrival in api.arrivals()]
    teaching = [[e.visit.learn and not slate.named_by_page for slate in e.slates] for e in logged]
    assert teaching == [[False], [False], [True], [True], [False, True]]
    assert api("/v1/clicks", {"article_id": "a1", "visit_id": "v"}, **crawler).status == 202
    assert api.values("click") == [] and api.crawls == {"/v1/slates": 1, "/v1/clicks": 1}


@pytest.mark.parametrize(
    ("agent", "crawls"),
    [
        ("Mozilla/5.0 (X11; Linux x86_64) HeadlessChrome/131.0.0.0 Safari/537.36", True),
        ("Mozilla/5.0 (Unknown; Linux x86_64) PhantomJS/2.1.1 Safari/538.1", True),
        ("Mozilla/5.0 (Linux; Android 9; CUBOT P30) Chrome/120.0 Mobile", False),
        ("Mozilla/5.0 (Linux; Android 14; wv) Chrome/131.0 Mobile MetaIAB Facebook", False),
        ("okhttp/4.12.0", False),
    ],
)
def test_a_headless_browser_is_a_crawler_and_an_app_is_not(agent, crawls):
    assert is_crawler(agent) == crawls


@pytest.mark.parametrize("agent", ["Drupal/10 (+https://www.drupal.org/)", "newsletter-bot"])
def test_a_call_with_a_key_is_recorded_whatever_its_user_agent(api, agent):
    headers = {"Authorization": BEARER, "User_Agent": agent}
    api("/v1/slates", {}, **headers)
    assert [arrival.event.visit.learn for arrival in api.arrivals()] == [True]
    assert api("/v1/clicks", {"article_id": "a1", "visit_id": "v"}, **headers).status == 202
    assert len(api.values("click")) == 1


def test_a_page_with_many_cookies_is_served(api):
    assert api("/v1/slates", {}, Origin=SITE, Cookie="consent=" + "x" * 30_000).status == 200


def test_an_array_past_the_limit_is_refused_before_the_rest_of_it_is_parsed(api):
    reply = api("/v1/clicks", b"[" + b"0," * 1001 + b"not JSON" * 10**6, Authorization=BEARER)
    assert reply.status == 413 and reply.json["error"].endswith("the limit is 1,000")


def test_a_connection_is_closed_in_the_middle_of_a_header_and_kept_while_idle(api, monkeypatch):
    monkeypatch.setattr(server, "HEADER_WAIT", 0.5)
    idle, silent, first, second = (
        HTTPConnection(urlsplit(api.url).netloc, timeout=60) for _ in "1234"
    )

    def status(connection):
        connection.request("POST", "/v1/clicks", b"[]", {"Origin": SITE})
        with connection.getresponse() as response:
            return response.read() and response.status

    with closing(idle), closing(silent), closing(first), closing(second):
        assert status(idle) == status(second) == 202
        silent.connect()
        for stuck in (first, second):
            stuck.send(b"POST /v1/slates HTTP/1.1\r\nHos")
        assert [each.sock.recv(1) for each in (silent, first, second)] == [b""] * 3
        assert status(idle) == 202


def test_a_stopping_server_refuses_connections_and_waits_for_the_rest_of_a_body():
    def refused():
        with socket.socket() as probe:
            return probe.connect_ex((late.host, late.port)) == errno.ECONNREFUSED

    def finish():
        eventually(refused, 10)
        late.send(b"{}")
        return late.getresponse().status

    with ThreadPoolExecutor(1) as pool, memory_api() as api:
        late = HTTPConnection(urlsplit(api.url).netloc, timeout=60)
        late.request("POST", "/v1/slates", headers={"Content-Length": "2"})
        assert call(api.url, "/v1/slates", {}).status == 200  # by when the other has begun
        status = pool.submit(finish)
    with closing(late), closing(api.endpoint.listener()) as next_sessions:
        assert status.result() == 200
        assert next_sessions.getsockname()[1] == late.port and refused()


def test_each_address_behind_a_proxy_has_its_own_rate_and_servers_have_none(caplog):
    with memory_api(api_rate_limit=0.001, api_key="key", allow_origin=[SITE]) as api:

        def status(address, **headers):
            return api("/v1/clicks", [], X_Forwarded_For=address, Origin=SITE, **headers).status

        assert [status("192.0.2.1"), status("made.up, 192.0.2.1")] == [202, 429]
        assert [status("192.0.2.1", key="key"), status("192.0.2.2")] == [202, 202]
        assert [status("192.0.2.3", key="wrong") for _ in "12"] == [401, 429]
        for header in ({"X_Real_IP": "192.0.2.4"}, {"Forwarded": 'for="[2001:db8::1]:80"'}, {}):
            assert [api("/v1/clicks", [], Origin=SITE, **header).status for _ in "12"] == [202, 429]
    (warning,) = caplog.messages
    assert warning.startswith("an address in 192.0.2.0/24 is refused for its rate")


@pytest.mark.parametrize(
    ("proxies", "peer", "forwarded", "reader"),
    [
        ([], "10.1.0.5", "198.51.100.1, 192.0.2.1, 172.20.0.3", "192.0.2.1"),
        ([], "fd00::1", "192.0.2.1", "192.0.2.1"),
        ([], "100.64.3.3", "192.168.1.7, 10.0.0.2", "192.168.1.7"),
        ([], "192.0.2.1", "198.51.100.1", "192.0.2.1"),
        ([], "10.1.0.5", "unknown", "10.1.0.5"),
        (["10.1.0.5"], "10.1.0.5", "198.51.100.1, 192.168.1.7", "192.168.1.7"),
    ],
)
def test_private_addresses_are_proxies_unless_others_are_named(proxies, peer, forwarded, reader):
    assert RateLimit(1, proxies).caller(peer, [forwarded]) == ip_address(reader).packed


def test_an_address_is_believed_only_from_a_trusted_proxy_and_its_bucket_refills():
    rates = RateLimit(2, ["10.0.0.0/8"])
    caller = rates.caller("192.0.2.1", ["192.0.2.9"])
    assert caller == rates.caller("::ffff:10.0.0.1", ["192.0.2.9, 192.0.2.1:4000", "10.0.0.2"])
    assert (
        rates.caller("2001:db8::1", []) == rates.caller("10.0.0.1", ["[2001:db8::2]:1"]) != caller
    )
    for _ in range(20):
        rates.spend(caller, 1, now=0)
    with pytest.raises(Refusal, match="over 2 calls a second"):
        rates.spend(caller, 1, now=0)
    rates.spend(caller, 10, now=1)
    with pytest.raises(Refusal):
        rates.spend(caller, 1, now=4)
    rates.spend(caller, 1, now=6)
