from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
import pytest

from streamrec.simulator.headlines import TOPICS, Headlines, headlines_about
from streamrec.simulator.newsroom import Newsroom, Visits, World

BRISK = World(readers=2000, visits_per_second=50, live_stories=100, story_life=100)


def run(world, choose, until, step):
    """The total true chance of each slot, and every click."""
    expected = 0
    for now in np.arange(step, until + step / 2, step):
        world.publish(now)
        visits = world.visits(now)
        expected += world.show(visits, choose(visits)).sum(axis=0)
    return expected, world.clicks(np.inf)


def newest(world):
    return lambda visits: np.reshape([world.live(now)[-5:] for now in visits.times], (-1, 5))


def test_headlines_are_many_and_rarely_near_duplicates():
    assert len({title for topic in TOPICS for title in headlines_about(topic)}) == 32 * 216
    deck = Headlines(np.random.default_rng(0))
    for topic in TOPICS:
        titles = [deck.draw(topic) for _ in range(217)]
        assert len(set(titles[:216])) == 216
        pairs = combinations([set(title.lower().split()) for title in titles[:40]], 2)
        assert np.mean([len(a & b) / len(a | b) >= 0.75 for a, b in pairs]) < 0.01


def test_random_slates_earn_a_realistic_rate_that_matches_the_truth():
    world = Newsroom(BRISK, seed=1)
    expected, clicks = run(world, lambda visits: world.random_slates(visits.times, 10), 400, 10)
    by_slot = np.bincount(clicks.slots)[1:]
    assert 0.02 < by_slot.sum() / (400 * 50 * 10) < 0.04
    assert np.all(np.abs(by_slot - expected) < 4 * np.sqrt(expected))
    assert by_slot[0] > 2.5 * by_slot[9]
    assert len(set(zip(clicks.readers, clicks.stories, strict=True))) == len(clicks.readers)


def test_batch_size_changes_neither_the_world_nor_its_clicks():
    worlds = [Newsroom(replace(BRISK, readers=50, story_life=20), seed=2) for _ in range(2)]
    _, fine = run(worlds[0], newest(worlds[0]), 60, 0.25)
    _, coarse = run(worlds[1], newest(worlds[1]), 60, 30)
    assert worlds[0].stories == worlds[1].stories
    assert len(fine.times) > 100
    for one, other in zip(fine, coarse, strict=True):
        np.testing.assert_allclose(one, other)


def test_policy_changes_neither_stories_nor_visits_but_the_seed_does():
    busy, idle, other = Newsroom(BRISK, 3), Newsroom(BRISK, 3), Newsroom(BRISK, 4)
    run(busy, lambda visits: busy.random_slates(visits.times, 10), 20, 5)
    idle.visits(20)
    assert idle.publish(20) == busy.stories != other.publish(20)
    np.testing.assert_array_equal(busy.visits(200), idle.visits(200))


@pytest.mark.parametrize("count", [2, 12])
def test_random_and_best_clicks_agree_with_trying_every_slate(count):
    world = Newsroom(World(readers=3, live_stories=5), seed=5)
    now = next(time for time in range(0, 20_000, 100) if len(world.live(time)) == 5)
    live = world.live(now)
    slates = np.array(list(permutations(live, min(count, len(live)))))
    every = world.expected_clicks(np.full(len(slates), 1), slates, now)
    assert world.random_clicks([1], count, now) == pytest.approx(every.mean())
    assert world.best_clicks([1], count, now) == pytest.approx(every.max())


def test_story_fades_and_is_clicked_only_while_live():
    world = Newsroom(BRISK)
    story = world.publish(50)[-1]
    times = story.published_at + np.array([-1, 0, 50, 99, 101])
    early, fresh, older, oldest, expired = world.chance(0, story.number, 1, times)
    assert early == expired == world.chance(0, -1, 1, 50) == 0
    assert fresh > older > oldest > 0


def test_repeated_showings_tire_readers_and_a_click_ends_their_interest():
    world = Newsroom(BRISK)
    story, readers = world.break_story(0, appeal=3).number, np.arange(2000)
    before = world.chance(readers, story, 1, 0)
    world.show(Visits(readers, readers, np.zeros(2000)), np.full((2000, 1), story))
    after = world.chance(readers, story, 1, 0)
    assert len(world.clicks(0).times) == 0
    clicks = world.clicks(np.inf)
    assert np.median(clicks.times) == pytest.approx(BRISK.click_delay, rel=0.15)
    assert set(np.flatnonzero(after == 0)) == set(clicks.readers)
    assert np.all(after < before)


def test_breaking_story_is_the_best_for_most_readers():
    world = Newsroom(BRISK)
    world.publish(10)
    story = world.break_story(10)
    assert world.publish(10) == [story]
    assert np.mean(world.best_slates(np.arange(2000), 1, 10) == story.number) > 0.5


def test_histories_are_expired_stories_that_follow_taste():
    world = Newsroom(BRISK, start=1e9)
    histories = [[world.stories[n] for n in world.history(reader)] for reader in range(500)]
    assert 0.15 < np.mean([not history for history in histories]) < 0.25
    assert all(story.expires_at <= 1e9 for history in histories for story in history)
    tastes = [world.tastes[r, story.topic] for r in range(500) for story in histories[r]]
    assert np.mean(tastes) > 2 * world.tastes.mean()


def test_tastes_shift_only_where_the_world_says_so():
    def likes(world, now):
        room = Newsroom(replace(world, story_life=1e9, appeal_half_life=1e15, live_stories=20), 1)
        return room.chance(np.arange(50)[:, None], room.live(0), 1, now)

    steady, shifting = World(readers=50), World(readers=50, taste_life=600)
    assert likes(steady, 1800) == pytest.approx(likes(steady, 0))
    assert likes(shifting, 0) == pytest.approx(likes(steady, 0))
    assert 0.3 < np.corrcoef(*(np.ravel(likes(shifting, t)) for t in (0, 1800)))[0, 1] < 0.99
