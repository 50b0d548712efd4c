"""What a visit asks for: each of its slates, with the settings that its placement gives it."""

import hashlib
import zlib
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from streamrec.catalog.facets import FACETS
from streamrec.catalog.history import Change, Placements
from streamrec.catalog.placements import EVERYWHERE, Boost, Placement, Variant
from streamrec.events import Count, Visit, Widget
from streamrec.events.fields import MOST_SLOTS
from streamrec.readers.partition import visit_key
from streamrec.settings import HOUR, USUAL_LIFE, Settings
from streamrec.state import labels
from streamrec.state.labels import BANDITS, FOLLOWING, GIVEN, HOLDOUTS, PERSONAL, RELATED
from streamrec.state.outcomes import Placed
from streamrec.times import parse_duration

Filters = tuple[tuple[str, tuple[str, ...]], ...]  # each one's field, and its labels

# What gives each policy its scores. From 0 on these are rows of `Scorer.lists`, where each site's
# own reads come after BY_READS.
BY_BANDIT, BY_PAGE, BY_CLICKS, BY_AGE, BY_READS = range(-2, 3)
SCORED_BY = {labels.POPULAR: BY_CLICKS, labels.LATEST: BY_AGE, GIVEN: BY_AGE, RELATED: BY_PAGE}
SCORED_BY |= dict.fromkeys((labels.MOST_READ, labels.MOST_READ_HOLDOUT), BY_READS)
SCORED_BY |= dict.fromkeys((*BANDITS.values(), FOLLOWING), BY_BANDIT)

LONGEST_FOR_A_PAGE = 2 * HOUR  # a placement whose own attribution window is longer is for mail

_FILTERS = [name for facet in FACETS for name in (facet.require, facet.exclude) if name]
_filter_values = attrgetter(*_FILTERS)
_NO_WIDGET = Widget()


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    """A placement as one variant has it."""

    options: Placement
    boosts: Sequence[Boost] = ()  # its own, and those that hold everywhere
    placed: Placed | None = None
    window: float | None = None  # these two are its durations, in seconds
    repeat_after: float | None = None


class Rules(NamedTuple):
    """How one slate's slots are filled."""

    scored_by: int  # its policy's entry in SCORED_BY
    slots: int
    seed: int  # so that it gets the same slate from any process, and after a restore
    alpha: float
    explore: float  # the chance that a slot is filled at random
    variety: float  # the share of its score that an article loses to each like one above
    max_per_section: int  # 0 for any number
    max_showings: int  # 0 for any number
    mixed: bool = False  # the slots follow the shares of the reader's interests


class Want(Struct, gc=False):
    """One slate that is wanted."""

    visit_id: str  # for a widget, with its number
    key: bytes  # of its open slate
    placement: str | None
    plan: Plan
    policy: str
    filters: Filters
    entitlements: tuple[str, ...]
    candidates: list[str] | None
    exclude: list[str]
    rules: Rules
    site: str | None
    shown: bool  # it counts as shown when served; otherwise only as impressions report
    window: float | None  # these two are as in `VisitRecord`
    mail: bool


class Request(Struct, gc=False):
    """Earlier slates choose first, and no story is in two."""

    wants: list[Want]
    on_article: bool
    reader: str  # their id, or the visit's


class Plans:
    """The plans of the placements as they stood when it was made."""

    def __init__(self, placements: Placements, settings: Settings) -> None:
        self.version, self._settings = placements.version, settings
        everywhere = placements.get(EVERYWHERE) or Placement()
        self.longest_age = placements.longest_age()
        self._unplaced = Plan(Placement(), everywhere.boosts or ())
        changes = [change for change in placements.in_force() if change.name != EVERYWHERE]
        self._placed = {change.name: self._plans_of(change) for change in changes}
        plans = [plan for its, _ in self._placed.values() for plan in its]
        self.goals = frozenset(kind for plan in plans for kind in plan.options.goals or ())

    def request(self, visit: Visit, arrival: float, variant: str | None = None) -> Request:
        """A preview may name a `variant`, in place of the reader's own."""
        widgets = zip(slate_ids(visit), visit.widgets or [_NO_WIDGET], strict=True)
        wants = [self._want(visit, name, widget, arrival, variant) for name, widget in widgets]
        return Request(wants, visit.article_id is not None, visit.user_id or visit.visit_id)

    def _want(
        self, visit: Visit, name: str, widget: Widget, arrival: float, variant: str | None
    ) -> Want:
        settings, reader = self._settings, visit.user_id or visit.visit_id
        placement, key = widget.placement or visit.placement, visit_key(visit.user_id, name)
        plan = self._plan(placement, reader, variant)
        options = plan.options

        policy = widget.mode or visit.mode or options.mode or PERSONAL
        if personal := policy == PERSONAL or (policy == RELATED and not visit.article_id):
            held_out = settings.holdout and in_holdout(reader, settings.holdout)
            policy = HOLDOUTS[settings.holdout_policy] if held_out else BANDITS[settings.bandit]
        candidates = visit.candidates if widget.candidates is None else widget.candidates
        if visit.candidates is not None and widget.candidates is not None:
            candidates = [*filter(set(visit.candidates).__contains__, widget.candidates)]
        count = options.count or visit.count if visit.count is Count.DEFAULT else visit.count
        if policy == GIVEN and visit.count is Count.DEFAULT:
            count = min(max(len(set(candidates or ())), 1), MOST_SLOTS)
        # A list such as the most read is what it says: by default it neither explores nor varies.
        scored_by, cap = SCORED_BY[policy], options.max_per_section
        variety = _given(options.variety, settings.variety * (scored_by == BY_BANDIT))
        rules = Rules(
            scored_by,
            widget.count or int(count),
            int(arrival * 1000) % 2**31 << 32 | zlib.crc32(key),
            _given(options.alpha, settings.alpha),
            _given(options.explore, settings.explore * personal),
            variety,
            settings.max_per_section if cap is None else cap,
            settings.max_showings * personal,
            variety > 0 and scored_by == BY_BANDIT,
        )
        filters = filters_of(visit) + (() if widget is _NO_WIDGET else filters_of(widget))
        site = visit.site or options.site
        if visit.needs_url:
            filters += (("needs_url", ("", site or "")),)
        exclude = [visit.article_id or "", *(visit.exclude or ()), *(widget.exclude or ())]
        allowed = filters, tuple(visit.entitlements or ()), candidates, exclude
        if (reports := visit.reports_impressions) is None:
            reports = settings.learn_from == "impressions"
        window = plan.window or (USUAL_LIFE if visit.mail else None)
        mail = visit.mail or (window or 0) > LONGEST_FOR_A_PAGE
        counted = site, not (reports or mail), window, mail
        return Want(name, key, placement, plan, policy, *allowed, rules, *counted)

    def _plan(self, placement: str | None, reader: str, variant: str | None) -> Plan:
        if placement not in self._placed:
            return self._unplaced
        plans, bounds = self._placed[placement]
        for plan in plans if variant else ():
            if plan.placed and plan.placed.variant == variant:
                return plan
        return plans[bisect(bounds, _draw(placement, reader))] if bounds else plans[0]

    def _plans_of(self, change: Change[Placement]) -> tuple[list[Plan], list[float]]:
        """A plan for each variant, and the draws at which one gives way to the next."""
        assert change.value
        variants: Sequence[Variant | None] = change.value.variants or [None]
        plans = []
        for variant in variants:
            options = change.value.under(variant)
            placed = Placed(change.version, variant.name if variant else None, change.experiment)
            boosts = [*self._unplaced.boosts, *(options.boosts or ())]
            durations = options.attribution_window, options.repeat_after
            window, repeat_after = (parse_duration(each) if each else None for each in durations)
            plans.append(Plan(options, boosts, placed, window, repeat_after))
        shares = list(accumulate(variant.share for variant in change.value.variants or ()))
        return plans, [share / shares[-1] for share in shares[:-1]]


def slate_ids(visit: Visit) -> list[str]:
    """The `visit_id` of each slate that a visit asks for."""
    if not visit.widgets:
        return [visit.visit_id]
    return [f"{visit.visit_id}:{number}" for number in range(len(visit.widgets))]


def filters_of(source: Visit | Widget | Placement) -> Filters:
    if not any(values := _filter_values(source)):
        return ()
    return tuple((name, tuple(its)) for name, its in zip(_FILTERS, values, strict=True) if its)


def in_holdout(reader: str, share: float) -> bool:
    """Stable, and nested: a reader in a 5% holdout is in the 10% one too."""
    digest = hashlib.blake2b(reader.encode(), digest_size=8, person=b"holdout").digest()
    return int.from_bytes(digest) < share * 2**64


def _draw(placement: str, reader: str) -> float:
    """Uniform in [0, 1), the same in every process, and unrelated to any other of the reader's."""
    text = f"{len(placement)}:{placement}{reader}".encode()
    digest = hashlib.blake2b(text, digest_size=6, person=b"variant").digest()
    return int.from_bytes(digest) / 2**48


def _given(value: float | None, default: float) -> float:
    return float(default if value is None else value)
