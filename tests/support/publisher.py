"""A publisher that knows only the public contract: raw JSON on raw Kafka clients, and the CLI."""

import json
import time
import uuid

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

from tests.support import forks


def eventually(check, seconds=90):
    """Returns the first true result of `check`. A costly one is made less often."""
    deadline = (asked := time.monotonic()) + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(min(max(0.05, time.monotonic() - asked), 0.5))
        asked = time.monotonic()
    return result


class Publisher:
    def __init__(self, servers, prefix):
        self.servers, self.prefix = servers, prefix
        self.producer = self.new_producer()
        self._consumers, self._records = {}, {}

    def new_producer(self, **config):
        common = {"bootstrap.servers": self.servers, "message.max.bytes": 4_000_000, "log_level": 0}
        return Producer({**common, **{key.replace("_", "."): config[key] for key in config}})

    def send(self, topic, value=None, producer=None, key=None, headers=None, **fields):
        producer, value = (
            producer or self.producer,
            json.dumps(fields).encode() if fields else value,
        )
        producer.produce(self.prefix + topic, value, key, headers=headers)
        assert producer.flush(30) == 0

    def publish(self, article_id, title, **fields):
        self.send("article-published", article_id=article_id, title=title, **fields)

    def records(self, topic):
        """All the committed records that have come so far."""
        found = self._records.setdefault(topic, [])

        def read():
            """Returns the partitions that came to their end."""
            messages = self._consumers[topic].consume(10_000, 0.01)
            found.extend(m for m in messages if not m.error())
            return {m.partition() for m in messages if m.error() == KafkaError._PARTITION_EOF}

        if topic not in self._consumers:
            config = {
                "bootstrap.servers": self.servers,
                "group.id": "test",
                "fetch.wait.max.ms": 20,
                "auto.offset.reset": "earliest",
                "enable.partition.eof": True,
            }
            consumer = self._consumers[topic] = Consumer(config)
            name = self.prefix + topic
            unread = set(consumer.list_topics(name, 30).topics[name].partitions)
            consumer.assign([TopicPartition(name, p, 0) for p in unread])
            # A new consumer has nothing at first, which must not pass for an empty topic.
            eventually(lambda: unread.difference_update(read()) or not unread)
        read()
        return found

    def values(self, topic):
        return [json.loads(record.value()) for record in self.records(topic)]

    def compacted(self, topic):
        latest = {record.key(): record.value() for record in self.records(topic)}
        return {key: value for key, value in latest.items() if value is not None}

    def visits(self, users, **fields):
        """Send a visit for each reader, and return their recommendations."""
        sent = [uuid.uuid4().hex for _ in users]
        for visit_id, user_id in zip(sent, users, strict=True):
            event = {"visit_id": visit_id, "user_id": user_id, **fields}
            self.producer.produce(self.prefix + "page-visit", json.dumps(event))
        self.producer.flush(30)

        def answers():
            found = {answer["visit_id"]: answer for answer in self.values("recommendations")}
            return found.keys() >= set(sent) and [found[visit_id] for visit_id in sent]

        return eventually(answers)

    def slates(self, users, **fields):
        return [[i["article_id"] for i in a["items"]] for a in self.visits(users, **fields)]

    def slate(self, user_id=None, **fields):
        return self.slates([user_id], **fields)[0]

    def click(self, answer, article_id):
        ids = {"user_id": answer["user_id"], "visit_id": answer["visit_id"]}
        self.send("click", article_id=article_id, **ids)

    def command(self, *arguments):
        where = ["--bootstrap-servers", self.servers, "--topic-prefix", self.prefix]
        return forks.run([*map(str, arguments), *where], timeout=120)

    def json(self, *arguments):
        done = self.command(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def close(self):
        for consumer in self._consumers.values():
            consumer.close()
