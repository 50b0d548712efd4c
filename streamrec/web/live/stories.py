"""The page's lists of articles. Only live ones are ever named."""

import re
from typing import Any

from streamrec.catalog.catalog import Catalog, Entry


def headline(entry: Entry) -> dict[str, Any]:
    article = entry.state.article
    url = (article and article.url) or ""
    return {
        "article_id": entry.article_id,
        "title": entry.title,
        "section": article and article.section,
        "url": url if re.match(r"https?://", url, re.IGNORECASE) else None,
        "published": entry.state.born,
    }


def newest(catalog: Catalog, now: float, limit: int) -> list[dict[str, Any]]:
    rows = catalog.newest_first(catalog.live_rows(now))[:limit]
    return [headline(catalog.entries[article_id]) for article_id in catalog.ids[rows]]
