"""Finds stories for an editor, and gives each one's figures."""

import heapq
import unicodedata
from typing import Annotated

from msgspec import Meta, Struct

from streamrec.bandit import counters, reads
from streamrec.bandit.snapshot import Snapshot
from streamrec.catalog.catalog import Catalog, Entry
from streamrec.settings import UNSUITED
from streamrec.times import format_time

LISTED = 50
_LEAST_EXPOSURE = 20


class Story(Struct):
    article_id: str
    title: str
    section: str | None
    sites: Annotated[list[str], Meta(description="Empty if it is served on all.")]
    status: str
    published_at: str
    reads: Annotated[int, Meta(description="From anywhere. A read counts half after 3 hours.")]
    click_rate: Annotated[float | None, Meta(description="As in slot 1, over about a day.")]


class Stories(Struct, omit_defaults=True):
    """The newest of those that match."""

    stories: list[Story]
    matches: int
    warnings: Annotated[list[str], Meta(description="About the whole catalog.")] = []


def _plain(text: str) -> str:
    """
    >>> _plain("Malmö’s CAFÉ")
    "malmo's cafe"
    """
    if text.isascii():
        return text.lower()
    parts = unicodedata.normalize("NFKD", text.casefold().replace("’", "'"))
    return "".join(c for c in parts if not "\u0300" <= c <= "\u036f")


def search(
    catalog: Catalog, snapshot: Snapshot, query: str, status: str | None, now: float
) -> Stories:
    """The articles that have every word in their id, title, section, tags, sites or address."""
    words, found = _plain(query).split(), []
    for entry in catalog.entries.values():
        if (article := entry.state.article) and status in (None, "", entry.state.status(now)):
            parts = entry.article_id, entry.title, article.section, article.url, *article.tags
            parts += tuple(article.sites or ())
            text = _plain(" ".join(filter(None, parts))) if words else ""
            if all(word in text for word in words):
                found.append(entry)
    described = _described(snapshot, found, now)
    described.warnings = [] if catalog.encoder_suits() else [f"{UNSUITED}."]
    return described


def _described(snapshot: Snapshot, found: list[Entry], now: float) -> Stories:
    entries = heapq.nlargest(LISTED, found, key=lambda entry: entry.state.born)
    counts, _ = snapshot.counts([entry.article_id for entry in entries], now)
    read, _ = snapshot.reads.reads([entry.article_id for entry in entries], now)
    exposure, clicks = counts[:, counters.LAST_24H].tolist()
    return Stories(
        [
            Story(
                entry.article_id,
                entry.title,
                entry.state.article.section if entry.state.article else None,
                [*((entry.state.article and entry.state.article.sites) or ())],
                entry.state.status(now),
                format_time(entry.state.starts),
                round(float(read[reads.LAST_3H, place])),
                clicks[place] / exposure[place] if exposure[place] >= _LEAST_EXPOSURE else None,
            )
            for place, entry in enumerate(entries)
        ],
        len(found),
    )
