"""Work aside waits for the serving loop while that is busy, but not for ever."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from streamrec.catalog.facets import FACETS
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


async def page(done):
    for _ in range(20):
        done.wait(0.01)  # as a system call lets other threads run
        await asyncio.sleep(0)
    return done.is_set()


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

    assert not done_while_busy(job, page)


@pytest.mark.parametrize("job", [take_records, loop_at_length])
def test_a_loop_that_is_never_idle_cannot_hold_it_up(job):
    async def flood(done):
        return done.wait(30)

    assert done_while_busy(job, flood)


def test_time_spent_working_uses_up_no_patience(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr(module, "PATIENCE", 60)
    monkeypatch.setattr(module, "time", clock)

    def long_job(replica):
        clock.monotonic = lambda: 3600.0
        loop_at_length(replica)

    assert not done_while_busy(long_job, page)


@pytest.mark.parametrize(
    ("route", "lengths"),
    [
        ("stories?q=a1&status=live", [0, 6, 6, 6, 1]),
        ("labels", [6] * len(FACETS)),
        ("showings?period=week", [0, 0, 0, 6, 6, 0, 6, 0, 6]),  # the ledger is empty
    ],
)
def test_each_loop_of_an_editors_question_is_paced(monkeypatch, route, lengths):
    loops = []

    def paced(_, items):
        loops.append(list(items))
        return iter(loops[-1])

    monkeypatch.setattr(module.Aside, "paced", paced)
    with memory_api() as api:
        api.replica.search.refresh()
        loops.clear()
        assert api(f"/v1/{route}").status == 200
    assert [min(len(items), 6) for items in loops] == lengths  # the catalog has spare rows
