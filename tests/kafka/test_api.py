"""The api role on real Kafka: exactly once, through faults, and as the docs show it."""

import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import psutil

from streamrec.local.broker import LocalKafka
from streamrec.service.runner import API
from streamrec.web.api.replica import Replica
from tests.support.api import call
from tests.support.ports import free_port
from tests.support.publisher import Publisher, eventually
from tests.support.running import history, learned, running
from tests.support.tools import need

ROOT = Path(__file__).parents[2]
CARD = {"title", "url", "section", "summary", "image_url", "author", "published_at", "entitlement"}
PATIENT = {"api_log_timeout": 5}  # a busy machine must not make a slate unlogged


def without_cards(slate):
    return slate | {"items": [{k: i[k] for k in i.keys() - CARD} for i in slate["items"]]}


def test_two_replicas_serve_with_no_ranker_and_each_slate_then_teaches_once(site):
    with (
        running(site, ["articles", API], **PATIENT) as first,
        running(site, [API], **PATIENT) as second,
    ):
        one, other = (partial(call, service.endpoint.url) for service in (first, second))
        titles = "Ferry strike ends", "Rates rise", "Cup final tonight", "Storm warning", "New film"
        one("/v1/articles", [{"article_id": f"a{n}", "title": t} for n, t in enumerate(titles)])
        preview = {"user_id": "preview", "learn": False}
        for replica in (one, other):
            eventually(lambda: len(replica("/v1/slates", preview).ids[0]) == 5)  # noqa: B023

        def visit(number):
            widgets = [{"count": 1}, {"count": 2}]
            page = {"visit_id": f"v{number}", "user_id": f"u{number}", "widgets": widgets}
            reply = one("/v1/slates", page).json
            assert reply["logged"] and other("/v1/slates", page).status == 200  # a retry
            return reply["slates"]

        with ThreadPoolExecutor(8) as pool:
            served = [slate for page in pool.map(visit, range(40)) for slate in page]
        clicks = [
            {"user_id": s["user_id"], "visit_id": s["visit_id"], **s["items"][0]}
            for s in served[:20:2]
        ]
        assert one("/v1/clicks", clicks * 2).json == {"accepted": 20}
        assert site.values("recommendations") == []

        with running(site, ["intake", "ranker", "learner"]) as rest:
            eventually(lambda: learned(rest) == (120, 10))
            read = clicks[0]["article_id"]
            assert history(rest, "u0") == [read]
            as_u0 = preview | {"user_id": "u0"}
            eventually(lambda: read not in other("/v1/slates", as_u0).ids[0])
            assert one("/v1/readers/u0", method="DELETE").status == 202
            eventually(lambda: read in other("/v1/slates", as_u0).ids[0])

            assert one("/v1/pins/a3", {"slot": 2, "seconds": 600}, "PUT").status == 200
            assert one("/v1/articles", {"article_id": "a4", "status": "retracted"}).status == 202
            eventually(lambda: len(other("/v1/slates", preview).ids[0]) == 4)
            assert other("/v1/slates", preview).ids[0][1] == "a3"
            site.visits([f"last{number}" for number in range(30)], learn=False)  # each partition
            assert learned(rest) == (120, 10)
    logged = [r for r in site.values("recommendations") if r["visit_id"].startswith("v")]
    by_id = partial(sorted, key=lambda slate: slate["visit_id"])
    assert by_id(logged) == by_id(map(without_cards, served))


def test_pages_are_answered_on_the_loop_that_work_aside_waits_for(site, monkeypatch):
    answer, seen_as_busy = Replica.answer, []

    def watched(replica, *arguments, **options):
        seen_as_busy.append(replica.aside._serving.locked())
        return answer(replica, *arguments, **options)

    with running(site, [API], **PATIENT) as service:
        monkeypatch.setattr(Replica, "answer", watched)
        assert call(service.endpoint.url, "/v1/slates", {"user_id": "u"}).status == 200
    assert seen_as_busy == [True]


def test_one_command_runs_the_docs_examples_and_serves_through_a_kafka_outage(
    kafka_installed, tmp_path
):
    port, broker_port, metrics_port, key = free_port(), free_port(), free_port(), "the-key"
    url, origin = f"http://127.0.0.1:{port}", "https://news.example"
    variables = {"STREAMREC_API_KEY": key, "STREAMREC_URL": url, "XDG_STATE_HOME": str(tmp_path)}
    options = {"env": os.environ | variables | {"no_proxy": "127.0.0.1"}, "cwd": ROOT, "text": True}
    command = [sys.executable, "-m", "streamrec", "run", "--data-dir", tmp_path / "data"]
    command += ["--api-port", port, "--broker-port", broker_port, "--allow-origin", origin]
    command += ["--metrics-port", metrics_port, "--explore", 0, "--api-log-timeout", 2]
    api = partial(call, url, key=key)

    def example(page, language, first=False):
        [text, *_] = re.findall(rf"```{language}\n((?:curl|import).+?)```", page.read_text(), re.S)
        text = text.replace("8081", str(port)).replace("9092", str(broker_port))
        # The README's service is open, and this one has a key.
        keyed = f'curl() {{ command curl --fail -H "Authorization: Bearer {key}" "$@"; }}\n'
        text = text if first else re.sub(r"sleep( 2|\(2\))", lambda m: m[0].replace("2", "0"), text)
        program = (
            [sys.executable, "-c", text] if language == "python" else ["sh", "-ec", keyed + text]
        )
        return subprocess.check_output(program, **options)

    def slate_ids():
        return api("/v1/slates", {"learn": False}).ids[0]

    def logged():
        reply = api("/v1/slates", {})
        assert len(reply.ids[0]) == 3
        return reply.json["logged"]

    log = tmp_path / "log"
    with log.open("w") as file:
        service = psutil.Popen(list(map(str, command)), stderr=file, **options)
    try:
        eventually(lambda: "ready:" in log.read_text() or service.poll() is not None, 240)
        need("curl")
        example(ROOT / "README.md", "sh", first=True)
        eventually(lambda: len(slate_ids()) == 3)  # on a busy machine its pause is too short
        for language in ("sh", "python") * 3:  # a third run used to find everything read
            items = example(ROOT / "README.md", language).rpartition('"items":')[2].split("]")[0]
            shown = re.findall(r"""["'](a\d)["']""", items)
            assert sorted(shown) == ["a2", "a3"]
        node = json.loads(subprocess.check_output([need("node"), "examples/slates.mjs"], **options))
        assert [titles[0].split()[0] for titles in node["headlines"]] == ["Striker", "Central"]
        assert call(url, "/v1/slates", node["forThePage"], Origin=origin).status == 200

        click = {"article_id": "a1", "user_id": "ana"}
        [java] = [child for child in service.children(recursive=True) if child.name() == "java"]
        java.send_signal(signal.SIGSTOP)
        try:
            eventually(lambda: java.status() == psutil.STATUS_STOPPED)
            assert not logged()
            assert api("/v1/clicks", click).status == 503
            assert not logged()
        finally:
            java.send_signal(signal.SIGCONT)
        eventually(logged)
        assert api("/v1/clicks", click).status == 202
        last = api("/v1/slates", {"visit_id": "last"}).json
        with closing(Publisher(f"127.0.0.1:{broker_port}", "")) as site:
            eventually(lambda: without_cards(last["slates"][0]) in site.values("recommendations"))
        assert b"streamrec_unlogged_visits_total 0" not in metrics(metrics_port)
        service.terminate()
        assert service.wait(90) == 0 and not java.is_running()
        assert key not in log.read_text()
    finally:
        with suppress(psutil.NoSuchProcess):
            service.kill()
        print(log.read_text())


def metrics(port):
    return call(f"http://127.0.0.1:{port}", "/metrics").json


def test_a_dead_broker_is_not_waited_for_and_logging_resumes_with_it(kafka_installed, tmp_path):
    with (
        LocalKafka(tmp_path) as kafka,
        closing(Publisher(kafka.bootstrap_servers, "")) as site,
        running(site, [API], api_log_timeout=3600) as service,  # so a wait would be a hang
    ):
        api = partial(call, service.endpoint.url)
        assert api("/v1/slates", {}).json["logged"]
        kafka.stop_node(0, kill=True)
        assert [api("/v1/slates", {}).json["logged"] for _ in range(20)] == [False] * 20
        assert api("/v1/clicks", {"article_id": "a", "user_id": "ana"}).status == 503
        assert service.ready
        kafka.start_node(0)
        eventually(lambda: api("/v1/slates", {}).json["logged"])
        assert api("/v1/clicks", {"article_id": "b", "user_id": "ana"}).status == 202
        assert [click["article_id"] for click in eventually(lambda: site.values("click"))] == ["b"]
