import asyncio
import json
import socket
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import msgspec
import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from streamrec.client import BadEvent, Client, ClientError, Item, Recommendation
from streamrec.events import INPUT_TYPES, Article, Click, Impression
from streamrec.events.decoding import decode
from streamrec.local.broker import in_process_cluster


def create(servers, *topics):
    admin = AdminClient({"bootstrap.servers": servers})
    for done in admin.create_topics(list(topics)).values():
        done.result()


def reader(servers, topic):
    consumer = Consumer({"bootstrap.servers": servers, "group.id": "g", "fetch.wait.max.ms": 20})
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    return closing(consumer)


def slate(visit_id, user_id=None, placement=None):
    items = [Item("a1", 0.1, 0.0, 1.0, "some-new-reason")]
    reply = Recommendation(visit_id, user_id, placement, "", "m", "echo", False, items)
    return json.dumps(msgspec.to_builtins(reply) | {"a_new_field": 1})


@pytest.fixture(scope="module")
def echo(kafka):
    """The prefix of a deployment that answers each visit once, unless its placement is `mute`.

    A page's slates come last first.
    """
    prefix, stop = f"echo{uuid.uuid4().hex[:8]}-", threading.Event()
    inputs = [NewTopic(prefix + name, 1) for name in INPUT_TYPES]
    create(kafka, *inputs, NewTopic(prefix + "recommendations", 3))

    def respond():
        producer = Producer({"bootstrap.servers": kafka, "linger.ms": 0})
        answered = set()
        with reader(kafka, prefix + "page-visit") as consumer:
            while not stop.is_set():
                if (record := consumer.poll(0.05)) is not None and not record.error():
                    visit = decode("page-visit", record.value())
                    if (visit.user_id, visit.visit_id) in answered:
                        continue
                    answered.add((visit.user_id, visit.visit_id))
                    page = {f"{visit.visit_id}:{n}": w for n, w in enumerate(visit.widgets or ())}
                    for visit_id, asked in reversed((page or {visit.visit_id: visit}).items()):
                        if asked.placement != "mute":
                            reply = slate(visit_id, visit.user_id, asked.placement)
                            producer.produce(prefix + "recommendations", reply, record.key())
        producer.flush(10)

    thread = threading.Thread(target=respond)
    thread.start()
    yield prefix
    stop.set()
    thread.join()


@pytest.fixture
def client(kafka, echo):
    with Client(kafka, echo) as client:
        yield client


def test_events_reach_their_topics_in_the_public_form(kafka, echo, client):
    client.publish(
        7, "Ferry strike ends", tags={"Sea"}, expires_at=datetime(2030, 1, 1, tzinfo=UTC)
    )
    client.retract(7)
    client.click(7, "u", "v")
    client.impression("v", (7, 8), slots=[3, 4])
    client.flush()
    for topic, expected in {
        "article-published": [
            Article("7", "Ferry strike ends", tags=["sea"], expires_at=1893456000.0),
            Article("7", status="retracted"),
        ],
        "click": [Click("7", "u", "v")],
        "impression": [Impression("v", ["7", "8"], slots=[3, 4])],
    }.items():
        with reader(kafka, echo + topic) as consumer:
            records = consumer.consume(len(expected), 20)
        assert [decode(topic, record.value()) for record in records] == expected


def test_threads_sharing_a_new_client_each_get_their_own_slate(client):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(client.recommend, range(100)))
    assert [reply.user_id for reply in replies] == [str(number) for number in range(100)]
    assert client.recommendations() == []


def test_tasks_each_get_their_own_slate_or_a_timeout(client):
    async def main():
        client.connect()
        with pytest.raises(TimeoutError, match="visit 9"):
            await client.arecommend(placement="mute", visit_id=9, timeout=0.1)
        return await asyncio.gather(*map(client.arecommend, range(100)))

    assert [reply.user_id for reply in asyncio.run(main())] == [str(n) for n in range(100)]


def test_each_slate_is_handed_out_once_and_none_from_before(kafka, echo, client):
    with Client(kafka, echo) as earlier:
        earlier.recommend("earlier")
    first, _, last = (client.visit("u", visit_id=number) for number in range(3))
    assert client.wait_for(last).visit_id == "2"
    assert client.wait_for(first).visit_id == "0"
    assert [reply.visit_id for reply in client.recommendations()] == ["1"]
    with pytest.raises(TimeoutError):
        client.wait_for(first, 0.05)


def test_a_retry_after_a_timeout_gets_the_slate_even_from_a_full_buffer(kafka, echo):
    with Client(kafka, echo, max_buffered=5) as client:
        client.connect()
        for visit_id in ("soon", "later"):
            with pytest.raises(TimeoutError):
                client.recommend("u", visit_id=visit_id, placement="mute", timeout=0.05)
        service = Producer({"bootstrap.servers": kafka})
        for visit_id in ("later", *map(str, range(100, 110)), "soon", "last"):
            service.produce(echo + "recommendations", slate(visit_id, "u"), partition=0)
        client.wait_for("last")
        assert client.recommend("u", visit_id="soon").visit_id == "soon"
        assert asyncio.run(client.arecommend("u", visit_id="later")).visit_id == "later"
        assert "soon" not in [reply.visit_id for reply in client.recommendations()]


def test_readers_who_share_a_visit_id_each_get_their_own_slate(kafka, echo, client):
    readers = ["ann", "bo", None, "7"]
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda reader: client.recommend(reader, visit_id="shared"), readers)
        assert [reply.user_id for reply in replies] == readers
    with Client(kafka, echo) as other:
        other.recommend("stranger", visit_id="again")
    for reader in readers:
        client.visit(reader, visit_id="again")
    assert [client.wait_for("again", user_id=one).user_id for one in (7, None)] == ["7", None]
    assert {client.wait_for("again").user_id for _ in range(2)} == {"ann", "bo"}


def test_a_page_gives_its_slates_in_the_order_of_its_widgets(client):
    widgets = [{"placement": "top", "count": 3}, {"placement": "side", "mode": "most-read"}]
    slates = client.recommend_page("u", visit_id="page", widgets=widgets)
    assert [(s.visit_id, s.placement) for s in slates] == [("page:0", "top"), ("page:1", "side")]
    slates = asyncio.run(client.arecommend_page(widgets=widgets[::-1]))
    assert [one.placement for one in slates] == ["side", "top"]


def test_a_retried_page_keeps_the_slates_that_came_in_time(kafka, echo, client):
    page = {"visit_id": "half", "widgets": [{"placement": "top"}, {"placement": "mute"}]}
    client.connect()
    with pytest.raises(TimeoutError):
        client.recommend_page("u", timeout=0.5, **page)
    service = Producer({"bootstrap.servers": kafka})
    service.produce(echo + "recommendations", slate("half:1", "u"))
    assert [one.visit_id for one in client.recommend_page("u", **page)] == ["half:0", "half:1"]


def test_every_field_of_an_article_and_a_visit_is_sent(kafka, prefix):
    topics = "article-published", "page-visit", "recommendations"
    create(kafka, *(NewTopic(prefix + name, 1) for name in topics))
    article = {"summary": "Boats sail.", "image_url": "https://example.com/a.jpg", "author": "Desk"}
    article |= {"entitlement": "premium", "repeatable": True}
    visit = {"mode": "latest", "tags": ["sea"], "entitlements": ["premium"], "history": ["a1"]}
    visit |= {"context": {"device": "phone"}, "previous_user_id": "cookie", "learn": False}
    with Client(kafka, prefix) as client:
        client.publish("a1", "Ferry strike ends", **article)
        client.visit("u", **visit)
    for topic, fields in (("article-published", article), ("page-visit", visit)):
        with reader(kafka, prefix + topic) as consumer:
            event = decode(topic, consumer.poll(20).value())
        assert {name: getattr(event, name) for name in fields} == fields


def test_a_consumer_that_has_gone_silent_is_replaced_and_no_slate_is_lost(client, monkeypatch):
    client.recommend("before")
    listener, silenced = client._kafka._listener, threading.Event()
    tick = listener._tick

    def silence():
        """On the listener's thread: a call from another can wait behind its polls for ever."""
        listener._consumer.pause(listener._consumer.assignment())
        listener._tick = tick
        silenced.set()

    listener._tick = silence
    assert silenced.wait(30)
    monkeypatch.setattr("streamrec.client.replies._TRUSTED_FOR", 1)
    assert client.recommend("after", timeout=30).user_id == "after"
    assert not client.recommendations()


def test_untaken_slates_are_bounded(kafka, echo):
    with Client(kafka, echo, max_buffered=5) as client:
        ids = [client.visit("u") for _ in range(20)]
        client.recommend("u")
        assert [reply.visit_id for reply in client.recommendations()] == ids[-5:]
        assert client.dropped == 15


def test_aborted_and_broken_records_are_not_slates(kafka, echo, client):
    client.connect()
    producer = Producer({"bootstrap.servers": kafka, "transactional.id": echo})
    producer.init_transactions(30)
    for values, end in [
        ([slate("aborted")], producer.abort_transaction),
        ([None, b"\xff", slate("committed")], producer.commit_transaction),
    ]:
        producer.begin_transaction()
        for value in values:
            producer.produce(echo + "recommendations", value, partition=0)
        producer.flush(30)
        end(30)
    assert [reply.visit_id for reply in client.recommendations(20)] == ["committed"]


def test_partition_added_to_a_renamed_topic_is_read(kafka, prefix, monkeypatch):
    monkeypatch.setattr("streamrec.client.replies._PARTITION_CHECK_SECONDS", 0.1)
    topic = prefix + "slates"
    create(kafka, NewTopic(topic, 1))
    with Client(kafka, prefix, topics={"recommendations": "slates"}) as client:
        assert client.recommendations() == []
        admin = AdminClient({"bootstrap.servers": kafka})
        admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
        while len(admin.list_topics(topic, 10).topics[topic].partitions) < 2:
            time.sleep(0.02)
        producer = Producer({"bootstrap.servers": kafka})
        producer.produce(topic, slate("v"), partition=1)
        assert client.wait_for("v", 20).visit_id == "v"


def test_missing_topic_is_an_error_and_is_not_created(kafka, prefix):
    with Client(kafka, prefix, connect_timeout=0.5) as client:
        with pytest.raises(ClientError, match=f"{prefix}click.*streamrec run"):
            client.click("a", "u")
        with pytest.raises(ClientError, match=f"{prefix}recommendations"):
            client.recommendations()
    topics = AdminClient({"bootstrap.servers": kafka}).list_topics(timeout=10).topics
    assert not [name for name in topics if name.startswith(prefix)]


def test_event_that_the_broker_refuses_is_raised(kafka, prefix):
    tiny = {"max.message.bytes": "80"}
    inputs = [NewTopic(prefix + name, 1, config=tiny) for name in ("click", "page-visit")]
    create(kafka, *inputs, NewTopic(prefix + "recommendations", 1))
    with Client(kafka, prefix) as client:
        with pytest.raises(ClientError, match="too large"):
            client.recommend("u")
        client.click(uuid.uuid4().hex, "u")
        visit_id = client.visit("u")
        with pytest.raises(ClientError, match=r"2 event.*too large"):
            client.flush()
        with pytest.raises(ClientError, match="too large"):
            client.wait_for(visit_id)


def test_closing_releases_whoever_waits(client):
    visit_id = client.visit(placement="mute")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.wait_for, visit_id, 30)
        client.close()
        with pytest.raises(ClientError, match="closed"):
            waiting.result()
    with pytest.raises(ClientError, match="closed"):
        client.click("a", "u")


def test_bad_event_or_absent_broker_is_raised_at_the_call():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        with Client(f"127.0.0.1:{not_listening.getsockname()[1]}") as client:
            with pytest.raises(BadEvent, match="tags"):
                client.publish("a", "Ferry strike ends", tags="sea")
            with pytest.raises(BadEvent, match="repeatable"):
                client.publish("a", "Ferry strike ends", repeatable="often")
            for name, misshapen in {"mode": "best", "context": ["phone"], "widgets": [3]}.items():
                with pytest.raises(BadEvent, match=name):
                    client.visit(**{name: misshapen})
            with pytest.raises(TypeError, match="excludes"):
                client.visit(excludes=["a"])
            with pytest.raises(TypeError, match="widget has no option 'section'"):
                client.visit(widgets=[{"section": "sport"}])
            with pytest.raises(TypeError, match="use recommend_page"):
                client.recommend(widgets=[{}])
            with pytest.raises(ClientError, match="cannot reach"):
                client.recommend(timeout=0.1)


def test_client_works_on_the_in_process_cluster():
    with in_process_cluster() as servers, Client(servers) as client:
        service = Producer({"bootstrap.servers": servers})
        for topic in ("page-visit", "recommendations"):
            service.list_topics(topic, 10)
        visit_id = client.visit()
        service.produce("recommendations", slate(visit_id))
        assert client.wait_for(visit_id).items[0].article_id == "a1"


def test_importing_the_client_loads_nothing_heavy():
    code = "import sys, streamrec.client; sys.exit(bool({'numpy', 'torch'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
