"""Which of three workers takes which file, so that two cores are neither idle nor crowded.

The first starts with the deployments that keep the cores busy, and the second with those that
mostly wait. The third runs no deployment, and has what the others leave of the CPU.
"""

import os

from xdist.scheduler import LoadFileScheduling

_FIRST, _THIRD = "gw0", "gw2"
_BUSY = (
    "tests/kafka/test_faults.py",
    "tests/kafka/test_upgrade.py",
    "tests/kafka/test_demo.py",
    "tests/deploy/test_manifests_run.py",
    "tests/browser/test_console.py",
    "tests/kafka/test_reads.py",
    "tests/kafka/test_retraining.py",
)
_WAITING = "tests/kafka/", ""  # the longest first, so that the workers finish together
_NO_DEPLOYMENT = (
    "tests/unit/",
    "streamrec/",
    "tests/deploy/test_install.py",
    "tests/deploy/test_manifests.py",
    "tests/browser/test_widget.py",
    "tests/kafka/test_local_broker.py",
    "tests/kafka/test_topics.py",
)


def give_way_if_third():
    if os.environ.get("PYTEST_XDIST_WORKER") == _THIRD:
        os.nice(10)


def _in_turn(worker, files):
    def among(starts):
        return [file for start in starts for file in files if file.startswith(start)]

    if worker == _THIRD:
        return among(_NO_DEPLOYMENT)
    busy, light = among(_BUSY), among(_NO_DEPLOYMENT)
    waiting = [file for file in among(_WAITING) if file not in busy + light]
    return (busy + waiting if worker == _FIRST else waiting + busy) + light


class Scheduling(LoadFileScheduling):
    def _assign_work_unit(self, node):
        if not (files := _in_turn(node.gateway.id, self.workqueue)):
            return node.shutdown()
        self.workqueue.move_to_end(files[0], last=False)
        return super()._assign_work_unit(node)
