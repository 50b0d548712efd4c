"""What the service must have stored, worked out from the public topics alone.

It imports nothing of the service. It relies on the shape of the traffic, which `load` describes,
and on no outage lasting as long as the attribution window.
"""

import base64
import json
from collections import Counter, defaultdict
from datetime import datetime
from typing import NamedTuple

HISTORY = 200
DEADLINE = 60.0
READS_AN_HOUR = 64
NO_SUCH_ARTICLE = "never-published"
_REQUIRED = {"page-visit": "visit_id", "click": "article_id", "article-published": "article_id"}
_REQUIRED |= {"impression": "visit_id", "conversion": "conversion_id"}


class Rules(NamedTuple):
    """The service's settings that the right answers depend on."""

    learn_from: str = "recommendations"
    window: float = 180.0
    # Low enough for the heavy reader to pass it in a short run. It is prime so that no slate's
    # allowance comes back on a whole millisecond, where rounding alone would decide.
    reader_cap: int = 149
    upgraded: bool = False  # the run begins on the last release


def differences(what, expected, found):
    """No line if two mappings are equal, else one with a count and some examples."""
    keys = [k for k in expected.keys() | found.keys() if expected.get(k) != found.get(k)]
    examples = "; ".join(
        f"{key} should be {expected.get(key)!s:.150} and is {found.get(key)!s:.150}"
        for key in sorted(keys, key=str)[:4]
    )
    return [f"{what}: {len(keys)} differ: {examples}"] if keys else []


class Oracle:
    """`read(topic)` gives committed records. `problems` has the faults of the public outputs."""

    def __init__(self, read, prefix, rules, logged):
        """`logged` has the slates that the API said it had logged."""
        self.problems = []
        # Visits, impressions, clicks, reads and (kind, cause not learned). A click with no open
        # slate is `unmatched` here, though the service may call it late, or still be holding it.
        self.counts = Counter()
        self.histories = defaultdict(dict)  # used as ordered sets
        self.slates, self.arrivals = {}, {}  # article ids and times, by (user id, visit id)
        self.reads = defaultdict(list)  # the times of those that count, by article
        self.reading_times = {}  # by slate and article
        self.conversions = {}  # by reader and id: the article that it must be credited to, if known
        self.live_articles = set()
        self.lost = self.doubled = self.merged = self.late = 0
        self.logged = logged
        self._read, self._prefix, self._rules = read, prefix, rules
        self._bad, self._causes, self._reads_of = {}, {}, defaultdict(list)
        self._shown = defaultdict(set)
        self._visits()
        self._clicks()
        self._impressions()
        self._conversions()
        self._articles()
        self._dead_letters()

    def _events(self, topic):
        for record in self._read(topic):
            try:
                event = json.loads((record.value or b"").decode())
            except ValueError:
                event = None
            if isinstance(event, dict) and event.get(_REQUIRED[topic]):
                yield event, record.time
            else:
                self._bad[self._prefix + topic, record.partition, record.offset] = record.value

    def _take_read(self, event, time):
        reader, article_id = event.get("user_id"), event.get("article_id")
        if not article_id:
            return
        history, earlier = (self.histories[reader], self._reads_of[reader]) if reader else ({}, [])
        if article_id not in history and sum(t > time - 3600 for t in earlier) < READS_AN_HOUR:
            earlier.append(time)
            self.reads[article_id].append(time)
            self.counts["reads"] += 1
        history.pop(article_id, None)
        history[article_id] = None
        if len(history) > HISTORY:
            del history[next(iter(history))]

    def _visits(self):
        answers = defaultdict(list)
        for record in self._read("recommendations"):
            answer = json.loads(record.value)
            items = [(item["article_id"], item["reason"]) for item in answer["items"]]
            ranked_at = datetime.fromisoformat(answer["timestamp"]).timestamp()
            answers[_key(answer)].append((items, answer["stale"], ranked_at))
        # A slate that the API did not call logged may still have reached Kafka.
        by_http = {name for _, name in answers if name.startswith("web-")} | self.logged.keys()
        accepted, allowances, misjudged = dict.fromkeys(((n, n) for n in by_http), 1), {}, 0
        for key in accepted.keys() & answers.keys():
            items, _, ranked_at = answers[key][0]
            self._take_slate(key, items, ranked_at, None)
        for visit, arrival in self._events("page-visit"):
            if (key := _key(visit)) in accepted:
                self.counts["visit", "duplicate"] += 1
                continue
            accepted[key] = 1
            self._take_read(visit, arrival)
            if key not in answers:
                continue
            items, stale, ranked_at = answers[key][0]
            overdue = ranked_at - arrival - visit.get("deadline_ms", 1000 * DEADLINE) / 1000
            misjudged += abs(overdue) > 0.002 and stale != (overdue > 0)
            cause = "stale" if stale else None
            if not stale and key[0] and not self._spend(allowances, key[0], arrival):
                cause = "over_cap"
            self._take_slate(key, items, arrival, cause)
        for account in [reader for reader, _ in accepted if (reader or "").startswith("account")]:
            self.histories[account] = self.histories.pop(account.replace("account", "device"))
            self.merged += 1
        self.counts["visits"] = len(accepted)
        found = {key: len(given) for key, given in answers.items()}
        self.lost = len(accepted.keys() - found.keys())
        self.doubled = sum(number > 1 for number in found.values())
        self.problems += differences("recommendations", accepted, found)
        as_logged = {name: self.slates.get((name, name)) for name in self.logged}
        self.problems += differences("slates by HTTP", self.logged, as_logged)
        if misjudged:
            self.problems.append(f"stale: wrong on {misjudged} recommendations")

    def _take_slate(self, key, items, arrival, cause):
        self.slates[key], self.arrivals[key] = [article_id for article_id, _ in items], arrival
        pins = {article_id: cause or "pinned" for article_id, why in items if why == "pinned"}
        self._causes[key] = defaultdict(lambda: cause, pins)

    def _spend(self, allowances, reader, now):
        """Take one slate from a bucket that holds the cap, and refills in an hour."""
        cap = self._rules.reader_cap
        left, then = allowances.get(reader, (cap, now))
        left = min(cap, left + max(0, now - then) * cap / 3600)
        allowances[reader] = left - (left >= 1), max(now, then)
        return left >= 1

    def _clicks(self):
        seen = set()
        for click, time in self._events("click"):
            key, article_id, ms = _key(click), click["article_id"], click.get("dwell_ms") or 0
            if (slot := (key, article_id)) in seen:
                if ms > self.reading_times.get(slot, ms):
                    self.reading_times[slot] = ms
                else:
                    self.counts["click", "duplicate"] += 1
                continue
            self._take_read(click, time)
            if key[1] is None:
                continue
            seen.add(slot)
            late = time - self.arrivals.get(key, time) > self._rules.window
            self.late += late
            # Where pages say what they showed, a click says so too, even of another's choice.
            implied = self._rules.learn_from == "impressions" and key in self.slates and not late
            if implied and article_id == NO_SUCH_ARTICLE:
                self.counts.update([("impression", "unknown_article"), ("click", "unmatched")])
            elif not implied and (late or article_id not in self.slates.get(key, ())):
                self.counts["click", "unmatched"] += 1
            else:
                cause, self.reading_times[slot] = self._causes[key][article_id], ms
                self.counts[("click", cause) if cause else "clicks"] += 1
                self._shown[key].add(article_id)

    def _impressions(self):
        for impression, _ in self._events("impression"):
            self._shown[_key(impression)].update(impression["article_ids"])
        shown = self._shown if self._rules.learn_from == "impressions" else self.slates
        for key, causes in self._causes.items():
            for cause in (causes[article_id] for article_id in shown.get(key, ())):
                self.counts[("impression", cause) if cause else "impressions"] += 1

    def _conversions(self):
        for conversion, _ in self._events("conversion"):
            key = reader, name = conversion["user_id"], conversion["conversion_id"]
            if key in self.conversions:
                self.counts["conversion", "duplicate"] += 1
                continue
            visit_id, article_id = name.split()
            matched = ((reader, visit_id), article_id) in self.reading_times
            self.conversions[key] = article_id if matched else None
            self.counts["conversions"] += 1

    def _articles(self):
        for article, _ in self._events("article-published"):
            if article.get("status") == "retracted":
                self.live_articles.discard(article["article_id"])
            else:
                self.live_articles.add(article["article_id"])

    def _dead_letters(self):
        found = defaultdict(list)
        for record in self._read("dead-letter"):
            letter = json.loads(record.value)
            source = letter["topic"], letter["partition"], letter["offset"]
            value = base64.b64decode(letter["value_base64"])
            # Articles are handled at least once, so their letters may repeat.
            if not (source[0].endswith("article-published") and value in found[source]):
                found[source].append(value)
        expected = {source: [value or b""] for source, value in self._bad.items()}
        self.dead_letters = len(expected)
        self.problems += differences("dead letters", expected, found)


def _key(event):
    return event.get("user_id"), event.get("visit_id")
