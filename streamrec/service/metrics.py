"""Every metric, declared once. A test keeps docs/monitoring.md in step with this list.

A role starts its labelled counters at zero, since `rate` cannot see a series' first rise otherwise.
"""

from bisect import bisect_right
from collections.abc import Iterable
from importlib.metadata import version
from itertools import product

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 10, 60, 600)

prometheus_client.disable_created_metrics()


class BatchHistogram(Histogram):
    def observe_all(self, values: list[float]) -> None:
        """The same as `observe` for each value, with one lock for a bucket and not two a value.

        >>> made = BatchHistogram("x", "", buckets=(1, 2), registry=None)
        >>> made.observe_all([3, 1, 1.5, 0])
        >>> [sample.value for sample in made.collect()[0].samples]  # buckets, count and sum
        [2.0, 3.0, 4.0, 4.0, 5.5]
        """
        values, start = sorted(values), 0
        self._sum.inc(sum(values))
        for bound, bucket in zip(self._upper_bounds, self._buckets, strict=True):
            if (end := bisect_right(values, bound)) > start:
                bucket.inc(end - start)
                start = end


BUILD = Gauge("streamrec_build_info", "Always 1; the label is the release", ["version"])
MODEL = Gauge("streamrec_model_info", "Always 1; the label is the model's id", ["role", "model"])
READY = Gauge("streamrec_ready", "1 once the role has loaded its state", ["role"])
STUCK = Gauge("streamrec_stuck", "1 while it makes no progress and Kafka answers", ["role"])
RESTORE_REMAINING = Gauge("streamrec_restore_remaining", "Offsets left to restore", ["role"])
RESTORE_SECONDS = Histogram(
    "streamrec_restore_seconds", "Time to load stored state", ["role"], buckets=(1, 10, 60, 600)
)
PARTITIONS = Gauge("streamrec_partitions", "Partitions owned; 0 for a standby", ["role"])
LAG = Gauge("streamrec_consumer_lag_records", "The whole group's backlog", ["role", "topic"])
RESTARTS = Counter("streamrec_restarts", "Times the role dropped its state to restore", ["role"])
ABORTS = Counter("streamrec_aborts", "Transactions that were not seen to commit", ["role"])
ACCIDENT_TIME = Gauge(
    "streamrec_accident_timestamp_seconds", "When a topic or a group last came to harm", ["kind"]
)
SETTING = Gauge("streamrec_setting_info", "Always 1; what all must agree on", ["setting", "value"])
COMMIT_SECONDS = Histogram(
    "streamrec_commit_seconds", "Time to write and commit a batch", ["role"], buckets=_SECONDS
)

EVENTS = Counter("streamrec_events", "Input events accepted", ["topic"])
DEAD_LETTERS = Counter("streamrec_dead_letters", "Input events refused", ["topic", "cause"])
IGNORED_FIELDS = Counter(
    "streamrec_ignored_fields", "Fields left out of input events", ["topic", "field", "cause"]
)
SKIPPED = Counter("streamrec_skipped_records", "Input records that held no event", ["topic"])
REGISTRY_WAITING = Gauge(
    "streamrec_registry_waiting", "1 while a record waits for the Schema Registry", ["role"]
)

TITLES_ENCODED = Counter("streamrec_titles_encoded", "Titles run through the news encoder")
TITLES_WAITING = Gauge("streamrec_titles_waiting", "Titles that the encoder has yet to reach")

RECOMMENDATIONS = Counter("streamrec_recommendations", "Visits answered", ["policy", "stale"])
SLOTS = Counter("streamrec_slots", "Slots filled, by why they hold their article", ["reason"])
SHORT_SLATES = Counter("streamrec_short_slates", "Answers with fewer articles than were wanted")
ANSWER_SECONDS = BatchHistogram(
    "streamrec_answer_seconds", "From a visit's arrival to its answer's commit", buckets=_SECONDS
)
PUBLISH_SECONDS = Histogram(
    "streamrec_publish_seconds", "From an article's arrival until it can serve", buckets=_SECONDS
)
HELD = Gauge("streamrec_held", "What the role holds in memory", ["kind"])
EVICTED = Counter("streamrec_evicted", "Dropped for their age or for a limit", ["kind", "cause"])
LIVE_ARTICLES = Gauge("streamrec_live_articles", "Articles that can be served")
POOL_ARTICLES = Gauge("streamrec_pool_articles", "Live articles inside the pool limit")
HEADLINE_TESTS = Gauge("streamrec_headline_tests", "Live articles that have a headline test")
CATALOG_AGE = Gauge("streamrec_catalog_age_seconds", "Since this model's encoder last wrote")
BANDIT_AGE = Gauge("streamrec_bandit_age_seconds", "Since the learner last wrote")

IMPRESSIONS = Counter("streamrec_impressions", "Shown slots learned from", ["policy"])
CLICKS = Counter("streamrec_clicks", "Clicks learned from", ["policy"])
CONVERSIONS = Counter("streamrec_conversions", "Conversions, each counted once")
CREDITED_CONVERSIONS = Counter("streamrec_credited_conversions", "Those credited to a slate")
HEADLINE_OUTCOMES = Counter("streamrec_headline_outcomes", "That headline tests counted", ["kind"])
UNLEARNED = Counter("streamrec_unlearned", "Not learned from, by cause", ["kind", "cause"])

HTTP_REQUESTS = Counter("streamrec_http_requests", "Requests answered", ["route", "status"])
HTTP_SECONDS = Histogram(
    "streamrec_http_seconds", "Time to answer a request", ["route"], buckets=(0.002, *_SECONDS[:-2])
)
UNLOGGED_VISITS = Counter("streamrec_unlogged_visits", "Answered before Kafka had their slates")
CRAWLED = Counter("streamrec_crawler_events", "Visits and events that crawlers sent", ["route"])
API_READERS = Gauge("streamrec_api_readers", "Readers that this API replica holds")

# These have no labels, so a process without their role would report them as a misleading zero.
_ONE_ROLES = {
    "articles": (TITLES_ENCODED, TITLES_WAITING),
    "ranker": (
        SHORT_SLATES,
        ANSWER_SECONDS,
        PUBLISH_SECONDS,
        LIVE_ARTICLES,
        POOL_ARTICLES,
        HEADLINE_TESTS,
        CATALOG_AGE,
        BANDIT_AGE,
    ),
    "learner": (CONVERSIONS, CREDITED_CONVERSIONS),
    "api": (UNLOGGED_VISITS, API_READERS, CATALOG_AGE, BANDIT_AGE),
}


def start_at_zero(metric: Counter | Gauge | Histogram, *values: Iterable[str]) -> None:
    """Create a series for each combination of these labels' values."""
    for labels in product(*values):
        metric.labels(*labels)


def registry(roles: Iterable[str]) -> CollectorRegistry:
    """The metrics that a process with these roles serves."""
    BUILD.labels(version("streamrec")).set(1)
    foreign = {metric for owned in _ONE_ROLES.values() for metric in owned}
    foreign -= {metric for role in roles for metric in _ONE_ROLES.get(role, ())}
    served = CollectorRegistry()
    served.register(prometheus_client.PROCESS_COLLECTOR)
    for metric in globals().values():
        if isinstance(metric, Counter | Gauge | Histogram) and metric not in foreign:
            served.register(metric)
    return served
