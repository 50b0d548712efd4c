"""Sorts outcomes into what teaches each part of the bandit, and counts what teaches nothing."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from streamrec.bandit.reward import REWARDS
from streamrec.bandit.rows import current_rows
from streamrec.bandit.shared import SharedState
from streamrec.bandit.trials import Trials
from streamrec.bandit.visibility import audience_of
from streamrec.state.labels import MAIL, OTHER, PINNED, POLICIES
from streamrec.state.outcomes import (
    Choice,
    Clicked,
    Converted,
    Dropped,
    Dwelt,
    Outcome,
    Read,
    Running,
    Served,
    Shown,
    Slots,
    Tested,
    VisitRecord,
)

# Impressions name their own policies, and each name becomes a metric's label.
MOST_REPORTED_POLICIES = 12


@dataclass
class SlotBatch:
    """Slots that teach, gathered so that they can be added in one go.

    It keeps no slate, and one copy of each id: a backlog's worth of those would not fit in cache.
    """

    articles: dict[str, str] = field(default_factory=dict)
    article_ids: list[str] = field(default_factory=list)  # for each slot
    rows: bytearray = field(default_factory=bytearray)
    # For each slate: its size, its arrival, its visibility, its audience's number and its reward.
    slates: list[tuple[int, float, float, int, float]] = field(default_factory=list)
    audiences: dict[str, int] = field(default_factory=dict)

    def add(self, visit: VisitRecord, slots: Slots, reward: float) -> None:
        ids, audience = slots.article_ids, audience_of(visit.placement, visit.user_id)
        self.article_ids += map(self.articles.setdefault, ids, ids)
        self.rows += current_rows(slots.rows, slots.columns)
        number = self.audiences.setdefault(audience, len(self.audiences))
        self.slates.append((len(ids), visit.arrival, visit.visibility, number, reward))


class TrainingBatch:
    """Keeps the lifetime counts of `shared`. `was_shown` says if a model has an article's sums."""

    def __init__(
        self,
        shared: SharedState,
        was_shown: Callable[[str, str], bool],
        reward: str,
        trials: Trials,
    ) -> None:
        self._trials = trials
        self._shared, self._was_shown, self._reward = shared, was_shown, REWARDS[reward]
        self.showings: dict[str, SlotBatch] = defaultdict(SlotBatch)  # by model
        self.clicks: dict[str, SlotBatch] = defaultdict(SlotBatch)
        self.choices: list[Choice] = []
        self.reads: list[Read] = []
        self.last_click = 0.0  # its time, whether or not it teaches

    def add(self, outcome: Outcome) -> None:
        if type(outcome) is Served:
            self._shared.visits += 1
            if outcome.visit.shown:
                self._add_slots(outcome.visit, outcome.slots)
        elif type(outcome) is Shown:
            self._add_slots(outcome.visit, outcome.slots)
        elif type(outcome) is Clicked:
            self.last_click = max(self.last_click, outcome.time * (not outcome.visit.mail))
            self._add_slots(outcome.visit, outcome.slots, outcome)
        elif type(outcome) is Dwelt:
            self._add_reading_time(outcome)
        elif type(outcome) is Choice:
            self.choices.append(outcome)
        elif type(outcome) is Read and outcome.counts:
            self._shared.reads += 1
            self.reads.append(outcome)
        elif type(outcome) is Converted:
            self._shared.conversions[0] += outcome.count
            self._shared.conversions[1] += outcome.count * bool(outcome.touch)
        elif type(outcome) is Tested:
            self._trials.begin(outcome)
        elif type(outcome) is Running:
            self._shared.rankers[outcome.name] = outcome
        elif type(outcome) is Dropped:
            self._count_unlearned(outcome.kind, outcome.cause, outcome.count)

    def _add_slots(self, visit: VisitRecord, slots: Slots, click: Clicked | None = None) -> None:
        kind = "click" if click else "impression"
        if click and visit.mail and not visit.unlearned:  # it teaches as a read
            self._shared.clicks += 1
            self._count_policy(MAIL, True, 1)
            return
        if not visit.teaches:
            self._count_unlearned(kind, visit.unlearned or MAIL, len(slots.article_ids))
            return
        if slots.headlines and click:  # a pinned story's headline is tested too
            self._trials.reward(visit, slots, self._reward.earned(click), 1)
        elif slots.headlines:
            self._trials.show(visit, slots)
        if PINNED in slots.reasons or visit.capped:
            causes = [_left_out(visit, slots, slot) for slot in range(len(slots.reasons))]
            for cause in filter(None, causes):
                self._count_unlearned(kind, cause, 1)
            slots = slots.take([slot for slot, cause in enumerate(causes) if not cause])
        if not slots.article_ids:
            return
        if click and not self._has_showing(slots.model, slots.article_ids[0]):
            # Sums that were retired took the showing with them, and b must not grow without A.
            self._count_unlearned(kind, "late", 1)
            return
        if click:
            self.clicks[slots.model].add(visit, slots, self._reward.earned(click))
            self._reward.note(self._shared.reading_times, click)
            self._shared.clicks += 1
        else:
            self.showings[slots.model].add(visit, slots, 0)
            self._shared.impressions += len(slots.article_ids)
        self._count_policy(slots.policy, bool(click), len(slots.article_ids))

    def _add_reading_time(self, dwelt: Dwelt) -> None:
        """It teaches if its click did."""
        visit, slots = dwelt.visit, dwelt.slots
        if slots.headlines and visit.teaches and (gain := self._reward.earned(dwelt)):
            self._trials.reward(visit, slots, gain, 0)
        taught = visit.teaches and not _left_out(visit, slots, 0)
        if taught and self._has_showing(slots.model, slots.article_ids[0]):
            self._reward.note(self._shared.reading_times, dwelt)
            if gain := self._reward.earned(dwelt):
                self.clicks[slots.model].add(visit, slots, gain)

    def _has_showing(self, model: str, article_id: str) -> bool:
        waiting = model in self.showings and article_id in self.showings[model].articles
        return waiting or self._was_shown(model, article_id)

    def _count_policy(self, policy: str, clicked: bool, count: int) -> None:
        policies = self._shared.policies
        if policy not in policies:
            full = len(policies.keys() - POLICIES) >= MOST_REPORTED_POLICIES
            policy = OTHER if full and policy not in POLICIES else policy
            policies.setdefault(policy, [0, 0])
        policies[policy][clicked] += count

    def _count_unlearned(self, kind: str, cause: str, count: int) -> None:
        causes = self._shared.unlearned.setdefault(kind, {})
        causes[cause] = causes.get(cause, 0) + count


def _left_out(visit: VisitRecord, slots: Slots, slot: int) -> str | None:
    """Why this slot teaches nothing, though its visit does."""
    if slots.reasons[slot] == PINNED:
        return "pinned"
    return "address_cap" if slots.article_ids[slot] in (visit.capped or ()) else None
