"""Adds to a slate's items what a page needs to show them: title, link, image and so on."""

import msgspec
from msgspec import Struct

from streamrec.catalog.arms import Arm
from streamrec.catalog.facets import authors_of
from streamrec.catalog.revisions import ArticleState
from streamrec.events import Article
from streamrec.ranking.listing import Listing
from streamrec.ranking.reasons import Reason
from streamrec.readers.assignments import chosen_keys
from streamrec.state.messages import Slate
from streamrec.times import format_time

_KEPT = 20_000
_json = msgspec.json.Encoder().encode
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Card(Struct):
    title: str | None
    url: str | None
    section: str | None
    summary: str | None
    image_url: str | None
    author: str | None
    published_at: str
    entitlement: str | None


def card_of(state: ArticleState, site: str | None) -> Card:
    article = state.article
    assert article
    url = (article.sites or {}).get(site or "") or article.url
    texts = article.title, url, article.section, article.summary, article.image_url
    byline = ", ".join(authors_of(article)) or None
    return Card(*texts, byline, format_time(state.starts), article.entitlement)


class Cards:
    """Keeps each article's card as JSON, until the article is revised."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, str | None, int], tuple[ArticleState, bytes]] = {}

    def added_to(
        self, slate: Slate, listing: Listing, site: str | None, why: list[Reason]
    ) -> bytes:
        """The slate's items, as JSON. The listing is the one that it was ranked from."""
        ends = self.of(slate, listing, site)
        for place, reason in enumerate(why):
            ends[place] = b',"why":' + _json(reason) + ends[place]
        pairs = zip(_split(slate.items), ends, strict=True)
        return b"[%b]" % b",".join([bytes(item)[:-1] + end for item, end in pairs])

    def of(self, slate: Slate, listing: Listing, site: str | None) -> list[bytes]:
        """Each card's fields after a comma, and a closing brace. Empty if it is not served."""
        columns = listing.columns(slate.slots.article_ids).tolist()
        keys = chosen_keys(slate.slots.headlines) or [0] * len(columns)
        return [
            self._card(listing.states[at], site, key) if at >= 0 else b""
            for at, key in zip(columns, keys, strict=True)
        ]

    def _card(self, state: ArticleState, site: str | None, arm_key: int) -> bytes:
        article = state.article
        assert article
        key = article.article_id, site if article.sites else None, arm_key
        if (kept := self._kept.get(key)) and kept[0] is state:
            return kept[1]
        arms: dict[int, Arm | Article] = {arm.key: arm for arm in state.arms} or {0: article}
        if arm_key not in arms or (article.sites and site not in article.sites):
            return b""
        card = card_of(state, site)
        card.title, card.image_url = arms[arm_key].title, arms[arm_key].image_url
        if len(self._kept) >= _KEPT:
            self._kept.clear()
        kept = self._kept[key] = state, b"," + _json(card)[1:]
        return kept[1]
