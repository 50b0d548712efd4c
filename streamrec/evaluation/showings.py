"""What was shown in a period, and what led to conversions, from the ledger's counts."""

import math
from collections import Counter, defaultdict
from typing import Annotated

from msgspec import Meta, Struct

from streamrec.bandit.ledger import (
    CLICKS,
    CONVERSIONS,
    KINDS,
    OTHERS,
    PINNED,
    READS,
    SHOWN,
    Counts,
    Paced,
)
from streamrec.catalog.catalog import Catalog, Entry
from streamrec.times import format_time

LISTED = 100  # of the stories that nobody was shown


class SectionShares(Struct):
    section: str | None
    showings: float
    stories: float
    reads: float


class ShownStory(Struct):
    article_id: str
    title: str | None
    section: str | None
    showings: int
    clicks: int
    reads: int
    conversions: int


class ConversionCounts(Struct):
    """`total` and `by_kind` are the whole deployment's. The rest are credited to slates."""

    total: int
    credited: int
    by_article: dict[str, int]
    by_placement: dict[str, int]
    by_kind: dict[str, int]


class Showings(Struct):
    since: str | None
    until: str | None
    showings: int
    clicks: int
    pinned_share: float | None
    top_ten_share: float | None
    sections: Annotated[list[SectionShares], Meta(description="The most shown first.")]
    top_ten: list[ShownStory]
    stories: Annotated[int, Meta(description="How many were live in the period.")]
    unshown_count: int
    unshown: Annotated[list[ShownStory], Meta(description="The most read of those never shown.")]
    conversions: ConversionCounts
    converting: Annotated[list[ShownStory], Meta(description="The ten with most conversions.")]


def summarise(
    counts: Counts,
    catalog: Catalog,
    since: float,
    until: float,
    site: str | None = None,
    placement: str | None = None,
    paced: Paced = iter,
) -> Showings:
    """Reads are the site's, from anywhere. Mail counts as shown only in its own placement."""
    totals, placed, kinds = defaultdict[int, Counter[str]](Counter), Counter[str](), Counter[str]()
    for group, names in paced(counts.items()):
        here = site in (None, group.site) and (
            placement in (None, group.placement) or group.column == READS
        )
        if group.column == KINDS:
            kinds.update(names)
        elif here and (placement or not group.mail or group.column == CONVERSIONS):
            totals[group.column].update(names)
            if group.column == CONVERSIONS:
                placed[group.placement] += names.total() - names[""]
    shown, reads = totals[SHOWN], totals[READS]
    credited = +Counter({name: count for name, count in totals[CONVERSIONS].items() if name})

    def section(article_id: str) -> str | None:
        entry = catalog.entries.get(article_id)
        return entry.state.article.section if entry and entry.state.article else None

    def story(name: str) -> ShownStory:
        title = entry.title if (entry := catalog.entries.get(name)) else None
        figures = shown[name], totals[CLICKS][name], reads[name], credited[name]
        return ShownStory(name, title, section(name), *figures)

    entries = paced(catalog.entries.values())
    live = [e.article_id for e in entries if _was_live(e, since, until, site)]
    shares = [Counter[str | None]() for _ in range(3)]
    for share, names in zip(shares, (shown, Counter(paced(live)), reads), strict=True):
        for name, count in paced(names.items()):
            share[section(name)] += count
    sections = sorted(
        {name for share in shares for name in share},
        key=lambda name: (-shares[0][name], -shares[1][name], name or ""),
    )
    sums = [share.total() or 1 for share in shares]
    top = [name for name, _ in shown.most_common(11) if name != OTHERS][:10]
    unshown = Counter({name: reads[name] for name in paced(live) if name not in shown})
    total = shown.total()
    return Showings(
        format_time(since) if math.isfinite(since) else None,
        format_time(until) if math.isfinite(until) else None,
        total,
        totals[CLICKS].total(),
        totals[PINNED].total() / total if total else None,
        sum(shown[name] for name in top) / total if total else None,
        [
            SectionShares(name, *(s[name] / n for s, n in zip(shares, sums, strict=True)))
            for name in sections
        ],
        list(map(story, top)),
        len(live),
        len(unshown),
        [story(name) for name, _ in unshown.most_common(LISTED)],
        ConversionCounts(
            kinds.total(),
            credited.total(),
            *(dict((+c).most_common()) for c in (credited, placed, kinds)),
        ),
        [story(name) for name, _ in credited.most_common(10)],
    )


def _was_live(entry: Entry, since: float, until: float, site: str | None) -> bool:
    state = entry.state
    if not state.article or state.retracted:
        return False
    on_site = not site or not state.article.sites or site in state.article.sites
    return on_site and max(state.starts, state.first_arrival) < until and since < state.ends
