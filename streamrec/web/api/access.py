"""Who is calling, and whether they may: keys, origins and the addresses of an open API."""

import hmac
import ipaddress
import re
from collections.abc import Mapping, Sequence
from enum import Enum
from functools import lru_cache

from streamrec.catalog.editors import holder_of
from streamrec.errors import UserError
from streamrec.events.text import fold_label
from streamrec.kafka.properties import secret
from streamrec.settings import Settings
from streamrec.web.api.refusal import Refusal

TOKEN = re.compile(r"([0-9]{1,12})\.([0-9a-fA-F]{64})")  # a reader's
_ORIGIN = re.compile(r"(https?)://([a-z0-9._-]+|\[[0-9a-f:]+\])(?::(\d{1,5}))?/?")


class OpenTo(Enum):
    """Whom a route is for."""

    ANYONE = "anyone"
    PAGES = "pages"  # the site's servers, and its pages with no key
    READERS = "readers"  # the site's servers, and a reader who can show who they are
    SITE = "site"
    EDITORS = "editors"


FOR_PAGES = OpenTo.PAGES, OpenTo.READERS


def bearer(headers: Mapping[str, str]) -> str:
    scheme, _, key = headers.get("Authorization", "").strip().partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    """Whether an address or a Host header can only mean this machine.

    >>> [is_loopback(host) for host in ("::1", "[::1]:80", "localhost:80", "0.0.0.0", "a.example")]
    [True, True, True, False, False]
    """
    name = re.sub(r"^\[(.*)\](:\d+)?$|^([^:]*):\d+$", r"\1\3", host).lower()
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def origin_of(text: str, flag: str = "--allow-origin") -> str:
    """An --allow-origin as browsers send it.

    >>> origin_of("HTTPS://News.example:443/")
    'https://news.example'
    """
    if not (match := _ORIGIN.fullmatch(text.strip().lower())):
        raise UserError(
            f"{flag} takes a scheme and a host in ASCII, such as https://news.example, "
            f"with no path or wildcard, not {text[:80]!r}"
        )
    scheme, host, port = match.groups()
    usual = port in (None, "443" if scheme == "https" else "80")
    return f"{scheme}://{host}" if usual else f"{scheme}://{host}:{port}"


def entries(given: Sequence[str]) -> list[str]:
    """A repeated flag's values, each of which may be a list.

    >>> entries(["a, b", "", "c"])
    ['a', 'b', 'c']
    """
    return ",".join(given).replace(",", " ").split()


def sites_of(given: Sequence[str]) -> dict[str, str]:
    """Each origin's site.

    >>> sites_of(["Evening Post=https://post.example, herald=https://herald.example/"])
    {'https://post.example': 'evening post', 'https://herald.example': 'herald'}
    """
    sites: dict[str, str] = {}
    for entry in filter(str.strip, ",".join(given).split(",")):
        name, _, address = entry.rpartition("=")
        if not (site := fold_label(name)) or "://" in name:
            raise UserError(
                f"--site takes NAME=ORIGIN, such as post=https://post.example, not {entry[:80]!r}"
            )
        if sites.setdefault(origin := origin_of(address, "--site's origin"), site) != site:
            raise UserError(f"--site gives {origin} to both {sites[origin]} and {site}")
    return sites


class Access:
    """Raises UserError for settings that would leave the API unprotected."""

    def __init__(self, settings: Settings) -> None:
        site = secret(settings.api_key, settings.api_key_file, "--api-key")
        editors = secret(settings.editor_key, settings.editor_key_file, "--editor-key")
        self.site_key, self._editor_key = ((key or "").strip().encode() for key in (site, editors))
        self._editor_header = settings.editor_header
        self.editor_keys: Mapping[str, bytes] = {}  # the catalog's, which another thread changes
        self.sites = sites_of(settings.site)
        self.origins = frozenset([*map(origin_of, entries(settings.allow_origin)), *self.sites])
        self.open = not self.site_key and not self._editor_key
        if self.open and not is_loopback(settings.api_host):
            raise UserError(
                f"--api-host {settings.api_host} needs --api-key: without a key the API is open "
                "to every caller, so it starts only on loopback"
            )
        if self.site_key and self.site_key == self._editor_key:
            raise UserError("--api-key and --editor-key must differ")

    def is_trusted(self, open_to: OpenTo, headers: Mapping[str, str]) -> bool:
        """False for a caller that is let in with no key, and so has limits. Raises Refusal."""
        if open_to is OpenTo.ANYONE:
            return True
        authorization, origin = headers.get("Authorization"), headers.get("Origin")
        if open_to is OpenTo.READERS and TOKEN.fullmatch(bearer(headers)):
            return False
        if authorization is not None and not self.open:
            self._check_key(open_to, bearer(headers).encode(errors="surrogateescape"))
            return True
        if origin in self.origins and open_to in FOR_PAGES:
            return False
        if open_to is OpenTo.READERS and origin is None and not self.open:
            return False
        if self.open and origin == f"http://{headers.get('Host')}":
            origin = None  # the console
        if origin is not None and (self.open or open_to in FOR_PAGES):
            allowed = origin in self.origins
            cause = "a page cannot call this route" if allowed else "is not an --allow-origin"
            raise Refusal(403, f"Origin: {cause}")
        if not self.open:
            raise Refusal(401, "Authorization: send the key as `Authorization: Bearer KEY`")
        # A page can point its own name at this machine, and its GET then carries no Origin.
        if not is_loopback(headers.get("Host", "localhost")):
            raise Refusal(
                403, "Host: without --api-key, only localhost and its addresses are served"
            )
        return True

    def editor(self, headers: Mapping[str, str]) -> str | None:
        """The name of one who has been let in. Only a holder of the shared key can name another."""
        if own := holder_of(bearer(headers).encode(errors="surrogateescape"), self.editor_keys):
            return own
        named = self._editor_header and headers.get(self._editor_header, "").strip()
        # A proxy adds the key on the strength of a cookie, which another site's request has too.
        if named and headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            raise Refusal(403, "Sec-Fetch-Site: another site's page cannot call this route")
        return named[:100].encode(errors="replace").decode() if named else None

    def _check_key(self, open_to: OpenTo, given: bytes) -> None:
        is_site = hmac.compare_digest(given, self.site_key)
        is_editor = hmac.compare_digest(given, self._editor_key)
        is_editor = is_editor or (not is_site and bool(holder_of(given, self.editor_keys)))
        if not given or not (is_site or is_editor):
            raise Refusal(401, "Authorization: is not `Bearer` and a key of this service")
        if is_editor != (open_to is OpenTo.EDITORS):
            flag = "--api-key" if is_editor else "--editor-key"
            raise Refusal(403, f"Authorization: this route takes the {flag}")
