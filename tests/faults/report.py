"""A run's results as Markdown tables."""

import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.faults.audit import Audit
from tests.faults.injector import Fault

_SAME_RESULT = "intake", "ranker"


@dataclass
class Phase:
    name: str
    seconds: float
    faults: list[Fault]
    compacted: int
    aborted: int
    audit: Audit


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def totals(phases):
    """A column for each kind of phase, with its runs added up."""
    counted = {key for phase in phases for key in phase.audit.oracle.counts}
    unlearned = sorted(key for key in counted if isinstance(key, tuple))

    def numbers(phase):
        oracle = phase.audit.oracle
        return {
            "Seconds under load": round(phase.seconds),
            "Faults": len(phase.faults),
            "Visits accepted": oracle.counts["visits"],
            "Of them, logged by the API": len(oracle.logged),
            "Visits with no recommendation": oracle.lost,
            "Visits with more than one": oracle.doubled,
            "Processes that were stuck": len(phase.audit.stuck),
            "Recommendations written and then aborted": phase.aborted,
            "Records seen to be compacted away": phase.compacted,
            "Dead letters": oracle.dead_letters,
            "Histories compared": len(oracle.histories),
            "Histories joined at sign-in": oracle.merged,
            "Reads counted": oracle.counts["reads"],
            "Reading times compared": len(oracle.reading_times),
            "Conversions compared": len(oracle.conversions),
            "Mutes and their ends compared": phase.audit.choices,
            "Slates expired": phase.audit.expired,
            "Clicks sent after their slate had expired": oracle.late,
            "Impressions learned": oracle.counts["impressions"],
            "Clicks learned": oracle.counts["clicks"],
            **{
                "{}s not learned: `{}`".format(*k).capitalize(): oracle.counts[k] for k in unlearned
            },
            "Checks that failed": len(phase.audit.problems),
        }

    columns, errors = defaultdict(Counter), defaultdict(list)
    for phase in phases:
        columns[phase.name].update(numbers(phase))
        errors[phase.name] += [phase.audit.largest_error] * (phase.audit.largest_error is not None)
    rows = [[name, *(f"{c[name]:,}" for c in columns.values())] for name in numbers(phases[0])]
    largest = [f"{max(found):.0e}" if found else "" for found in errors.values()]
    return _table(["", *columns], [*rows, ["Largest relative error of a sum", *largest]])


def recovery(phases):
    """A fault that met another which holds up the same result is counted, and not timed."""
    faults = [fault for phase in phases for fault in phase.faults]
    kinds = defaultdict(list)
    for fault in faults:
        rivals = {"broker", *_SAME_RESULT * (fault.target in _SAME_RESULT)} - {fault.target}
        met = any(
            o.target in rivals and o.start < fault.end and fault.start < o.end for o in faults
        )
        kinds[fault.target, fault.name].append(None if met else fault.wait)
    rows = []
    for (target, name), all_waits in sorted(kinds.items()):
        waits = [wait for wait in all_waits if wait is not None]
        times = [f"{pick(waits):.1f}" if waits else "" for pick in (statistics.median, max)]
        rows.append([target, name, len(all_waits), len(waits), *times])
    return _table(["Target", "Fault", "Injected", "Timed", "Median wait (s)", "Longest (s)"], rows)
