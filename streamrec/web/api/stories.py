"""Finds stories for an editor, by words, and gives each one's figures and marks."""

import re
import unicodedata
from collections import Counter
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from streamrec.bandit import counters, reads
from streamrec.bandit.snapshot import Snapshot
from streamrec.catalog import edits
from streamrec.catalog.catalog import Catalog, Entry
from streamrec.catalog.facets import FACETS, SITE, authors_of
from streamrec.catalog.placements import EVERYWHERE, public
from streamrec.settings import UNSUITED
from streamrec.times import format_time
from streamrec.web.api.aside import Aside

LISTED = 50
_LEAST_EXPOSURE = 20
_LABELS_FROM, _MOST_LABELS = 3000, 300  # of the newest stories; of each kind
# Scripts that put no spaces between words are matched letter by letter.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+")
_TERM = re.compile(r'["“„«]([^"“”«»]*)["“”»]|(\S+)')


class Story(Struct):
    article_id: str
    title: str
    section: str | None
    sites: Annotated[list[str], Meta(description="Empty if it is served on all.")]
    status: str
    published_at: str
    reads: Annotated[int, Meta(description="From anywhere. A read counts half after 3 hours.")]
    click_rate: Annotated[float | None, Meta(description="As in slot 1, over about a day.")]
    entitlement: str | None
    pins: list[edits.PinnedSlot]
    boosts: Annotated[dict[str, dict[str, Any]], Meta(description="Its own, by placement.")]
    versions: Annotated[dict[str, int], Meta(description="Of its `pins` and its `takedown`.")]


class Stories(Struct, omit_defaults=True):
    """The newest of those that match."""

    stories: list[Story]
    matches: int
    warnings: Annotated[list[str], Meta(description="About the whole catalog.")] = []


class Labels(Struct):
    """The names that are in use, for a form to offer."""

    editor: Annotated[str | None, Meta(description="The caller, if their name is known.")]
    placements: Annotated[list[str], Meta(description="Saved, or named by visits lately.")]
    labels: Annotated[dict[str, list[str]], Meta(description="By a boost's field, site or kind.")]


def _words(text: str) -> str:
    """
    >>> _words("Malmö’s CAFÉ, 東京")
    ' malmo s cafe 東 京 '
    """
    if not text.isascii():
        parts = unicodedata.normalize("NFKD", text.casefold())
        text = "".join(c for c in parts if not "\u0300" <= c <= "\u036f")
    return f" {' '.join(_WORD.findall(text.lower()))} "


class StorySearch:
    """Keeps each story's words, by its row in the catalog."""

    def __init__(self, catalog: Catalog, aside: Aside) -> None:
        self._catalog, self._texts, self._revised = catalog, list[str](), np.zeros(0, np.int64)
        self._paced = aside.paced

    def refresh(self) -> None:
        catalog, revised = self._catalog, self._catalog.facts["revised"].copy()
        self._texts += [""] * (added := len(revised) - len(self._texts))
        changed = np.flatnonzero(revised != np.pad(self._revised, (0, added)))
        for row in self._paced(changed.tolist()):
            self._texts[row] = ""
            if revised[row] and (article := catalog.states[row].article):
                parts = article.title, article.section, *article.tags, *authors_of(article)
                words = "|".join(_words(part) for part in (*parts, *(article.sites or ())) if part)
                self._texts[row] = f"{words}\n{article.article_id}\n{article.url or ''}\n"
        self._revised = revised

    def find(
        self, snapshot: Snapshot, query: str, status: str | None, offset: int, now: float
    ) -> Stories:
        """Those with every word or "phrase", where `word*` is a start. An id or address will do."""
        self.refresh()
        catalog, texts, whole = self._catalog, self._texts, f"\n{query.strip()}\n"
        rows = [row for row in self._paced(range(len(texts))) if texts[row]]
        if query.strip():
            named = [row for row in self._paced(rows) if whole in texts[row]]
            terms = [
                _words(a or b)[: -1 if b.endswith("*") else None] for a, b in _TERM.findall(query)
            ]
            for term in [term for term in terms if term.strip()][:20] or [whole]:
                rows = [row for row in self._paced(rows) if term in texts[row]]
            rows = [*{*rows, *named}]
        if status:
            rows = [row for row in self._paced(rows) if catalog.states[row].status(now) == status]
        listed = catalog.newest_first(np.array(rows, np.int64))[offset:][:LISTED]
        entries = [catalog.entries[article_id] for article_id in catalog.ids[listed]]
        warnings = [] if catalog.encoder_suits() else [f"{UNSUITED}."]
        return Stories(_described(catalog, snapshot, entries, now), len(rows), warnings)

    def labels(self, snapshot: Snapshot, now: float) -> tuple[list[str], dict[str, list[str]]]:
        catalog = self._catalog
        rows = catalog.newest_first(np.flatnonzero(catalog.facts["ends"]))[:_LABELS_FROM]
        articles, found = [state.article for state in catalog.states[rows]], {}
        for facet in (*FACETS[:-1], SITE):
            counts = Counter(label for one in self._paced(articles) for label in facet.labels(one))
            plain = (label for label, _ in counts.most_common() if not label.endswith("/*"))
            found[facet.name] = sorted(list(plain)[:_MOST_LABELS])
        placements = {*catalog.placements.current, *snapshot.ledger.placements()} - {EVERYWHERE}
        return sorted(placements), found | {"kind": sorted(snapshot.goals.kinds)}


def _described(
    catalog: Catalog, snapshot: Snapshot, entries: list[Entry], now: float
) -> list[Story]:
    ids = [entry.article_id for entry in entries]
    exposure, clicks = snapshot.counts(ids, now)[0][:, counters.LAST_24H].tolist()
    read = snapshot.reads.reads(ids, now)[0][reads.LAST_3H]
    pins = [pin for pin in catalog.pins.values() if pin.until > now]
    placed = catalog.placements.current.items()
    boosts = [
        (name, b) for name, p in placed for b in p.boosts or () if b.article_id and b.holds(now)
    ]
    stories = []
    for place, (name, entry) in enumerate(zip(ids, entries, strict=True)):
        article = entry.state.article
        assert article
        changes = catalog.pin_changes.latest(name), catalog.takedowns.latest(name)
        story = Story(
            *(name, entry.title, article.section, [*(article.sites or ())]),
            *(entry.state.status(now), format_time(entry.state.starts), round(float(read[place]))),
            clicks[place] / exposure[place] if exposure[place] >= _LEAST_EXPOSURE else None,
            article.entitlement,
            [
                edits.PinnedSlot(p.slot, p.placement, format_time(p.until))
                for p in pins
                if p.article_id == name
            ],
            {where: public(boost) for where, boost in boosts if boost.article_id == name},
            {"pins": changes[0].version, "takedown": changes[1].version},
        )
        stories.append(story)
    return stories
