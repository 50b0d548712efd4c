"""An editor's changes to a story's headline test."""

from msgspec.structs import replace

from streamrec.catalog.arms import (
    HeadlineEdit,
    alternatives,
    arms_of,
    list_hash,
    original_of,
    own_hash,
)
from streamrec.catalog.catalog import HEADLINE_CHANGE, Catalog
from streamrec.catalog.edits import Edit
from streamrec.catalog.history import Conflict
from streamrec.events import Article, Headline


def set_headlines(
    catalog: Catalog, article: Article, headlines: list[Headline], winner: str | None, now: float
) -> Edit:
    """What is left out is withdrawn, even if the CMS sends it again."""
    edit = _current(catalog, article)
    withdrawn = {
        *edit.withdrawn,
        *map(own_hash, [*alternatives(article, edit), *(article.headlines or ())]),
    }
    withdrawn -= {*map(own_hash, headlines or [original_of(article)])}
    edit = HeadlineEdit(headlines, list_hash(article.headlines), tuple(sorted(withdrawn)))
    return _edit(catalog, article, edit, winner, now)


def fix_winner(catalog: Catalog, article: Article, winner: str | None, now: float) -> Edit:
    """With None, the test goes on."""
    return _edit(catalog, article, _current(catalog, article), winner, now)


def withdraw(catalog: Catalog, article: Article, headline_id: str, now: float) -> Edit:
    edit, original = _current(catalog, article), original_of(article)
    if not any(arm.id == headline_id for arm in arms_of(article, replace(edit, winner=None))):
        raise Conflict(f"headline_id: {headline_id[:40]!r} is not in this story's test")
    [gone] = [each for each in (original, *alternatives(article, edit)) if each.id == headline_id]
    edit = replace(edit, withdrawn=(*edit.withdrawn, own_hash(gone)))
    if own_hash(original) in edit.withdrawn and not alternatives(article, edit):
        raise Conflict("headline_id: is the last one. Add another first, or end the test")
    return _edit(catalog, article, edit, None if edit.winner == gone.id else edit.winner, now)


def _current(catalog: Catalog, article: Article) -> HeadlineEdit:
    return catalog.headline_edits.get(article.article_id) or HeadlineEdit()


def _edit(
    catalog: Catalog, article: Article, edit: HeadlineEdit, winner: str | None, now: float
) -> Edit:
    edit, history = replace(edit, winner=winner), catalog.headline_edits
    if winner and [arm.id for arm in arms_of(article, edit)] != [winner]:
        raise Conflict(f"winner: {winner[:40]!r} is not in this story's test")
    change = history.change(history.latest(article.article_id), "set", edit, now)
    return Edit(HEADLINE_CHANGE, [change])
