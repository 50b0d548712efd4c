"""Turns a mail's slates into the lines that a template needs: with cards, and tracked links."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import msgspec

from streamrec.catalog.catalog import Catalog
from streamrec.times import parse_time
from streamrec.web.api.cards import card_of

Link = Callable[[str, str, str, str], str]  # of a reader, a visit, an article and its address


def lines(
    slates: Iterable[tuple[str, bytes]],
    catalog: Catalog,
    is_erased: Callable[[str, float], bool] | None,
    link: Link | None,
    counts: Counter[str],
    now: float,
) -> Iterator[bytes]:
    """Without the readers, stories and headlines that have been withdrawn since the ranking."""

    @cache
    def card(article_id: str, site: str | None, headline: str | None) -> dict[str, Any] | None:
        state = entry.state if (entry := catalog.entries.get(article_id)) else None
        if not state or not state.may_be_sent(now):
            return None
        found = msgspec.structs.asdict(card_of(state, site))
        for arm in [arm for arm in state.arms if arm.id == headline] or state.arms[:1]:
            found |= {"headline": arm.id, "title": arm.title, "image_url": arm.image_url}
        return found

    for listed_as, packed in slates:
        slate = msgspec.json.decode(packed)
        if is_erased and is_erased(slate["user_id"], parse_time(slate["timestamp"])):
            counts["erased"] += 1
            continue
        ranked, items = slate["items"], []
        for item in ranked:
            if found := card(item["article_id"], slate["site"], item.get("headline")):
                ids = slate["user_id"], slate["visit_id"], item["article_id"]
                kept = {name: item[name] for name in item if not name.startswith("headline")}
                tracked = link(*ids, found["url"]) if link and found["url"] else found["url"]
                items.append(kept | found | {"link": tracked})
        counts.update(new_readers=slate["new_reader"], empty=not items)
        counts["slots_withdrawn"] += len(ranked) - len(items)
        yield msgspec.json.encode(slate | {"items": items, "listed_as": listed_as}) + b"\n"
