"""The ledger, and the figures that the console and `report` make of it."""

import math
from collections import Counter
from datetime import UTC
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streamrec.bandit import ledger
from streamrec.bandit.learner import Learner
from streamrec.bandit.ledger import DELAY_BOUNDS, Sheet, day_of
from streamrec.bandit.snapshot import Snapshot
from streamrec.catalog.catalog import revision_record
from streamrec.catalog.revisions import Revision
from streamrec.evaluation import lift_summary, showings
from streamrec.evaluation.lift import Tally
from streamrec.events import Article, Click, Impression
from streamrec.settings import DAY, Settings
from streamrec.state.labels import PINNED, RANKED
from streamrec.state.outcomes import Clicked, Served, Slots, VisitRecord
from streamrec.web.live.overview import MOST_POLICIES, Overview, percentile
from tests.support.desk import START, Desk


def watched(desk):
    overview = Overview(desk.ranker.catalog, desk.ranker.snapshot)
    return lambda span=300: overview.state(span, {}, desk.now)


def trending(state):
    return [(s["title"], s["reads"], s["clicks"]) for s in state["trending"]["stories"]]


def test_the_overview_has_the_counts_and_rates_of_the_report_for_its_period():
    desk, rng = Desk(6, holdout=0.3, reward="attention"), np.random.default_rng(0)
    state = watched(desk)
    desk.pin("a0", 2, seconds=900)
    for turn in range(200):
        answer = desk.visit(f"u{turn}", count=3, reports_impressions=turn % 2 == 0)
        desk.send(Impression(answer.visit_id, [answer.items[0].article_id], answer.user_id))
        desk.wait(3)
        if rng.random() < 0.5:
            desk.click(answer, int(rng.integers(1, 4)))
    desk.wait(30)
    for span in (300, 3600, 86400):
        tally = Tally((chart := state(span)["chart"])["since"])
        for outcome in desk.outcomes:
            tally.add(outcome)
        report = lift_summary.summarise(tally, 0.95)
        assert chart["visits"]["count"] == report["visits"] == (200 if span > 300 else 90)
        assert len(chart["policies"]) == len(report["policies"]) == 2
        for line in chart["policies"]:
            own = report["policies"][line["name"]]
            assert (line["impressions"], line["clicks"]) == (own["impressions"], own["clicks"])
            assert line["value"] == pytest.approx(own["ctr"])


def test_trending_lists_pinned_stories_and_those_read_from_elsewhere_and_marks_them():
    desk = Desk(3, reward="attention")
    state = watched(desk)
    desk.pin("a0", 1)
    for number in range(60):
        answer = desk.visit(f"u{number}", count=1)
        if number % 2:
            desk.click(answer)
    desk.send(*(Click("a2", f"pushed{number}") for number in range(48)))
    desk.wait(10)
    assert trending(state()) == [("a2", 48, 0), ("a0", 30, 30)]
    pushed, pinned = state()["trending"]["stories"]
    assert (pushed["rate"], pushed["pinned"], pinned["rate"], pinned["pinned"]) == (
        None,
        False,
        0.5,
        True,
    )


def test_trending_is_the_last_minutes_on_a_busy_site_and_reaches_back_on_a_quiet_one():
    desk = Desk(3)
    state = watched(desk)

    def after(**reads):
        desk.send(
            *(Click(name, f"{desk.now} {n}") for name, count in reads.items() for n in range(count))
        )
        desk.wait(30)
        found = trending(state())
        desk.wait(330)
        return [row[:2] for row in found]

    assert after(a0=120) == [("a0", 120)]
    assert after(a1=40, a2=60) == [("a2", 60), ("a1", 40)]
    assert after(a1=1) == [("a0", 120), ("a2", 60), ("a1", 41)]


def play(seed, reward, delay, outage):
    """Eight stories whose traffic rises and falls, one of them pinned. Gives (row, truth) pairs."""
    desk, rng = Desk(8), np.random.default_rng(seed)
    learner, snapshot = Learner(Settings(reward=reward)), Snapshot()
    overview, truths = Overview(desk.ranker.catalog, snapshot), rng.uniform(0.03, 0.3, 8)
    changes, log = rng.uniform(200, 600, 8), []
    for second in range(0, 600, 2):
        for story in range(8):
            shown = rng.poisson(4 if (second < changes[story]) == (story % 2) else 0.4)
            visit = VisitRecord(START + second + rng.random(), None, "v", None, None, True, 0, 0)
            reasons = bytes([RANKED if story else PINNED])
            slots = Slots("m", "linucb", [f"a{story}"], reasons, b"", b"", b"")
            log += [(visit.arrival, Served(visit, slots))] * shown
            for _ in range(rng.binomial(shown, truths[story])):
                at = visit.arrival + delay * rng.lognormal(0, 0.5)
                log.append((at, Clicked(visit, slots, False, at)))
    log.sort(key=lambda entry: entry[0])
    # After an outage, the learner has got only part of the way.
    for end in range(5, 601 - 60 * outage, 5):
        now = START + (max(end, 590) if outage and end > 400 else end)
        sheet = Sheet()
        while log and log[0][0] < START + end:
            sheet.add(log.pop(0)[1])
        learner.shared.behind = now - START - end
        for record in learner.ledger.write(sheet, now, UTC) + learner.step([], now):
            snapshot.apply(*record)
    state = overview.state(300, {}, now)
    assert (state["behind"] > 0) == outage
    return [
        (row, truths[int(row["title"][1])]) for row in state["trending"]["stories"] if row["rate"]
    ]


@pytest.mark.slow
def test_trendings_margins_cover_the_true_rate_with_late_clicks_pins_and_outages():
    worlds = [(r, d, o) for r in ("clicks", "attention") for d in (15, 45) for o in (False, True)]
    rows = [pair for seed in range(96) for pair in play(seed, *worlds[seed % 8])]
    covered = np.mean([row["low"] <= truth <= row["high"] for row, truth in rows])
    print(f"{covered:.1%} of {len(rows)}")
    assert len(rows) > 700 and 0.93 <= covered <= 0.97


def test_a_backlog_is_counted_at_its_own_time_and_says_how_far_it_has_got():
    desk, learner, snapshot = Desk(3), Learner(Settings()), Snapshot()
    overview, records = Overview(desk.ranker.catalog, snapshot), []
    for _ in range(180):
        desk.visit()
        records.append((desk.outcomes[-1:], desk.now + 0.03))
        desk.wait(1)
    for record in learner.step(learner.read(records[:120], desk.now), desk.now):
        snapshot.apply(*record)
    state = overview.state(300, {}, desk.now)
    assert state["behind"] == pytest.approx(61, abs=0.1)
    assert state["chart"]["visits"]["values"] == pytest.approx([1] * 24, abs=0.05)
    assert 0.028 < state["chart"]["p50"]["value"] < state["chart"]["p99"]["value"] <= 0.04


def test_after_compaction_the_period_begins_where_the_counts_are_whole():
    desk = Desk(3)
    for _ in range(300):
        desk.visit()
        desk.wait(5)
    overview = Overview(desk.ranker.catalog, snapshot := Snapshot())
    for record in desk.topics["bandit-state"].items():
        snapshot.apply(*record)
    chart = overview.state(3600, {}, desk.now)["chart"]
    assert chart["since"] > START and chart["visits"]["count"] == (desk.now - chart["since"]) / 5


def test_only_the_busiest_policies_are_charted():
    desk = Desk(1)
    state = watched(desk)
    for number in (n for n in range(10) for _ in range(n)):
        answer = desk.visit(reports_impressions=True)
        desk.send(Impression(answer.visit_id, ["a0"], policy=f"p{number}"))
    desk.wait(1)
    assert [line["name"] for line in state()["chart"]["policies"]] == [
        f"p{n}" for n in range(10 - MOST_POLICIES, 10)
    ]


def test_percentiles_are_near_the_exact_ones():
    delays = np.random.default_rng(0).lognormal(-3, 1, 50_000)
    counts = Counter(map(str, np.searchsorted(DELAY_BOUNDS, delays)))
    for share in (0.5, 0.99):
        assert percentile(counts, share) == pytest.approx(np.quantile(delays, share), 0.05)
    assert percentile(Counter([str(len(DELAY_BOUNDS))]), 0.5) == DELAY_BOUNDS[-1]


def test_only_live_articles_are_named_and_only_web_addresses_are_links():
    desk = Desk()
    state = watched(desk)
    urls = {"web": "HTTPS://news.example/a", "script": "javascript:void(0)//http://", "local": "/a"}
    for name, url in urls.items():
        desk.publish(name, url=url)
        desk.wait(1)
    for name in ("retracted", "expired", "embargoed-again"):
        desk.publish(name, expires_at=desk.now + (5 if name == "expired" else 500))
        desk.click(desk.visit(name, candidates=[name]))
    desk.click(desk.visit("u", candidates=["web"]))
    desk.wait(10)
    desk.publish("embargoed-again", published_at=desk.now + 60)
    retraction = Revision(Article("retracted", status="retracted"), desk.now, 99, 0, 1)
    desk.write(revision_record(retraction))
    newest = [(row["title"], row["url"]) for row in state()["newest"]]
    assert newest == [("local", None), ("script", None), ("web", urls["web"])]
    assert trending(state()) == [("web", 1, 1)]


def newsroom():
    desk = Desk(timezone="Asia/Tokyo")
    for name, section in {"s1": "sport", "s2": "sport", "b1": "business", "c1": "culture"}.items():
        desk.publish(name, section=section, expires_at=math.inf)
    desk.pin("b1", 1, seconds=20 * DAY, placement="top")
    return desk


def test_what_was_shown_by_section_story_pin_site_and_placement():
    desk, sheet = newsroom(), Sheet(math.inf)
    for number in range(10):
        desk.click(desk.visit(f"u{number}", site="post", placement="top", candidates=["b1", "s1"]))
    for _ in range(20):
        desk.visit(site="herald", candidates=["s1"])
    desk.send(*(Click("c1", f"r{number}", site="post") for number in range(30)))
    for outcome in desk.outcomes:
        sheet.add(outcome)

    def shown(*where):
        return showings.summarise(sheet.counts(), desk.ranker.catalog, START, START + 1, *where)

    found = shown()
    assert (found.showings, found.clicks, found.pinned_share, found.top_ten_share) == (
        40,
        10,
        0.25,
        1,
    )
    assert [(s.section, s.showings, s.stories, s.reads) for s in found.sections] == [
        ("sport", 0.75, 0.5, 0),
        ("business", 0.25, 0.25, 0.25),
        ("culture", 0, 0.25, 0.75),
    ]
    assert [story.title for story in found.unshown] == ["c1", "s2"]
    assert (shown("herald").showings, shown("post", "top").pinned_share) == (20, 0.5)


def test_the_stored_days_equal_the_log_through_folds_restores_and_midnights():
    desk, zone = newsroom(), ZoneInfo("Asia/Tokyo")
    for turn in range(700):
        desk.click(desk.visit(f"u{turn}", placement="top" if turn % 3 else None, count=2))
        desk.wait(1200)
        if turn % 250 == 0:
            desk.restore()
    for ago in (0, 1, 6):
        start = day_of(desk.now - ago * DAY, zone)
        sheet, summaries = Sheet(math.inf, start, start + DAY), []
        for outcome in desk.outcomes:
            sheet.add(outcome)
        for counts in (sheet.counts(), desk.ranker.snapshot.ledger.days(start, start + DAY, zone)):
            found = showings.summarise(counts, desk.ranker.catalog, start, start + DAY)
            summaries.append((found.showings, found.clicks, found.pinned_share, found.sections))
        assert summaries[0] == summaries[1] and (summaries[0][0] == 144 or not ago)
    assert not desk.ranker.snapshot.ledger.days(0, START + DAY / 2, zone)


def test_made_up_placements_and_many_stories_cannot_outgrow_the_records(monkeypatch):
    for name, limit in {"_MOST_PAGES": 12, "_MOST_NAMES": 4, "_FOLD_AFTER": 5}.items():
        monkeypatch.setattr(ledger, name, limit)
    desk = Desk(8)
    for number in range(30):
        desk.visit(placement=f"p{number}", count=8)
    counts = desk.learner.ledger.days(0, math.inf, UTC)
    assert (
        sum(names.total() for group, names in counts.items() if group.column == ledger.SHOWN) == 240
    )
    assert sum(key.startswith(b"lp") for key in desk.topics["bandit-state"]) <= 15
