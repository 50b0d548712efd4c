"""Tracked links for mail. Each is signed, so nobody can change its reader or where it leads."""

import hmac
import re
from collections.abc import Callable, Mapping
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from streamrec.errors import UserError
from streamrec.events import Click
from streamrec.web.api.access import is_loopback
from streamrec.web.api.refusal import Refusal

PATH = "/v1/mail-links"

_FIELDS = "u", "v", "a", "to"


def _signature(key: bytes, values: list[str]) -> str:
    return hmac.new(key, msgspec.json.encode([PATH, *values]), "sha256").hexdigest()[:32]


def link_maker(api: str, key: bytes) -> Callable[[str, str, str, str], str]:
    """Gives a function of a reader, a visit, an article and its address. Raises UserError."""
    if not re.fullmatch(r"https?://[^\s?#]+", api):
        raise UserError(f"--links takes an address such as https://rec.news.example, not {api!r}")
    if not key and not is_loopback(urlsplit(api).netloc):
        raise UserError("--links needs the API's --api-key, or every link would be refused")

    def link(*values: str) -> str:
        query = dict(zip(_FIELDS, values, strict=True), s=_signature(key, [*values]))
        return f"{api.rstrip('/')}{PATH}?{urlencode(query)}"

    return link


def read_link(query: Mapping[str, str], key: bytes) -> tuple[Click, str]:
    """The click, and the story's address. A mail service may have added parameters of its own."""
    values = [query.get(name, "").encode(errors="replace").decode() for name in (*_FIELDS, "s")]
    if not hmac.compare_digest(values.pop().encode(), _signature(key, values).encode()):
        raise Refusal(403, "link: is cut short, or was not made with this service's key")
    user_id, visit_id, article_id, url = values
    return Click(article_id, user_id, visit_id), quote(url, safe="%/:?#[]@!$&'()*+,;=~")
