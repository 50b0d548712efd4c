"""Conversions, a newsletter, a push and a reader's own choices, as a publisher meets them."""

import email
import json
import re
import runpy
import signal
import subprocess
import sys
from contextlib import closing
from email.policy import default
from functools import partial
from pathlib import Path

import duckdb
import pytest

from streamrec.client import Client
from streamrec.errors import UserError
from streamrec.service.runner import API, ROLES
from tests.support.api import call
from tests.support.commands import command, result
from tests.support.publisher import Publisher, eventually
from tests.support.running import running

EXAMPLE = Path(__file__).parents[2] / "examples" / "newsletter"
TITLES = {
    "sport": ["United win the derby", "Striker scores a hat-trick", "Coach quits after cup exit"],
    "business": ["Bank raises <rates>", "Shares fall on weak profits", "Inflation slows again"],
}


@pytest.fixture(scope="module")
def newsroom(kafka, tmp_path_factory):
    """Its rankers run apart, so that a test can do without them."""
    sources = tmp_path_factory.mktemp("sources") / "sources.toml"
    sources.write_text("""[[source]]\ntopic = "readers-orders"\nevent = "conversion"
        when = "state == 'paid'"\nfields = { conversion_id = "order", user_id = "customer" }""")
    with closing(Publisher(kafka, "readers-")) as site:
        site.producer.produce("readers-orders", b'{"state": "none"}')
        site.producer.flush(30)
        site.settings = {"api_key": "site", "editor_key": "desk", "sources": sources}
        roles = [role for role in (*ROLES, API) if role != "ranker"]
        with running(site, roles, **site.settings) as service:
            site.url = service.endpoint.url
            site.api, site.desk = (partial(call, site.url, key=key) for key in ("site", "desk"))
            for section, titles in TITLES.items():
                for n, title in enumerate(titles):
                    name = f"{section[0]}{n}"
                    site.publish(name, title, section=section, url=f"https://news.example/{name}")
            eventually(lambda: len(site.api("/v1/slates", {"learn": False}).ids[0]) == 6)
            yield site


def ranking(site):
    return running(site, ["ranker"], **site.settings)


def batch(site, folder, name, readers, *more):
    files = "--readers", readers, "--out", folder / "slates.jsonl"
    counts = result("batch", "--placement", "daily", "--id", name, *files, *more, site=site)
    return counts, (folder / "slates.jsonl").read_text()


def test_conversions_come_by_every_road_once_and_reach_the_report_and_the_warehouse(
    newsroom, tmp_path
):
    site, users = newsroom, ["http", "topic", "client", "source"]
    variants = [{"name": name, "share": 0.5} for name in "ab"]
    site.desk("/v1/placements/top", {"variants": variants, "goals": {"subscription": 200}}, "PUT")
    slates = [
        site.api("/v1/slates", {"user_id": u, "placement": "top"}).json["slates"][0] for u in users
    ]
    with Client(site.servers, site.prefix) as client:
        for _ in range(2):  # before their clicks, and with no ranker up
            assert (
                site.api("/v1/conversions", {"conversion_id": 1, "user_id": "http"}).status == 202
            )
            site.send("conversion", conversion_id=2, user_id="topic")
            client.conversion(3, "client", "donation")
            site.send("orders", order=4, customer="source", state="paid")
    site.send("conversion", conversion_id=5, user_id="no-click")
    for slate in slates:
        site.click(slate, "b0")
    with ranking(site):
        eventually(lambda: site.desk("/v1/showings").json["conversions"]["credited"] == 4)
        eventually(lambda: site.desk("/v1/showings").json["conversions"]["total"] == 5)
        site.api("/v1/readers/source", method="DELETE")
    report = result("report", "--placement", "top", "--metric", "conversions", site=site)
    assert report["conversions"] == site.desk("/v1/showings?placement=top").json["conversions"]
    assert (report["conversions"]["by_article"], report["conversions"]["by_kind"]["donation"]) == (
        {"b0": 4},
        1,
    )
    assert sum(variant["conversions"] for variant in report["variants"].values()) == 4
    assert report["shown"]["sections"] == site.desk("/v1/showings?placement=top").json["sections"]
    assert "Bank raises <rates>" in command("report", site=site)
    assert (
        result("export", "--out", tmp_path, "--tables-only", site=site)["tables"]["conversions"]
        == 4
    )
    joined = (
        f"FROM '{tmp_path}/conversions.parquet' JOIN '{tmp_path}/clicks.parquet' c USING (slate_id)"
    )
    assert duckdb.sql(f"SELECT c.user_id {joined} ORDER BY 1").fetchall() == [
        ("client",),
        ("http",),
        ("topic",),
    ]


def test_the_example_newsletter_from_a_list_to_a_credited_click(newsroom, tmp_path):
    site, subscribers = newsroom, EXAMPLE / "subscribers.csv"
    with pytest.raises(UserError, match="no placement daily"):
        batch(site, tmp_path, "monday", subscribers)
    site.desk(
        "/v1/placements/daily",
        {"count": 3, "attribution_window": "3d", "repeat_after": "7d"},
        "PUT",
    )
    links = "--links", site.url, "--api-key", "site"
    with ranking(site):
        counts, monday = batch(site, tmp_path, "monday", subscribers, *links)
        assert (counts["readers"], counts["new_readers"]) == (2, 2)
        runpy.run_path(str(EXAMPLE / "render.py"))["main"](
            subscribers, tmp_path / "slates.jsonl", tmp_path / "out"
        )
        for number, count in ((1, 1), (2, 3)):  # ana clicks one link, and ben's scanner all
            mail = email.message_from_bytes(
                (tmp_path / f"out/{number}.eml").read_bytes(), policy=default
            )
            assert "<rates>" not in mail.get_body(["html"]).get_content()
            for link in re.findall(r"/v1/\S+", mail.get_body(["plain"]).get_content())[:count]:
                assert call(site.url, link).headers["Location"].startswith("https://news.example/")
        _, tuesday = batch(site, tmp_path, "tuesday", subscribers)
        days = [json.loads(text.splitlines()[0])["items"] for text in (monday, tuesday)]
        assert len({item["article_id"] for items in days for item in items}) == 6
        eventually(lambda: site.desk("/v1/showings?placement=daily").json["clicks"])
    assert batch(site, tmp_path, "monday", subscribers, *links)[1] == monday
    report = result("report", "--placement", "daily", site=site)
    assert (report["visits"], report["policies"]["mail"]["clicks"]) == (4, 1)
    assert days[0][0]["title"] in command("reader", "ana", site=site).split("Stories read")[1][:80]
    assert not result("reader", "ben", site=site)["history"]
    site.api("/v1/readers/ben", method="DELETE")
    counts, again = batch(site, tmp_path, "monday", subscribers, *links)
    assert counts["erased"] == 1 and again.splitlines() == monday.splitlines()[:1]


def test_a_batch_that_is_killed_is_finished_by_the_next_with_each_reader_once(newsroom, tmp_path):
    site, readers = newsroom, tmp_path / "list.csv"
    site.desk("/v1/placements/daily", {"count": 3, "repeat_after": "7d"}, "PUT")
    readers.write_text("\n".join(["User ID", *map(str, range(1500)), "7.0", "NULL"]))
    flags = (
        f"--placement daily --id killed --readers {readers} --out {tmp_path}/slates.jsonl".split()
    )
    flags += ["--bootstrap-servers", site.servers, "--topic-prefix", site.prefix]

    def count(topic):
        return sum("killed" in value.get("visit_id", "") for value in site.values(topic))

    with subprocess.Popen([sys.executable, "-m", "streamrec", "batch", *flags]) as first:
        eventually(lambda: count("page-visit") == 1000)  # all that it sends with no answer
        first.send_signal(signal.SIGKILL)
    assert not (tmp_path / "slates.jsonl").exists()
    with ranking(site):
        counts, text = batch(site, tmp_path, "killed", readers)
    assert (counts["readers"], counts["repeated"], counts["without_id"]) == (1500, 1, 1)
    assert [json.loads(line)["user_id"] for line in text.splitlines()] == list(
        map(str, range(1500))
    )
    assert batch(site, tmp_path, "killed", readers)[1] == text
    eventually(lambda: count("recommendations") >= 1500)
    assert count("recommendations") == 1500


def test_choices_hold_on_the_topics_and_in_a_pushs_audience_and_go_with_an_erasure(
    newsroom, tmp_path
):
    site = newsroom
    for user_id, names in {
        "fan": "s1 s2",
        "muter": "s1 s2",
        "trader": "b1 b2",
        "done": "s0",
    }.items():
        for name in names.split():
            site.send("click", user_id=user_id, article_id=name)
    site.api("/v1/readers/muter/preferences", {"mute": {"sections": ["Sport"]}}, "PUT")
    (among := tmp_path / "app.txt").write_text("fan\nmuter\ntrader\ndone\n")
    with ranking(site):
        assert set(site.slate("muter")) == {"b0", "b1", "b2"}
        eventually(lambda: site.api("/v1/readers/done").json["history"])
        assert result("audience", "s0", "--readers", among, site=site)["readers"] == [
            "fan",
            "trader",
        ]
        copy = site.api("/v1/readers/muter?within=1h").json
        assert [story["title"] for story in copy["history"]] == TITLES["sport"][1:]
        assert copy["preferences"]["mute"]["sections"] == ["sport"] and len(copy["slates"]) == 1
        command("erase", "muter", site=site)
        assert len(site.slate("muter")) == 6


def test_an_editors_own_key_is_given_and_withdrawn_from_the_command_line(newsroom):
    own = partial(call, newsroom.url, key=result("editors", "--add", "Ana", site=newsroom)["key"])
    assert eventually(lambda: own("/v1/labels").json.get("editor")) == "Ana"
    assert result("editors", "--withdraw", "Ana", site=newsroom) == {"editors": []}
    eventually(lambda: own("/v1/labels").status == 401)
    assert newsroom.desk("/v1/log").json["entries"][0]["editor"].endswith("(command line)")
