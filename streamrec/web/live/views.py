"""Puts the live page on a Faust app's web server, in place of Faust's own routes."""

import logging
import socket
from typing import Any

import faust
from aiohttp.web import AppRunner, BaseSite, SockSite
from faust.web import View
from faust.web.drivers import aiohttp as driver

from streamrec.web.console.files import PAGE_HEADERS, page_files
from streamrec.web.listening import MAX_HEADER
from streamrec.web.live.page import Page


class _Web(driver.Web):
    """Listens on a socket that is bound already, so the port stays ours between sessions."""

    logger = logging.getLogger("faust.web")

    def __init__(self, app: faust.App, listener: socket.socket) -> None:
        super().__init__(app)
        self._listener = listener
        self._runner = AppRunner(
            self.web_app, access_log=None, shutdown_timeout=1, max_field_size=MAX_HEADER
        )
        self.web_app.on_response_prepare.append(_add_headers)

    def _enabled_blueprints(self) -> list[Any]:
        return []

    def _create_site(self) -> BaseSite:
        return SockSite(self._runner, self._listener.dup())


async def _add_headers(_: Any, response: Any) -> None:
    response.headers.update(PAGE_HEADERS)


def mount(app: faust.App, page: Page) -> None:
    """Call it before the app starts."""
    app.web = _Web(app, page.socket)
    for name, file in page_files(read_only=True).items():
        _mount_file(app, f"/{name}", *file)

    @app.page("/state.json")
    async def state(view: View, request: Any) -> Any:
        states = {str(span): body for span, body in page.states.items()}
        if body := states.get(request.query.get("span", "300")):
            return view.bytes(body, content_type="application/json")
        return view.error(400, f"span is one of {', '.join(states)}")


def _mount_file(app: faust.App, path: str, text: str, kind: str) -> None:
    @app.page(path, name=path)
    async def file(view: View, request: Any) -> Any:
        return view.text(text, content_type=kind)
