"""Steady open-loop traffic on the public topics, and how long each piece of it has to wait.

Kafka orders nothing across topics or partitions, so the traffic is shaped to give each history one
right answer. Events are keyed by reader, and a reader is of one of these kinds:

    clicker    reads by clicking, and visits only the home page
    browser    reads by visiting article pages, and never clicks
    passer-by  visits one article page, and then may click on its slate
    device     visits one article page, and then signs in as an account
    web        is a clicker who comes once, by HTTP
"""

import json
import math
import random
import threading
import time
from collections import Counter, deque

from confluent_kafka import Producer, TopicPartition

from streamrec.bandit.snapshot import SHARED_KEY
from streamrec.catalog.catalog import VECTOR
from streamrec.kafka import clients
from streamrec.state.codec import SEPARATOR
from tests.faults.fleet import PATIENCE, Broken
from tests.faults.oracle import NO_SUCH_ARTICLE, Rules

FIRST_ARTICLES = 80
_LASTING = 20  # of those, which are never retracted
PINNED_ARTICLE, PINNED_PLACEMENT = "a0", "front"
_DEAREST_CLICK = 20  # of a reader's allowance
_BAD = (b"", b"{not json", b"[1, 2]", b"\xff\xfe", b'{"user_id": "nobody"}', None)
_WORDS = ("council", "storm", "striker", "bank", "vaccine", "museum", "rail", "court", "harvest")


class Meter:
    """Times things from when they are sent until a committed reader sees their result."""

    def __init__(self):
        self._waiting = {}  # oldest first
        self._waits = []
        self.through = 0.0  # everything sent before this time has come through

    def sent(self, key):
        self._waiting[key] = time.monotonic()

    def seen(self, key):
        if (sent := self._waiting.pop(key, None)) is not None:
            self._waits.append((sent, time.monotonic()))

    def update(self):
        self.through = next(iter(self._waiting.values()), time.monotonic())

    def longest_wait(self, start, end):
        """Among those that were waiting at any moment between these times."""
        waits = (seen - sent for sent, seen in self._waits[:] if sent <= end and seen >= start)
        return max(waits, default=0.0)


class Load:
    """Sends `rate` visits a second while its context lasts, however the service is doing."""

    def __init__(self, logs, seed, rate, publishing=True, rules=Rules()):  # noqa: B008
        self.logs, self.rate, self.publishing, self.rules = logs, rate, publishing, rules
        # It knows no sign-ins or reading times, and takes an unmatched click's repeat for a read.
        self.first_release = rules.upgraded
        self._late = deque()  # clicks that are kept until their slates have expired
        self.answers, self.heads, self.vectors = Meter(), Meter(), Meter()
        self.visits, self._clicks = 0, Counter()
        self._random, self._name = random.Random(seed), f"{seed}."
        self._live = [f"a{number}" for number in range(FIRST_ARTICLES)]
        self._published = FIRST_ARTICLES
        self._recent = deque(maxlen=10 * rate)
        self._failure, self._stop = None, threading.Event()
        self._producer = Producer(
            logs.config
            | {"enable.idempotence": True, "message.timeout.ms": 0, "linger.ms": 20}
            | {"delivery.report.only.error": True, "on_delivery": self._undelivered}
        )
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._next = {
            (self.logs.prefix + name, number): end
            for name in ("recommendations", "bandit-state", "catalog")
            for number, end in self.logs.ends(name).items()
        }
        self._thread.start()
        return self

    def __exit__(self, failed, *_):
        self._stop.set()
        self._thread.join()
        if failed:
            self._producer.purge()
        else:
            self.flush()

    def check(self):
        if self._failure:
            raise Broken(f"the load failed: {self._failure!r}")

    def flush(self):
        if unsent := self._producer.flush(PATIENCE):
            raise Broken(f"Kafka did not take {unsent} events")
        self.check()

    def send(self, topic, event):
        key = event.get("user_id") or event.get("visit_id") or event["article_id"]
        self._producer.produce(self.logs.prefix + topic, json.dumps(event), key)

    def publish(self, article_id):
        title = " ".join(self._random.sample(_WORDS, 4)) + f" {article_id}"
        article = {"article_id": article_id, "title": title, "section": title.split()[0]}
        self.send("article-published", article)

    def _undelivered(self, error, _):
        self._failure = error

    def _run(self):
        try:
            self._started = time.monotonic()
            self.heads.sent(SHARED_KEY)
            while not self._stop.is_set():
                consumer = self.logs.consumer()
                consumer.assign([TopicPartition(*place, at) for place, at in self._next.items()])
                self._drive(consumer)
                clients.discard(consumer)
        except Exception as error:
            self._failure = error

    def _drive(self, consumer):
        """Until it has long been silent: one that sat out a frozen broker may stay so."""
        heard_at = time.monotonic()
        while not self._stop.is_set() and time.monotonic() - heard_at < clients.TRUSTED_FOR:
            while self.visits < self.rate * (time.monotonic() - self._started):
                self._next_visit()
            while self._late and self._late[0][0] < time.monotonic():
                self.send("click", self._late.popleft()[1])
            self._producer.poll(0)
            for message in consumer.consume(5000, 0.02):
                if not message.error():
                    heard_at = time.monotonic()
                    self._next[message.topic(), message.partition()] = message.offset() + 1
                    self._observe(message.topic().removeprefix(self.logs.prefix), message)
            for meter in (self.answers, self.heads, self.vectors):
                meter.update()

    def _observe(self, topic, message):
        key = message.key()
        if topic == "recommendations":
            self._react(json.loads(message.value()))
        elif topic == "bandit-state" and key == SHARED_KEY:
            self.heads.seen(key)
            self.heads.sent(key)
        elif topic == "catalog" and key.startswith(VECTOR):
            self.vectors.seen(key[1:].split(SEPARATOR)[0].decode())

    def _next_visit(self):
        rng = self._random
        self.visits += 1
        name = f"{self._name}{self.visits}"
        # Readers come and go, so that none but the heavy one reaches the cap on teaching.
        reader = self.visits // 40 + rng.randrange(2 * self.rate)
        visit = {"visit_id": name, "count": rng.choice((1, 3, 5, 10))}
        [kind] = rng.choices(
            ("clicker", "browser", "passer-by", "device", "heavy", "anonymous"),
            (48, 15, 8, 0 if self.first_release else 2, 15, 12),
        )
        if kind == "clicker":
            visit["user_id"] = f"clicker-{reader}"
        elif kind == "browser":
            visit |= {
                "user_id": f"browser-{reader}",
                "article_id": rng.choice(self._live[:_LASTING]),
            }
        elif kind in ("passer-by", "device"):
            visit |= {"user_id": f"{kind}-{name}", "article_id": rng.choice(self._live)}
        elif kind == "heavy":  # overflows both the history and the cap
            visit |= {"user_id": "browser-heavy", "article_id": f"a{rng.randrange(1000)}"}
            # A slate that turns stale in its commit has used up allowance, which no oracle can see.
            visit["deadline_ms"] = 3_600_000
        if rng.random() < 0.2:
            visit.setdefault("deadline_ms", rng.choice((1, 2000)))
        if rng.random() < 0.1:
            visit["placement"] = PINNED_PLACEMENT
        if kind == "clicker":
            self._stray_click(visit)
        self.answers.sent(name)
        self.send("page-visit", visit)
        self._recent.append(("page-visit", visit))
        if rng.random() < 0.05:
            self.send(*rng.choice(self._recent))
        if rng.random() < 0.01:
            topics = ("page-visit", "click", "article-published")[: 2 + self.publishing]
            self._producer.produce(self.logs.prefix + rng.choice(topics), rng.choice(_BAD))
        if self.publishing and self.visits % math.ceil(self.rate / 2) == 0:
            self._next_article()

    def _stray_click(self, visit):
        """Now and then, a click that does not follow from a slate."""
        article_id = self._random.choice(self._live[:_LASTING])
        click = {"user_id": visit["user_id"], "article_id": article_id}
        chance = self._random.random()
        if chance < 0.10:  # from a push alert
            self.send("click", click)
        elif chance < 0.14 and self._may_click(visit["user_id"]):  # ahead of its visit
            visit["candidates"] = [click["article_id"]]
            self.send("click", click | {"visit_id": visit["visit_id"]})
        elif chance < 0.15:  # its visit never comes
            self.send("click", click | {"visit_id": f"no-{visit['visit_id']}"})

    def _may_click(self, reader):
        """The oracle knows no cap on clicks, which repeats reach when a backlog is answered."""
        self._clicks[reader] += 1
        return not reader or self._clicks[reader] * _DEAREST_CLICK <= self.rules.reader_cap

    def _next_article(self):
        if len(self._live) > FIRST_ARTICLES:
            gone = self._live.pop(self._random.randrange(_LASTING, len(self._live)))
            self.send("article-published", {"article_id": gone, "status": "retracted"})
        else:
            self._live.append(f"a{self._published}")
            self._published += 1
            self.vectors.sent(self._live[-1])
            self.publish(self._live[-1])

    def _convert(self, click):
        """It may reach the service before its click or after, and may be sent again later."""
        names = {"conversion_id": f"{click['visit_id']} {click['article_id']}"}
        conversion = names | {name: click[name] for name in ("user_id", "article_id")}
        self.send("conversion", conversion)
        self._recent.append(("conversion", conversion))

    def _react(self, answer):
        self.answers.seen(answer["visit_id"])
        reader, ids = answer["user_id"] or "", {n: answer[n] for n in ("visit_id", "user_id")}
        if reader.startswith("device"):
            account = reader.replace("device", "account")
            visit = {"visit_id": account, "user_id": account, "previous_user_id": reader}
            return self.send("page-visit", visit)
        rng = random.Random(answer["visit_id"])  # so that timing does not shift the visits' draws
        served = [item["article_id"] for item in answer["items"]]
        # An impression that overtook the heavy reader's visits would change which pass the cap.
        if served and self.rules.learn_from == "impressions" and reader != "browser-heavy":
            seen = ids | {"article_ids": served[: rng.randint(1, len(served))]}
            for _ in range(rng.choices((0, 1, 2), (1, 8, 1))[0]):
                self.send("impression", seen)
        if reader.startswith(("browser", "account")):
            return
        if served and not reader and rng.random() < 0.1:
            due = time.monotonic() + self.rules.window + rng.uniform(1, 20)
            return self._late.append((due, ids | {"article_id": served[0]}))
        clicked = [name for name in served if rng.random() < 0.06 and self._may_click(reader)]
        clicked += [NO_SUCH_ARTICLE] * (rng.random() < 0.01 and not self.first_release)
        for article_id in clicked:
            click = ids | {"article_id": article_id}
            if (
                reader.startswith(("clicker", "passer"))
                and not self.first_release
                and rng.random() < 0.2
            ):
                self._convert(click)
            for _ in range(rng.choice((1, 1, 2, 3))):  # repeats, with reading times in any order
                ms = None if self.first_release else rng.choice((None, 900, 20_000, 75_000))
                self.send("click", click | {"dwell_ms": ms})
            self._recent.append(("click", click))
