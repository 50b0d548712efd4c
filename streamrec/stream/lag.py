"""Measures each role's backlog from the brokers' offsets.

It runs apart from the roles, so the figure moves while they restore or hang, and it covers the
partitions that no member of the group owns.
"""

import logging
import threading
from collections.abc import Sequence

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from streamrec.errors import UserError
from streamrec.settings import Connection
from streamrec.stream import clients, metrics
from streamrec.stream.worker import ROLE_INPUTS

log = logging.getLogger(__name__)

_EVERY = 5.0
_TIMEOUT = 5.0


def backlog(connection: Connection, admin: AdminClient, role: str, topic: str) -> int | None:
    """The offsets past the role's committed ones, or None while there is no such topic."""
    name = connection.topic(topic)
    numbers = admin.list_topics(name, timeout=_TIMEOUT).topics[name].partitions
    if not (partitions := [TopicPartition(name, number) for number in numbers]):
        return None
    group = ConsumerGroupTopicPartitions(connection.topic_prefix + role, partitions)
    [answer] = admin.list_consumer_group_offsets([group], request_timeout=_TIMEOUT).values()
    committed = {found.partition: found.offset for found in answer.result().topic_partitions}

    def offsets(spec: OffsetSpec) -> dict[int, int]:
        answers = admin.list_offsets(dict.fromkeys(partitions, spec), request_timeout=_TIMEOUT)
        return {place.partition: found.result().offset for place, found in answers.items()}

    first, end = offsets(OffsetSpec.earliest()), offsets(OffsetSpec.latest())
    return sum(max(0, end[number] - max(first[number], committed[number])) for number in numbers)


def watch(connection: Connection, roles: Sequence[str], stop: threading.Event) -> None:
    """Keep the lag metric current until `stop` is set. A figure that cannot be had is left out."""
    admin, watched = None, [(role, topic) for role in roles for topic in ROLE_INPUTS[role]]
    while not stop.wait(_EVERY if admin else 1):
        for role, topic in watched:
            try:
                admin = admin or clients.admin(connection)
                admin.poll(0)
                lag = backlog(connection, admin, role, topic)
            except (KafkaException, UserError, OSError) as error:  # the role reports the cause
                log.debug("cannot measure the lag of %s: %s", role, error)
                lag = None
            if lag is None:
                metrics.LAG.remove(role, topic)
            else:
                metrics.LAG.labels(role, topic).set(lag)
