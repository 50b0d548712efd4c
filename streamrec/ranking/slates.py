"""Describes a slate's slots: as items for the page, and as rows for the learner and `report`."""

from typing import Any

import msgspec
import numpy as np

from streamrec.arrays import Array, inlined, kernel
from streamrec.bandit.features import COLUMNS
from streamrec.bandit.inputs import SIMILARITY
from streamrec.bandit.rows import slot_rows
from streamrec.events import MODES, Item, Recommendation, Visit
from streamrec.ranking.causes import find_causes
from streamrec.ranking.filters import multiplied
from streamrec.ranking.headlines import Chosen
from streamrec.ranking.index import Index, Scorer
from streamrec.ranking.pairs import Profile
from streamrec.ranking.request import BY_CLICKS, Rules, Want
from streamrec.ranking.scoring import Scores
from streamrec.ranking.selection import Filled
from streamrec.readers.changes import Assigned, Seen, Spent, apply
from streamrec.readers.reader import Reader
from streamrec.state import outcomes
from streamrec.state.labels import PERSONAL, REASONS
from streamrec.state.messages import Slate

_json = msgspec.json.Encoder().encode


@kernel
def describe(
    scorer: Scorer,
    profile: Profile,
    rules: Rules,
    tiers: Array,
    slots: Filled,
    scores: Scores,
    boosts: Array,
) -> tuple[Any, ...]:
    """What `slate_of` takes. Boosts and variety change an item's score, and none of the rows."""
    columns, count = slots.columns, len(slots.columns)
    numbers, hashes = np.empty((3, count)), np.empty(count, np.uint64)
    for n in range(count):  # rounded, so that their JSON is short
        factor, hashes[n] = slots.markdowns[n] * boosts[n], scorer.hashes[columns[n]]
        numbers[0, n] = np.rint(multiplied(scores.scores[n], factor) * 1e7) / 1e7
        numbers[1, n] = np.rint(scores.bonuses[n] * factor * 1e7) / 1e7
        numbers[2, n] = np.rint(slots.propensities[n] * 1e12) / 1e12
    rows = slot_rows(profile.x, scores.z, np.arange(1, count + 1), count)
    causes, rivals = find_causes(scorer, rules, slots, scores, boosts), (0, 0)
    if slots.best_first >= 0:
        rivals = _compare_first(columns[0], slots.best_first, tiers, scorer, profile.values)
    chances = slots.propensities.astype(np.float32)
    wide = hashes.view(np.uint8), chances.view(np.uint8), rows.ravel().view(np.uint8)
    # In one array, since each that a kernel returns has a cost.
    return columns, numbers, np.concatenate((slots.reasons, causes, *wide)), rivals


def slate_of(index: Index, want: Want, described: tuple[Any, ...], chosen: Chosen | None) -> Slate:
    columns, numbers, joined, rivals = described
    packed, n = joined.tobytes(), len(columns)
    reasons, causes, hashes = packed[:n], packed[n : 2 * n], packed[2 * n : 10 * n]
    chances, rows = packed[10 * n : 14 * n], packed[14 * n :]
    ids = index.listing.ids.take(columns).tolist()
    fields = ids, *numbers.tolist(), map(REASONS.__getitem__, reasons)
    items = _json(list(map(Item, *fields, *(chosen.fields if chosen else ()))))
    slots = outcomes.Slots(index.model.id, want.policy, ids, reasons, chances, rows, COLUMNS)
    slots.headlines = chosen.assignments if chosen else b""
    return Slate(slots, items, hashes, rivals[0], rivals[1], want.plan.placed, causes)


def recommendation(
    visit: Visit, reader: Reader, want: Want, slate: Slate, timestamp: str, stale: bool
) -> Recommendation:
    """Its `items` is raw JSON. The mode and the variant are those that ranked it, wherever."""
    slots, variant = slate.slots, slate.placed.variant if slate.placed else None
    items: Any = msgspec.Raw(slate.items)
    names = want.visit_id, visit.user_id, want.placement
    chosen_by = slots.model, slots.policy
    mode = slots.policy if slots.policy in MODES else PERSONAL
    answer = Recommendation(*names, timestamp, *chosen_by, stale, items, mode, variant)
    answer.learn, answer.article_id, answer.context = visit.learn, visit.article_id, visit.context
    answer.site = want.site
    if want.mail:
        answer.new_reader = not reader.last_reads(1)
    return answer


def note_served(reader: Reader, want: Want, slate: Slate, now: float, cap: int) -> None:
    """What a reader keeps of a slate that they were given."""
    if want.shown:
        apply(reader, Seen(slate.hashes), now, cap)
    if slate.slots.headlines:
        apply(reader, Assigned(slate.slots.headlines), now, cap)
    if want.plan.repeat_after and want.placement:
        apply(reader, Spent(slate.hashes, want.placement, now + want.plan.repeat_after), now, cap)


@inlined
def _compare_first(
    first: int, best: int, tiers: Array, scorer: Scorer, values: Array
) -> tuple[int, int]:
    """`VisitRecord.choices` and `matching_rivals`. The log alone could not give them later."""
    choices = np.int32(0)
    for a in range(len(tiers)):
        choices = np.int32(choices + (tiers[a] == tiers[first]))
    popular = _leads(first, scorer.lists[BY_CLICKS], tiers)
    newest = _leads(first, scorer.born, tiers)
    similar = _leads(first, values[SIMILARITY], tiers)
    return int(np.int64(choices)), (first == best) + 2 * popular + 4 * newest + 8 * similar


@inlined
def _leads(column: int, values: Array, tiers: Array) -> bool:
    """Whether it has the highest value of its tier. A tie goes to the earlier column."""
    mine, tier, beaten = values[column], tiers[column], False
    for a in range(len(tiers)):
        earlier = np.int32(a) < np.int32(column)
        beaten |= (tiers[a] == tier) & ((values[a] > mine) | (earlier & (values[a] == mine)))
    return not beaten
