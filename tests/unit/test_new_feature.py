"""A release whose features differ by one edit of features.py carries on from this one's state."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest

from streamrec.bandit import features
from tests.support.desk import MODEL, Desk

ROOT = Path(__file__).parents[2]
GONE = '    Feature("read_before", '
ADDED = '    Feature("fresh_and_similar", lambda p: p.fresh * p.similarity, 0.25),\n'

NEXT_RELEASE = """
import json, sys, msgspec
from streamrec.bandit import features
from streamrec.events import Click
from tests.support.desk import MODEL, Desk

desk = Desk()
desk.topics = msgspec.msgpack.decode(sys.stdin.buffer.read())
desk.restore()
weights = lambda: dict(zip(features.NAMES, desk.shared.solve(MODEL.id)[0].tolist()))
result = {"restored": weights(), "history": desk.history("u1")}
desk.send(Click(sys.argv[1], "last", sys.argv[2]))
result["clicks"] = desk.shared.clicks
for _ in range(5):
    desk.click(desk.visit("u1"))
desk.restore()
print(json.dumps(result | {"learned": weights()}))
"""


@pytest.mark.slow
def test_weights_carry_over_by_name_and_an_open_slate_still_earns_its_click(tmp_path):
    desk = Desk(30)
    for number in range(40):
        desk.click(desk.visit(f"u{number % 7}"), 1 + number % 3)
    last = desk.visit("last")
    before = dict(zip(features.NAMES, desk.shared.solve(MODEL.id)[0], strict=True))
    assert np.abs(np.array([*before.values()]) - features.PRIOR).max() > 0.1

    shutil.copytree(ROOT / "streamrec", tmp_path / "streamrec")
    edited = tmp_path / "streamrec" / "bandit" / "features.py"
    lines = [line for line in edited.read_text().splitlines(True) if not line.startswith(GONE)]
    lines.insert(lines.index("PAIR = (\n") + 1, ADDED)
    edited.write_text("".join(lines))
    done = subprocess.run(
        [sys.executable, "-c", NEXT_RELEASE, last.items[0].article_id, last.visit_id],
        input=msgspec.msgpack.encode(desk.topics),
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT), "NUMBA_OPT": "0"},
        stdout=subprocess.PIPE,
        check=True,
    )

    after = json.loads(done.stdout)
    del before["read_before"]  # it was zero in every row, so no other weight depends on it
    assert after["restored"] == pytest.approx(before | {"fresh_and_similar": 0.25})
    assert (after["history"], after["clicks"]) == (desk.history("u1"), 41)
    assert after["learned"]["fresh_and_similar"] != pytest.approx(0.25)
