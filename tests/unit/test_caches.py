"""What a ranker keeps between steps gives the same results as starting afresh."""

import numpy as np

from streamrec.arrays import Table
from streamrec.events import Visit
from streamrec.ranking.picker import Picker
from streamrec.readers.reader import Reader
from tests.support.desk import MODEL, Desk, ids


def test_a_table_finds_a_whole_pool_again_as_articles_come_and_go():
    table, pool = Table[str](1), [f"a{number}" for number in range(2000)]
    table.put("a1", np.ones(1).tobytes())
    table.find(pool)[:] = 7  # the caller's own copy
    assert table.get(pool).nonzero()[0].tolist() == [1]
    table.put("a2", np.ones(1).tobytes())
    assert table.get(pool).nonzero()[0].tolist() == [1, 2]
    table.remove("a1")
    table.put("outside", np.ones(1).tobytes())  # takes the row that a1 had
    assert table.get(pool).nonzero()[0].tolist() == [2]
    assert table.get(pool[::-1]).nonzero()[0].tolist() == [1997]


def test_scores_after_each_publish_and_update_are_those_of_a_full_solve():
    desk = Desk()
    for number in range(1100):
        desk.publish(f"a{number}")
    kept = desk.ranker.picker

    def items(picker):
        requests = picker.requests(Visit("probe", count=20), Reader(), desk.now)
        return picker.pick(requests, desk.now)[0].items

    for turn in range(8):
        desk.publish(f"new{turn}")
        answer = desk.visit(f"u{turn}")
        desk.click(answer, 1 + turn)
        desk.publish(ids(answer)[-1], status="retracted")
        desk.now += 20
        incremental = items(kept)
        kept.snapshot._solved.clear()
        assert incremental == items(Picker(kept.settings, MODEL, kept.catalog, kept.snapshot))
