"""The figures of the console's overview, from the learner's ticks. It does no I/O.

Everything is counted at the time of its visit, so a backlog moves no figure in time. The newest
showings have not had all their clicks yet. So each counts for the share that has come at its age,
which is read from how long this site's clicks take.
"""

import math
import re
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from streamrec.bandit import ledger
from streamrec.bandit.ledger import (
    CLICK_DELAYS,
    CLICKS,
    DELAY_BOUNDS,
    DELAYS,
    PINNED,
    POLICY_CLICKS,
    POLICY_SHOWN,
    READS,
    SHOWN,
    VISITS,
    Tick,
)
from streamrec.bandit.snapshot import Snapshot
from streamrec.catalog.catalog import Catalog, Entry
from streamrec.intervals import wilson
from streamrec.state.labels import HYBRID

STEPS = {300: ledger.STEP, 3600: 60, 86400: 600}  # seconds, by the span of the charts
CONTROL = "random (control)"
MOST_POLICIES, LISTED = 6, 10
WINDOWS, ENOUGH_READS = (300, 900, 3600), 100  # Trending has the shortest with enough

_BY_ARTICLE = SHOWN, PINNED, CLICKS, READS
_SMOOTHING = 5  # each point is a rate over this many steps
_LEAST_SHOWINGS = 20  # for a click rate
_EDGES = np.array([0, *DELAY_BOUNDS, DELAY_BOUNDS[-1]])

# In the demo: the impressions and clicks so far of a random policy, in a second simulated world.
Control = Callable[[], tuple[float, float]]
Bucket = defaultdict[int, Counter[str]]  # by column
Span = tuple[int, int, Bucket]  # a bucket after its start and its step


class Overview:
    """It hears the snapshot's ticks from now on."""

    def __init__(
        self, catalog: Catalog, snapshot: Snapshot, control: Control | None = None
    ) -> None:
        self._catalog, self._snapshot, snapshot.ledger.on_tick = catalog, snapshot, self._take
        self._control, self._controlled, self._run = control, (0.0, 0.0), secrets.token_hex(4)
        self._buckets: dict[int, dict[int, Bucket]] = {span: {} for span in STEPS}
        # Counts are whole from this time on, and there may have been uncounted ones before it.
        self._next, self._whole_from, self._has_gap = 1, -math.inf, False

    def _take(self, tick: Tick) -> None:
        groups = [(g.start, g.column, names) for g, names in tick.groups() if not g.mail]
        if tick.number != self._next:  # Kafka has compacted those before it
            self._whole_from, self._has_gap = tick.time, True
        elif tick.number == 1:
            self._whole_from = min((start for start, _, _ in groups), default=tick.time)
        self._next = tick.number + 1
        if self._control:
            before, self._controlled, now = self._controlled, self._control(), int(time.time())
            for column, old, new in zip(
                (POLICY_SHOWN, POLICY_CLICKS), before, self._controlled, strict=True
            ):
                groups.append((now, column, {CONTROL: new - old}))  # type: ignore[dict-item]
        for span, buckets in self._buckets.items():
            step, horizon = STEPS[span], tick.time - span - 2 * STEPS[span] - 60
            for start, column, names in groups:
                if start >= horizon and (span <= WINDOWS[-1] or column not in _BY_ARTICLE):
                    bucket = buckets.setdefault(start - start % step, defaultdict(Counter))
                    bucket[column].update(names)
            for start in [start for start in buckets if start < horizon - step]:
                del buckets[start]

    def state(self, span: int, stalled: dict[str, float], now: float) -> dict[str, Any]:
        """`stalled` has the roles that visits are waiting for, and since when."""
        shared, catalog = self._snapshot.shared, self._catalog
        reached = min(now, shared.time - shared.behind) if shared.time else now
        arrived = _Arrived(_total(self._spans(3600, -math.inf), CLICK_DELAYS), reached)
        live = catalog.live_rows(now)
        newest = catalog.ids[catalog.newest_first(live)[:LISTED]]
        return {
            "status": "live",
            "demo": bool(self._control),
            "run": self._run,  # so that an open page notices a restart
            "now": now,
            "learned_at": shared.time or None,
            "behind": shared.behind,
            "stalled": stalled,
            "live_articles": len(live),
            "totals": {name: getattr(shared, name) for name in ("visits", "impressions", "clicks")},
            "chart": self._chart(span, arrived, now),
            "trending": self._trending(arrived, now),
            "newest": [_headline(catalog.entries[article_id]) for article_id in newest],
        }

    def _spans(self, span: int, since: float) -> list[Span]:
        buckets = self._buckets[span]
        return [(start, STEPS[span], buckets[start]) for start in sorted(buckets) if start >= since]

    def _start(self, wanted: float, step: int) -> int:
        """Of the first whole bucket."""
        if self._whole_from > wanted and not self._has_gap:
            return math.floor(self._whole_from / step) * step
        return math.ceil(max(wanted, self._whole_from) / step) * step

    def _chart(self, span: int, arrived: "_Arrived", now: float) -> dict[str, Any]:
        """The period's figures, and columns of equal length with None where there was nothing."""
        step, buckets = STEPS[span], self._buckets[span]
        since = self._start(now - span, step)
        starts = range(since, math.ceil(arrived.reached), step) if buckets else range(0)
        spans = [(start, step, buckets.get(start) or defaultdict(Counter)) for start in starts]
        windows = [spans[max(0, end - _SMOOTHING) : end] for end in range(1, len(spans) + 1)]
        shown, clicks = _total(spans, POLICY_SHOWN), _total(spans, POLICY_CLICKS)
        names = [name for name, count in shown.most_common(MOST_POLICIES) if count]
        weights = {start: arrived.share(start, step) for start in starts}

        def rate(some: list[Span], name: str) -> float | None:
            """The control's clicks are worked out, and so do not come late."""
            due = sum(b[POLICY_SHOWN][name] * (name == CONTROL or weights[s]) for s, _, b in some)
            earned = sum(bucket[POLICY_CLICKS][name] for *_, bucket in some)
            return min(1.0, earned / due) if due >= min(_LEAST_SHOWINGS, shown[name]) > 0 else None

        def visits(some: list[Span]) -> float:
            seconds = min(some[-1][0] + step, arrived.reached) - max(some[0][0], self._whole_from)
            return _total(some, VISITS).total() / max(1, seconds)

        delays = [_total(some, DELAYS) for some in (spans, *windows)]
        p50, p99 = ([percentile(each, share) for each in delays] for share in (0.5, 0.99))
        return {
            "span": span,
            "since": since,
            "window": _SMOOTHING * step,
            "times": [min(start + step, arrived.reached) for start in starts],
            "visits": {
                "count": _total(spans, VISITS).total(),
                "value": visits(spans) if spans else None,
                "values": list(map(visits, windows)),
            },
            "p50": {"value": p50[0], "values": p50[1:]},
            "p99": {"value": p99[0], "values": p99[1:]},
            "policies": [
                {"name": name, "impressions": shown[name], "clicks": clicks[name]}
                | {"value": rate(spans, name), "values": [rate(some, name) for some in windows]}
                for name in sorted(names, key=lambda name: (name == CONTROL, name != HYBRID, name))
            ],
        }

    def _trending(self, arrived: "_Arrived", now: float) -> dict[str, Any]:
        """The live stories that are read most, from anywhere."""
        fine = math.ceil((arrived.reached - 300) / 60) * 60
        for window in WINDOWS:
            since = self._start(arrived.reached - window, 60)
            spans = [span for span in self._spans(3600, since) if span[0] < fine]
            spans += self._spans(300, max(since, fine))
            clicks, reads = _total(spans, CLICKS), _total(spans, READS)
            if (opened := clicks | reads).total() >= ENOUGH_READS:
                break
        live = (name for name, _ in opened.most_common() if self._catalog.is_live(name, now))
        stories, weights = [], [arrived.share(start, step) for start, step, _ in spans]
        for name, _ in zip(live, range(LISTED), strict=False):
            shown = [bucket[SHOWN][name] for *_, bucket in spans]
            due, rate, low, high = float(np.dot(shown, weights)), None, None, None
            if due >= _LEAST_SHOWINGS:
                low, high = wilson(rate := min(1.0, clicks[name] / due), due, 1.96)
            counts = {"reads": opened[name], "clicks": clicks[name], "showings": sum(shown)}
            pinned = any(bucket[PINNED][name] for *_, bucket in spans)
            figures = {"rate": rate, "low": low, "high": high, "pinned": pinned}
            stories.append(_headline(self._catalog.entries[name]) | counts | figures)
        return {"since": since, "stories": stories}


class _Arrived:
    """How much of a showing's clicks has come by `reached`, which the learner has got to."""

    def __init__(self, delays: Counter[str], reached: float) -> None:
        self.reached, counts = reached, _histogram(delays)
        self._shares = np.append(0, counts.cumsum()) / counts.sum() if counts.any() else None

    def share(self, start: int, step: int) -> float:
        if self._shares is None:
            return 1.0
        youngest, oldest = max(0, self.reached - start - step), max(0, self.reached - start)
        ages = youngest + (oldest - youngest) * np.array([0.1, 0.3, 0.5, 0.7, 0.9])
        return float(np.interp(ages, _EDGES, self._shares).mean())


def _total(spans: Iterable[Span], column: int) -> Counter[str]:
    total = Counter[str]()
    for *_, bucket in spans:
        total.update(bucket[column])
    return total


def _histogram(delays: Counter[str]) -> Any:
    counts = np.zeros(len(_EDGES) - 1)
    counts[[int(place) for place in delays]] = list(delays.values())
    return counts


def percentile(delays: Counter[str], share: float) -> float | None:
    """In seconds. Delays past the last bound count as that bound.

    >>> percentile(Counter({"0": 3, "2": 1}), 0.375), percentile(Counter(), 0.5)
    (0.0025, None)
    """
    if not delays:
        return None
    below = np.append(0, _histogram(delays).cumsum())
    return float(np.interp(share * below[-1], below, _EDGES))


def _headline(entry: Entry) -> dict[str, Any]:
    article = entry.state.article
    url = (article and article.url) or ""
    return {
        "article_id": entry.article_id,
        "title": entry.title,
        "section": article and article.section,
        "url": url if re.match(r"https?://", url, re.IGNORECASE) else None,
        "published": entry.state.born,
    }
