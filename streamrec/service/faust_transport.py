"""Makes Faust read as the other roles do: committed records, any headers, the same credentials."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import Any

import faust
from aiokafka import conn
from aiokafka.abc import AbstractTokenProvider
from aiokafka.consumer import fetcher
from aiokafka.errors import KafkaConnectionError
from aiokafka.record import default_records, memory_records
from aiokafka.structs import OffsetAndMetadata
from faust.transport.drivers import aiokafka as driver
from mode.threads import WorkerThread

from streamrec.errors import UserError
from streamrec.kafka import oauth, security
from streamrec.settings import Connection

_TLS_PROPERTIES = {
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.cipher.suites",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.endpoint.identification.algorithm",
}
_RETIRE_AT = 0.8  # of a login's lifetime


class _LenientBytes(bytearray):
    def __getitem__(self, place: Any) -> Any:
        found = super().__getitem__(place)
        return _LenientBytes(found) if isinstance(place, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _LenientBatch(default_records._DefaultRecordBatchPy):
    """aiokafka decodes header names strictly, so one in Latin-1 would stop the topic for ever."""

    def __iter__(self) -> Any:
        super().__iter__()  # decompresses
        self._buffer: bytearray = _LenientBytes(self._buffer)
        return self


class _LenientRecords(memory_records._MemoryRecordsPy):
    def next_batch(self) -> Any:
        stored, batch = self._next_slice, super().next_batch()
        return _LenientBatch(stored) if batch is not None and batch.magic >= 2 else batch


fetcher.MemoryRecords = _LenientRecords


class _RetiringConnection(conn.AIOKafkaConnection):
    """aiokafka cannot log in again, and the broker drops a connection whose login has run out.

    So this one counts as closed before then. aiokafka opens another for its next request, while the
    requests in flight finish here.
    """

    _retired = False

    def _handle_frame(self, resp: bytes) -> None:
        answer = self._requests[0][-1]
        super()._handle_frame(resp)
        if answer.done() and not answer.cancelled() and not answer.exception():
            lifetime = getattr(answer.result(), "session_lifetime_ms", 0) / 1000
            if lifetime:
                self._loop.call_later(lifetime * _RETIRE_AT, self._retire)

    def _retire(self) -> None:
        self._retired = True
        if self._requests:
            self._loop.call_later(0.1, self._retire)
        else:
            self.close(conn.CloseReason.IDLE_DROP)

    def connected(self) -> bool:
        return not self._retired and super().connected()


conn.AIOKafkaConnection = _RetiringConnection
# Its debug log prints every request, and a login's holds the password or the token.
logging.getLogger("aiokafka.conn").addFilter(
    lambda record: not any("SaslAuthenticate" in type(arg).__name__ for arg in record.args or ())
)


class _Tokens(AbstractTokenProvider):
    def __init__(self, given: Mapping[str, str]) -> None:
        self._given = given

    async def token(self) -> str:
        if region := self._given.get(oauth.MSK_REGION):
            return (await asyncio.to_thread(oauth.msk_signer(region).token))[0]
        try:
            return await oauth.oidc_token(self._given)
        except ConnectionError as error:
            raise KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        pairs = (pair.partition("=") for pair in self._given.get(oauth.EXTENSIONS, "").split(","))
        return {name.strip(): value for name, _, value in pairs if name.strip()}


class AbandonableThread(WorkerThread):
    """Faust's consumer may never stop if its broker died. Nor would the role, or the process."""

    patience = 5.0

    def start(self) -> None:
        self.daemon = True
        super().start()

    def stop(self) -> None:
        self.join(self.patience)


class _CommittedReader(driver.AIOKafkaConsumerThread):
    """Faust reads aborted records unless its own transactions are on, and has no setting for it."""

    Worker = AbandonableThread

    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        commit = consumer.commit

        async def signed(offsets: Mapping[Any, Any]) -> None:
            sign = self._own_app.signature
            await commit({p: (found.offset, sign(p.topic)) for p, found in offsets.items()})

        consumer.commit = signed
        return consumer

    @property
    def _own_app(self) -> "App":
        assert isinstance(self.app, App)
        return self.app

    async def seek_to_committed(self) -> Any:
        return await self.call_thread(self._resume)

    async def _resume(self) -> dict[Any, int | None]:
        """Where each partition goes on: at its start if its offset has another signature.

        One with no offset gets its first, by which `feed` knows that this role reads the topic.
        """
        consumer, app = self._ensure_consumer(), self._own_app
        offsets = await consumer.seek_to_committed()
        committed = await consumer._coordinator.fetch_committed_offsets(list(offsets))
        firsts = await consumer.beginning_offsets(list(offsets)) if offsets else {}
        for partition, first in firsts.items():
            offset, signature = committed.get(partition, (-1, ""))
            outdated = signature not in ("", app.signature(partition.topic))
            if outdated or offset < first:
                if not outdated and offset >= 0:
                    app.on_expired(partition.topic, partition.partition, offset, first)
                consumer.seek(partition, first)
                await consumer.commit({partition: OffsetAndMetadata(first, "")})
                offsets[partition] = first
        return offsets


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> Any:
        return _CommittedReader(self, loop=self.loop, beacon=self.beacon)


class _Transport(driver.Transport):
    Consumer = _Consumer


class App(faust.App):
    signature: Callable[[str], str]  # of a topic; it is committed with each offset
    on_expired: Callable[[str, int, int, int], None]  # a topic, a partition, and offsets from, to

    def _new_transport(self) -> Any:
        return _Transport(self.conf.broker_consumer, self, loop=self.loop)


def credentials(connection: Connection) -> Any:
    """The TLS and SASL settings that librdkafka gets, in Faust's terms."""
    given = security.properties(connection)
    protocol, context = security.protocol(given), None
    if protocol.endswith("SSL"):
        # To ignore one could mean trusting a broker that the other roles would refuse.
        if unknown := {name for name in given if name.startswith("ssl.")} - _TLS_PROPERTIES:
            known = ", ".join(sorted(_TLS_PROPERTIES))
            raise UserError(f"the articles role has no {min(unknown)}, only {known}")
        context = security.tls_context(given)
    if not protocol.startswith("SASL"):
        return context and faust.SSLCredentials(context)
    if (mechanism := given["sasl.mechanism"]) == "OAUTHBEARER":
        bearer = {name for name in given if name.startswith("sasl.oauthbearer.")}
        if unknown := bearer - oauth.CLIENT_CREDENTIALS - {oauth.MSK_REGION}:
            raise UserError(f"the articles role has no {min(unknown)}, only client credentials")
        if not bearer & {oauth.TOKEN_URL, oauth.MSK_REGION}:
            raise UserError("OAUTHBEARER needs --oauth-token-url or --msk-region")
        return faust.auth.OAuthCredentials(oauth_cb=_Tokens(given), ssl_context=context)
    if mechanism not in security.PASSWORD_MECHANISMS:
        raise UserError(f"--sasl-mechanism: the articles role has no {mechanism}")
    return faust.SASLCredentials(
        username=given["sasl.username"],
        password=given["sasl.password"],
        mechanism=mechanism,
        ssl_context=context,
    )
