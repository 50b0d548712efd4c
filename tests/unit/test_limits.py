"""One address weighs about as much as one reader, and a limit costs precision but adds no bias."""

import random
import time
from collections import Counter

import pytest

from streamrec.bandit import counters
from streamrec.bandit.experiments import VISITS
from streamrec.catalog import edits
from streamrec.catalog.placements import read_placement
from streamrec.events import Click, Impression, Visit
from streamrec.events.decoding import decode
from streamrec.state.codec import pack
from streamrec.web.api.addresses import MOST_SHOWINGS, MOST_SLOTS, Addresses
from tests.support.api import memory_api
from tests.support.desk import Desk, ids

ORIGIN = "https://news.example"
STORIES = [f"a{number}" for number in range(6)]


class Pages:
    """Calls with no key, from behind a proxy, and a ranker that takes in what they send."""

    def __init__(self, api):
        self.api, self.desk = api, Desk(6)

    def post(self, path, body, address="203.0.113.7"):
        reply = self.api(path, body, Origin=ORIGIN, X_Forwarded_For=address)
        assert reply.status < 300, reply.json
        events = [arrival.event for arrival in self.api.arrivals()]
        events += [
            decode(t, value) for t in ("click", "impression") for value in self.api.values(t)
        ]
        assert not any(address.encode() in pack(event) for event in events)
        self.api.records.clear()
        self.desk.send(*events)
        return reply


@pytest.fixture
def pages():
    with memory_api(api_key="k", allow_origin=[ORIGIN], api_rate_limit=0) as api:
        yield Pages(api)


def made_up(number):
    return f"w_{number:032x}"


@pytest.mark.parametrize("named", [False, True])
def test_one_address_reads_a_story_once_and_is_served_every_time(pages, named):
    for number in range(30):
        user_id = made_up(number) if named else None
        assert len(pages.post("/v1/slates", {"user_id": user_id, "article_id": "a0"}).ids[0]) == 5
    assert pages.desk.shared.reads == 1
    assert pages.desk.history(made_up(29)) == ["a0"] * named
    for number in range(3):
        pages.post("/v1/slates", {"article_id": "a0"}, f"198.51.100.{number}")
    assert pages.desk.shared.reads == 4


@pytest.mark.parametrize("slates_first", [False, True])
def test_one_address_clicks_a_story_once_whatever_it_calls_itself(pages, slates_first):
    names = [{"user_id": made_up(n), "visit_id": f"v{n}"} for n in range(30)]
    slates = [("/v1/slates", each | {"exclude": STORIES[1:]}) for each in names]
    clicks = [("/v1/clicks", each | {"article_id": "a0", "learn": True}) for each in names]
    in_turn = [call for pair in zip(slates, clicks, strict=True) for call in pair]
    for call in slates + clicks if slates_first else in_turn:
        pages.post(*call)
    shared = pages.desk.shared
    taught = MOST_SHOWINGS if slates_first else 1  # and each slot that teaches keeps its click
    assert (shared.impressions, shared.clicks, shared.reads) == (taught, taught, 1)
    assert shared.unlearned["click"] == {"address_cap": 30 - taught}


def test_a_story_seen_often_takes_no_slate_out_of_an_experiment(pages):
    replica = pages.api.replica
    with replica.aside:
        placement = read_placement({"variants": [{"name": "a", "share": 1, "mode": "most-read"}]})
        for record in edits.set_placement(replica.catalog, "top", placement, 1).records:
            replica.catalog.apply(*record)
        replica.refresh(time.time())
    for _ in range(20):
        pages.post("/v1/slates", {"placement": "top", "user_id": made_up(1)})
    [counts] = pages.desk.learner.experiments.counts.values()
    assert (counts[VISITS].sum(), pages.desk.shared.impressions) == (20, 6 * MOST_SHOWINGS)


def test_one_address_pushes_out_neither_readers_nor_what_is_known_of_placements():
    with memory_api(api_key="k", allow_origin=[ORIGIN], api_rate_limit=0, reader_cap=40) as api:
        pages = Pages(api)
        for name in (names := [f"more{number}" for number in range(400)]):
            api.publish(name)
        for number in range(40):
            others = names[: 10 * number] + names[10 * number + 10 :] + STORIES
            page = {"user_id": made_up(number), "exclude": others}
            assert len(pages.post("/v1/slates", page).ids[0]) == 10
            pages.post("/v1/clicks", {"user_id": made_up(100 + number), "article_id": "a0"})
    assert len(pages.desk.readers.readers) == 40
    assert (shared := pages.desk.shared).impressions == MOST_SLOTS
    pages.desk.send(*(Visit(f"v{n}", placement=f"made-up{n}", count=1) for n in range(300)))
    assert "known " in shared.audiences


def test_a_page_reports_only_its_own_slate_and_its_later_reading_time_counts(pages):
    asked = {"visit_id": "v", "exclude": STORIES[1:], "reports_impressions": True}
    pages.post("/v1/slates", asked)
    pages.post("/v1/impressions", {"visit_id": "v", "article_ids": STORIES})
    for dwell_ms in (None, 9000):
        pages.post("/v1/clicks", {"visit_id": "v", "article_id": "a0", "dwell_ms": dwell_ms})
    shared = pages.desk.shared
    assert (shared.impressions, shared.clicks, shared.reading_times.timed) == (1, 1, 1)
    assert shared.unlearned == {"impression": {"not_expected": 5}}


def test_an_address_is_forgotten_after_an_hour():
    addresses = Addresses(500)
    counted = [addresses.allowance(b"x", now).takes_read("a", False) for now in (0, 3599, 3601)]
    assert counted == [True, False, True]


@pytest.mark.parametrize(
    ("learn_from", "reports", "counted"),
    [("recommendations", True, 2), ("impressions", None, 2), ("impressions", False, 10)],
)
def test_the_visit_says_whether_its_slots_or_its_reports_count(learn_from, reports, counted):
    desk = Desk(12, learn_from=learn_from)
    answer = desk.visit("u", reports_impressions=reports, context={"a": "b"}, article_id="a0")
    desk.send(Impression(answer.visit_id, ids(answer)[:2], "u"))
    assert desk.shared.impressions == counted
    assert desk.shared.unlearned == ({} if counted == 2 else {"impression": {"not_expected": 2}})
    assert (answer.learn, answer.article_id, answer.context) == (True, "a0", {"a": "b"})


def test_three_times_too_many_open_slates_leave_the_click_rate_right():
    """One slate in five is clicked, at any time in its window."""
    desk, rng, due = Desk(1, max_open_slates=1000, attribution_window=100), random.Random(1), {}
    taught = Counter()
    for second in range(500):
        visits = [Visit(f"{second}-{n}") for n in range(30 * (second < 400))]
        for visit in rng.sample(visits, len(visits) // 5):
            due.setdefault(second + rng.randint(1, 99), []).append(
                Click("a0", None, visit.visit_id)
            )
        before = desk.shared.impressions
        desk.send(*visits, *due.pop(second, []))
        taught[second // 20] += desk.shared.impressions - before
        desk.wait(1)
        assert len(desk.readers.slates) <= 1000
    desk.wait(101)
    (exposure, clicks), _ = desk.ranker.snapshot.counts(["a0"], desk.now)
    assert clicks[counters.LAST_24H] / exposure[counters.LAST_24H] == pytest.approx(0.2, rel=0.05)
    assert min(taught[period] for period in range(20)) > 50  # learning never pauses
    assert set(desk.shared.unlearned["click"]) == {"overload"}


@pytest.mark.parametrize("seed", range(12))
def test_a_story_that_200_readers_find_leads_in_any_order_and_batching(seed):
    desk, rng = Desk(8), random.Random(seed)
    *others, found = rng.sample(desk.slate(learn=False), 4)
    for name in others:
        desk.send(Click(name, "early"))
    desk.now += rng.uniform(1, 10)
    by_click = (1, 0.5, 0)[seed % 3]
    reads = [
        Click(found, f"u{n}") if rng.random() < by_click else Visit("v", f"u{n}", article_id=found)
        for n in range(200)
    ]
    largest = (5, 50, 400, 4000)[seed % 4]
    while reads:
        size = rng.randint(1, largest)
        desk.send(*reads[:size])
        reads, desk.now = reads[size:], desk.now + 0.02
    assert desk.slate("newcomer")[0] == found
