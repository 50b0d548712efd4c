"""Joining, leaving and outages, with real processes on a real broker."""

import json
import threading
import time
from contextlib import contextmanager

import pytest
from confluent_kafka import KafkaException

from streamrec.catalog.catalog import heartbeat_record
from streamrec.client import Client
from streamrec.events import Visit
from streamrec.kafka import clients
from streamrec.local.broker import LocalKafka
from streamrec.nrms.model import load_model
from streamrec.ranking.intake import partition_of
from streamrec.service import provisioning
from streamrec.service.deployment import Deployment
from streamrec.service.intake import IntakeWorker
from streamrec.service.loop import produce
from streamrec.service.provisioning import Layout
from streamrec.settings import Connection, Settings
from streamrec.state.codec import pack
from streamrec.state.messages import Arrival
from tests.faults.fleet import Fleet
from tests.faults.load import Load
from tests.faults.logs import Logs
from tests.faults.trial import encoded_articles, trial, write_catalog
from tests.support.ports import free_port

pytestmark = pytest.mark.timeout(600)


class Site:
    """A deployment with a catalog and no processes yet, and a page that talks to it."""

    def __init__(self, fleet):
        self.fleet, self.logs = fleet, Logs(fleet.servers, fleet.prefix)
        self._load = Load(self.logs, seed=0, rate=1)
        provisioning.ensure(Settings(fleet.servers, fleet.prefix, partitions=2))
        write_catalog(fleet, encoded_articles(20))

    def send(self, topic, **event):
        self._load.send(topic, event)
        self._load.flush()

    def forward(self, visit, arrival):
        """Hand a visit straight to its ranker, as intake would."""
        connection = Connection(self.fleet.servers, self.fleet.prefix)
        record = None, pack([Arrival(visit, arrival)])
        clients.send(connection, "reader-events", partition_of(visit.user_id, 2), [record])

    def answer(self, visit_id):
        def find():
            answers = (json.loads(record.value) for record in self.logs.read("recommendations"))
            return [answer for answer in answers if answer["visit_id"] == visit_id]

        [answer] = self.fleet.wait_for(find, f"the answer to {visit_id}")
        return answer

    def ask(self, visit_id, user_id="ann", **more):
        self.send("page-visit", visit_id=visit_id, user_id=user_id, **more)
        return self.answer(visit_id)

    def learned(self):
        self.logs.settle(self.fleet.check)
        return Deployment(Connection(self.fleet.servers, self.fleet.prefix)).state()[1].shared


@pytest.fixture
def open_site(kafka, prefix, tmp_path):
    @contextmanager
    def opened(*flags):
        with Fleet(kafka, prefix, tmp_path, flags) as fleet:
            yield Site(fleet)

    return opened


def test_an_unreachable_broker_is_named_and_tried_again(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    with Fleet(address, "none-", tmp_path) as fleet:
        process = fleet.start("intake")
        message = f"cannot reach Kafka at {address}"
        fleet.wait_for(lambda: process.log.count(message) >= 2, "a second attempt")
        assert (process.get("/healthz")[0], process.get("/readyz")[0]) == (200, 503)
        fleet.terminate(process)
    assert "retrying" in process.log and "Traceback" not in process.log


def test_an_outage_shows_in_readiness_and_in_a_few_whole_log_lines(
    kafka_installed, tmp_path, capfd, caplog
):
    flags = "--session-timeout", "3", "--log-format", "json"
    with (
        LocalKafka(tmp_path / "kafka") as cluster,
        Fleet(cluster.bootstrap_servers, "", tmp_path, flags) as fleet,
        Client(cluster.bootstrap_servers, connect_timeout=120) as client,
    ):
        service = fleet.start("all")
        client.connect()
        fleet.wait_until_ready()
        capfd.readouterr()
        cluster.stop_node(0, kill=True)
        down_at = time.monotonic()
        for role in ("intake", "ranker", "learner", "encoder"):
            fleet.wait_for(lambda r=role: not service.metric("ready", role=r), f"{role} to notice")
        assert (service.get("/healthz")[0], service.get("/readyz")[0]) == (200, 503)
        assert service.metric("partitions") == 0
        cluster.start_node(0)
        fleet.wait_until_ready()
        assert client.recommend("ann", timeout=120).user_id == "ann"
        warnings = [r for r in caplog.records if "cannot reach Kafka" in r.getMessage()]
        assert 1 <= len(warnings) <= 1 + (time.monotonic() - down_at) / 10
        assert capfd.readouterr().err == ""
    assert all(json.loads(line)["message"] for line in service.log.splitlines())


def test_a_fenced_producer_writes_nothing_past_the_log(kafka, prefix, capfd):
    def started():
        producer = clients.producer(Connection(kafka), {"transactional.id": prefix})
        producer.init_transactions(60)
        return producer

    provisioning.ensure(Settings(kafka, prefix, partitions=1))
    old, _new = started(), started()
    old.begin_transaction()
    old.produce(prefix + "outcomes", b"never committed")
    with pytest.raises(KafkaException, match="fenced"):
        old.commit_transaction(60)
    assert capfd.readouterr().err == ""


def test_a_new_ranker_is_not_ready_before_it_has_its_share(open_site):
    with open_site() as site:
        fleet = site.fleet
        fleet.wait_until_ready(fleet.start("ranker"))
        second = fleet.start("ranker")
        fleet.wait_until_ready(second)
        assert second.metric("partitions") == 1


def test_a_ranker_is_not_ready_until_catalog_bandit_and_readers_are_loaded(open_site):
    with open_site() as site:
        fleet, names = site.fleet, ("catalog", "bandit-state", "reader-state")
        # An open transaction holds up a restore of its topic for as long as the test likes.
        writers = {name: site.logs.open_transaction([name]) for name in names}
        ranker = fleet.start("ranker")
        for name, writer in writers.items():
            # Two more reports, since one may have been on its way.
            reports = ranker.log.count("ranker is restoring") + 2
            fleet.wait_for(lambda n=reports: ranker.log.count("ranker is restoring") >= n, name)
            assert ranker.get("/readyz")[0] == 503 and ranker.metric("restore_remaining") > 0
            writer.abort_transaction(60)
        fleet.wait_until_ready()
        assert ranker.metric("restore_remaining") == 0
        fleet.wait_for(lambda: ranker.metric("live_articles") == 20, "the catalog's size")


def test_sigterm_hands_over_at_once_and_a_second_learner_stands_by(kafka, prefix, tmp_path):
    # With this timeout, a worker that did not say goodbye would keep its partitions past the test.
    roles, session_timeout = ("intake,ranker,learner", "intake,ranker,learner"), 800
    with trial(kafka, prefix, tmp_path, roles, session_timeout) as running:
        fleet = running.fleet
        with running.under_load(seed=4, rate=100) as injector:
            standby, active = sorted(
                fleet.running(), key=lambda process: process.metric("partitions", role="learner")
            )
            assert standby.ready and standby.metric("partitions", role="learner") == 0
            assert active.metric("impressions_total") > 0 == standby.metric("impressions_total")
            fleet.wait_for(lambda: active.metric("partitions", role="ranker") == 3, "a fair share")
            fleet.terminate(active)
            assert [running.logs.members(group) for group in roles[0].split(",")] == [1, 1, 1]
            left_at = time.monotonic()
            fleet.wait_for(lambda: injector.load.answers.through > left_at, "more answers")
            fleet.wait_for(lambda: standby.metric("impressions_total"), "the standby to learn")
        assert running.audit().problems == []


def test_rankers_answer_with_the_learner_and_articles_down_and_report_their_age(open_site):
    with open_site() as site:
        fleet = site.fleet
        ranker, learner = fleet.start("intake,ranker"), fleet.start("learner")
        site.ask("before")
        assert site.learned().impressions == 10
        write_catalog(fleet, [heartbeat_record(load_model(None).id, time.time())])  # its last
        fleet.kill(learner)
        down_at = time.time()
        for number in range(3):
            time.sleep(1)
            answer = site.ask(f"after-{number}", f"reader-{number}")
            assert len(answer["items"]) == 10 and not answer["stale"]
            down_for = time.time() - down_at
            assert ranker.metric("bandit_age_seconds") >= down_for
            assert ranker.metric("catalog_age_seconds") >= down_for
        assert ranker.ready
        write_catalog(fleet, [heartbeat_record(load_model(None).id, back_at := time.time())])
        fleet.start("learner")
        assert site.learned().impressions == 40
        for age in ("bandit_age_seconds", "catalog_age_seconds"):
            fleet.wait_for(lambda age=age: ranker.metric(age) < time.time() - back_at + 1, age)


def test_after_a_long_outage_visits_are_stale_and_clicks_still_find_their_slates(open_site):
    window = 3
    flags = "--attribution-window", str(window), "--max-visit-age", "1", "--session-timeout", "2"
    with open_site(*flags) as site:
        fleet = site.fleet
        # Intake is down throughout, so this click stays in its topic while its visit is answered.
        site.send("click", visit_id="before", user_id="ann", article_id="a3")
        [click] = site.logs.read("click")
        site.forward(Visit("before", "ann", deadline_ms=1e6, candidates=["a3"]), click.time - 1)
        ranker = fleet.start("ranker")
        site.answer("before")
        fleet.kill(ranker)
        site.send("page-visit", visit_id="during", user_id="bob", candidates=["a4", "a5"])
        [visit] = site.logs.read("page-visit")
        fleet.start("ranker,learner")
        time.sleep(max(0, visit.time + 2 * window - time.time()))
        # A ranker that went by the clock would drop the old slate as it handled this.
        site.forward(Visit("after", "ann", candidates=[]), time.time())
        site.answer("after")
        fleet.start("intake")
        answer, head = site.answer("during"), site.learned()
        assert answer["stale"] and len(answer["items"]) == 2
        assert (head.impressions, head.clicks) == (1, 1)
        assert head.unlearned["impression"] == {"stale": 2}
        assert "click" not in head.unlearned


def test_a_commit_that_never_returns_is_left_behind_and_fenced(open_site):
    class Stuck(IntakeWorker):
        """Its first transaction with the visit in it stops just short of the commit."""

        commit_deadline = 5
        stuck = False

        def commit(self, producer, batch, partitions):
            if self.stuck or not any(b"only-once" in record[1] for record in batch.records):
                return super().commit(producer, batch, partitions)
            self.stuck = True
            producer.begin_transaction()
            produce(producer, batch)
            producer.flush()
            released.wait()
            with pytest.raises(KafkaException):
                producer.commit_transaction()
            fenced.set()

    def forwarded():
        return sum(b"only-once" in record.value for record in site.logs.read("reader-events"))

    stop, released, fenced = (threading.Event() for _ in range(3))
    with open_site() as site:
        site.send("page-visit", visit_id="only-once")
        worker = Stuck(
            Settings(site.fleet.servers, site.fleet.prefix, instance="a"), Layout(2), stop
        )
        thread = threading.Thread(target=worker.run, daemon=True)
        thread.start()
        try:
            site.fleet.wait_for(forwarded, "the visit to be forwarded")
            released.set()
            site.fleet.wait_for(fenced.is_set, "the old producer to be refused")
        finally:
            stop.set()
            thread.join(60)
        assert forwarded() == 1
