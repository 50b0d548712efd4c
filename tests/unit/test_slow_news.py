"""Stories that are not breaking news: daily items, a small site's older stories, and evergreens."""

import numpy as np
import pytest

from streamrec.events import Click
from streamrec.ranking import listing
from streamrec.ranking.explanation import explain_article
from streamrec.readers.reader import Reader
from streamrec.settings import DAY, HOUR
from tests.support.desk import MODEL, Desk


@pytest.mark.parametrize(
    ("later", "summary", "is_new"),
    [(DAY, "Floods", True), (DAY, "STRIKES", False), (DAY, None, False), (HOUR, "Floods", False)],
)
def test_a_daily_item_is_a_new_story_when_its_day_and_summary_differ(later, summary, is_new):
    desk = Desk()
    desk.publish("monday", "Morning briefing", summary="Strikes")
    desk.send(Click("monday", "ann"))
    desk.wait(later)
    desk.publish("tuesday", "Morning briefing", summary=summary)
    assert desk.slate("ann") == desk.slate(exclude=["monday"]) == ["tuesday"] * is_new
    assert len(desk.slate()) == 1 + is_new


def small_site(**settings):
    """Five stories a day for a week. Those of days 5 and 6 are live."""
    desk = Desk(**settings)
    for day in range(7):
        desk.wait(DAY)
        for number in range(5):
            desk.publish(f"{day}-{number}")
    desk.wait(HOUR)
    return desk


def test_an_age_limit_that_nobody_set_gives_way_only_before_a_slot_is_left_empty():
    desk = small_site()
    assert {name[0] for name in desk.slate()} == {"5", "6"}
    desk.send(*(Click(f"{day}-{n}", "ann") for day in (5, 6) for n in range(4)))
    for mode in ("personal", "latest", "most-read"):
        slate = desk.slate("ann", mode=mode)
        assert len(slate) == 10 and set(slate[:2]) == {"5-4", "6-4"}
    why = explain_article(desk.ranker.indexer, "0-0", Reader(), desk.now)
    assert why["status"] == "expired" and "a slot that would be empty" in why["why"]
    desk.wait(30 * DAY)
    assert not desk.slate()


def test_a_limit_that_somebody_set_holds():
    assert len(small_site(max_article_age=2 * DAY).slate(count=30)) == 10
    desk = small_site()
    desk.place("recent", max_age="1d")
    assert len(desk.slate(placement="recent")) == 5
    desk.publish("sale", published_at=desk.now - 3 * DAY, expires_at=desk.now - DAY)
    desk.publish("0-0", status="retracted")
    desk.place("archive", max_age="90d")
    for placement in (None, "archive"):
        assert len(set(desk.slate(count=99, placement=placement)) - {"sale", "0-0"}) == 34
        assert not desk.slate(placement=placement, candidates=["sale", "0-0"])


def test_a_placements_age_may_be_longer_than_the_default_and_keeps_articles_in_the_catalog():
    desk = small_site()
    desk.place("archive", max_age="90d", boosts=[{"article_id": "0-0", "factor": 100}])
    desk.wait(60 * DAY)
    desk.publish("new")
    assert desk.slate(placement="archive")[0] == "0-0" and desk.slate() == ["new"]
    assert desk.ranker.catalog.garbage(desk.now, 30 * DAY, 100)[1] == 0
    assert desk.ranker.catalog.garbage(desk.now + 30 * DAY, 30 * DAY, 100)[1] == 35


def test_a_small_section_of_a_large_site_keeps_its_older_stories(monkeypatch):
    monkeypatch.setattr(listing, "_MOST_FILLERS", 6)
    desk = Desk()
    for number in range(20):
        desk.publish(f"a{number}", section="chess" if number < 3 else "news")
        desk.wait(1)
    desk.wait(3 * DAY)
    assert len(desk.slate(sections=["chess"])) == 3


def test_an_evergreen_reaches_a_reader_who_cares_for_it_though_newer_stories_fill_the_pool():
    desk, rng = Desk(pool_size=40), np.random.default_rng(0)
    subject = rng.normal(size=MODEL.dim)
    long_ago = {"published_at": desk.now - 200 * DAY, "expires_at": desk.now + 999 * DAY}
    for name in ("explainer", "read", "read too"):
        dates = long_ago if name == "explainer" else {}
        desk.publish(name, vector=subject + rng.normal(size=MODEL.dim), **dates)
    for number in range(100):
        desk.publish(f"a{number}")
    desk.send(Click("read", "ann"), Click("read too", "ann"))
    assert "explainer" in desk.slate("ann") and "explainer" not in desk.slate("bob")
