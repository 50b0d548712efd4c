"""Work aside waits for the serving loop while that is busy, but not for ever."""

import asyncio
import threading

import pytest

from streamrec.settings import Settings
from streamrec.state.codec import POSITION
from streamrec.web.api import aside as module
from streamrec.web.api.replica import Replica
from tests.support.api import memory_api
from tests.support.desk import MODEL


def take_records(replica):
    for _ in range(500):
        replica.snapshot.apply(POSITION, b"")


def loop_at_length(replica):
    assert list(replica.aside.paced(range(1050))) == list(range(1050))


def done_while_busy(job, keep_busy):
    """Whether the job was done while the loop was busy. Afterwards it must be."""
    replica, done = Replica(Settings(), MODEL, 0), threading.Event()

    def work():
        with replica.aside:
            job(replica)
            done.set()

    async def serve():
        working = asyncio.get_running_loop().run_in_executor(None, work)
        early = await keep_busy(done)
        await asyncio.wait_for(working, 30)
        return early

    with asyncio.Runner(loop_factory=replica.aside.serving_loop) as runner:
        return runner.run(serve())


@pytest.mark.parametrize("job", [take_records, loop_at_length])
def test_it_waits_through_a_pages_turns_and_goes_on_once_the_loop_is_idle(monkeypatch, job):
    monkeypatch.setattr(module, "PATIENCE", 60)

    async def page(done):
        for _ in range(20):
            done.wait(0.01)  # as a system call lets other threads run
            await asyncio.sleep(0)
        return done.is_set()

    assert not done_while_busy(job, page)


@pytest.mark.parametrize("job", [take_records, loop_at_length])
def test_a_loop_that_is_never_idle_cannot_hold_it_up(job):
    async def flood(done):
        return done.wait(30)

    assert done_while_busy(job, flood)


@pytest.mark.parametrize("route", ["stories?q=a1&status=live", "labels", "showings?period=week"])
def test_an_editors_question_gives_way_as_it_goes_through_the_stories(monkeypatch, route):
    monkeypatch.setattr(module, "_STEP", 1)
    with memory_api() as api:
        pauses = []
        api.replica.aside.give_way = lambda: pauses.append(1)
        assert api(f"/v1/{route}").status == 200
        assert len(pauses) >= len(api.replica.catalog.entries) == 6
