"""A reader's lesser and newest interests reach their slate, from the vectors alone."""

import numpy as np
import pytest

from streamrec.events import Click
from tests.support.desk import MODEL, Desk


@pytest.fixture
def desk():
    """Four subjects, whose stories have cosines near 0.3. Each has 60, and no section."""
    desk, rng = Desk(), np.random.default_rng(0)
    for subject, centre in zip("abcd", rng.normal(size=(4, MODEL.dim)), strict=True):
        for number in range(60):
            desk.publish(f"{subject}{number}", vector=centre + 1.5 * rng.normal(size=MODEL.dim))
    return desk


def subjects(desk, history, **fields):
    reader = f"u{next(desk.numbers)}"
    desk.send(*(Click(f"{subject}{n}", reader) for n, subject in enumerate(history)))
    desk.wait(3600)  # so that their last read is not the page
    items = desk.visit(reader, **fields).items
    assert [item.score for item in items] == sorted((i.score for i in items), reverse=True)
    return "".join(item.article_id[0] for item in items)


@pytest.mark.parametrize("history", ["bbaaaaaaaa", "aaabaaabaa", "aaaaaaaabb"])
def test_a_slate_follows_the_readers_mix(desk, history):
    slate = subjects(desk, history)
    assert slate.count("a") >= 5 and "b" in slate and set(slate) == {"a", "b"}


def test_three_interests_each_get_slots(desk):
    assert set(subjects(desk, "abaca" * 6)) == set("abc")


def test_the_latest_reads_weigh_more(desk):
    assert "b" in subjects(desk, "a" * 20 + "bbb")[:5]
    assert "b" not in subjects(desk, "bbb" + "a" * 40)[:5]


def test_with_no_variety_the_slate_goes_by_score_alone(desk):
    desk.place("plain", variety=0)
    assert subjects(desk, "a" * 20 + "bb", placement="plain") == "a" * 10
