"""Decides which of a feed's articles to send, by what the catalog holds."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from streamrec.catalog.catalog import Catalog, revision_record
from streamrec.catalog.revisions import Revision
from streamrec.datasets.articles import Draft
from streamrec.events import Article
from streamrec.events.decoding import BadEvent
from streamrec.events.urls import url_id
from streamrec.settings import DAY, USUAL_LIFE

RENEW_AFTER = 7 * DAY


class Stored(NamedTuple):
    """An article as the catalog has it."""

    article: Article | None = None
    status: str = "unknown"  # or live, embargoed, expired or retracted
    last_arrival: float = 0.0


@dataclass(slots=True)
class Changes:
    """Each item of the feed is in `published` or `refused`, or is counted in `unchanged`."""

    published: list[Article] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)  # the place and the cause
    unchanged: int = 0
    taken_down: int = 0  # of the unchanged
    renewals: list[Article] = field(default_factory=list)  # to be sent too; they change nothing
    listed: dict[str, Article] = field(default_factory=dict)  # as the feed has them


def find_changes(
    drafts: Iterable[Draft], catalog: Catalog, now: float, before: Changes | None = None
) -> Changes:
    """Compare a reading of the feed with the catalog.

    An item that is as it was `before` is left alone, so that polling does not fight with others
    who revise the same article. A retracted article stays so, whatever the feed says.
    """
    changes = Changes()
    for article, draft in _distinct(drafts, changes):
        changes.listed[article.article_id] = article
        stored = _stored(catalog, article.article_id, now)
        revision = _completed(article, draft, stored.article, now)
        seen = before and stored.article and before.listed.get(article.article_id) == article
        if stored.status != "retracted" and not seen and _would_change(catalog, revision, now):
            changes.published.append(revision)
            continue
        changes.unchanged += 1
        changes.taken_down += stored.status == "retracted" and article.status != "retracted"
        if now - stored.last_arrival > RENEW_AFTER:
            changes.renewals += _renewal(revision, stored)
    return changes


def record(
    catalog: Catalog, article: Article, arrival: float, partition: int, offset: int
) -> bytes:
    """Apply an event as the articles role will. Gives its key in the catalog."""
    key, value = revision_record(Revision(article, arrival, offset, partition, USUAL_LIFE))
    catalog.apply(key, value)
    return key


def _stored(catalog: Catalog, article_id: str, now: float) -> Stored:
    if not (entry := catalog.entries.get(article_id)) or not entry.revisions:
        return Stored()
    last_arrival = max(revision.arrival for revision in entry.revisions.values())
    return Stored(entry.state.article, entry.state.status(now), last_arrival)


def _distinct(drafts: Iterable[Draft], changes: Changes) -> list[tuple[Article, Draft]]:
    """The good items, one for each id: the last updated. The others are counted in `changes`."""

    def rank(article: Article) -> tuple[float, bool]:
        return article.updated_at or article.published_at or 0, article.status == "retracted"

    kept: dict[str, tuple[Article, Draft]] = {}
    for draft in drafts:
        try:
            article = draft.article()
        except BadEvent as error:
            changes.refused.append(f"{draft.place}: {error}")
            continue
        rival, first = kept.setdefault(article.article_id, (article, draft))
        if first is draft:
            continue
        if rank(article) > rank(rival):
            kept[article.article_id] = article, draft
            first, draft = draft, first
        if difference := _difference(article, rival):
            place = first.place.rpartition(", ")[2]
            changes.refused.append(
                f"{draft.place}: has the id of {place} ({article.article_id}), but {difference}"
            )
        else:
            changes.unchanged += 1
    return list(kept.values())


def _difference(one: Article, other: Article) -> str | None:
    """What shows that two items are different stories, and not copies or revisions of one."""
    if "retracted" in (one.status, other.status):
        return None
    if len({(url_id(a.url), a.url.partition("#")[2]) for a in (one, other) if a.url}) > 1:
        return "another address"
    is_revision = one.updated_at != other.updated_at
    return None if one.title == other.title or is_revision else "another title"


def _completed(article: Article, draft: Draft, stored: Article | None, now: float) -> Article:
    """The event to send. It keeps the stored fields that the feed's format has no place for."""
    if article.updated_at and article.updated_at > now:  # it would outrank a take-down made now
        article = replace(article, updated_at=None)
    if article.published_at is None:  # dated once, and not again at each revision
        article = replace(
            article, published_at=stored.published_at if stored else article.updated_at
        )
    if stored is None:
        return article
    unsaid = set(Article.__struct_fields__) - draft.fields.keys()
    unsaid -= {"status", "published_at", "updated_at"}
    return replace(article, **{name: getattr(stored, name) for name in unsaid})


def _would_change(catalog: Catalog, revision: Article, now: float) -> bool:
    """Try the revision out. A stale one changes nothing, and nor does a new `updated_at` alone."""
    old = _stored(catalog, revision.article_id, now)
    key = record(catalog, revision, max(now, old.last_arrival + 1), -1, -1)
    new = _stored(catalog, revision.article_id, now)
    catalog.apply(key, None)
    was, becomes = (s.article and replace(s.article, updated_at=None) for s in (old, new))
    return new.status == "retracted" or was != becomes


def _renewal(revision: Article, stored: Stored) -> list[Article]:
    """The catalog forgets a dead article in time. One that would then look new is kept in it."""
    if stored.status == "retracted" and (revision.expires_at or not revision.published_at):
        return [Article(revision.article_id, status="retracted")]
    if stored.status == "expired" and stored.article and not revision.published_at:
        return [stored.article]
    return []
