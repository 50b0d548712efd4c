"""Says, in an editor's words, why a pin, a boost or a filter has no effect."""

from collections.abc import Callable, Collection, Iterator
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np

from streamrec.arrays import Array
from streamrec.catalog import edits
from streamrec.catalog.catalog import Catalog
from streamrec.catalog.facets import FACETS, SITE, Facet
from streamrec.catalog.history import same_experiment
from streamrec.catalog.placements import EVERYWHERE, Boost, Placement
from streamrec.events import Count
from streamrec.times import format_time, parse_duration

_SAMPLED = 2000  # stories, among whose labels a likely spelling is sought


class Checks:
    """For one moment. `called` gives the placements that pages ask for, if that is known."""

    def __init__(
        self,
        catalog: Catalog,
        now: float,
        called: Callable[[], Collection[str]] | None = None,
        conversion_kinds: Collection[str] | None = None,
    ) -> None:
        self._catalog, self._now, self._kinds = catalog, now, conversion_kinds
        self._find_called = called

    def added_to(self, answer: Any) -> Any:
        """Fills in the warnings of an answer about something that is in force."""
        if isinstance(answer, edits.PinInForce):
            answer.warnings = list(self._of_pin(answer))
        elif isinstance(answer, edits.Takedown) and answer.status == "published":
            answer.warnings = [why for why in [self._why_not_live(answer.article_id, False)] if why]
        elif isinstance(answer, edits.PlacementChange) and answer.placement is not None:
            placement = self._catalog.placements.get(answer.name) or Placement()
            boosts = [self._of_boost(answer.name, placement, b) for b in placement.boosts or ()]
            answer.warnings = list(self._of_settings(answer.name, placement))
            answer.boost_warnings = boosts if any(boosts) else []
        return answer

    def of_draft(self, name: str, draft: Placement) -> list[str]:
        live = self._catalog.placements.get(name)
        boosts = (self._of_boost(name, draft, boost) for boost in draft.boosts or ())
        warnings = [*self._of_settings(name, draft), *filter(None, boosts)]
        if live and live.variants and draft.variants and not same_experiment(live, draft):
            warnings.append("Saving this starts the experiment again, with no counts.")
        return warnings

    def _of_pin(self, pin: edits.PinInForce) -> Iterator[str]:
        placements = self._catalog.placements.current
        options = placements.get(pin.placement or "") or Placement()
        if why := self._why_not_live(pin.article_id, True, options):
            yield why
            return
        if pin.placement and pin.placement not in placements and self._is_uncalled(pin.placement):
            yield f"No page has asked for “{pin.placement}” lately. Is the name right?"
        for name in [pin.placement] if pin.placement else sorted(placements.keys() - {EVERYWHERE}):
            for label, variant in _variants(name, placements.get(name) or Placement()):
                if variant.count and pin.slot > variant.count:
                    yield f"It cannot show in {label}, which has {variant.count} slots."
                elif why := self._why_left_out(pin.article_id, variant):
                    yield f"It cannot show in {label}, {why}."
        if not options.count and pin.slot > Count.DEFAULT:
            yield f"It shows only where a page asks for {pin.slot} stories or more."
        article = self._catalog.entries[pin.article_id].state.article
        if article and article.entitlement and not options.show_locked:
            yield f"It is paywalled, so only readers with “{article.entitlement}” get it."
        held = [
            p for p in self._catalog.pins.values() if p.until > self._now and p.slot == pin.slot
        ]
        rivals = [p for p in held if p.placement in (None, pin.placement)]
        if (
            last := max(rivals, key=lambda p: p.made_at, default=None)
        ) and last.article_id != pin.article_id:
            yield "A later pin has this slot, so it takes the next one."

    def _of_boost(self, name: str, placement: Placement, boost: Boost) -> str | None:
        if not boost.holds(self._now):
            return None  # it is not in force
        facet = next(facet for facet in FACETS if getattr(boost, facet.name))
        label = getattr(boost, facet.name)
        if boost.article_id:
            entry = self._catalog.entries.get(label)
            what = f"The boost of “{entry.title if entry else label}”"
            if why := self._why_not_live(label, True, placement):
                return f"{what} has no effect now. {why}"
            if why := self._why_left_out(label, placement):
                return f"{what} has no effect in {name}, {why}."
        else:
            what = f"The boost of the {facet.name} “{label}”"
        if not (its := self._labelled(facet, [label])).any():
            return f"{what} has no effect now. {self._unknown(facet, label)}"
        if not (its := its & self._passing(placement)).any():
            return f"{what} has no effect, since the settings of {name} leave its stories out."
        everywhere = self._catalog.placements.get(EVERYWHERE) or Placement()
        for other in (
            *(placement.boosts or ()),
            *(everywhere.boosts or () if name != EVERYWHERE else ()),
        ):
            if boost.factor and not other.factor and other.holds(self._now):
                buried = next(facet for facet in FACETS if getattr(other, facet.name))
                its &= ~self._labelled(buried, [getattr(other, buried.name)])
        return None if its.any() else f"{what} has no effect, since it is buried too."

    def _of_settings(self, name: str, placement: Placement) -> Iterator[str]:
        if name == EVERYWHERE:
            return
        if self._is_uncalled(name):
            yield f"No page has asked for “{name}” lately, so no reader gets it yet."
        found: list[str] = []
        for label, options in _variants(name, placement):
            for facet in FACETS:
                for field in filter(None, (facet.require, facet.exclude)):
                    labels = getattr(options, field) or ()
                    found += (
                        self._unknown(facet, one)
                        for one in labels
                        if not self._labelled(facet, [one]).any()
                    )
            if len(self._rows) and not self._passing(options).any():
                found.append(f"No story fits {label}, so its readers get none.")
            for kind in options.goals or () if self._kinds is not None else ():
                if kind not in (self._kinds or ()):
                    found.append(
                        f"No “{kind}” has followed a click yet, so that goal changes nothing."
                    )
        yield from dict.fromkeys(found)

    def _why_not_live(
        self, article_id: str, retraction_counts: bool, options: Placement | None = None
    ) -> str | None:
        entry = self._catalog.entries.get(article_id)
        if not entry or not entry.state.article:
            return "There is no such story."
        state = entry.state
        if state.retracted and retraction_counts:
            return "The story is taken down."
        if self._now < state.starts:
            return f"The story is under embargo until {format_time(state.starts)}."
        age = options.max_age if options and entry.state.article.expires_at is None else None
        if self._now >= max(state.ends, state.born + parse_duration(age) if age else 0):
            return f"The story expired at {format_time(state.ends)}."
        return None

    def _why_left_out(self, article_id: str, options: Placement) -> str | None:
        state = self._catalog.entries[article_id].state
        assert state.article
        for facet in FACETS:
            own = set(facet.labels(state.article))
            if (wanted := facet.require and getattr(options, facet.require)) and own.isdisjoint(
                wanted
            ):
                return f"which takes only other {facet.require}"
            if barred := own & {*((facet.exclude and getattr(options, facet.exclude)) or ())}:
                return f"which never takes the {facet.name} “{min(barred)}”"
        if options.max_age and self._now - state.born > parse_duration(options.max_age):
            return "which takes only newer stories"
        if options.site and state.article.sites and options.site not in state.article.sites:
            return "which is on another site"
        return None

    def _is_uncalled(self, name: str) -> bool:
        return self._called is not None and name not in self._called

    @cached_property
    def _called(self) -> Collection[str] | None:
        return self._find_called() if self._find_called else None

    @cached_property
    def _rows(self) -> Array:
        """Of the stories that some slate could have."""
        return np.union1d(self._catalog.live_rows(self._now), self._catalog.aged_rows(self._now))

    @cached_property
    def _labels(self) -> tuple[Array, Array]:
        """Every label of those, and the place of its story."""
        labels = np.frombuffer(b"".join(self._catalog.labels[self._rows].tolist()), np.uint64)
        return labels, np.repeat(
            np.arange(len(self._rows)), self._catalog.facts["labels"][self._rows]
        )

    def _labelled(self, facet: Facet, labels: list[str]) -> Array:
        found, (hashes, places) = np.zeros(len(self._rows), bool), self._labels
        found[places[np.isin(hashes, facet.hashes(labels))]] = True
        return found

    def _passing(self, options: Placement) -> Array:
        facts, passed = self._catalog.facts, np.ones(len(self._rows), bool)
        for facet in FACETS:
            if wanted := facet.require and getattr(options, facet.require):
                passed &= self._labelled(facet, wanted)
            if barred := facet.exclude and getattr(options, facet.exclude):
                passed &= ~self._labelled(facet, barred)
        if options.site:
            passed &= self._labelled(SITE, [options.site]) | ~facts["sited"][self._rows]
        if options.max_age:
            passed &= facts["born"][self._rows] >= self._now - parse_duration(options.max_age)
        return passed

    def _unknown(self, facet: Facet, label: str) -> str:
        states = self._catalog.states[self._rows[-_SAMPLED:]]
        near = get_close_matches(
            label, {name for s in states for name in facet.labels(s.article)}, 1
        )
        advice = f" Did you mean “{near[0]}”?" if near else ""
        return f"No story has the {facet.name} “{label}”.{advice}"


def _variants(name: str, placement: Placement) -> list[tuple[str, Placement]]:
    """What its readers get, each with its name."""
    found = [(f"{name}’s variant “{v.name}”", placement.under(v)) for v in placement.variants or ()]
    return found or [(name, placement)]
