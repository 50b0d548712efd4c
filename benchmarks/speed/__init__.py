"""Speed and memory, each beside a peer that is measured in the same run."""

import gc
import importlib

from streamrec.cli.run import GC_THRESHOLDS

IN_MEMORY = {
    "intake": "intake.measure",
    "visit": "visit.measure",
    "step": "step.measure",
    "scaling": "step.scaling",
    "memory": "memory.measure",
}
_LIVE = "throughput", "latency", "cost", "freshness", "startup", "soak"
ON_KAFKA = {name: f"live.{name}" for name in _LIVE}
ON_KAFKA |= {"archive": "archive.measure", "api": "api.everything", "api-quick": "api.quickly"}
ON_KAFKA |= {"backup": "recovery.backup", "recovery": "recovery.restarts"}
ON_KAFKA |= {"batch": "mail.batch", "audience": "mail.audience", "desk": "desk.measure"}
ON_REQUEST = "recovery", "batch", "audience", "desk", "soak", "api-quick"


def run(name: str, *arguments: object) -> dict[str, float]:
    gc.set_threshold(*GC_THRESHOLDS)
    module, function = (IN_MEMORY | ON_KAFKA)[name].split(".")
    return getattr(importlib.import_module(f"benchmarks.speed.{module}"), function)(*arguments)
