"""One visit at a time over 5,000 articles: its CPU, and what building an index costs a page."""

import gc
import itertools
import threading
import time
from collections.abc import Callable, Iterable

import numpy as np

from benchmarks.speed import load
from benchmarks.speed.step import Rig
from benchmarks.speed.turns import ROOT, Sides
from streamrec.catalog.headline_edits import set_headlines
from streamrec.events import Headline, Visit
from streamrec.events.preferences import read_preferences
from streamrec.ranking.headlines import unannounced
from streamrec.state.codec import Record
from streamrec.web.api.replica import Replica
from tests.support import release

ARTICLES, EVENTS = 5000, 60

# It runs in the released code too, where a picker did the ranking.
_SIDE = f"""
import gc, sys, time
from benchmarks.speed import load
from benchmarks.speed.step import Rig
from streamrec.events import Visit
rig = Rig({ARTICLES}, pace=500)
rig.run(20_000)
gc.disable()
now, readers = rig.now, [rig.table.reader(load.visit(number)[0]) for number in range(500)]
if picker := getattr(rig.ranker, "picker", None):
    pick = lambda visit, reader: picker.pick(picker.requests(visit, reader, now), now)
else:
    from streamrec.ranking.rank import rank
    index = rig.ranker.indexer.index(now)
    pick = lambda visit, reader: rank(index, reader, index.plans.request(visit, now), now)
for _ in sys.stdin:
    start = time.process_time()
    for number, reader in enumerate(readers):
        pick(Visit(str(number), "reader"), reader)
    print((time.process_time() - start) / len(readers), flush=True)
"""


def _longest_waits(
    serve: Callable[[], object], changes: Iterable[Callable[[], None]]
) -> list[float]:
    """For each change on another thread: the longest that one visit stood still meanwhile."""
    waits = []
    for change in changes:
        thread, longest = threading.Thread(target=change), 0.0
        thread.start()
        while thread.is_alive():
            start, spent = time.perf_counter(), time.thread_time()
            serve()
            longest = max(longest, time.perf_counter() - start - (time.thread_time() - spent))
            time.sleep(0.0002)  # as a server waits for its next request
        waits.append(longest)
    return waits


def _holds() -> dict[str, float]:
    rig, learned = Rig(ARTICLES, batch=125, pace=500), list[list[Record]]()
    rig.on_learned = learned.append
    while len(learned) < 200 + EVENTS:
        rig.turn()
    replica, now = Replica(rig.settings, load.MODEL, rig.now), rig.now
    catalog = list(load.catalog_records(now, ARTICLES))
    published = [catalog[-2 * n - 2 :][:2] for n in range(EVENTS)]
    readers = (load.visit(number % 500)[0] for number in itertools.count())
    for _, key, value in load.reader_records(now):
        replica.readers.load(key, value)

    def taking(sink: Callable[..., None], records: Iterable[Record]) -> Callable[[], None]:
        def take() -> None:
            with replica.aside:
                for record in records:
                    sink(*record)
                replica.refresh(now)

        return take

    def serve() -> None:
        replica.preview(replica.index, Visit("v", next(readers)), None, False, now)

    taking(replica.catalog.apply, catalog[: -2 * EVENTS])()
    taking(replica.snapshot.apply, itertools.chain(*learned[:200]))()
    gc.freeze()
    result = {"µs for a whole answer, with cards": 1e6 / load.rate(lambda: serve() or 1)}
    for name, sink, events in (
        ("a publish", replica.catalog.apply, published),
        ("a learner's step", replica.snapshot.apply, learned[200:]),
    ):
        waits = 1e6 * np.array(_longest_waits(serve, [taking(sink, each) for each in events]))
        result |= {f"µs held by {name}, median": np.median(waits), f"worst of {name}": waits.max()}
    return result


def _extras() -> dict[str, float]:
    """A ranker's CPU for a visit with each of these, over none. They take turns."""
    rigs = {name: Rig(ARTICLES, 2000, batch=125, pace=500) for name in ("", *_EXTRAS)}
    for name, prepare in _EXTRAS.items():
        prepare(rigs[name])
    seconds = {name: list[float]() for name in rigs}
    for _ in range(60):
        for name, rig in rigs.items():
            before = rig.ranker_seconds
            for _ in range(4):
                rig.turn()
            seconds[name].append(rig.ranker_seconds - before)
    return {name: np.median(np.divide(seconds[name], seconds[""])[30:]) for name in _EXTRAS}


def _test_every_story(rig: Rig) -> None:
    catalog, others = rig.ranker.catalog, [Headline(name, f"Headline {name}") for name in "bcd"]
    for entry in [entry for entry in catalog.entries.values() if entry.state.ends > rig.now]:
        for record in set_headlines(catalog, entry.state.article, others, None, rig.now).records:
            catalog.apply(*record)
    listing, space = rig.ranker.indexer.listing(rig.now), load.MODEL.space
    tests = unannounced(catalog, listing, rig.learner.trials, space, rig.now)
    for record in rig.learner.step(tests, rig.now):
        rig.ranker.snapshot.apply(*record)


def _follow_and_mute(rig: Rig) -> None:
    chosen = read_preferences(
        {"follow": {"sections": ["sport"]}, "mute": {"sections": ["politics"]}}
    )
    for reader in rig.table.readers.values():
        reader.preferences = chosen


_EXTRAS = {
    "with a headline test on every story": _test_every_story,
    "with a follow and a mute": _follow_and_mute,
}


def measure() -> dict[str, float]:
    with Sides(_SIDE) as sides:
        sides.add("release", release.unpack(release.LAST))
        sides.add("now", ROOT)
        sides.take_turns(21)
    return {
        "µs of CPU to rank one visit": 1e6 * np.median(sides.seconds["now"]),
        "over the last release's": sides.ratio("now", "release"),
        **_holds(),
        **_extras(),
    }
