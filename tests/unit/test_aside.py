"""Work aside waits for the serving loop while that is busy, but not for ever."""

import asyncio
import threading

from streamrec.settings import Settings
from streamrec.state.codec import POSITION
from streamrec.web.api import aside as module
from streamrec.web.api.replica import Replica
from tests.support.desk import MODEL


def done_while_busy(keep_busy):
    """Whether the bandit's records were taken while the loop was busy. Afterwards they must be."""
    replica, done = Replica(Settings(), MODEL, 0), threading.Event()

    def work():
        with replica.aside:
            for _ in range(500):
                replica.snapshot.apply(POSITION, b"")
            done.set()

    async def serve():
        working = asyncio.get_running_loop().run_in_executor(None, work)
        early = await keep_busy(done)
        await asyncio.wait_for(working, 30)
        return early

    with asyncio.Runner(loop_factory=replica.aside.serving_loop) as runner:
        return runner.run(serve())


def test_it_waits_through_a_pages_turns_of_the_loop_and_goes_on_once_the_loop_is_idle(monkeypatch):
    monkeypatch.setattr(module, "PATIENCE", 60)

    async def page(done):
        for _ in range(20):
            done.wait(0.01)  # as a system call lets other threads run
            await asyncio.sleep(0)
        return done.is_set()

    assert not done_while_busy(page)


def test_a_loop_that_is_never_idle_cannot_hold_it_up():
    async def flood(done):
        return done.wait(30)

    assert done_while_busy(flood)
