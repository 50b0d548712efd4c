"""`backup` and `restore` on a real broker."""

import itertools
import json
import random
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from streamrec.backup import file, restoring
from streamrec.errors import UserError
from streamrec.events import Visit
from streamrec.kafka.topics import STORES
from streamrec.nrms.model import load_model
from streamrec.ranking.ranker import Ranker
from streamrec.service import provisioning
from streamrec.service.deployment import Deployment
from streamrec.settings import Settings
from streamrec.state.messages import Arrival
from tests.faults.fleet import Fleet
from tests.faults.trial import encoded_articles, write_catalog
from tests.support import release
from tests.support.commands import command, result
from tests.support.operator import Operator
from tests.support.publisher import Publisher, eventually
from tests.support.running import running

ROLES = "intake", "ranker", "learner"
PATIENT = {"max_visit_age": 1e6}
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(autouse=True)
def at_usual_priority(monkeypatch):
    """`backup` lowers its process's, which here is the tests' own."""
    monkeypatch.setattr("os.nice", lambda _: 0)


@pytest.fixture
def other(site):
    """A publisher under another prefix."""
    with closing(Publisher(site.servers, site.prefix + "b-")) as publisher:
        yield publisher


def settings_of(site):
    return Settings(site.servers, site.prefix)


def with_articles(site):
    provisioning.ensure(settings_of(site))
    write_catalog(site, encoded_articles(30))


def shared(site):
    return Deployment(settings_of(site)).state()[1].shared


def histories(site):
    readers = Deployment(settings_of(site)).readers().readers
    return {key[1:].decode(): sorted(reader.reads()) for key, reader in readers.items()}


def delete_state(site):
    for name in STORES:
        Operator(site.servers, site.prefix).delete(name)


@contextmanager
def traffic(site):
    """Each reader reads one article, and is shown two. Gives the readers so far."""
    stop, readers, producer = threading.Event(), [], site.new_producer()

    def send():
        for number in itertools.count():
            name = f"{id(stop)}-{number}"
            visit = {"visit_id": name, "user_id": name, "article_id": f"a{number % 30}", "count": 2}
            producer.produce(site.prefix + "page-visit", json.dumps(visit), name)
            readers.append(name)
            if stop.wait(0.004):
                return producer.flush(30)

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield readers
    finally:
        stop.set()
        thread.join()


def assert_each_counts_once(site, readers):
    Operator(site.servers, site.prefix).settle(lambda: None, [("ranker", ["reader-events"])])
    eventually(lambda: shared(site).visits >= len(readers))
    Operator(site.servers, site.prefix).settle(lambda: None)
    state, count = shared(site), len(readers)
    assert (state.visits, state.reads, state.impressions) == (count, count, 2 * count)
    assert not state.unlearned and histories(site).keys() == set(readers)


def test_a_backup_under_traffic_is_one_cut_from_which_each_input_counts_once(site, other, tmp_path):
    """A transaction that was cut in two would lose or double some of the visits."""
    source, target = other, site  # whose prefix is the shorter, so it can name the other's topics
    with_articles(source)
    first, second = tmp_path / "first", tmp_path / "second"
    with (
        running(source, ROLES, **PATIENT),
        running(source, ["intake", "ranker"], **PATIENT),
        traffic(source) as readers,
    ):
        eventually(lambda: shared(source).visits > 100)
        taken = [result("backup", "--out", path, site=source) for path in (first, second)]
        eventually(lambda: len(readers) > taken[1]["readers"] + 200)
    assert 100 < taken[0]["readers"] < taken[1]["readers"]

    renamed = "--page-visit-topic=b-page-visit"
    assert result("restore", first, "--partitions=4", renamed, site=target)["partitions"] == 4
    with running(target, ROLES, page_visit_topic="b-page-visit", **PATIENT) as service:
        eventually(lambda: shared(target).visits >= len(readers))
        Operator(target.servers, target.prefix).wait_until_consumed("learner", "outcomes", bool)
        assert not any(worker.incidents for worker in service.workers)
    state = shared(target)
    assert (state.visits, state.reads, state.unlearned) == (len(readers), len(readers), {})
    assert histories(target).keys() == set(readers)
    later = len(readers) - taken[0]["readers"]
    eventually(lambda: len(target.values("recommendations")) >= later)
    answered = Counter(answer["visit_id"] for answer in target.values("recommendations"))
    assert set(answered.values()) == {1} and len(answered) == later

    delete_state(source)
    result("restore", second, site=source)
    with running(source, ROLES, **PATIENT) as service:
        assert_each_counts_once(source, readers)
        assert not any(worker.incidents for worker in service.workers)


def slates_at(site, readers, now):
    model, deployment = load_model(None), Deployment(settings := settings_of(site))
    ranker = Ranker(replace(settings, explore=0), model)
    sinks = {"catalog": ranker.catalog.apply, "bandit-state": ranker.snapshot.apply}
    for name, sink in sinks.items():
        for record in Operator(site.servers, site.prefix).read(name):
            sink(record.key, record.value)
    ranker.partitions[0] = deployment.readers()
    visits = [(0, Arrival(Visit(name, name, learn=False), now)) for name in readers]
    return [answer.items for answer in ranker.step(visits, now).recommendations()]


def test_a_restore_on_other_partitions_gives_the_same_slates_and_keeps_all_that_is_open(
    site, other, tmp_path
):
    with_articles(site)
    readers, rng = [f"reader-{number}" for number in range(1000)], random.Random(0)
    with running(site, ROLES, **PATIENT):
        command("pin", "a7", "--slot=2", "--for=1h", site=site)
        groups = (site.visits(readers[n::25], article_id=f"a{n}") for n in range(25))
        for answer in itertools.chain(*groups):
            site.producer.produce(
                site.prefix + "click",
                json.dumps(answer | {"article_id": rng.choice(answer["items"][2:])["article_id"]}),
            )
        open_slates = site.visits(["slow", None], candidates=["a3"])
        site.send("click", user_id="early", visit_id="early", article_id="a4")
        site.visits(["forget-me"], article_id="a1")
        command("erase", "forget-me", "--wait=60", site=site)
        Operator(site.servers, site.prefix).settle(lambda: None)
    result("backup", "--out", saved := tmp_path / "saved", site=site)
    with saved.open("rb") as source:
        blocks = list(file.Backup(source, lambda *_: None).blocks())
    assert b"forget-me" not in b"".join(k + v for block in blocks for _, k, v in block.rows)
    assert saved.stat().st_mode & 0o777 == 0o600 and list(tmp_path.iterdir()) == [saved]

    result("restore", saved, "--partitions=5", site=other)
    before = slates_at(site, readers, now := time.time())
    assert slates_at(other, readers, now) == before
    assert len({tuple(item.article_id for item in items) for items in before}) > 20
    restored = Deployment(settings_of(other)).readers()
    assert restored.is_erased("forget-me", now - 600) and histories(other) == histories(site)
    with running(other, ROLES, **PATIENT):
        for answer in open_slates:
            other.click(answer, "a3")
        other.send("page-visit", user_id="early", visit_id="early", candidates=["a4"])
        eventually(lambda: shared(other).clicks == shared(site).clicks + 3)


def test_erasures_since_the_backup_are_kept_and_so_are_queued_ones(site, other, tmp_path):
    with_articles(site)
    with running(site, ROLES):
        site.visits(["kept", "queued", "later", "device"], article_id="a1")
    command("erase", "queued", "--wait=0", site=site)
    result("backup", "--out", saved := tmp_path / "saved", site=site)
    with running(site, ["intake", "ranker"]):
        site.visits(["later"], previous_user_id="device")
        eventually(lambda: histories(site)["device"] == [])
        command("erase", "later", "--wait=60", site=site)
        eventually(lambda: histories(site).keys() == {"kept"})

    assert result("restore", saved, site=other)["later_erasures"] == 3
    assert histories(other) == {"kept": ["a1"]}
    delete_state(site)
    Operator(site.servers, site.prefix).delete("reader-events")  # which leaves `outcomes` to tell
    result("restore", saved, "--partitions=2", site=site)
    with running(site, ["intake", "ranker"]):  # the sign-in comes again
        site.visits([None] * 20)
    assert histories(site) == {"kept": ["a1"]}


def test_a_restore_refuses_before_it_writes_and_can_be_run_again(site, tmp_path, monkeypatch):
    sound = (saved := FIXTURES / "backup-v1").read_bytes()
    middle, operator = len(sound) // 2, Operator(site.servers, site.prefix)
    for content, cause in (
        (sound[:middle] + bytes([sound[middle] ^ 1]) + sound[middle + 1 :], "damaged"),
        (sound[:-1], "cut short"),
        (sound[:30], "cut short"),
        (sound + b"\n", "damaged"),
        (b"", "not a streamrec backup"),
        (sound.replace(b"format 1", b"format 99", 1), "from a later release"),
    ):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(UserError, match=cause):
            command("restore", tmp_path / "bad", site=site)
    assert not operator.exists("layout")

    with monkeypatch.context() as patch:
        patch.setattr(restoring, "_erasing", lambda *_: 1 / 0)  # after all the file's records
        with pytest.raises(ZeroDivisionError):
            command("restore", saved, "--partitions=2", site=site)
    with pytest.raises(UserError, match="a restore has not finished"):
        provisioning.ensure(settings_of(site))
    with file.creating(tmp_path / "another") as target:
        file.write(target, file.Header(0, "", 2, {}, b""), [])
    with pytest.raises(UserError, match="part of another backup"):
        command("restore", tmp_path / "another", site=site)
    with pytest.raises(UserError, match="has 2 partitions"):
        command("restore", saved, "--partitions=3", site=site)

    assert result("restore", saved, site=site)["partitions"] == 2
    ends = [operator.ends(name) for name in STORES]
    with pytest.raises(UserError, match="has state already"):
        command("restore", saved, site=site)
    assert [operator.ends(name) for name in STORES] == ends
    # The fixture has five visits that were learned, three that were not yet, and two still to rank.
    with running(site, ["ranker", "learner"]):
        eventually(lambda: shared(site).visits >= 10)
    assert shared(site).visits == 10 and not shared(site).unlearned.get("visit")
    assert histories(site) == {f"reader-{n}": [f"a{n}"] for n in range(10)}


def test_a_backup_before_an_upgrade_is_the_way_back(site, tmp_path):
    release.unpack(release.LAST)
    with_articles(site)
    flags, saved = ("--max-visit-age", "1000000"), tmp_path / "saved"
    with Fleet(site.servers, site.prefix, tmp_path, flags, release.module(release.LAST)) as old:
        process = old.start(",".join(ROLES))
        with traffic(site) as before:
            eventually(lambda: shared(site).visits > 50)
            with pytest.raises(UserError, match="stop its intake, ranker and learner"):
                command("backup", "--out", saved, site=site)
        assert not any("saved" in path.name for path in tmp_path.iterdir())
        old.terminate(process)
        command("backup", "--out", saved, site=site)
        with running(site, ROLES, **PATIENT), traffic(site) as after:
            eventually(lambda: shared(site).visits > len(before) + 50)
        delete_state(site)
        command("restore", saved, site=site)
        process = old.start(",".join(ROLES))
        assert_each_counts_once(site, before + after)
        assert "WARNING" not in process.log
