"""Each release stores every kind of state, and the working tree replaces it under load.

Both run as real processes. The tests use only the public topics and the commands, so a change to
the code or to a stored format should need no change here.
"""

import itertools
import json
import subprocess
import threading
import time
from collections import Counter, defaultdict
from contextlib import closing, contextmanager, suppress
from functools import partial
from types import SimpleNamespace

import pytest

from tests.faults.fleet import PATIENCE, Fleet, wait_for
from tests.support import release
from tests.support.commands import result
from tests.support.publisher import Publisher

ROLES = ("ranker", "learner", "intake", "articles")  # in the order of their replacement
WORDS = ("council", "storm", "striker", "bank", "vaccine", "museum", "rail", "court", "harvest")
NEWS = {f"n{n}": " ".join(words) for n, words in enumerate(itertools.combinations(WORDS, 2))}
FEATURES = {
    "loved": "Otters return to the river",
    "ignored": "Minutes of the drainage board",
    "pinned": "Our guide to the election",
    "revised": "Ferry strike begins",
    "retracted": "Mayor resigns",
}
SPARING = "--commit-interval", "0.1"  # leaves the cores to the processes that are starting
FANS = [f"fan-{n}" for n in range(40)]


class Site(Publisher):
    """A publisher that remembers the visits that it sent, and the clicks that should count."""

    def __init__(self, servers, prefix, commit):
        super().__init__(servers, prefix)
        self.by_release = partial(release.result, commit, site=self)
        self.visit_ids, self.clicks = [], []

    def visit(self, user_id, visit_id=None, **fields):
        self.visit_ids.append(visit_id := visit_id or f"v{len(self.visit_ids)}")
        event = {"visit_id": visit_id, "user_id": user_id, "deadline_ms": 600_000, **fields}
        self.producer.produce(self.prefix + "page-visit", json.dumps(event))
        return visit_id

    def visits(self, users, **fields):
        return self.answers([self.visit(user_id, **fields) for user_id in users])

    def answers(self, visit_ids):
        def found():
            answers = {answer["visit_id"]: answer for answer in self.values("recommendations")}
            return answers.keys() >= set(visit_ids) and [answers[one] for one in visit_ids]

        return wait_for(found, "recommendations")

    def click(self, answer, article_id):
        self.clicks.append((answer["user_id"], article_id))
        super().click(answer, article_id)

    def expected_counts(self):
        answers = {answer["visit_id"]: answer for answer in self.answers(self.visit_ids)}
        items = [item for answer in answers.values() for item in answer["items"]]
        shown = sum(item["reason"] != "pinned" for item in items)
        return {"visits": len(self.visit_ids), "impressions": shown, "clicks": len(self.clicks)}

    def inspect(self, *arguments):
        return result("inspect", *arguments, site=self)

    def settled(self):
        """The stored state, once the learner has counted at least all that was sent."""
        expected = self.expected_counts()

        def caught_up():
            state = self.inspect()
            return all(state[name] >= count for name, count in expected.items()) and state

        return wait_for(caught_up, f"the learner to reach {expected}")


@contextmanager
def load(site):
    """About 100 visits a second, with a click on every third slate.

    Gives a function that waits until 100 more visits have been sent and answered.
    """
    stop, answered = threading.Event(), set()

    def run():
        seen = len(site.records("recommendations"))
        while not stop.wait(0.05):
            for _ in range(5):
                # Each reader makes ten visits, so none reaches the cap however long this takes.
                number = len(site.visit_ids)
                site.visit(f"reader-{number // 4000}-{number % 400}", count=3, sections=["news"])
            for record in site.records("recommendations")[seen:]:
                answer, seen = json.loads(record.value()), seen + 1
                answered.add(answer["visit_id"])
                if seen % 3 == 0 and answer["items"]:
                    site.click(answer, answer["items"][0]["article_id"])

    def served():
        start = len(site.visit_ids)
        wait_for(
            lambda: len(answered.intersection(site.visit_ids[start : start + 100])) == 100,
            "the load to be answered",
        )

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield served
    finally:
        stop.set()
        thread.join()


def store_every_kind_of_state(site):
    """Returns two slates that are left open: one with no click, and one with a click."""
    for article_id, title in NEWS.items():
        site.publish(article_id, title, section="news")
    for article_id, title in FEATURES.items():
        site.publish(article_id, title, section="features", updated_at=time.time() - 600)
    site.publish("embargoed", "The honours list", published_at=time.time() + 7200)
    wait_for(lambda: site.inspect()["articles"] == len(NEWS) + len(FEATURES) + 1, "the articles")
    site.publish("revised", "Ferry strike ends", section="features", updated_at=time.time() - 60)
    site.send("article-published", article_id="retracted", status="retracted")
    site.by_release("pin", "pinned", "--slot=2", "--for=1h", "--placement=front")
    live = {*NEWS, *FEATURES} - {"retracted"}
    wait_for(lambda: set(site.slate(count=100)) == live, "the vectors")

    for answer in site.visits(FANS, candidates=["loved", "ignored"]):
        site.click(answer, "loved")
    for article_id in ("n3", "n1", "n2"):
        site.slate("ana", article_id=article_id, count=1)
    site.slate("erased", article_id="n1", count=1)
    site.send("click", user_id="early", visit_id="early", article_id="n4")
    unclicked, clicked = site.visits(["slow", "twice"], candidates=["n5"])
    site.click(clicked, "n5")
    wait_for(lambda: site.inspect("--user=early")["history"], "the early click")
    site.settled()
    return unclicked, clicked


def erase_with_a_read_in_the_backlog(site):
    """Returns a producer whose commit delivers a read from before the erasure."""
    held = site.new_producer(transactional_id=site.prefix + "held", transaction_timeout_ms=900_000)
    held.init_transactions()
    held.begin_transaction()
    site.send("click", producer=held, key="erased", user_id="erased", article_id="n2")
    assert site.by_release("erase", "erased", f"--wait={PATIENCE}")["status"] == "erased"
    return held


def roll_out(old, new, served, new_format):
    """Start each new process beside the old one. Returns the old processes, by role."""
    before = {process.role: process for process in old.running()}
    for role in ROLES:
        served()
        process = new.start(role)
        new.wait_until_ready(process)
        if role == "ranker" and new_format:
            new.wait_for(lambda one=process: one.metric("recommendations_total"), "its first slate")
            continue  # the old ranker and learner are left to stop by themselves
        if role == "learner" and new_format:
            for name in ("learner", "ranker"):
                before[name].popen.wait(PATIENCE)
        else:
            served()
            before[role].popen.terminate()
            before[role].popen.wait(PATIENCE)
    served()
    return before


@pytest.fixture(scope="module", params=release.RELEASES)
def upgrade(request, kafka, tmp_path_factory):
    """The deployment after its rollout, with the new processes running."""
    release.unpack(commit := request.param)
    folder, prefix = tmp_path_factory.mktemp("upgrade"), f"upgrade-{commit}-"
    with (
        closing(Site(kafka, prefix, commit)) as site,
        Fleet(kafka, prefix, folder / "old", SPARING, release.module(commit)) as old,
        Fleet(kafka, prefix, folder / "new", SPARING) as new,
    ):
        for role in ROLES:
            old.start(role)
        old.wait_until_ready()
        unclicked, clicked = store_every_kind_of_state(site)
        question = "--user=ana", "--article=loved"
        read_by_old = site.by_release("inspect", *question)
        read_by_new = site.inspect(*question)
        held = erase_with_a_read_in_the_backlog(site)
        with load(site) as served:
            replaced = roll_out(old, new, served, new_format := commit == release.FIRST)
        held.commit_transaction()
        yield SimpleNamespace(
            site=site,
            new_format=new_format,
            old=old,
            new=new,
            replaced=replaced,
            unclicked=unclicked,
            clicked=clicked,
            read_by_old=read_by_old,
            read_by_new=read_by_new,
        )


def assert_counts_are_exact(site):
    state, expected = site.settled(), site.expected_counts()
    assert {name: state[name] for name in expected} == expected
    return state


def freezes(old):
    """Past releases close a consumer in a way that, now and then, stops every thread."""
    with suppress(subprocess.TimeoutExpired):
        old.popen.wait(PATIENCE / 3)
    return old.popen.poll() is None and old.get("/healthz")[0] is None


def assert_stopped_with_one_clear_line(process):
    assert process.popen.wait(PATIENCE) == 2, process.log
    assert "Traceback" not in process.log
    [error] = [line for line in process.log.splitlines() if line.startswith("error:")]
    assert "this release reads 1" in error or "this release does not know" in error


def test_the_new_release_reads_from_the_old_state_what_the_old_one_does(upgrade):
    old, new = upgrade.read_by_old, upgrade.read_by_new
    for name in old.keys() - {"article"}:
        assert new[name] == old[name], name
    assert new["article"]["status"] == "live"  # so its stored vector serves
    old_weights, new_weights = (
        {part["name"]: part["weight"] for part in state["article"]["features"] if "weight" in part}
        for state in (old, new)
    )
    old_weights.pop("new_since_last_session", None)  # the model no longer has this feature
    assert {name: new_weights[name] for name in old_weights} == pytest.approx(old_weights, rel=0.01)


def test_every_visit_is_answered_once_and_every_showing_and_click_counts_once(upgrade):
    site = upgrade.site
    assert_counts_are_exact(site)
    answers = site.values("recommendations")
    assert Counter(answer["visit_id"] for answer in answers) == Counter(site.visit_ids)
    assert len(answers) > 500 and not any(answer["stale"] for answer in answers)
    assert site.values("dead-letter") == []


def test_histories_keep_every_read_and_their_order(upgrade):
    site, reads = upgrade.site, defaultdict(list)
    site.settled()
    assert site.inspect("--user=ana")["history"] == ["n3", "n1", "n2"]
    for user_id, article_id in site.clicks:
        reads[user_id].append(article_id)
    # No reader is served what they have read, so of these candidates only one is left.
    visits = [site.visit(user, candidates=[*read, "revised"]) for user, read in reads.items()]
    slates = {tuple(item["article_id"] for item in a["items"]) for a in site.answers(visits)}
    assert slates == {("revised",)}


def test_an_erasure_still_turns_away_a_read_from_before_it(upgrade):
    site = upgrade.site
    site.send("click", key="erased", user_id="erased", article_id="n9")  # behind that read
    assert wait_for(lambda: site.inspect("--user=erased")["history"], "the new read") == ["n9"]


def test_a_click_on_a_slate_of_the_old_release_counts(upgrade):
    before = upgrade.site.settled()["clicks"]
    upgrade.site.click(upgrade.unclicked, "n5")
    assert upgrade.site.settled()["clicks"] == before + 1


def test_a_click_that_was_waiting_for_its_visit_counts(upgrade):
    site = upgrade.site
    before = site.settled()["clicks"]
    site.visit("early", visit_id="early", candidates=["n4"])
    wait_for(lambda: site.inspect()["clicks"] == before + 1, "the early click to count")
    site.clicks.append(("early", "n4"))


def test_a_repeat_of_a_visit_or_a_click_from_before_is_recognised(upgrade):
    site, ids = upgrade.site, {name: upgrade.clicked[name] for name in ("user_id", "visit_id")}
    site.send("page-visit", **ids)
    site.send("click", article_id="n5", **ids)

    def repeats():
        unlearned = site.inspect()["unlearned"]
        return [unlearned.get(kind, {}).get("duplicate") for kind in ("visit", "click")]

    wait_for(lambda: repeats() == [1, 1], "both repeats to be counted")
    assert_counts_are_exact(site)


def test_the_bandit_keeps_what_it_learned_of_each_article(upgrade):
    def own_weights(state):
        [part] = [p for p in state["article"]["features"] if p["name"] == "own_weights"]
        return part["contribution"]

    # The load showed neither article, so only the old release's sums can set them apart.
    loved, ignored = (
        upgrade.site.inspect("--user=new", f"--article={name}") for name in ("loved", "ignored")
    )
    assert own_weights(loved) - own_weights(ignored) > own_weights(upgrade.read_by_old) / 2 > 0
    for name in ("clicks_24h", "exposure_24h"):
        before = upgrade.read_by_old["article"][name]
        assert loved["article"][name] == pytest.approx(before, rel=0.02) and before > 10


def test_revisions_retractions_embargoes_and_pins_hold_and_new_articles_are_served(upgrade):
    site = upgrade.site
    for article_id in ("revised", "retracted"):  # the first versions, delivered again
        site.publish(article_id, FEATURES[article_id], updated_at=time.time() - 600)
    site.publish("breaking", "Bridge closes after a crash")
    wait_for(lambda: site.slate(candidates=["breaking"]), "the new article")
    assert site.inspect("--article=revised")["article"]["title"] == "Ferry strike ends"
    assert site.inspect("--article=embargoed")["article"]["status"] == "embargoed"
    assert set(site.slate(count=100)) == {*NEWS, *FEATURES, "breaking"} - {"retracted"}
    [answer] = site.visits(["ana"], placement="front")
    assert (answer["items"][1]["article_id"], answer["items"][1]["reason"]) == ("pinned", "pinned")


@pytest.mark.parametrize("role", ["ranker", "learner"])
def test_an_old_process_stops_only_if_it_meets_a_new_format(upgrade, role):
    if upgrade.new_format:
        assert_stopped_with_one_clear_line(upgrade.replaced[role])
    else:
        assert "error:" not in upgrade.replaced[role].log


def test_the_old_release_stops_at_the_new_state_and_leaves_it_whole(upgrade):
    """This one comes last, since it stops the new processes."""
    before = assert_counts_are_exact(upgrade.site)
    for process in upgrade.new.running():
        upgrade.new.terminate(process)
    roles = ["ranker", "learner"] + ["articles"] * upgrade.new_format
    for process in [upgrade.old.start(role) for role in roles]:
        if freezes(process):
            upgrade.old.kill(process)
            process = upgrade.old.start(process.role)
        assert_stopped_with_one_clear_line(process)
    assert upgrade.site.inspect() == before
