"""What the service must have stored, worked out from the public topics alone.

It imports nothing of the service. It relies on the shape of the traffic, which `load` describes,
and on a run that is shorter than the attribution window.
"""

import base64
import json
from collections import Counter, defaultdict
from datetime import datetime

HISTORY = 200
DEADLINE = 60.0
_REQUIRED = {"page-visit": "visit_id", "click": "article_id", "article-published": "article_id"}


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

    def __init__(self, read, prefix, reader_cap):
        self.problems = []
        self.counts = Counter()  # visits, impressions, clicks and (kind, cause not learned)
        self.histories = defaultdict(dict)  # used as ordered sets
        self.slates = {}  # article ids, by (user id, visit id)
        self.waiting_clicks = 0  # their visits have not come
        self.live_articles = set()
        self.lost = self.doubled = 0
        self._read, self._prefix, self._cap = read, prefix, reader_cap
        self._bad, self._causes = {}, {}
        self._visits()
        self._clicks()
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

    def _add_to_history(self, event):
        if event.get("user_id") and event.get("article_id"):
            history = self.histories[event["user_id"]]
            history.pop(event["article_id"], None)
            history[event["article_id"]] = None
            if len(history) > HISTORY:
                del history[next(iter(history))]

    def _visits(self):
        answers = defaultdict(list)
        for record in self._read("recommendations"):
            answer = json.loads(record.value)
            items = [(item["article_id"], item["reason"]) for item in answer["items"]]
            ranked_at = datetime.fromisoformat(answer["timestamp"]).timestamp()
            answers[_key(answer)].append((items, answer["stale"], ranked_at))
        accepted, allowances, misjudged = {}, {}, 0
        for visit, arrival in self._events("page-visit"):
            if (key := _key(visit)) in accepted:
                self.counts["visit", "duplicate"] += 1
                continue
            accepted[key] = 1
            self.counts["visits"] += 1
            self._add_to_history(visit)
            if key not in answers:
                continue
            items, stale, ranked_at = answers[key][0]
            overdue = ranked_at - arrival - visit.get("deadline_ms", 1000 * DEADLINE) / 1000
            misjudged += abs(overdue) > 0.002 and stale != (overdue > 0)
            cause = "stale" if stale else None
            if not stale and key[0] and not self._spend(allowances, key[0], arrival):
                cause = "over_cap"
            self.slates[key] = [article_id for article_id, _ in items]
            self._causes[key] = [cause or ("pinned" if r == "pinned" else None) for _, r in items]
            for cause in self._causes[key]:
                self.counts[("impression", cause) if cause else "impressions"] += 1
        found = {key: len(given) for key, given in answers.items()}
        self.lost = len(accepted.keys() - found.keys())
        self.doubled = sum(number > 1 for number in found.values())
        self.problems += differences("recommendations", accepted, found)
        if misjudged:
            self.problems.append(f"stale: wrong on {misjudged} recommendations")

    def _spend(self, allowances, reader, now):
        """Take one slate from a bucket that holds the cap, and refills in an hour."""
        left, then = allowances.get(reader, (self._cap, now))
        left = min(self._cap, left + max(0, now - then) * self._cap / 3600)
        allowances[reader] = left - (left >= 1), max(now, then)
        return left >= 1

    def _clicks(self):
        rewarded = set()
        for click, _ in self._events("click"):
            key, article_id = _key(click), click["article_id"]
            if (key, article_id) in rewarded:
                self.counts["click", "duplicate"] += 1
                continue
            self._add_to_history(click)
            if key not in self.slates:
                self.waiting_clicks += key[1] is not None
            elif article_id not in self.slates[key]:
                self.counts["click", "unmatched"] += 1
            else:
                rewarded.add((key, article_id))
                cause = self._causes[key][self.slates[key].index(article_id)]
                self.counts[("click", cause) if cause else "clicks"] += 1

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
