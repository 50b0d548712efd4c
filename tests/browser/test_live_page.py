import json
import socket
import time

import pytest

from streamrec.errors import UserError
from streamrec.service.runner import API, ROLES, Service
from streamrec.settings import Settings
from tests.support.browser import chromium, request, texts
from tests.support.console import Editor
from tests.support.ports import free_port
from tests.support.publisher import eventually
from tests.support.running import history, learned, running

MARKUP = "<img src=icon.svg class=injected> & <b class=injected>bold</b>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def state(address):
    return json.loads(request(address, "/state.json")[2])


def test_the_page_follows_a_deployment_from_empty_to_stopped_and_back(
    site, browser, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    port = free_port()
    with running(site, page_port=port, learn_from="impressions") as service:
        address = service.page.address
        browser.get(address)
        eventually(lambda: texts(browser, "#status") == ["Live"])
        eventually(lambda: len(texts(browser, ".empty")) == 5)
        assert not texts(browser, "#reader, .warning, nav")

        site.publish("secret", "Under embargo", published_at=time.time() + 3600)
        site.publish("a", MARKUP, section=MARKUP, url="javascript:void(0)")
        site.publish("b", "Ferry strike ends", url=f"{address}ferry")
        eventually(lambda: len(texts(browser, "#newest .title")) == 2)
        assert set(texts(browser, "#newest .title")) == {MARKUP, "Ferry strike ends"}
        assert texts(browser, f'a[href="{address}ferry"]') == texts(browser, "main a") != []

        eventually(lambda: len(site.slate()) == 2)
        answers = site.visits([f"private-{n}" for n in range(8)])
        for answer in answers:
            ids = {"visit_id": answer["visit_id"], "user_id": answer["user_id"]}
            site.send("impression", **ids, article_ids=["a", "b"], policy=MARKUP)
        eventually(lambda: state(address)["totals"]["impressions"] == 16)
        for answer in answers[:3]:
            site.click(answer, "a")
        eventually(lambda: state(address)["totals"]["clicks"] == 3)
        eventually(lambda: texts(browser, "#trending .title") == [MARKUP])
        eventually(lambda: MARKUP in texts(browser, "#clicks .figures span"))
        assert "3 clicks in 8 showings" in texts(browser, "#trending .meta")[0]
        eventually(lambda: len(texts(browser, ".chart svg")) == 3)
        assert not browser.find_elements("css selector", ".injected")
        assert "private-" not in request(address, "/state.json")[2]

        browser.execute_script("document.querySelector('#newest a').focus()")
        site.publish("d", "A newer story")
        site.send("article-published", article_id="a", status="retracted")
        eventually(lambda: texts(browser, ".title") == ["A newer story", "Ferry strike ends"])
        assert browser.switch_to.active_element.text == "Ferry strike ends"
        browser.find_element("css selector", '[value="3600"]').click()
        assert browser.current_url.endswith("/#3600")
        browser.set_window_size(360, 800)
        fits = "const page = document.documentElement; return page.scrollWidth <= page.clientWidth"
        eventually(lambda: browser.execute_script(fits))
        browser.execute_script("scrollTo(0, 2000)")
        assert (
            browser.execute_script(
                "return document.querySelector('#status').getBoundingClientRect().top"
            )
            >= 0
        )
        assert (
            min(
                each.size["height"] for each in browser.find_elements("css selector", "main button")
            )
            >= 44
        )
        browser.set_window_size(1440, 900)
        assert browser.get_log("browser") == []

        assert "default-src 'none'" in request(address)[1]["Content-Security-Policy"]
        for path in ("/router/", "/table/", "/graph/", "/performance/", "/v1/stories"):
            assert request(address, path)[0] == 404
        assert request(address, "/state.json", "{}")[0] == 405
        assert request(address, "/state.json?span=soon")[0] == 400

        # Faust starts over, with a viewer who never finishes a request.
        with socket.create_connection(("127.0.0.1", port)) as stuck:
            stuck.sendall(b"GET /state.json HTTP/1.1\r\n")
            [worker] = [worker for worker in service.workers if worker.name == "articles"]
            worker._failure = ConnectionError("a fault")
            eventually(lambda: worker._failure is None)
            site.publish("c", "Bridge reopens")
            eventually(lambda: "Bridge reopens" in texts(browser, "#newest .title"))
    eventually(lambda: texts(browser, "#status") == ["Disconnected"])

    with running(site, ["articles"], page_port=port):  # no learner, so the chart is all history
        eventually(lambda: texts(browser, "#status") in (["Live"], ["Stalled"]))
        assert state(address)["chart"]["visits"]["count"] >= 8
    assert not list(tmp_path.iterdir()), "the service wrote to the working directory"
    browser.get("about:blank")


def test_in_the_demo_a_person_is_a_reader_and_a_stuck_intake_is_not_live(
    site, browser, monkeypatch
):
    monkeypatch.setattr("streamrec.service.stalls.STALLED_AFTER", 2)
    settings, editor = Settings(site.servers, site.prefix, explore=0), Editor(browser)
    with Service(
        settings, [role for role in (*ROLES, API) if role != "intake"], lambda: (0, 0)
    ) as service:
        with running(site, ["intake"]):
            eventually(lambda: service.ready)
            for number in range(7):
                site.publish(f"a{number}", f"Story number {number}", section="sport")
            eventually(lambda: len(site.slate(deadline_ms=0.001)) == 7)
            editor.go(service.console)
            eventually(lambda: len(texts(browser, "#reader .title")) == 5)
            [first, *_] = texts(browser, "#reader .title")
            editor.sees("simulated", "#notice")
            browser.find_element("css selector", "#reader li button").click()
            eventually(lambda: texts(browser, "#reads") == ["You have read 1 sport."])
            assert first not in texts(browser, "#reader .title") and texts(
                browser, "#reader .fresh"
            )
            [click] = eventually(lambda: site.values("click"))
            eventually(lambda: learned(service)[1] == 1)
            assert history(service, click["user_id"]) == [f"a{first[-1]}"]
            editor.sees("Live", "#status")
        eventually(
            lambda: (
                site.send("page-visit", key="one", visit_id="v")
                or texts(browser, "#status") == ["Not answering"]
            )
        )
        browser.get("about:blank")


def test_a_busy_port_is_one_clear_error_before_kafka_is_asked():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        service = Service(Settings(page_port=port), ["articles"])
        with pytest.raises(UserError, match=f"live page on 127.0.0.1:{port}: Address already in"):
            service.start()
