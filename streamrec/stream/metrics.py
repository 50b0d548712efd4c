"""Every metric, declared once. A test keeps docs/operations.md in step with this list."""

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)

READY = Gauge("streamrec_ready", "1 once the role has loaded its state", ["role"])
RESTORE_REMAINING = Gauge("streamrec_restore_remaining", "Offsets left to restore", ["role"])
PARTITIONS = Gauge("streamrec_partitions", "Partitions owned; 0 for a standby", ["role"])
RESTARTS = Counter("streamrec_restarts", "Times the role dropped its state to restore", ["role"])
COMMIT_SECONDS = Histogram(
    "streamrec_commit_seconds", "Time to write and commit a batch", ["role"], buckets=_SECONDS
)

EVENTS = Counter("streamrec_events", "Input events accepted", ["topic"])
DEAD_LETTERS = Counter("streamrec_dead_letters", "Input events refused", ["topic"])

TITLES_ENCODED = Counter("streamrec_titles_encoded", "Titles run through the news encoder")
TITLES_WAITING = Gauge("streamrec_titles_waiting", "Titles that the encoder has yet to reach")

RECOMMENDATIONS = Counter("streamrec_recommendations", "Visits answered", ["policy", "stale"])
SHORT_SLATES = Counter("streamrec_short_slates", "Answers with fewer articles than were wanted")
ANSWER_SECONDS = Histogram(
    "streamrec_answer_seconds", "From a visit's arrival to its answer's commit", buckets=_SECONDS
)
HELD = Gauge("streamrec_held", "Readers, slates, early events, erasures and articles", ["kind"])
EVICTED = Counter("streamrec_evicted", "Dropped for their age or for a limit", ["kind", "cause"])
LIVE_ARTICLES = Gauge("streamrec_live_articles", "Articles that can be served")
POOL_ARTICLES = Gauge("streamrec_pool_articles", "Live articles inside the pool limit")
CATALOG_AGE = Gauge("streamrec_catalog_age_seconds", "Since this model's encoder last wrote")
BANDIT_AGE = Gauge("streamrec_bandit_age_seconds", "Since the learner last wrote")

IMPRESSIONS = Counter("streamrec_impressions", "Shown slots learned from")
CLICKS = Counter("streamrec_clicks", "Clicks learned from")
UNLEARNED = Counter("streamrec_unlearned", "Not learned from, by cause", ["kind", "cause"])
