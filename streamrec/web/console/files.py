"""Serves the console's files. They hold no data, so they need no key."""

from functools import partial
from importlib.resources import files

from aiohttp import web

from streamrec.web.api.access import OpenTo
from streamrec.web.api.calls import Call, Route

# For our own pages, which load nothing from elsewhere and never turn text into markup.
PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def page_files(read_only: bool = False) -> dict[str, tuple[str, str]]:
    """Each file's text and media type, by its relative address. The live page is read-only."""
    found = {
        file.name.removesuffix("index.html"): (file.read_text(encoding="utf-8"), kind)
        for file in files(__package__).iterdir()
        if (kind := _TYPES.get(file.name.rpartition(".")[2]))
    }
    page, kind = found[""]
    return found | {
        "": (page.replace("<body>", "<body data-read-only>") if read_only else page, kind)
    }


def routes() -> list[Route]:
    handlers = {"/console": _redirect} | {
        f"/console/{name}": partial(_file, *file) for name, file in page_files().items()
    }
    return [Route("GET", path, OpenTo.ANYONE, handle) for path, handle in handlers.items()]


async def _redirect(_: Call) -> web.Response:
    return web.Response(status=308, headers={"Location": "console/"})


async def _file(text: str, kind: str, _: Call) -> web.Response:
    return web.Response(text=text, content_type=kind, headers=PAGE_HEADERS)
