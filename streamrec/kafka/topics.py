"""Every topic, by its default name: what it is for, how it is set up and which role consumes it."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

MAX_RECORD_BYTES = 4 * 2**20

_HOUR_MS = 3_600_000
_ROOMY = {"max.message.bytes": str(MAX_RECORD_BYTES)}
# Kafka deletes whole segments, so a record can outlast its retention by this long.
_EXPIRING = {"cleanup.policy": "delete", "segment.ms": str(12 * _HOUR_MS)}
_STAMPED = {**_EXPIRING, "message.timestamp.type": "LogAppendTime", **_ROOMY}
# One transaction writes public topics too, so its producer cannot compress. The broker does.
_COMPRESSED = {"compression.type": "lz4"}
_WEEK_LONG = {**_STAMPED, **_COMPRESSED, "retention.ms": str(7 * 24 * _HOUR_MS)}
_COMPACTED = {
    "cleanup.policy": "compact",
    "segment.bytes": str(128 * 2**20),
    "segment.ms": str(_HOUR_MS),
    "min.cleanable.dirty.ratio": "0.3",
    "max.compaction.lag.ms": str(24 * _HOUR_MS),  # bounds how long an erased reader's bytes stay
    "delete.retention.ms": str(24 * _HOUR_MS),
    **_COMPRESSED,
    **_ROOMY,
}


class TopicSpec(NamedTuple):
    kind: Literal["input", "output", "state", "log"]
    config: Mapping[str, str]
    consumer: str | None = None  # the role whose group reads it
    # With "one" it must keep one order. With "by reader" its partitions pair up with others'.
    partitions: Literal["any", "one", "by reader"] = "any"


TOPICS = {
    "article-published": TopicSpec("input", _STAMPED, "articles"),
    "page-visit": TopicSpec("input", _STAMPED, "intake"),
    "click": TopicSpec("input", _STAMPED, "intake"),
    "impression": TopicSpec("input", _STAMPED, "intake"),
    "conversion": TopicSpec("input", _STAMPED, "intake"),
    "recommendations": TopicSpec("output", _EXPIRING),
    "dead-letter": TopicSpec("output", _EXPIRING | _ROOMY),
    "catalog": TopicSpec("state", _COMPACTED, partitions="one"),
    "reader-state": TopicSpec("state", _COMPACTED, partitions="by reader"),
    "bandit-state": TopicSpec("state", _COMPACTED, partitions="one"),
    "layout": TopicSpec("state", _COMPACTED, partitions="one"),
    "reader-events": TopicSpec("log", _WEEK_LONG, "ranker", "by reader"),
    "outcomes": TopicSpec("log", _WEEK_LONG, "learner", "one"),
}


def _of_kind(*kinds: str) -> tuple[str, ...]:
    return tuple(name for name, spec in TOPICS.items() if spec.kind in kinds)


INPUTS, OUTPUTS = _of_kind("input"), _of_kind("output")
STORES, LOGS = _of_kind("state"), _of_kind("log")
PUBLIC, INTERNAL = INPUTS + OUTPUTS, STORES + LOGS
# The topics that hold readers' ids, and the setting that bounds how late each is rid of one.
ERASURE_DELAYS = {"reader-state": "max.compaction.lag.ms"} | {
    name: "segment.ms" for name in PUBLIC + LOGS if name != "article-published"
}


_BOTH_VIEWS = "catalog", "bandit-state"
# The topics that each worker reads or writes, besides those that it consumes.
READS = {
    "intake": ("layout",),
    "ranker": (*_BOTH_VIEWS, "reader-state"),
    "learner": ("bandit-state",),
    "encoder": ("catalog",),
    "api": (*_BOTH_VIEWS, "reader-state"),
}
WRITES = {
    "intake": ("reader-events", "layout", "dead-letter"),
    "articles": ("catalog", "dead-letter"),
    "ranker": ("recommendations", "reader-state", "reader-events", "outcomes"),
    "learner": ("bandit-state",),
    "encoder": ("catalog",),
    "api": (
        "reader-events",
        "catalog",
        "layout",
        *(name for name in INPUTS if name != "page-visit"),
    ),
}


def used_by(role: str) -> set[str]:
    return {*consumed_by(role), *READS.get(role, ()), *WRITES[role]}


def consumed_by(role: str) -> tuple[str, ...]:
    """The topics that a role's consumer group reads.

    >>> consumed_by("intake")
    ('page-visit', 'click', 'impression', 'conversion')
    """
    return tuple(name for name, spec in TOPICS.items() if spec.consumer == role)
