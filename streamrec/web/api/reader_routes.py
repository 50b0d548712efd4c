"""The routes about one reader: a copy of their data, their follows and mutes, and erasure."""

import time
from functools import partial
from typing import Any

from aiohttp import web
from msgspec import Struct

from streamrec.evaluation.reader_copy import copy_of, slates_of
from streamrec.events.fields import NO_ID
from streamrec.events.preferences import NOTHING, Preferences, read_preferences
from streamrec.ranking.intake import partition_of
from streamrec.state.codec import pack
from streamrec.state.messages import Arrival, Erase, Prefer
from streamrec.web.api import bodies, keyless
from streamrec.web.api.access import OpenTo, bearer
from streamrec.web.api.backend import Log, write_or_refuse
from streamrec.web.api.calls import Call, Route, reply
from streamrec.web.api.inquiries import Inquiries
from streamrec.web.api.refusal import Refusal
from streamrec.web.api.replica import Replica

_MAX_BODY = 512 * 1024
_PATH = "/v1/readers/{user_id}"


class PreferenceChange(Struct):
    """With neither, it changes nothing."""

    add: Preferences = NOTHING
    remove: Preferences = NOTHING


class ReaderRoutes:
    def __init__(
        self, replica: Replica, log: Log, inquiries: Inquiries, partitions: int, site_key: bytes
    ) -> None:
        self._replica, self._log, self._inquiries = replica, log, inquiries
        self._partitions, self._site_key = partitions, site_key

    def table(self) -> list[Route]:
        return [
            Route("PUT", f"{_PATH}/preferences", OpenTo.READERS, self.set_preferences),
            Route("POST", f"{_PATH}/preferences", OpenTo.READERS, self.change_preferences),
            Route("GET", _PATH, OpenTo.READERS, self.copy),
            Route("DELETE", _PATH, OpenTo.SITE, self.erase),
        ]

    async def copy(self, call: Call) -> web.Response:
        user_id, replica, within = self._reader_of(call, {}), self._replica, call.query("within")
        if within and not call.trusted:
            raise Refusal(403, "within: only the servers' key may search the log")
        reader = replica.readers.reader(user_id, time.time()).copy()
        past = None
        if within:
            await self._inquiries.search_log(past := slates_of(user_id, reader), within)
        return reply(
            await replica.consult(partial(copy_of, user_id, reader, past, replica.catalog))
        )

    async def set_preferences(self, call: Call) -> web.Response:
        sent = bodies.read_object(await call.body(_MAX_BODY))
        return await self._prefer(Prefer(self._reader_of(call, sent), _preferences(sent, "")))

    async def change_preferences(self, call: Call) -> web.Response:
        sent, now = bodies.read_object(await call.body(_MAX_BODY)), time.time()
        user_id = self._reader_of(call, sent, random_id_will_do=True)
        if unknown := sent.keys() - PreferenceChange.__struct_fields__:
            raise Refusal(400, f"{min(unknown)[:40]}: is not a field here; send add or remove")
        if not call.trusted and not self._replica.admits(user_id, call.source, now):
            raise Refusal(429, "user_id: this address has brought too many new readers")
        add, remove = (_preferences(sent.get(name) or {}, f"{name}.") for name in ("add", "remove"))
        if add == remove == NOTHING:
            return reply(self._replica.readers.reader(user_id, now).preferences or NOTHING)
        return await self._prefer(Prefer(user_id, add, remove))

    async def erase(self, call: Call) -> web.Response:
        user_id = call.id_in_path("user_id")
        await self._send(Erase(user_id), 0.0)
        self._replica.readers.forget(user_id)
        return reply({"user_id": user_id, "status": "queued"}, 202)

    async def _prefer(self, event: Prefer) -> web.Response:
        await self._send(event, now := time.time())
        return reply(self._replica.readers.apply(event.user_id, event, now).preferences or NOTHING)

    async def _send(self, event: Prefer | Erase, time: float) -> None:
        target = "reader-events", partition_of(event.user_id, self._partitions)
        await write_or_refuse(self._log, target, [(None, pack([Arrival(event, time)]))])

    def _reader_of(self, call: Call, sent: dict[str, Any], random_id_will_do: bool = False) -> str:
        """Raises Refusal unless the caller may act for them. Takes their proof out of `sent`."""
        user_id, query = call.id_in_path("user_id"), call.request.query
        if user_id in NO_ID:
            raise Refusal(400, f"user_id: {user_id!r} is what a program prints for no id")
        labels = query["entitlements"].split(",") if query.get("entitlements") else []
        proof = {
            "token": bearer(call.request.headers) or query.get("token"),
            "entitlements": labels,
        }
        proof |= {name: sent.pop(name) for name in proof.keys() & sent.keys()}
        if not call.trusted:
            if not proof["token"] and "Origin" not in call.request.headers:
                raise Refusal(401, "Authorization: send the servers' key, or the reader's token")
            keyless.admit_reader(user_id, proof, self._site_key, time.time(), random_id_will_do)
        return user_id


def _preferences(sent: Any, path: str) -> Preferences:
    try:
        return read_preferences(sent)
    except ValueError as error:
        raise Refusal(400, f"{path}{error}") from None
