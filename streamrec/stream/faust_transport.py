"""Makes Faust read as the other roles do: committed records, any headers, the same credentials."""

import ssl
from pathlib import Path
from typing import Any

import faust
from aiokafka.consumer import fetcher
from aiokafka.record import default_records, memory_records
from faust.transport.drivers import aiokafka as driver

from streamrec.errors import UserError
from streamrec.settings import Connection
from streamrec.stream import clients

_TLS_PROPERTIES = {
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.endpoint.identification.algorithm",
}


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


class _CommittedReader(driver.AIOKafkaConsumerThread):
    """Faust reads aborted records unless its own transactions are on, and has no setting for it."""

    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        return consumer


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> Any:
        return _CommittedReader(self, loop=self.loop, beacon=self.beacon)


class _Transport(driver.Transport):
    Consumer = _Consumer


class App(faust.App):
    def _new_transport(self) -> Any:
        return _Transport(self.conf.broker_consumer, self, loop=self.loop)


def credentials(connection: Connection) -> Any:
    """The TLS and SASL settings of --kafka-config, in Faust's terms."""
    given = clients.user_properties(connection)
    protocol, context = given.get("security.protocol", "plaintext").lower(), None
    if protocol.endswith("ssl"):
        context = _tls(given)
    if not protocol.startswith("sasl"):
        return context and faust.SSLCredentials(context)
    mechanism = given.get("sasl.mechanism", given.get("sasl.mechanisms", "GSSAPI")).upper()
    if mechanism not in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"):
        raise UserError(f"--kafka-config: the articles role has PLAIN and SCRAM, not {mechanism}")
    return faust.SASLCredentials(
        username=given.get("sasl.username"),
        password=given.get("sasl.password"),
        mechanism=mechanism,
        ssl_context=context,
    )


def _tls(given: dict[str, str]) -> ssl.SSLContext:
    unknown = {name for name in given if name.startswith("ssl.")} - _TLS_PROPERTIES
    if unknown:
        known = ", ".join(sorted(_TLS_PROPERTIES))
        raise UserError(f"--kafka-config: the articles role has no {min(unknown)}, only {known}")
    authorities: dict[str, Any] = {"cadata": given.get("ssl.ca.pem")}
    if (location := given.get("ssl.ca.location", "probe")) != "probe":
        authorities["capath" if Path(location).is_dir() else "cafile"] = location
    context = ssl.create_default_context(**authorities)
    context.check_hostname = given.get("ssl.endpoint.identification.algorithm") != "none"
    if given.get("enable.ssl.certificate.verification", "true").lower() == "false":
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate := given.get("ssl.certificate.location"):
        key = given.get("ssl.key.location"), given.get("ssl.key.password")
        context.load_cert_chain(certificate, *key)
    return context
