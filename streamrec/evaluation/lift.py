"""Adds up logged outcomes in one pass: each policy's click rate, and what others would earn."""

import math
import struct
from collections import Counter, OrderedDict
from dataclasses import dataclass, field

from streamrec.evaluation.estimators import Rate, cluster_of
from streamrec.settings import MINUTE
from streamrec.state import labels
from streamrec.state.labels import EXPLORED, OTHER, PINNED, POLICIES, RIVALS
from streamrec.state.outcomes import (
    Clicked,
    Dwelt,
    Outcome,
    Relabelled,
    Served,
    Shown,
    Slots,
    VisitRecord,
)

BANDITS = tuple(labels.BANDITS.values())
TARGETS = ("logged", "uniform", *RIVALS)

_MAX_POLICIES = 32  # pages name policies too; any more are counted as "other"
_DISORDER = 10 * MINUTE  # how far out of order slates that are not stale may be logged


@dataclass
class Arm:
    """The slots that one policy chose."""

    rate: Rate = field(default_factory=Rate)
    seconds: float = 0.0  # of reading
    first: float = math.inf
    last: float = -math.inf


class Tally:
    """Give it every outcome, in the log's order. A slate is in range if its visit's arrival is."""

    def __init__(
        self,
        since: float = -math.inf,
        until: float = math.inf,
        placement: str | None = None,
        attribution_window: float = 30 * MINUTE,
        site: str | None = None,
    ) -> None:
        self._site = site
        self._since, self._until, self._placement = since, until, placement
        self._memory = attribution_window + _DISORDER
        self.visits = 0
        self.first, self.last = math.inf, -math.inf
        self.left_out: Counter[str] = Counter()
        self.arms: dict[str, Arm] = {}
        self.bandit = Rate()  # every slot that LinUCB chose, of either kind
        self.snips = {name: Rate() for name in TARGETS}
        self.replay = {name: Rate() for name in TARGETS if name != "logged"}
        # A click can outlast its slate only at the log's start, so only those slates are noted.
        self._start_ends: float | None = None
        self._at_start: set[int] = set()
        # For slates that await an impression: their arrival, and the article served in slot 1.
        self._leads: OrderedDict[int, tuple[float, int]] = OrderedDict()
        # Clicks that overtook their impression wait for it, as it says whose slot that was.
        self._implied: OrderedDict[tuple[int, str], Shown | Clicked | Relabelled] = OrderedDict()

    def settle(self, before: float = math.inf) -> None:
        """Count the waiting clicks of slates before this time. Call it at the log's end."""
        while self._implied and next(iter(self._implied.values())).visit.arrival < before:
            _, waiting = self._implied.popitem(last=False)
            self._count(waiting.visit, waiting.slots, clicked=False)
            self._count(waiting.visit, waiting.slots, clicked=True)

    def add(self, outcome: Outcome) -> None:
        if isinstance(outcome, Served):
            self.settle(outcome.visit.arrival - self._memory)
            self._open(outcome.visit, outcome.slots)
        elif isinstance(outcome, Relabelled):
            if (key := (_key(outcome.visit), outcome.slots.article_ids[0])) in self._implied:
                self._implied[key] = outcome
        elif isinstance(outcome, Dwelt):
            visit, slots = outcome.visit, outcome.slots
            counts = self.in_range(visit) and not visit.unlearned and PINNED not in slots.reasons
            if counts and self._has_slate(visit):
                self._arm(_policy(visit, slots)).seconds += (outcome.ms - outcome.before_ms) / 1000
        elif isinstance(outcome, Shown | Clicked):
            visit, clicked = outcome.visit, isinstance(outcome, Clicked)
            if visit.unlearned or not self.in_range(visit):
                return
            if self._has_slate(visit):
                if outcome.implied:
                    self._implied[_key(visit), outcome.slots.article_ids[0]] = outcome
                else:
                    self._count(visit, outcome.slots, clicked)
            elif clicked:
                self.left_out["clicks_without_slate"] += 1

    def in_range(self, visit: VisitRecord) -> bool:
        in_time = self._since <= visit.arrival < self._until
        return (
            in_time
            and self._placement in (None, visit.placement)
            and self._site in (None, visit.site)
        )

    def _near_start(self, visit: VisitRecord) -> bool:
        return self._start_ends is None or visit.arrival <= self._start_ends

    def _has_slate(self, visit: VisitRecord) -> bool:
        return not self._near_start(visit) or _key(visit) in self._at_start

    def _open(self, visit: VisitRecord, slots: Slots) -> None:
        if self._start_ends is None and not visit.unlearned:
            self._start_ends = visit.arrival + _DISORDER
        if not self.in_range(visit):
            return
        if visit.unlearned:
            self.left_out[f"{visit.unlearned}_visits"] += 1
            return
        self.visits += 1
        self.first, self.last = min(self.first, visit.arrival), max(self.last, visit.arrival)
        if self._near_start(visit):
            self._at_start.add(_key(visit))
        if visit.shown:
            self._count(visit, slots, clicked=False)
        elif slots.article_ids:
            self._leads[_key(visit)] = visit.arrival, hash(slots.article_ids[0])
            while next(iter(self._leads.values()))[0] < visit.arrival - self._memory:
                self._leads.popitem(last=False)

    def _count(self, visit: VisitRecord, slots: Slots, clicked: bool) -> None:
        if pinned := slots.reasons.count(PINNED):
            self.left_out["pinned_clicks" if clicked else "pinned_slots"] += pinned
        if not (count := len(slots.article_ids) - pinned):
            return
        cluster, policy = cluster_of(visit.user_id or visit.visit_id), _policy(visit, slots)
        arm = self._arm(policy)
        arm.first, arm.last = min(arm.first, visit.arrival), max(arm.last, visit.arrival)
        for rate in (arm.rate, self.bandit) if policy in BANDITS else (arm.rate,):
            if clicked:
                rate.click(cluster)
            else:
                rate.show(cluster, count=count)
        drawn = policy in BANDITS and visit.choices
        if drawn and (place := self._lead(visit, slots)) is not None:
            self._count_lead(visit, slots, place, cluster, clicked)

    def _arm(self, policy: str) -> Arm:
        if policy not in POLICIES and policy not in self.arms and len(self.arms) >= _MAX_POLICIES:
            policy = OTHER
        if policy not in self.arms:
            self.arms[policy] = Arm()
        return self.arms[policy]

    def _lead(self, visit: VisitRecord, slots: Slots) -> int | None:
        """Where these slots have the article that was both served and shown in slot 1."""
        if slots.positions is None:
            return 0
        if 1 not in slots.positions:
            return None
        place = slots.positions.index(1)
        served = self._leads.get(_key(visit))
        same = visit.shown or (served and served[1] == hash(slots.article_ids[place]))
        return place if same else None

    def _count_lead(
        self, visit: VisitRecord, slots: Slots, place: int, cluster: int, clicked: bool
    ) -> None:
        [propensity] = struct.unpack_from("f", slots.propensities, 4 * place)
        choices = visit.choices
        if propensity >= 1 and choices > 1:  # no other article had a chance
            self.left_out["unrandomised_slates"] += not clicked
            return
        explored = slots.reasons[place] == EXPLORED
        rarest = min(propensity, (1 - propensity) / (choices - 1)) if choices > 1 else 1.0
        chances = {"logged": propensity, "uniform": 1 / choices}
        chances.update((name, visit.matching_rivals >> bit & 1) for bit, name in enumerate(RIVALS))
        for name, chance in chances.items():
            snips, replay = self.snips[name], self.replay.get(name) if explored else None
            add = Rate.click if clicked else Rate.show
            add(snips, cluster, chance / propensity)
            if replay:  # a match is rarer among more choices, so it stands for more visits
                add(replay, cluster, chance * choices)
            if name == "uniform":
                snips.heaviest = max(snips.heaviest, chance / rarest)
            elif not chance and name != "greedy":
                snips.heaviest = max(snips.heaviest, 1 / rarest)


def _policy(visit: VisitRecord, slots: Slots) -> str:
    """A mail's click rate is no page's, so it has a row of its own."""
    return labels.MAIL if visit.mail else slots.policy


def _key(visit: VisitRecord) -> int:
    return hash((visit.user_id, visit.visit_id, visit.arrival))
