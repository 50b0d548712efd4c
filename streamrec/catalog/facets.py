"""The facets of an article: the labels by which it is required, excluded or boosted."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from streamrec.arrays import Array
from streamrec.events import Article
from streamrec.events.text import fold_label
from streamrec.hashes import hash_ids

_OTHER_SCHEME = re.compile(r"(?!https?:)[a-z][a-z0-9+.-]*:", re.IGNORECASE)


class Facet(NamedTuple):
    name: str  # its field in a boost
    labels: Callable[[Article], Iterable[str]]  # all that an article matches
    require: str | None = None  # its two filters, in a visit, a widget or a placement
    exclude: str | None = None

    def hashes(self, labels: Iterable[str]) -> Array:
        return hash_ids([f"{self.name}={label}" for label in labels])


def _prefixes(path: str | None, separator: str) -> Iterator[str]:
    """
    >>> list(_prefixes("zh-hant-tw", "-"))
    ['zh', 'zh-hant', 'zh-hant-tw']
    """
    return accumulate(path.split(separator) if path else (), lambda a, b: a + separator + b)


def _sections(article: Article) -> list[str]:
    """
    >>> _sections(Article("a", section="sport/golf"))
    ['sport/golf', 'sport/*', 'sport/golf/*']
    """
    wildcards = [f"{prefix}/*" for prefix in _prefixes(article.section, "/")]
    return [article.section, *wildcards] if article.section else []


def authors_of(article: Article) -> list[str]:
    return [article.author] if isinstance(article.author, str) else article.author or []


def _linked_on(article: Article) -> list[str]:
    """The sites on which it has a web address, with "" for all.

    >>> _linked_on(Article("a", url="mailto:desk", sites={"post": "/a", "herald": None}))
    ['post']
    """
    addresses = {"": article.url} | (article.sites or {})
    return [site for site, url in addresses.items() if url and not _OTHER_SCHEME.match(url)]


LINKED = Facet("linked", _linked_on, "needs_url")
ENTITLEMENT = Facet("entitlement", lambda a: [a.entitlement] if a.entitlement else [])
SITE = Facet("site", lambda a: a.sites or ())
FACETS = (
    Facet("section", _sections, "sections", "exclude_sections"),
    Facet("tag", lambda a: a.tags, "tags", "exclude_tags"),
    Facet("author", lambda a: map(fold_label, authors_of(a)), "authors", "exclude_authors"),
    Facet("language", lambda a: _prefixes(a.language, "-"), "languages", "exclude_languages"),
    ENTITLEMENT,
    Facet("article_id", lambda a: [a.article_id]),
)


def label_hashes(article: Article) -> bytes:
    """Of all its labels, packed."""
    labels = [
        f"{facet.name}={label}"
        for facet in (*FACETS, SITE, LINKED)
        for label in facet.labels(article)
    ]
    return hash_ids(labels).tobytes()
