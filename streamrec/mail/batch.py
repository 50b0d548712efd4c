"""Gets a mail's slates from the rankers, once for each reader however often it is run.

A visit's id comes from the mail and the reader, so a ranker answers it once. `layout` remembers
when a mail was begun, and a later run first takes from `recommendations` all that was answered.
"""

import hashlib
import math
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from typing import Any

import msgspec

from streamrec.datasets.ids import ListedReader
from streamrec.errors import UserError
from streamrec.events import MAIL_PREFIX
from streamrec.kafka import clients, follower
from streamrec.settings import DAY, MINUTE, Connection
from streamrec.state.codec import SEPARATOR, pack, unpack

Report = Callable[[str, int, int], None]

_IN_FLIGHT = 1000  # so that the site's own visits never queue behind more
_GIVE_UP_AFTER = 60.0  # seconds without an answer
_SKEW = 10 * MINUTE  # between this machine's clock and the rankers'
_TIME = msgspec.msgpack.Decoder(float)


class _Named(msgspec.Struct):
    visit_id: str


_NAMED = msgspec.json.Decoder(_Named)


class Mail:
    """Its readers and their slates are in a nameless file in $TMPDIR."""

    def __init__(self, placement: str, name: str) -> None:
        self._placement, self._name = placement, name
        self._prefix = f"{MAIL_PREFIX}{name[:100]}-"
        self._database = sqlite3.connect("")
        self._database.execute(
            "CREATE TABLE mail (id TEXT UNIQUE, reader TEXT, listed_as TEXT, visit, slate)"
        )
        self.counts = Counter[str]()

    def close(self) -> None:
        self._database.close()

    def add(self, readers: Iterable[ListedReader]) -> None:
        for reader in readers:
            if not reader.user_id:
                self.counts["without_id"] += 1
                continue
            visit_id = self._prefix + self._digest(reader.user_id)
            visit = {"visit_id": visit_id, "user_id": reader.user_id, "placement": self._placement}
            sent = visit | {"mail": True, "deadline_ms": 7000 * DAY} | reader.fields
            row = visit_id, reader.user_id, reader.written, msgspec.json.encode(sent)
            added = self._database.execute(
                "INSERT OR IGNORE INTO mail VALUES (?, ?, ?, ?, NULL)", row
            )
            self.counts["readers" if added.rowcount else "repeated"] += 1

    def fetch(self, connection: Connection, report: Report) -> None:
        """Returns once every reader has a slate."""
        topic, total = connection.topic("recommendations"), self.counts["readers"]
        partitions = clients.cluster(connection, clients.admin(connection)).topics[topic].partitions
        began, complete = self._begin(connection), threading.Event()
        starts = follower.since(connection, [("recommendations", n) for n in partitions], began)
        mark, found = msgspec.json.encode(self._prefix)[1:-1], 0

        def take(_: object, message: Any) -> None:
            nonlocal found
            if mark in (slate := message.value() or b""):
                update = "UPDATE mail SET slate = ? WHERE id = ? AND slate IS NULL"
                found += self._database.execute(
                    update, (slate, _NAMED.decode(slate).visit_id)
                ).rowcount
                if found == total:
                    complete.set()

        with closing(follower.Tail(connection, starts, take)) as answers:
            with suppress(clients.Stopped):
                answers.catch_up(
                    complete,
                    lambda *_: (
                        report("Finding earlier slates", found, total) if began < math.inf else None
                    ),
                )
            self.counts["from_an_earlier_run"] = sent = found
            errors, visits, heard_at = list[Any](), self._unanswered(), time.monotonic()
            producer = clients.producer(connection, {"on_delivery": lambda e, _: errors.append(e)})
            while (before := found) < total:
                while sent - found < _IN_FLIGHT and (visit := next(visits, None)):
                    producer.produce(connection.topic("page-visit"), visit[1], visit[0])
                    sent += 1
                producer.poll(0)
                answers.poll(0.05)
                report("Ranking", found, total)
                heard_at = time.monotonic() if found > before else heard_at
                if errors or time.monotonic() - heard_at > _GIVE_UP_AFTER:
                    producer.purge()
                    cause = errors[0].str() if errors else "is intake or a ranker down?"
                    raise UserError(
                        f"{total - found:,} readers have no slate ({cause}); run it again with the "
                        f"same --id. If {topic} no longer holds their slates, use a new one"
                    )

    def slates(self) -> Iterator[tuple[str, bytes]]:
        """In the file's order: each id as it is written there, and its recommendation."""
        return self._database.execute("SELECT listed_as, slate FROM mail ORDER BY rowid")

    def _unanswered(self) -> Iterator[tuple[str, bytes]]:
        query = "SELECT rowid, reader, visit FROM mail WHERE rowid > ? AND slate IS NULL LIMIT 200"
        rows = [(0, "", b"")]
        while rows := self._database.execute(query, rows[-1][:1]).fetchall():
            yield from (row[1:] for row in rows)

    def _begin(self, connection: Connection) -> float:
        """From when an earlier run's slates may be. Infinite if there was none."""
        key, times = b"mail" + SEPARATOR + self._digest("").encode(), list[float]()

        def note(found: bytes, value: bytes | None) -> None:
            if found == key and value:
                times.append(unpack(value, _TIME))

        follower.load(connection, {("layout", 0): note})
        if not times:
            clients.send(connection, "layout", 0, [(key, pack(time.time()))])
        return min(times, default=math.inf) - _SKEW

    def _digest(self, user_id: str) -> str:
        names = msgspec.json.encode([self._placement, self._name, user_id])
        return hashlib.blake2b(names, digest_size=10).hexdigest()
