"""Editors' and privacy controls on real Kafka, across two rankers and a restart."""

import threading
import time

from streamrec.nrms.titles import TitleEncoder
from streamrec.service.deployment import Deployment
from tests.support.publisher import eventually
from tests.support.running import history, learned, running, two_rankers

EVERYONE = [f"reader{number}" for number in range(14)]  # between them they reach every partition


def all_see(site, wanted, **fields):
    """Probes are stale, so that they leave no mark on what is being probed."""
    return all(sorted(slate) == wanted for slate in site.slates(EVERYONE, deadline_ms=0, **fields))


def firsts(site, **fields):
    answers = site.visits(EVERYONE, deadline_ms=0, **fields)
    return {(a["items"][0]["article_id"], a["items"][0]["reason"]) for a in answers}


def test_embargo_expiry_edits_retraction_and_pins_hold_everywhere_and_after_a_restart(site):
    with two_rankers(site):
        site.publish("edited", "Harbour plan approved", section="Local")
        site.publish("pinned", "Election night live")
        site.publish("gone", "A mistaken story")
        site.publish("later", "Budget details", published_at=time.time() + 3600)
        site.publish("brief", "Road closed for an hour")
        eventually(lambda: all_see(site, ["brief", "edited", "gone", "pinned"]))

        moment = time.time() + 1.5
        site.publish("later", "Budget details", published_at=moment)
        site.publish("brief", "Road closed for an hour", expires_at=moment)
        site.publish("edited", "Harbour plan thrown out", section="Politics")
        eventually(lambda: all_see(site, ["edited", "gone", "later", "pinned"]))
        assert time.time() >= moment
        eventually(lambda: all_see(site, ["edited"], sections=[" POLITICS "]))

        site.json("pin", "pinned", "--slot", "1", "--for", "1h", "--placement", "home")
        site.json("pin", "gone", "--slot", "1", "--for", "1h")
        eventually(lambda: firsts(site, placement="home") == {("gone", "pinned")})
        site.send("article-published", article_id="gone", status="retracted")
        site.publish("gone", "A mistaken story")
        eventually(lambda: firsts(site, placement="home") == {("pinned", "pinned")})
    with two_rankers(site):
        assert all_see(site, ["edited", "later", "pinned"])
        assert all_see(site, [], sections=["local"])
        assert firsts(site, placement="home") == {("pinned", "pinned")}
        assert {reason for _, reason in firsts(site)} == {"ranked"}
        assert site.json("unpin", "pinned")["removed"] == 1
        eventually(lambda: {r for _, r in firsts(site, placement="home")} == {"ranked"})
    assert site.json("inspect", "--article", "gone")["article"]["status"] == "retracted"
    explained = site.command("inspect", "--article", "edited", "--user", "reader1").stdout
    assert "Harbour plan thrown out" in explained and "similarity" in explained


def test_an_undated_archive_holds_up_no_retraction_or_dated_story_and_spares_what_is_read(
    site, monkeypatch
):
    with running(site, pool_size=40) as service:
        deployment = Deployment(service.settings)
        for name in ("wrong", "read", "unread"):
            site.publish(name, f"Today's {name} story")
        eventually(lambda: len(site.slate()) == 3)
        site.send("click", user_id="ana", article_id="read")
        eventually(lambda: deployment.state()[1].shared.reads)
        batches, encode = threading.Semaphore(0), TitleEncoder.encode
        monkeypatch.setattr(TitleEncoder, "encode", lambda *a: batches.acquire() and encode(*a))
        try:
            for number in range(300):
                site.publish(number, f"Story {number}")
                if number == 100:
                    site.publish("breaking", "Dam bursts", published_at=time.time() - 60)
                    site.send("article-published", article_id="wrong", status="retracted")
            eventually(lambda: sorted(site.slate()) == ["read", "unread"])
            eventually(lambda: len(deployment.catalog().entries) == 304)
            batches.release(2)  # the one that it had begun, and the next
            eventually(lambda: site.slate(candidates=["breaking"]))
            assert len(deployment.catalog().live_rows(time.time())) < 150
        finally:
            batches.release(1000)
        eventually(lambda: len(deployment.catalog().live_rows(time.time())) == 303)
        eventually(lambda: "unread" not in site.slate(count=100))
        assert {"breaking", "read"} <= set(site.slate(count=100))


def test_slate_rules_hold_on_every_ranker_and_after_a_restart(site):
    rules = {"max_per_section": 1, "max_showings": 1}
    with two_rankers(site, **rules):
        site.publish("twin1", "Bank holds interest rates steady")
        site.publish("twin2", "Bank holds interest rates steady, again")
        site.publish("sport1", "Derby ends in a draw", section="sport", tags=["Paid"])
        site.publish("sport2", "Sprinter breaks the record", section="sport")
        for name in ("twin1", "twin2", "sport1", "sport2"):
            eventually(lambda name=name: all_see(site, [name], candidates=[name]))
        first = site.slates(EVERYONE)
        assert all(sorted(name[:-1] for name in slate) == ["sport", "twin"] for slate in first)
    with two_rankers(site, **rules):
        for before, after in zip(first, site.slates(EVERYONE), strict=True):
            assert sorted(before + after) == ["sport1", "sport2", "twin1", "twin2"]
        assert all_see(site, ["sport2"], exclude_tags=["paid"], exclude=["twin1", "twin2"])
        assert all_see(site, [], candidates=["sport1"], article_id="sport1")
        assert all_see(site, [], candidates=["sport1"])  # read by now


def test_an_erased_reader_is_not_brought_back_by_a_backlog_or_a_restart(site):
    with two_rankers(site) as service:
        site.publish("a", "A story")
        eventually(lambda: all_see(site, ["a"]))
        for answer in site.visits(["secret-name", "bystander"]):
            site.click(answer, "a")
        eventually(lambda: learned(service) == (2, 2))
    site.send("click", user_id="secret-name", article_id="in-the-backlog")
    site.send("page-visit", user_id="secret-name", visit_id="in-the-backlog", article_id="b")
    with running(site, ["ranker"]):
        assert site.json("erase", "secret-name")["status"] == "erased"
    with two_rankers(site) as service:
        deployment = Deployment(service.settings)
        refused = {"click": {"erased": 1}, "impression": {"erased": 1}}.items()
        eventually(
            lambda: all(
                deployment.state()[1].shared.unlearned.get(kind, {}).get("erased")
                == counts["erased"]
                for kind, counts in refused
            )
        )
        assert (history(service, "secret-name"), history(service, "bystander")) == ([], ["a"])
    eventually(lambda: any(key.startswith(b"x") for key in site.compacted("reader-state")))
    eventually(
        lambda: not any(b"secret" in k + v for k, v in site.compacted("reader-state").items())
    )
    assert [a["visit_id"] for a in site.values("recommendations")].count("in-the-backlog") == 1


def test_it_learns_only_what_was_seen_and_in_another_systems_shadow(site):
    def report(answers, article_ids, **fields):
        for answer in answers:
            ids = {"visit_id": answer["visit_id"], "user_id": answer["user_id"]}
            site.send("impression", article_ids=article_ids, **ids, **fields)

    with two_rankers(site, learn_from="impressions") as service:
        for name in "abc":
            site.publish(name, f"Story {name}")
        eventually(lambda: all_see(site, ["a", "b", "c"]))
        ours, other, theirs = site.slate()
        answers = site.visits(EVERYONE, candidates=[ours, other])
        report(answers, [ours])
        eventually(lambda: learned(service) == (14, 0))
    with two_rankers(site, learn_from="impressions") as service:
        report(answers, [ours, theirs], slots=[1, 2], policy="legacy")
        for answer in answers:
            site.click(answer, theirs)
        eventually(lambda: learned(service) == (28, 14))
        eventually(lambda: site.slate()[0] == theirs)
