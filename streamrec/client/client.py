"""The client itself: a method for each event, and for each way of getting slates."""

import asyncio
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from types import EllipsisType
from typing import Any, Self, Unpack

from streamrec.client.connection import FLUSH_TIMEOUT, KafkaConnection, seconds_left
from streamrec.client.errors import ClientError
from streamrec.client.inbox import Inbox
from streamrec.client.sending import Id, Record, Time, VisitOptions, event_record, visit_record
from streamrec.errors import UserError
from streamrec.events import INPUT_TYPES, OUTPUT_TYPES, Recommendation
from streamrec.kafka.security import properties
from streamrec.settings import Security


class Client:
    """One connection to a deployment. Threads and asyncio tasks may share it; forks may not.

    `topics` renames topics, by their default names, and `topic_prefix` goes before the result.
    `security` holds the TLS and SASL settings that the commands take, and `kafka_config` any
    librdkafka properties, which go over them. The first use of a topic blocks for up to
    `connect_timeout` seconds while it is missing: only the service creates topics.
    """

    def __init__(
        self,
        bootstrap_servers: str,
        topic_prefix: str = "",
        *,
        topics: Mapping[str, str] | None = None,
        security: Security | None = None,
        kafka_config: Mapping[str, Any] | None = None,
        connect_timeout: float = 10.0,
        max_buffered: int = 10_000,
    ) -> None:
        names = {name: name for name in [*INPUT_TYPES, *OUTPUT_TYPES]}
        if unknown := set(topics or ()) - set(names):
            raise ValueError(f"topics: {min(unknown)!r} is not one of {', '.join(names)}")
        names = {key: topic_prefix + name for key, name in {**names, **(topics or {})}.items()}
        try:
            given = {**properties(security or Security()), **(kafka_config or {})}
        except UserError as error:
            raise ClientError(str(error)) from None
        self._connect_timeout = connect_timeout
        self._inbox = Inbox(max_buffered)
        self._kafka = KafkaConnection(
            bootstrap_servers, names, f"{topic_prefix}client", given, connect_timeout, self._inbox
        )

    def publish(
        self,
        article_id: Id,
        title: str,
        *,
        section: str | None = None,
        tags: Collection[str] | None = None,
        url: str | None = None,
        published_at: Time | None = None,
        expires_at: Time | None = None,
        updated_at: Time | None = None,
        summary: str | None = None,
        image_url: str | None = None,
        author: str | Sequence[str] | None = None,
        language: str | None = None,
        entitlement: str | None = None,
        repeatable: bool | None = None,
        sites: Collection[str] | Mapping[str, str | None] | None = None,
        headlines: Sequence[Mapping[str, Id]] | None = None,
    ) -> None:
        """Publish or revise. Dates, `entitlement`, `sites` and `headlines` stay if left out."""
        fields = {"article_id": article_id, "title": title, "section": section, "tags": tags}
        times = {"published_at": published_at, "expires_at": expires_at, "updated_at": updated_at}
        shown = {"url": url, "summary": summary, "image_url": image_url, "author": author}
        rules = {"entitlement": entitlement, "repeatable": repeatable, "language": language}
        lists = {"sites": sites, "headlines": headlines}
        self._kafka.send(
            event_record("article-published", **fields, **times, **shown, **rules, **lists)
        )

    def retract(self, article_id: Id, *, updated_at: Time | None = None) -> None:
        """Stop serving an article. Only a publish with a later `updated_at` brings it back."""
        fields = {"article_id": article_id, "updated_at": updated_at}
        self._kafka.send(event_record("article-published", **fields, status="retracted"))

    def visit(self, user_id: Id | None = None, **options: Unpack[VisitOptions]) -> str:
        """Ask for a slate without waiting for it. Gives the visit's id, by default a random one."""
        record = visit_record(user_id, options)
        self._inbox.sending(record.slate_ids, record.user_id)
        self._kafka.send(record)
        return record.visit_id

    def click(
        self,
        article_id: Id,
        user_id: Id | None = None,
        visit_id: Id | None = None,
        *,
        timestamp: Time | None = None,
        dwell_ms: float | None = None,
        site: str | None = None,
    ) -> None:
        """Report a read. To reward a slate, give both ids exactly as its recommendation did."""
        ids = {"article_id": article_id, "user_id": user_id, "visit_id": visit_id}
        more = {"timestamp": timestamp, "dwell_ms": dwell_ms, "site": site}
        self._kafka.send(event_record("click", **ids, **more))

    def impression(
        self,
        visit_id: Id,
        article_ids: Collection[Id],
        user_id: Id | None = None,
        *,
        slots: Collection[int] | None = None,
        policy: str | None = None,
        timestamp: Time | None = None,
    ) -> None:
        """Report the articles that the reader of a visit really saw."""
        ids = {"visit_id": visit_id, "article_ids": article_ids, "user_id": user_id}
        self._kafka.send(
            event_record("impression", **ids, slots=slots, policy=policy, timestamp=timestamp)
        )

    def conversion(
        self,
        conversion_id: Id,
        user_id: Id,
        kind: str | None = None,
        *,
        article_id: Id | None = None,
        timestamp: Time | None = None,
    ) -> None:
        """Report a subscription, or another `kind`. To send the same id again is harmless."""
        ids = {"conversion_id": conversion_id, "user_id": user_id, "article_id": article_id}
        self._kafka.send(event_record("conversion", **ids, kind=kind, timestamp=timestamp))

    def recommend(
        self, user_id: Id | None = None, *, timeout: float = 10.0, **options: Unpack[VisitOptions]
    ) -> Recommendation:
        """Send a visit and block for its slate. Raises TimeoutError after `timeout` seconds.

        The visit's `deadline_ms` defaults to the timeout, so a slate that came too late to be seen
        teaches the service nothing. A retry with the same `visit_id` gets that slate.
        """
        return self._ask(_one_slate(visit_record(user_id, options, timeout)), timeout)[0]

    async def arecommend(
        self, user_id: Id | None = None, *, timeout: float = 10.0, **options: Unpack[VisitOptions]
    ) -> Recommendation:
        """`recommend` for asyncio. It blocks neither the loop nor, while it waits, a thread."""
        return (await self._aask(_one_slate(visit_record(user_id, options, timeout)), timeout))[0]

    def recommend_page(
        self, user_id: Id | None = None, *, timeout: float = 10.0, **options: Unpack[VisitOptions]
    ) -> list[Recommendation]:
        """`recommend` for a visit with `widgets`: a slate for each, in their order."""
        return self._ask(visit_record(user_id, options, timeout), timeout)

    async def arecommend_page(
        self, user_id: Id | None = None, *, timeout: float = 10.0, **options: Unpack[VisitOptions]
    ) -> list[Recommendation]:
        """`recommend_page` for asyncio."""
        return await self._aask(visit_record(user_id, options, timeout), timeout)

    def wait_for(
        self, visit_id: Id, timeout: float = 10.0, *, user_id: Id | EllipsisType | None = ...
    ) -> Recommendation:
        """Block for the slate of a visit sent earlier. Raises TimeoutError.

        `user_id` chooses between readers who share the id. By default it is whoever this client
        sent the visit for, or anybody if another client sent it.
        """
        deadline, visit_id = time.monotonic() + timeout, str(visit_id)
        if isinstance(user_id, EllipsisType):
            readers = self._inbox.readers_of(visit_id)
        else:
            readers = [visit_record(user_id, {}).user_id]
        self._kafka.listen(deadline)
        with self._inbox.expect([visit_id], readers) as slates:
            return _result(slates, visit_id, deadline)[0]

    def recommendations(self, timeout: float = 0.0) -> list[Recommendation]:
        """Take the slates that nobody has taken yet, waiting up to `timeout` for the first one.

        They are everybody's, from this client's first `connect`, visit or read onwards.
        """
        self._kafka.listen(time.monotonic() + self._connect_timeout)
        return self._inbox.take(timeout)

    @property
    def dropped(self) -> int:
        """How many slates were pushed out, untaken, by `max_buffered` newer ones."""
        return self._inbox.dropped

    def connect(self) -> None:
        """Do now the waiting that the first events would otherwise do. Optional."""
        deadline = time.monotonic() + self._connect_timeout
        for topic in ("article-published", "page-visit", "click"):
            self._kafka.await_topic(topic, deadline)
        self._kafka.listen(deadline)

    def flush(self, timeout: float = FLUSH_TIMEOUT) -> None:
        """Block until Kafka has every event sent. Raises ClientError for any that it has not."""
        self._kafka.flush(timeout)

    def close(self) -> None:
        """Flush, then stop reading. Whoever still waits for a slate gets a ClientError."""
        self._kafka.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, visit: Record, timeout: float) -> list[Recommendation]:
        deadline = time.monotonic() + timeout
        self._inbox.sending(visit.slate_ids, visit.user_id)
        with self._inbox.expect(visit.slate_ids, [visit.user_id]) as slates:
            if not slates.done():
                self._kafka.send(visit, deadline)
            return _result(slates, visit.visit_id, deadline)

    async def _aask(self, visit: Record, timeout: float) -> list[Recommendation]:
        deadline = time.monotonic() + timeout
        self._inbox.sending(visit.slate_ids, visit.user_id)
        with self._inbox.expect(visit.slate_ids, [visit.user_id]) as slates:
            if not slates.done():
                await asyncio.to_thread(self._kafka.send, visit, deadline)
            try:
                return await asyncio.wait_for(asyncio.wrap_future(slates), seconds_left(deadline))
            except TimeoutError:
                return _result(slates, visit.visit_id, deadline)


def _one_slate(visit: Record) -> Record:
    if visit.slate_ids != (visit.visit_id,):
        raise TypeError("a visit with widgets has several slates; use recommend_page")
    return visit


def _result(
    slates: Future[list[Recommendation]], visit_id: str, deadline: float
) -> list[Recommendation]:
    try:
        return slates.result(seconds_left(deadline))
    except TimeoutError:
        raise TimeoutError(f"no recommendation came in time for visit {visit_id}") from None
