"""A kernel that the warm-up misses is compiled on the serving thread, which takes seconds."""

import gc
import subprocess
import sys

from numba.core.registry import CPUDispatcher

from streamrec.events import MODES, Conversion, Headline, Visit, Widget
from streamrec.events.preferences import read_preferences
from streamrec.ranking import warmup
from streamrec.state.messages import Prefer
from tests.support.desk import Desk


def loaded():
    kernels = (each for each in gc.get_objects() if type(each) is CPUDispatcher)
    return {(kernel.__name__, str(types)) for kernel in kernels for types in kernel.signatures}


def missed():
    warmup.main()
    before, desk = loaded(), Desk(20, explore=0.5)
    assert len(before) > 20
    desk.publish("b", section="sport", tags=["cup"], headlines=[Headline("x", "Another")])
    desk.publish("c", sites={"one": "https://news.example/c"}, entitlement="gold")
    desk.pin("b", 2)
    desk.place("mail", attribution_window="2d", repeat_after="7d")
    desk.place("goals", goals={"subscription": 50}, max_per_section=1, max_age="3d")
    chosen = {"follow": {"tags": ["cup"]}, "mute": {"articles": ["a1"], "sections": ["arts"]}}
    desk.send(Prefer("ana", read_preferences(chosen)))
    for mode in MODES:
        for placement in (None, "mail", "goals"):
            asked = {"mode": mode, "placement": placement, "candidates": ["a2", "a3", "b", "c"]}
            desk.visit("ana", article_id="a4", exclude=["a5"], site="one", **asked)
            desk.click(desk.visit(mode, placement=placement, entitlements=["gold"]))
            desk.send(Conversion("1", mode))
    desk.send(Visit("v", "cy", previous_user_id="ana", widgets=[Widget(tags=["cup"]), Widget()]))
    desk.wait(60)
    return sorted(loaded() - before)


def test_no_kind_of_visit_needs_a_kernel_that_the_warm_up_has_not_loaded():
    code = "from tests.unit.test_warmup import missed; print(missed())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
