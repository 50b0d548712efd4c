"""The widget in Chromium and Firefox, against a stand-in that records what it is sent.

test_example_site.py runs it on the real service.
"""

import json
import re
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.mouse_button import MouseButton

from streamrec.web.widget import bundle
from tests.support.browser import chromium, firefox, texts
from tests.support.publisher import eventually

WIDGET = bundle()
ONE = '<div data-streamrec data-count="2"><p>Our picks</p></div>'
ANA = 'data-user="ana" data-entitlements="premium,puzzles" data-token="9.ab"'


class StandIn(ThreadingHTTPServer):
    """Serves a page, and slates of the first articles that a visit allows."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.articles = [{"article_id": c, "title": c.upper(), "url": f"/{c}"} for c in "abcdefg"]
        self.visits, self.clicks, self.impressions, self.choices = [], [], [], []
        self.expired = None  # a token
        self.pages, self.status, self.logged = {}, 200, True
        self.answering = threading.Event()
        self.answering.set()

    def slates(self, visit):
        self.visits.append(visit)
        number, barred = len(self.visits), {*visit["exclude"], visit.get("article_id")}
        left = iter([one for one in self.articles if one["article_id"] not in barred])
        self.answering.wait()
        return [
            {
                "visit_id": f"v{number}:{index}",
                "mode": widget.get("mode", "personal"),
                "items": [*islice(left, widget["count"])] if "count" in widget else self.laid_out,
            }
            for index, widget in enumerate(visit["widgets"])
        ]

    def seen(self):
        return sorted(
            (event["visit_id"], *slot)
            for event in self.impressions
            for slot in zip(event["article_ids"], event["slots"], strict=True)
        )


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/widget.js":
            return self.reply(WIDGET, "text/javascript")
        if self.path == "/d.png":
            return self.reply('<svg xmlns="http://www.w3.org/2000/svg"/>', "image/svg+xml")
        self.reply(self.server.pages.get(self.path, "<h1>An article</h1>"), "text/html")

    def do_POST(self):
        api, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if api.expired and api.expired in json.dumps(body):
            return self.reply('{"error": "token: has expired"}', "application/json", 403)
        if self.path.endswith("/preferences"):
            api.choices.append((self.path.split("/")[3], body))
            follow = {"sections": []} | body.get("add", {}).get("follow", {})
            return self.reply(json.dumps({"follow": follow}), "application/json")
        if self.path == "/v1/slates":
            if any(widget.get("count", 0) > 100 for widget in body["widgets"]):
                return self.reply('{"error": "widgets: count"}', "application/json", 400)
            answer = {"slates": api.slates(body), "logged": api.logged}
            return self.reply(json.dumps(answer), "application/json", api.status)
        events = {"/v1/clicks": api.clicks, "/v1/impressions": api.impressions}[self.path]
        events.extend(body if isinstance(body, list) else [body])
        self.reply("{}", "application/json", 202)

    def reply(self, text, kind, status=200):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Access-Control-Allow-Origin", "*")
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class Page:
    """It is on localhost and the API on 127.0.0.1, so every call crosses origins."""

    def __init__(self, browser, api):
        self.browser, self.api, self.run = browser, api, browser.execute_script
        self.address = f"http://localhost:{api.server_port}/"

    def close_other_tabs(self):
        first, *others = self.browser.window_handles
        for handle in others:
            self.browser.switch_to.window(handle)
            self.browser.close()
        self.browser.switch_to.window(first)

    def write(self, path, body, settings):
        source = f"http://127.0.0.1:{self.api.server_port}/widget.js"
        script = f'<script src="{source}" {settings} data-timeout="60000"></script>'
        self.api.pages[path] = f'<!doctype html><html lang="en">{script}<body>{body}'

    def open(self, body=ONE, settings="", wait=True):
        self.write("/", body, settings)
        self.browser.get(self.address)
        if wait:
            eventually(lambda: self.find("[data-state]") and not self.find("[data-state=loading]"))
            return self.api.visits[-1]

    def find(self, selector):
        return self.browser.find_elements("css selector", selector)

    def shows(self, titles):
        eventually(lambda: texts(self.browser, "li") == list(titles), 30)

    def stored(self):
        return self.run("return [localStorage, sessionStorage].flatMap(Object.values)")


@pytest.fixture(scope="module", params=[chromium, firefox])
def browser(request):
    with request.param(800, 700) as browser:
        yield browser


@pytest.fixture
def api():
    """Each test has a new port, and so an origin with empty storage."""
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.answering.set()
        server.shutdown()


@pytest.fixture
def page(browser, api):
    yield (page := Page(browser, api))
    page.close_other_tabs()


def test_a_page_of_widgets_is_one_request_and_stores_nothing(page, api):
    visit = page.open(
        """<meta name="streamrec:article" content="a">
        <div data-streamrec="related" data-count="2" data-exclude-tags="crime, live blog"></div>
        <div data-streamrec data-placement="rail" data-count="1" data-sections="sport/*"
            data-languages="de" data-exclude-authors="Ana Diaz"></div>""",
        'data-article="overridden" data-context="device=phone, region=north"',
    )
    page.shows("BCD")
    assert api.visits == [visit]
    assert visit["widgets"] == [
        {"mode": "related", "count": 2, "exclude_tags": ["crime", "live blog"]},
        {"placement": "rail", "count": 1, "sections": ["sport/*"]}
        | {"languages": ["de"], "exclude_authors": ["Ana Diaz"]},
    ]
    assert visit["reports_impressions"] is visit["needs_url"] is True
    assert (visit["article_id"], visit.get("user_id")) == ("a", None)
    assert visit["context"] == {"device": "phone", "region": "north"}
    assert (page.stored(), page.browser.get_cookies()) == ([], [])
    link = page.find("ol > li > a")[0]
    assert (link.aria_role, link.accessible_name) == ("link", "B")


def test_a_template_gets_fields_as_text_and_only_web_addresses(page, api):
    title = "<b>Fish</b> &amp; chips"
    api.articles[0] |= {"title": title, "image_url": "data:image/gif;base64,R0lG"}
    api.articles[1]["url"] = " JavaScript:void(0)"
    api.articles[2]["url"] = None
    api.articles[3] |= {"image_url": "/d.png", "published_at": "2026-03-15T12:00:00Z"}
    page.open("""<div data-streamrec data-count="4"><template><li class="mine">
        <img data-field="image_url"><h3><a data-field="title"></a></h3>
        <time data-field="published_at"></time></li></template></div>""")
    assert texts(page.browser, "ol > li.mine h3") == [title, "D"]
    assert [a.get_attribute("href") for a in page.find("a")] == [page.address + c for c in "ad"]
    (image,), (date,) = page.find("img"), page.find("time")
    assert image.get_attribute("src") == page.address + "d.png"
    assert image.get_dom_attribute("alt") == ""
    assert re.match(r"Mar 1\d, 2026", date.text)


@pytest.mark.parametrize("trouble", ["slow", "refusing", "empty"])
def test_the_sites_markup_stays_without_a_slate(page, api, trouble):
    if trouble == "slow":
        api.answering.clear()
    api.status = 503 if trouble == "refusing" else 200
    api.articles = [] if trouble == "empty" else api.articles
    page.open(settings='data-timeout="300"' if trouble == "slow" else "", wait=False)
    eventually(lambda: page.find("[data-state=fallback]"))
    api.answering.set()
    time.sleep(0.2)  # for the late answer
    assert texts(page.browser, "[data-streamrec]") == ["Our picks"]


@pytest.mark.parametrize("style", ["height: 2000px", "display: contents"])
def test_a_very_tall_card_or_one_with_no_box_is_seen_too(page, api, style):
    page.open(f'<style>li {{ {style} }}</style><div data-streamrec data-count="1"></div>')
    eventually(lambda: api.seen() == [("v1:0", "a", 1)])


def test_only_cards_in_plain_view_are_impressions_and_each_once(page, api):
    page.open(f"""<style>li {{ height: 60px }} li[data-article=f] {{ margin-top: 3000px }}</style>
        <div style="position: relative">{ONE}
        <div id="wall" style="position: absolute; inset: 0; background: white"></div></div>
        <div style="opacity: 0">{ONE}</div>{ONE}""")
    eventually(api.seen)
    assert api.seen() == [("v1:2", "e", 1)]
    page.run("wall.remove()")
    eventually(lambda: len(api.seen()) == 3)
    page.run("scrollTo(0, 9000)")
    eventually(lambda: len(api.seen()) >= 4)
    assert api.seen() == [("v1:0", "a", 1), ("v1:0", "b", 2), ("v1:2", "e", 1), ("v1:2", "f", 2)]


def test_a_click_is_reported_once_with_any_button_that_opens_the_link(page, api):
    page.open('<div data-streamrec data-count="3"></div>', ANA)
    first, second, third = page.find("a")
    page.run("for (const type of ['auxclick', 'contextmenu']) "
             "addEventListener(type, (event) => event.preventDefault())")  # fmt: skip
    ActionChains(page.browser, duration=0).context_click(first).perform()
    mouse = ActionBuilder(page.browser, duration=0)
    for _ in range(2):
        mouse.pointer_action.move_to(second).click(button=MouseButton.MIDDLE)
    mouse.perform()
    third.click()
    eventually(lambda: texts(page.browser, "h1") == ["An article"] and len(api.clicks) >= 2)
    signed = {"user_id": "ana", "entitlements": ["premium", "puzzles"], "token": "9.ab"}
    assert sorted(api.clicks, key=str) == [
        signed | {"visit_id": "v1:0", "article_id": name} for name in "bc"
    ]
    eventually(lambda: {("v1:0", "b", 2), ("v1:0", "c", 3)} <= set(api.seen()))
    assert all(signed.items() <= event.items() for event in api.impressions)


def test_load_more_repeats_no_story_and_no_read(page, api):
    more = '<div data-streamrec="related" data-count="3" data-more="More"></div>'
    page.open(more + ONE, 'data-article="a"')
    (button,) = page.find("button")
    api.status = 503
    button.click()
    eventually(lambda: len(api.visits) == 2 and not page.find("[aria-disabled]"))
    assert texts(page.browser, "[role=status]") == ["That did not work. Try again."]
    api.status = 200
    button.send_keys(Keys.ENTER)
    page.shows("BCDGEF")
    assert [visit.get("article_id") for visit in api.visits] == ["a", None, None]
    assert api.visits[2]["history"] == ["a"]
    assert page.browser.switch_to.active_element.text == "G"
    assert not page.find("button")
    eventually(lambda: ("v3:0", "g", 4) in api.seen())


def test_a_single_page_site_adds_widgets_and_changes_article(page, api):
    page.open(settings='data-article="a"')
    page.run("document.body.insertAdjacentHTML('beforeend', arguments[0])", ONE)
    page.shows("BCDE")
    api.answering.clear()
    page.run("streamrec.push({article: 'b'})")
    eventually(lambda: len(api.visits) == 3)
    assert texts(page.browser, "p") == ["Our picks"] * 2
    page.run("streamrec.push({article: 'c'})")  # before the answer for b
    api.answering.set()
    page.shows("ABDE")
    assert [visit.get("article_id") for visit in api.visits] == ["a", None, "b", "c"]


def test_an_id_is_kept_only_between_consent_and_withdrawal(page, api):
    page.open(settings='data-consent="pending"', wait=False)
    eventually(lambda: page.find("[data-state=loading]"))
    assert (page.stored(), api.visits) == ([], [])
    page.run("streamrec.push({consent: true})")
    page.shows("AB")
    made = api.visits[0]["user_id"]
    assert re.fullmatch("w_[0-9a-f]{32}", made)
    assert "user_id" not in page.open()  # this page does not say that the reader has agreed
    early = "<script>(window.streamrec ??= []).push({consent: true})</script>"
    api.pages["/"] = early + api.pages["/"]
    page.browser.refresh()
    page.shows("AB")
    assert api.visits[-1]["user_id"] == made

    page.run("streamrec.push({consent: false})")
    assert page.stored() == []
    eventually(lambda: len(api.visits) == 4 and page.find("[data-state=filled]"))
    page.find("a")[0].click()
    assert eventually(lambda: api.clicks) == [{"visit_id": "v4:0", "article_id": "a"}]
    assert page.open(settings='data-consent="true"')["user_id"] != made


def test_a_withdrawal_in_another_tab_holds_in_this_one(page, api):
    page.open(ONE + '<iframe src="/other"></iframe>', 'data-consent="true"')
    page.run("frames[0].localStorage.removeItem('streamrec')")
    eventually(lambda: len(api.visits) == 2)
    assert ("user_id" in api.visits[1], page.stored()) == (False, [])


def test_a_browsers_id_is_offered_to_one_signed_reader_only(page, api):
    def ids(reader=""):
        visit = page.open(settings=f'data-consent="true" {reader}')
        return visit["user_id"], visit.get("previous_user_id")

    first, _ = ids()
    api.logged = False  # so the service has not joined them, and is told again
    assert ids(ANA) == ("ana", first)
    api.logged = True
    assert [ids(ANA), ids(ANA)] == [("ana", first), ("ana", None)]

    second, _ = ids()
    api.logged = False
    assert ids(ANA) == ("ana", second)
    third, _ = ids()
    assert ids(ANA) == ("ana", third)
    assert ids('data-user="ben" data-token="9.cd"') == ("ben", None)
    assert len({first, second, third, ids()[0]}) == 4


def test_a_preview_reports_nothing(page, api):
    assert page.open(settings='data-learn="false"')["learn"] is False
    page.find("a")[0].click()
    eventually(lambda: texts(page.browser, "h1"))
    assert (api.clicks, api.impressions) == ([], [])


def test_an_article_without_widgets_is_still_a_read(page, api):
    page.open("", 'data-article="a" data-consent="true"', wait=False)
    (click,) = eventually(lambda: api.clicks)
    assert click == {"article_id": "a", "user_id": json.loads(page.stored()[0])["id"]}
    assert api.visits == []


def test_an_articles_page_reports_its_time_in_view_under_the_clicks_ids(page, api):
    page.write("/a", ONE, 'data-article="a" data-consent="true"')
    page.open(settings='data-consent="true"')
    started = time.monotonic()
    page.find("a")[0].click()
    page.shows("BC")
    time.sleep(0.3)
    article = page.browser.current_window_handle
    page.browser.switch_to.new_window("tab")
    eventually(lambda: len(api.clicks) == 2)
    in_view = time.monotonic() - started
    time.sleep(1)
    started = time.monotonic()
    page.browser.close()
    page.browser.switch_to.window(article)
    assert len(page.stored()) == 1  # the id alone: the click has been taken
    page.browser.get("about:blank")
    eventually(lambda: len(api.clicks) == 3)
    in_view += time.monotonic() - started
    click, *later = api.clicks
    first, total = (event.pop("dwell_ms") for event in later)
    assert later == [click, click] and click["visit_id"] == "v1:0" and click["user_id"]
    assert 300 <= first < total <= 1000 * in_view


def test_without_consent_a_click_is_not_stored_and_only_a_single_page_site_times_it(page, api):
    page.open()
    page.run("addEventListener('click', (event) => event.preventDefault())")
    page.find("a")[0].click()
    assert page.stored() == []
    page.run("streamrec.push({article: 'a'})")
    page.shows("BC")
    page.run("streamrec.push({article: ''})")
    eventually(lambda: len(api.clicks) == 2)
    assert api.clicks[1].pop("dwell_ms") > 0
    assert api.clicks == [{"visit_id": "v1:0", "article_id": "a"}] * 2


FRONT = """<h2 style="width: 300px; font: 20px/1.2 monospace">
<a href="/x" data-streamrec-headline="x"><small>Live</small> <span>Ferry strike ends</span></a></h2>
<a href="/y" data-streamrec-headline="y">Untested</a><p id="below">Below</p>"""


@pytest.mark.parametrize("title", ["<b>Boats</b> sail after 9 days", "Over"])
def test_a_link_that_the_site_drew_gets_its_headline_as_text_and_nothing_moves(page, api, title):
    api.laid_out = [{"article_id": "x", "title": title, "headline": "b"}, {"article_id": "y"}]
    api.answering.clear()
    page.open(FRONT + ONE, wait=False)
    browser = page.browser
    place = "return document.querySelector('#below').getBoundingClientRect().top"
    before = browser.execute_script(place)
    api.answering.set()
    eventually(lambda: texts(browser, "a[data-state]") == [f"Live {title}", "Untested"])
    assert browser.execute_script(place) == before
    [visit] = api.visits
    assert visit["widgets"][0] == {"mode": "given", "candidates": ["x", "y"]}
    eventually(lambda: ("v1:0", "x", 1) in api.seen())
    browser.find_element("css selector", "h2 a").click()
    eventually(lambda: [(c["article_id"], c["visit_id"]) for c in api.clicks] == [("x", "v1:0")])
    assert not any(seen[1] == "y" for seen in api.seen())


def stay(page):
    page.run("onclick = oncontextmenu = (event) => event.preventDefault()")


def test_cards_that_are_drawn_use_a_fresh_token_and_what_was_refused_is_sent_again(page, api):
    page.open(settings=ANA)
    stay(page)
    page.run(
        "document.addEventListener('streamrec:refused', (e) => (window.said = e.detail.error))"
    )
    api.expired = "9.ab"
    page.find("a")[0].click()
    assert eventually(lambda: page.run("return window.said")) == "token: has expired"
    page.run("streamrec.push({token: '99.cd'})")
    page.find("a")[1].click()
    eventually(
        lambda: (
            {(c["article_id"], c["token"]) for c in api.clicks} == {("a", "99.cd"), ("b", "99.cd")}
        ),
        20,
    )
    assert len(api.visits) == 1


def test_with_consent_after_the_slates_the_article_joins_the_history_and_counts_once(page, api):
    page.open(settings='data-article="a"')
    page.run("streamrec.push({consent: true})")
    [click] = eventually(lambda: api.clicks)
    assert click == {
        "article_id": "a",
        "user_id": json.loads(page.stored()[0])["id"],
        "learn": False,
    }


def test_a_template_keeps_a_headlines_direction_and_width_and_drops_a_broken_image(page, api):
    api.articles[0] |= {"title": "מבחן NASA חדש", "image_url": "/missing.png"}
    api.articles[1]["title"] = "x" * 60
    page.open("""<div data-streamrec data-count="2" style="width: 200px; font-size: 20px"><template>
        <a style="display: flex"><img data-field="image_url"><b data-field="title"></b></a>
        </template></div>""")
    assert page.find("b")[0].value_of_css_property("direction") == "rtl"
    assert page.run("return document.querySelector('[data-streamrec]').scrollWidth") == 200
    eventually(lambda: not page.find("img"), 20)


def test_a_widget_that_is_refused_does_not_keep_the_others_empty(page, api):
    visit = page.open('<div data-streamrec data-count="101"></div>' + ONE, 'data-article="a"')
    page.shows("BC")
    assert visit["article_id"] == "a" and len(api.visits) == 1


def test_a_double_click_on_more_is_one_load_and_opens_no_story(page, api):
    page.open(
        '<style>a { height: 80px }</style><div data-streamrec data-count="2" data-more></div>'
    )
    actions = ActionChains(page.browser, duration=0).move_to_element(page.find("button")[0])
    actions.click().pause(0.2).click().perform()
    page.shows("ABCD")
    assert (len(api.visits), api.clicks) == (2, [])


@pytest.mark.parametrize("consent", ["", 'data-consent="true"'])
def test_a_story_that_is_opened_from_the_menu_is_credited_to_its_slate(page, api, consent):
    page.write("/b", "", f'data-article="b" {consent}')
    page.open(settings=consent)
    stay(page)
    ActionChains(page.browser, duration=0).context_click(page.find("a")[1]).perform()
    eventually(lambda: ("v1:0", "b", 2) in api.seen())
    assert api.clicks == []
    if consent:  # this tab is gone by then
        page.browser.get("about:blank")
    page.browser.switch_to.new_window("tab")
    page.browser.get(page.address + "b")
    eventually(
        lambda: ("b", "v1:0") in [(c["article_id"], c.get("visit_id")) for c in api.clicks], 20
    )


def test_it_works_as_a_module(page, api):
    assert page.open(settings='type="module" data-article="a"')["article_id"] == "a"
    page.shows("BC")


def test_storage_that_another_tab_clears_is_no_withdrawal(page, api):
    made = page.open(ONE + '<iframe src="/other"></iframe>', 'data-consent="true"')["user_id"]
    page.run("frames[0].localStorage.clear()")
    time.sleep(0.2)
    page.run("streamrec.push({article: 'a'})")
    page.shows("BC")
    assert [visit["user_id"] for visit in api.visits] == [made, made]


def test_a_reader_who_has_agreed_mutes_and_follows_and_undoes_both(page, api):
    api.articles[0]["section"] = "sport"
    page.open('<div data-streamrec data-count="1" data-choices data-text-mute="Nein"></div>')
    assert not page.find("button") and not api.choices
    page.run("streamrec.push({consent: true})")
    mute, follow = eventually(lambda: api.choices and page.find("button"))
    assert (mute.text, follow.text) == ("Nein", "Follow sport")
    for button, shown in (
        (mute, lambda: not texts(page.browser, "a")),
        (follow, lambda: page.find("[aria-pressed=true]")),
    ):
        for expected in (True, False):
            button.send_keys(Keys.ENTER)
            eventually(lambda: bool(shown()) == expected, 20)  # noqa: B023
            assert page.browser.switch_to.active_element == button
    muted, followed = {"mute": {"articles": ["a"]}}, {"follow": {"sections": ["sport"]}}
    changes = [{}, {"add": muted}, {"remove": muted}, {"add": followed}, {"remove": followed}]
    assert api.choices == [(json.loads(page.stored()[0])["id"], change) for change in changes]
    assert api.clicks == []
