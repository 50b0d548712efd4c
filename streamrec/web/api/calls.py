"""A route, a call to it, and its reply."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import msgspec
from aiohttp import web

from streamrec.web.api import bodies, keyless
from streamrec.web.api.access import OpenTo
from streamrec.web.api.crawlers import is_crawler
from streamrec.web.api.refusal import Refusal


class Call(NamedTuple):
    request: web.Request
    trusted: bool  # False for a page, which has no key
    spend: Callable[[int], None]  # counts more calls against a page's rate
    source: bytes = b""  # a page's address, as the rate limit knows it. Never store it
    site: str | None = None  # the one that a page's origin is bound to
    editor: str | None = None  # their name, if it is known

    def body(self, limit: int) -> Awaitable[bytes]:
        return bodies.read_body(self.request, limit if self.trusted else keyless.MAX_BODY)

    def id_in_path(self, name: str) -> str:
        """Under the rules of an id that is required, whichever kind it is."""
        return bodies.read_field(name, self.request.match_info[name], "visit_id")

    def query(self, name: str) -> str | None:
        return bodies.read_field(name, self.request.query.get(name), "placement")

    def number(self, name: str) -> int | None:
        text = self.query(name)
        if text is not None and not (text.isascii() and text.isdigit()):
            raise Refusal(400, f"{name}: expected a whole number")
        return None if text is None else int(text)

    def choice(self, name: str, choices: Sequence[str]) -> str:
        """The first is the default."""
        if (text := self.query(name) or choices[0]) not in choices:
            raise Refusal(400, f"{name}: must be one of {', '.join(choices)}")
        return text

    @property
    def from_crawler(self) -> bool:
        """Never so with a key: servers' HTTP libraries have names that look like crawlers'."""
        return not self.trusted and is_crawler(self.request.headers.get("User-Agent", "")[:512])


class Route(NamedTuple):
    method: str
    path: str
    open_to: OpenTo
    handle: Callable[[Call], Awaitable[web.Response]]


def reply(value: Any, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(value), status=status, content_type="application/json"
    )
