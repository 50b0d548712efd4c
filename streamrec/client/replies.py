"""The client's receiving half: a thread that reads recommendations into the inbox."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

from streamrec.client.errors import log
from streamrec.client.inbox import Inbox
from streamrec.events import Recommendation

_decode = msgspec.json.Decoder(Recommendation).decode
_PARTITION_CHECK_SECONDS = 10
_TRUSTED_FOR = 30.0  # a consumer that has sat out a frozen broker may stay silent for ever


class Listener(threading.Thread):
    """Fills an inbox from the offsets `ends` on. It owns the consumer, and joins no group.

    `tick` is called several times a second. `connect` gives another consumer.
    """

    def __init__(
        self,
        consumer: Consumer,
        connect: Callable[[], Consumer],
        ends: Iterable[TopicPartition],
        inbox: Inbox,
        tick: Callable[[], object],
    ) -> None:
        super().__init__(name="streamrec-client", daemon=True)
        self._consumer, self._inbox, self._tick = consumer, inbox, tick
        self._stopping = threading.Event()
        consumer.assign(ends := list(ends))
        self._topic, self._next = ends[0].topic, {end.partition: end.offset for end in ends}
        self._connect, self._heard_at = connect, time.monotonic()

    def stop(self) -> None:
        self._stopping.set()
        self.join()

    def run(self) -> None:
        next_check = time.monotonic() + _PARTITION_CHECK_SECONDS
        try:
            while not self._stopping.is_set():
                self._read()
                self._tick()
                if time.monotonic() - self._heard_at > _TRUSTED_FOR:
                    self._reconnect()
                if time.monotonic() > next_check:
                    self._follow_new_partitions()
                    next_check = time.monotonic() + _PARTITION_CHECK_SECONDS
        except KafkaException as error:
            self._inbox.end(f"cannot read {self._topic}: {error.args[0].str()}")
        except Exception as error:
            self._inbox.end(f"cannot read {self._topic}: {error}")
        finally:
            self._consumer.close()

    def _read(self) -> None:
        # consume() alone would wait for a full batch, and poll() alone costs a call a record.
        if (first := self._consumer.poll(0.05)) is None:
            return
        for record in [first, *self._consumer.consume(500, 0)]:
            if error := record.error():
                if error.fatal() or error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    raise KafkaException(error)
                log.warning("Reading %s: %s", self._topic, error.str())
                continue
            self._next[record.partition() or 0] = (record.offset() or 0) + 1
            self._heard_at = time.monotonic()
            try:
                self._inbox.put(_decode(record.value() or b""))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as cause:
                log.warning("Skipped a record of %s: %s", self._topic, cause)

    def _reconnect(self) -> None:
        old, self._consumer, self._heard_at = self._consumer, self._connect(), time.monotonic()
        threading.Thread(target=old.close, name="streamrec-discard", daemon=True).start()
        self._consumer.assign([TopicPartition(self._topic, *at) for at in self._next.items()])

    def _follow_new_partitions(self) -> None:
        with suppress(KafkaException):  # the broker is away; the next check will ask again
            found = self._consumer.list_topics(self._topic, 1).topics[self._topic].partitions
            if added := dict.fromkeys(found.keys() - self._next.keys(), OFFSET_BEGINNING):
                self._consumer.incremental_assign(
                    [TopicPartition(self._topic, *start) for start in added.items()]
                )
                self._next |= added
