"""Taking over from another worker, and noticing one that is stuck."""

import subprocess
import sys
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaException, TopicPartition

from streamrec.errors import UserError
from streamrec.kafka import clients, follower
from streamrec.service import doctor, provisioning, stalls, watchdog
from streamrec.service.positions import Position, signature
from streamrec.service.runner import Service
from streamrec.settings import Settings
from tests.faults.logs import Logs
from tests.faults.trial import encoded_articles, write_catalog
from tests.support.publisher import eventually
from tests.support.running import history, running

READERS = [f"reader-{number}" for number in range(60)]


@pytest.fixture
def logs(site):
    provisioning.ensure(Settings(site.servers, site.prefix))
    write_catalog(site, encoded_articles(20))
    return Logs(site.servers, site.prefix)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(stalls, "STALLED_AFTER", 1)
    monkeypatch.setattr(watchdog, "STUCK_AFTER", 5)
    monkeypatch.setattr(watchdog, "EVERY", 0.3)


def problems(site):
    checks = doctor.examine(Settings(site.servers, site.prefix))
    return {check.subject: check.text for check in checks if check.verdict == "problem"}


def test_rankers_pass_partitions_back_and_forth_without_loading_them_again(site, logs, caplog):
    def tables():
        held = {number: table for number, (table, _) in dict(worker._standby.held).items()}
        return held | worker.ranker.partitions

    with running(site, ["intake", "learner", "ranker"], instance="a") as first:
        [worker] = [each for each in first.workers if each.name == "ranker"]
        site.visits(READERS, article_id="a1")
        before = tables()
        with running(site, ["ranker"], instance="b"):
            eventually(lambda: len(worker.ranker.partitions) == 3)
            answers = site.visits(READERS, article_id="a2", candidates=["a3"])
        for answer in answers:
            site.click(answer, "a3")
        logs.settle(lambda: None)
        assert len(before) == 6 and all(tables()[number] is before[number] for number in before)
        assert site.slates(READERS, candidates=["a1", "a2", "a3", "a4"]) == [["a4"]] * 60
        assert history(first, READERS[0]) == ["a1", "a2", "a3"]
        assert not worker.incidents
    assert "did not hand over" not in caplog.text and "starts over" not in caplog.text


def test_a_new_owner_ends_the_transaction_of_one_that_crashed(site, logs):
    name, events = f"{site.prefix}ranker-crashed", f"{site.prefix}reader-events"
    crashed = logs.open_transaction(["reader-state"], name)  # it would not time out
    group = logs.consumer("ranker")
    signed = TopicPartition(events, 0, 0, signature(Position("", 0), name))
    group.commit(offsets=[signed], asynchronous=False)
    group.close()
    with running(site, ["intake", "ranker"]):
        assert all(site.slates(READERS))
    with pytest.raises(KafkaException, match="fenced"):
        crashed.commit_transaction(30)


def test_a_role_that_reads_nothing_fails_its_probe_until_it_does(site, logs, impatient):
    with running(site, ["intake", "ranker", "learner"]) as service:
        publisher = logs.open_transaction(["click"])  # which is its own affair
        blocker = logs.open_transaction(["reader-events"])
        eventually(lambda: not service.healthy)
        assert problems(site)["ranker"].startswith("It is stuck")
        assert service._watchdog.stuck == ["ranker"]
        blocker.abort_transaction(30)
        eventually(lambda: service.healthy)
        publisher.abort_transaction(30)


def test_an_aborted_transaction_is_not_work_that_waits(site, logs):
    with closing(stalls.Stalls(Settings(site.servers, site.prefix), "articles")) as articles:
        articles.look(1)
        logs.open_transaction(["article-published"]).abort_transaction(30)
        eventually(lambda: articles.look(2) or articles.waiting())
        assert articles.look(100) is None and articles.look(200) is None
        site.publish("late", "Ferry strike ends")
        assert (articles.look(300), articles.look(400)) == (None, 300)


def test_a_restore_that_cannot_end_is_named_and_the_process_exits(
    site, logs, impatient, monkeypatch
):
    monkeypatch.setattr(watchdog, "EXIT_AFTER", 7)
    monkeypatch.setattr(doctor, "_HANGING_AFTER", 1)
    monkeypatch.setattr(follower, "_GIVE_UP_AFTER", 3)  # to start over must not look like progress
    clients.send(Settings(site.servers, site.prefix), "reader-state", 0, [(b"rgone", None)])
    blocker, started = logs.open_transaction(["reader-state"]), time.monotonic()
    with (
        pytest.raises(UserError, match="ranker has made no progress"),
        Service(Settings(site.servers, site.prefix), ["ranker"]) as service,
    ):
        eventually(lambda: not service.healthy)
        assert not service.ready
        eventually(service.stop.is_set)
    assert time.monotonic() - started > 7
    advice = f"abort --topic {site.prefix}reader-state --partition 0 --start-offset 1"
    assert problems(site)["transactions"].endswith(advice)
    blocker.abort_transaction(30)


def test_a_process_that_was_itself_paused_is_not_stuck(site, logs, monkeypatch):
    """As when a virtual machine is suspended: no thread has run, and the clock has moved on."""
    clock, worker = [0.0], SimpleNamespace(name="articles", inputs=(), beat_at=0.0)
    monkeypatch.setattr(watchdog, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    dog, verdicts = watchdog.Watchdog(Settings(site.servers, site.prefix), [worker]), []
    steps = [5, 400, *[5] * 13]

    class Stop(threading.Event):
        def wait(self, timeout=None):
            if timeout != watchdog.EVERY:
                return super().wait(timeout)
            verdicts.append(dog.stuck)
            clock[0] += steps.pop(0) if (more := bool(steps)) else 0
            return not more

    dog.run(Stop())
    assert verdicts == [[]] * 15 + [["articles"]]


def test_a_member_takes_a_waiting_assignment_and_leaves_before_it_closes(site, logs):
    """In librdkafka's own `close`, an assignment is void, and a callback can freeze the process."""
    settings, held = Settings(site.servers, site.prefix), []
    member, admin = clients.member(settings, "ranker", 6, "error"), clients.admin(settings)

    def on_assign(consumer, partitions):
        consumer.incremental_assign(partitions)
        held.append(len(consumer.assignment()))

    def assigned():
        group = site.prefix + "ranker"
        found = admin.describe_consumer_groups([group])[group].result()
        return any(each.assignment and each.assignment.topic_partitions for each in found.members)

    member.subscribe([settings.topic("reader-events")], on_assign=on_assign)
    eventually(lambda: site.prefix + "ranker" in clients.busy_groups(admin) and assigned())
    member.close()
    assert held == [settings.partitions]
    assert site.prefix + "ranker" not in clients.busy_groups(admin)


def test_a_process_exits_once_a_native_call_has_frozen_it():
    program = """if True:
        import ctypes
        from streamrec.service.watchdog import exit_if_frozen
        def call_with_the_gil():
            ctypes.PyDLL(None).sleep(60)
        with exit_if_frozen(2):
            ctypes.CDLL(None).sleep(3)
            print("a long call without the GIL is no freeze", flush=True)
            call_with_the_gil()
    """
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.returncode == 1 and "no freeze" in ended.stdout
    assert "in call_with_the_gil" in ended.stderr


def test_a_worker_replaces_a_consumer_that_never_rejoins_its_group(site, logs, caplog):
    with running(site, ["intake", "ranker"]) as service:
        assert site.slate("ann")
        [ranker] = [worker for worker in service.workers if worker.name == "ranker"]
        stranded = ranker.consumer
        stranded.patience = 2
        stranded.unsubscribe()
        eventually(lambda: ranker.consumer is not stranded and ranker.ready)
        assert site.slate("ann")
    assert "ranker starts over from its stored state: it has been outside its group" in caplog.text
