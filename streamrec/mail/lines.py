"""Turns a mail's slates into the lines that a template needs: with cards, and tracked links."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import msgspec

from streamrec.catalog.catalog import Catalog
from streamrec.web.api.cards import card_of

Link = Callable[[str, str, str, str], str]  # of a reader, a visit, an article and its address


def lines(
    slates: Iterable[bytes], catalog: Catalog, link: Link | None, counts: Counter[str], now: float
) -> Iterator[bytes]:
    """A story that has been taken down since it was ranked is left out."""

    @cache
    def card(article_id: str, site: str | None) -> dict[str, Any] | None:
        state = entry.state if (entry := catalog.entries.get(article_id)) else None
        if not state or not state.article or state.retracted or state.starts > now:
            return None
        return msgspec.structs.asdict(card_of(state, site))

    for slate in map(msgspec.json.decode, slates):
        items, slate["items"] = slate["items"], []
        for item in items:
            if not (found := card(item["article_id"], slate["site"])):
                counts["stories_taken_down"] += 1
                continue
            item |= found
            for name in ("title", "image_url") if "headline" in item else ():
                item[name] = item.get(f"headline_{name}") or item[name]
            if link:
                ids = slate["user_id"], slate["visit_id"], item["article_id"]
                item["link"] = item["url"] and link(*ids, item["url"])
            slate["items"].append(item)
        counts.update(new_readers=slate["new_reader"], empty=not slate["items"])
        yield msgspec.json.encode(slate) + b"\n"
