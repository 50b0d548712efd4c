"""Marks as stale the slates that were ranked in time, but whose commit has been held up."""

import math
from collections.abc import Mapping

import msgspec

from streamrec.ranking.ranker import Effects
from streamrec.readers.partition import Readers, visit_key
from streamrec.state.codec import pack, pack_list
from streamrec.state.outcomes import Clicked, Dwelt, Relabelled, Served, Shown, unpack_outcomes
from streamrec.times import format_time

_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def mark_stale(effects: Effects, tables: Mapping[int, Readers], now: float) -> bool:
    """Change a step's effects, and the slates that it opened. Returns whether any was late."""
    late = set()
    for answer in effects.answers:
        if answer.due < now:
            changes = {"timestamp": format_time(now), "stale": True}
            answer.value = msgspec.json.encode(_FIELDS.decode(answer.value) | changes)
            answer.stale, answer.due = True, math.inf
            late.add(answer.slate_key)
    if not late:
        return False
    for place, outcome in enumerate(unpack_outcomes(pack_list(effects.outcomes))):
        if isinstance(outcome, Served | Shown | Clicked | Dwelt | Relabelled):
            visit = outcome.visit
            if visit_key(visit.user_id, visit.visit_id) in late:
                visit.unlearned, outcome.slots.rows = "stale", b""
                effects.outcomes[place] = pack(outcome)
    for partition, changes_of_table in effects.state.items():
        table = tables[partition]
        for key in late & changes_of_table.keys():
            if slate := table.slate(key):
                slate.served.visit.unlearned = "stale"
                for slots in (slate.served.slots, *(report.slots for report in slate.reports)):
                    slots.rows = b""
                table.close_slate(key)
                table.save_slate(key, pack(slate), slate.served.visit)
                changes_of_table[key] = table.changes.pop(key)
    return True
