"""The example site and the widget, on the real service."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from streamrec.service.runner import API, ROLES
from tests.support.api import call
from tests.support.browser import chromium, request, texts
from tests.support.ports import free_port
from tests.support.publisher import eventually
from tests.support.running import history, learned, running

EXAMPLE = Path(__file__).parents[2] / "examples" / "news_site"
ARTICLES = {one["id"]: one for one in json.loads((EXAMPLE / "articles.json").read_bytes())}
PICKS = list(ARTICLES)[:6]
FREE = {name for name, one in ARTICLES.items() if "entitlement" not in one}
KEY = "the-example-sites-key"


@contextmanager
def news_site(api_port, port=0):
    flags = f"--api http://127.0.0.1:{api_port} --api-key {KEY} --port {port} --timeout 30"
    command = [sys.executable, EXAMPLE / "server.py", *flags.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    in_background = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *command]  # as a shell starts one
    with subprocess.Popen(in_background, **pipes) as process:
        try:
            yield process.stdout.readline().strip(), process
        finally:
            process.kill()


def shown(browser, within="section"):
    script = "return [...document.querySelectorAll(arguments[0])].map((link) => link.pathname)"
    paths = browser.execute_script(script, f"{within} li a")
    return [path.removeprefix("/article/") for path in paths]


def filled(browser):
    eventually(lambda: len(texts(browser, "[data-state=filled]")) == 2)


def follow(browser, selector):
    """Click something that leads to a new page, and wait for that page's slates."""
    browser.execute_script("window.old = true")
    browser.find_element("css selector", selector).click()
    eventually(lambda: not browser.execute_script("return window.old"))
    filled(browser)


def widget_id(browser):
    return browser.execute_script("return JSON.parse(localStorage.streamrec ?? '{}').id")


def test_a_reader_agrees_reads_signs_in_and_starts_again(site):
    api_port, port = free_port(), free_port()
    settings = {"api_port": api_port, "api_key": KEY, "allow_origin": [f"http://127.0.0.1:{port}"]}
    settings |= {"learn_from": "impressions", "api_log_timeout": 5}
    with running(site, [*ROLES, API], **settings) as service, chromium(1280, 900) as browser:

        def live():
            visit = {"count": 100, "learn": False}
            return set(call(service.endpoint.url, "/v1/slates", visit, key=KEY).ids[0])

        # As if the site last ran three days ago.
        site.send(
            "article-published",
            article_id="derby",
            title="Old",
            published_at=time.time() - 3 * 86400,
        )
        site.producer.flush()
        with news_site(api_port, port) as (address, _):
            eventually(lambda: live() == FREE)
            browser.get(address)
            filled(browser)
            assert len(set(shown(browser, "main"))) == 10 and widget_id(browser) is None

            follow(browser, "[value=agree]")
            reader = widget_id(browser)
            browser.get(address + "article/derby")
            filled(browser)
            eventually(lambda: history(service, reader) == ["derby"])
            eventually(lambda: any(e["user_id"] == reader for e in site.values("impression")))
            follow(browser, "header > a")
            assert "sport" in [ARTICLES[name]["section"] for name in shown(browser)]

            def taught():
                return [each for each in site.values("recommendations") if each.get("learn", True)]

            # An address teaches nothing more of an article that it has often been served.
            eventually(lambda: len(taught()) == 8)  # four pages, each with two widgets
            served = [item["article_id"] for slate in taught() for item in slate["items"]]
            first = min(shown(browser), key=served.count)
            follow(browser, f"section li a[href$='/{first}']")
            assert texts(browser, "h1") == [ARTICLES[first]["title"]]
            eventually(lambda: learned(service)[1] == 1)

            follow(browser, "header > a")
            follow(browser, "[value=sign-in]")
            subscriber = f"subscriber-{browser.get_cookie('subscriber')['value']}"
            eventually(lambda: history(service, subscriber) == ["derby", first])
            while buttons := browser.find_elements("css selector", ".streamrec-more"):
                buttons[0].click()
                eventually(lambda: not texts(browser, "[aria-disabled]"))
            everything = shown(browser, "main")
            assert len(everything) == len(set(everything))
            assert set(everything) >= set(ARTICLES) - {"derby", first}  # the premium ones too

            follow(browser, "[value=start-again]")
            assert widget_id(browser) is None and set(shown(browser, "main")) <= FREE
            assert browser.get_log("browser") == []


def test_without_the_service_it_has_the_editors_picks_a_way_home_and_a_clean_exit():
    with news_site(free_port()) as (address, process):
        status, _, page = request(address)
        assert status == 200 and all(f'href="/article/{name}"' in page for name in PICKS)
        status, _, page = request(address, "/article/no-such-story")
        assert status == 404 and '<a href="/">Go to the top stories</a>' in page
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 0
        assert "Traceback" not in process.stderr.read()
