"""An article's state: what its revisions and retractions add up to, read in any order."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from streamrec.catalog.arms import Arm
from streamrec.events import Article

# To lose one of these could serve a story wrongly, so each stays until it is given another value.
HOLDS = ("published_at", "expires_at", "entitlement", "sites", "headlines")
FREE = "free"  # the entitlement that clears an earlier one
_KEPT_REVISIONS = 16
_BLANK = Article("")


class Revision(msgspec.Struct, array_like=True):
    """One accepted record of `article-published`."""

    article: Article
    arrival: float
    offset: int
    partition: int
    max_age: float


@dataclass(frozen=True, slots=True)
class ArticleState:
    """An article as it stands. It is live from `starts` until `ends`, unless it is retracted."""

    article: Article | None = None  # None while only a retraction is known
    retracted: bool = False
    updated_at: float = -math.inf
    first_arrival: float = math.inf
    born: float = math.inf  # its age runs from here
    starts: float = math.inf
    ends: float = -math.inf
    # When each of HOLDS was set. It is here so that `superseded` keeps the revision that set it.
    held_since: dict[str, float] = field(default_factory=dict, hash=False)
    arms: tuple[Arm, ...] = ()  # the catalog adds these, since editors have a say

    def status(self, now: float) -> str:
        if self.retracted:
            return "retracted"
        return "expired" if now >= self.ends else "embargoed" if now < self.starts else "live"

    def may_be_sent(self, now: float) -> bool:
        """In a mail or a push. Only an expiry of its own ends that, and not its age."""
        ended = self.article and self.article.expires_at is not None and now >= self.ends
        return bool(self.article) and not (self.retracted or ended or now < self.starts)


def _order(revision: Revision) -> tuple[float, int, int]:
    return revision.arrival, revision.offset, revision.partition


def merge(revisions: Iterable[Revision]) -> ArticleState:
    """Apply revisions in their order of arrival, but for those whose `updated_at` is outdated.

    One with no `updated_at` counts as the latest. A CMS's clock may differ from the broker's, so
    its arrival outdates nothing, unless it is a retraction, where it is safer to stay retracted.
    """
    current, retracted, clock = None, False, -math.inf
    first = born = starts = revised = max_age = math.inf
    ends = previous = -math.inf
    was_live = False
    text = _BLANK  # the latest record with a title, which may be a draft's retraction
    holds: dict[str, Any] = {}
    held_since: dict[str, float] = {}
    # A time in the future counts as the arrival of its first delivery. Otherwise delivering such
    # a publish again would make it later than the retraction that followed it.
    claimed: dict[tuple[str, float], float] = {}
    for revision in sorted(revisions, key=_order):
        article, arrival = _completed(revision.article, text), revision.arrival
        was_live |= not retracted and starts <= arrival and max(starts, previous) < ends
        previous = arrival
        dated, updated = article.updated_at is not None, clock
        if article.updated_at is not None:
            claim = article.status, article.updated_at
            updated = claimed.setdefault(claim, min(article.updated_at, arrival))
        if article.title and updated >= clock:
            text = article
        for name in HOLDS:
            value = getattr(article, name)
            if value is not None and updated >= held_since.get(name, updated):
                holds[name], held_since[name] = value, updated
        if article.status == "retracted":
            if updated >= clock:
                retracted, clock = True, updated if dated else max(clock, arrival)
            continue
        if revision.article.unchanged and not article.title:
            continue
        first = min(first, arrival)
        if updated > clock or (updated == clock and not retracted):
            current, retracted, clock = article, False, updated
            revised, max_age = arrival, revision.max_age
        if current and not retracted:
            born = born if was_live else holds.get("published_at", revised)
            starts = holds.get("published_at", first)
            ends = holds.get("expires_at", starts + max_age)
    if holds.get("entitlement") == FREE:
        holds["entitlement"] = None
    current = current and replace(current, **holds)
    return ArticleState(current, retracted, clock, first, born, starts, ends, held_since)


def _completed(article: Article, earlier: Article) -> Article:
    if not article.unchanged:
        return article
    kept = {name: value for name, value in asdict(earlier).items() if name in article.unchanged}
    return replace(article, **kept, unchanged=None)


def superseded(revisions: Mapping[bytes, Revision]) -> list[bytes]:
    """The keys of old revisions without which the article would stand just as it does."""
    if len(revisions) <= _KEPT_REVISIONS:
        return []
    state, kept = merge(revisions.values()), dict(revisions)
    old = sorted(kept, key=lambda key: _order(kept[key]))[:-_KEPT_REVISIONS]

    def drop(keys: list[bytes]) -> None:
        without = {key: kept[key] for key in kept.keys() - keys}
        if merge(without.values()) == state:
            for key in keys:
                del kept[key]
        elif len(keys) > 1:
            drop(keys[len(keys) // 2 :])
            drop(keys[: len(keys) // 2])

    drop(old)
    return [key for key in old if key not in kept]
