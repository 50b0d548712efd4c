"""The metrics, alerts, dashboard and log, with a real Prometheus beside the real service."""

import json
import math
import re
import subprocess
import sys
import urllib.parse
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml
from confluent_kafka import KafkaError, KafkaException

from streamrec.bandit.training_batch import MOST_REPORTED_POLICIES
from streamrec.events import Impression
from streamrec.nrms.model import load_model
from streamrec.service import lag, loop, metrics, provisioning
from streamrec.settings import Settings
from tests.faults.fleet import Fleet
from tests.support.api import call
from tests.support.desk import Desk
from tests.support.ports import free_port
from tests.support.publisher import eventually
from tests.support.running import running
from tests.support.tools import need

ROOT = Path(__file__).parents[2]
MONITORING = ROOT / "monitoring"
RULES = [
    rule
    for group in yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]
]


def promtool(*arguments, **more):
    done = subprocess.run([need("promtool"), *arguments], capture_output=True, text=True, **more)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_fires_when_it_should_and_has_its_advice():
    promtool("test", "rules", MONITORING / "alerts.test.yml")
    cases = yaml.safe_load((MONITORING / "alerts.test.yml").read_text())["tests"]
    checks = {(c["alertname"], bool(c["exp_alerts"])) for t in cases for c in t["alert_rule_test"]}
    names = {rule["alert"] for rule in RULES}
    assert checks == {(name, fires) for name in names for fires in (True, False)}
    assert (
        set(re.findall(r"\| `(Streamrec\w+)`", (ROOT / "docs/monitoring.md").read_text())) == names
    )


@contextmanager
def prometheus(folder, target):
    """Gives a function from a query to its series' labels and values."""
    job = {"job_name": "streamrec", "static_configs": [{"targets": [f"127.0.0.1:{target}"]}]}
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=data"
    command = [need("prometheus"), *flags, f"--web.listen-address={address}"]

    def query(text):
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': text})}"
        with urllib.request.urlopen(url) as reply:
            return [(s["metric"], float(s["value"][1])) for s in json.load(reply)["data"]["result"]]

    def scraping():
        with suppress(OSError):
            return query("up == 1")

    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(scraping)
            yield query
        finally:
            server.kill()


def test_prometheus_sees_every_role_on_one_port_and_each_dashboard_query_has_data(site, tmp_path):
    flags = [
        "--log-format",
        "json",
        "--holdout",
        "0.5",
        "--explore",
        "1",
        "--api-port",
        str(api := free_port()),
    ]
    with Fleet(site.servers, site.prefix, tmp_path, flags) as fleet:
        service = fleet.start("all")
        with prometheus(tmp_path, service.port) as query:

            def total(series):
                return sum(value for _, value in query(f"streamrec_{series}"))

            eventually(lambda: total("ready") == 6 and total("clicks_total + 1"))
            for number in range(3):
                site.publish(f"article-{number}", f"Story number {number}")
            eventually(lambda: total("live_articles") == 3)
            answers = site.visits([f"reader-{number}" for number in range(20)], count=2)
            for answer in answers:
                site.click(answer, answer["items"][0]["article_id"])
            site.click(answers[0], "article-in-no-slate")
            site.send("click", b"not json")
            site.send("page-visit", visit_id="v", count="many")
            site.send("article-published", article_id="untitled")
            held = sum(answer["policy"] == "most-read-holdout" for answer in answers)
            assert 0 < held < 20
            expected = {
                'events_total{topic="page-visit"}': 20,
                'events_total{topic="article-published"}': 3,
                'dead_letters_total{topic="click", cause="not_json"}': 1,
                'dead_letters_total{topic="page-visit", cause="invalid_field"}': 1,
                'dead_letters_total{topic="article-published", cause="missing_field"}': 1,
                "answer_seconds_count": 20,
                "publish_seconds_count": 3,
                'slots_total{reason="explored"}': 40,
                'impressions_total{policy="most-read-holdout"}': 2 * held,
                'clicks_total{policy="most-read-holdout"}': held,
                'clicks_total{policy="linucb"}': 20 - held,
                'unlearned_total{kind="click", cause="unmatched"}': 1,
                'held{kind="reader"}': 20,
                f'model_info{{model="{load_model(None).id}"}}': 3,
            }
            with suppress(AssertionError):  # the next line says which is wrong
                eventually(lambda: all(total(name) == value for name, value in expected.items()))
            assert {name: total(name) for name in expected} == expected
            eventually(lambda: len(query("streamrec_consumer_lag_records")) == 7)

            for _ in range(2):  # a rate needs two scrapes
                before = total("http_seconds_count")
                assert call(f"http://127.0.0.1:{api}", "/v1/slates", {}).status == 200
                eventually(lambda: total("http_seconds_count") > before)  # noqa: B023
            dashboard = json.loads((MONITORING / "grafana/dashboards/streamrec.json").read_text())
            queries = [t["expr"] for panel in dashboard["panels"] for t in panel.get("targets", ())]
            assert len(queries) > 30
            for text in queries:
                found = query(text.replace("$__rate_interval", "10m").replace("$namespace", ".*"))
                assert found and all(math.isfinite(value) for _, value in found), text
            for rule in RULES:  # the rules' own cases could share a misspelt name with them
                for selector in re.findall(r"streamrec_\w+(?:\{.*?\})?", rule["expr"]):
                    assert query(selector), selector

        exposed = service.get("/metrics")[1]
        promtool("check", "metrics", input=exposed)
        assert not re.search(r"reader-\d|article-\d|article-in|untitled", exposed)
        fleet.terminate(service)
    lines = [json.loads(line) for line in service.log.splitlines()]
    assert any(line["level"] == "info" and line["message"].startswith("ready") for line in lines)


def test_a_process_reports_no_other_roles_figures():
    def names(role):
        return {family.name for family in metrics.registry([role]).collect() if family.samples}

    assert "streamrec_live_articles" in names("ranker") - names("intake") - names("articles")
    assert "streamrec_titles_waiting" in names("articles") - names("ranker")


def test_lag_is_the_backlog_and_an_aborted_batch_is_counted_once(site, monkeypatch):
    def value(name, **labels):
        return metrics.registry([]).get_sample_value(f"streamrec_{name}_total", labels) or 0

    def counts():
        return value("events", topic="click"), value("aborts", role="intake")

    def fail_once(producer, batch, stamps, produce=loop.produce):
        produce(producer, batch, stamps)
        if any(b"doomed" in record[1] for record in batch.records):
            monkeypatch.undo()
            producer.flush(30)
            raise KafkaException(KafkaError(KafkaError._FAIL))

    settings, (clicks, aborts) = Settings(site.servers, site.prefix), counts()
    provisioning.ensure(settings)
    for _ in range(5):
        site.send("click", article_id="doomed", user_id="ann")
    onlooker = lag.LagReader(settings, "intake")
    assert onlooker.backlog(settings.topic("click")) == 5
    monkeypatch.setattr(loop, "produce", fail_once)
    with running(site, ["intake"]):
        eventually(lambda: onlooker.backlog(settings.topic("click")) == 0)
    assert counts() == (clicks + 5, aborts + 1)


def test_an_error_at_start_is_json_too():
    flags = ["--bootstrap-servers", "127.0.0.1:1", "--log-format", "json", "--model", "nowhere"]
    command = [sys.executable, "-m", "streamrec", "run", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    line = json.loads(done.stderr)
    assert (done.returncode, line["level"]) == (2, "error")
    assert "not a model folder" in line["message"]


def test_reported_policies_cannot_make_labels_without_end():
    desk = Desk(1, learn_from="impressions")
    for number in range(30):
        desk.send(Impression(desk.visit().visit_id, ["a0"], policy=f"experiment-{number}"))
    desk.click(desk.visit())
    policies = desk.shared.policies
    assert len(policies) == MOST_REPORTED_POLICIES + 2
    assert (policies["experiment-0"], policies["linucb"]) == ([1, 0], [1, 1])
    assert policies["other"] == [30 - MOST_REPORTED_POLICIES, 0]
