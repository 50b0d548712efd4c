"""Two workers run deployments, and often wait. A third runs the unit tests in those waits."""

import os

from xdist.scheduler import LoadFileScheduling

_THIRD = "gw2"
_UNIT = "tests/unit/", "streamrec/"


def give_way_if_third():
    if os.environ.get("PYTEST_XDIST_WORKER") == _THIRD:
        os.nice(10)


class Scheduling(LoadFileScheduling):
    def _assign_work_unit(self, node):
        if node.gateway.id == _THIRD:
            if not (files := [file for file in self.workqueue if file.startswith(_UNIT)]):
                return node.shutdown()
            self.workqueue.move_to_end(files[0], last=False)
        return super()._assign_work_unit(node)
