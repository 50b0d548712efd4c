"""Checks that the service's user may join its consumer groups.

Describing a group would tell, but librdkafka can abort the process in any admin call to a group's
coordinator, if that goes down. So this commits an offset, which needs the same Read, for a
partition that cannot exist. Kafka judges the ACL first, and stores nothing either way.
"""

import time
from functools import partial

from confluent_kafka import Consumer, KafkaError, TopicPartition

from streamrec.kafka import acls, clients
from streamrec.settings import Connection

_NO_PARTITION = 2**31 - 1
_WAIT = 5.0


def check(connection: Connection) -> None:
    """Raises UserError for a group that is refused. One that gives no answer passes."""
    needs = [a for a in acls.for_service(connection) if a.resource == "group"]
    groups = {name: acl for acl in needs if "Read" in acl.operations for name in acl.names}
    answers: dict[str, KafkaError | None] = {}
    asking: dict[str, Consumer] = {}

    def hear(group: str, error: KafkaError | None, *_: object) -> None:
        answers.setdefault(group, error)

    try:
        for name in groups:
            required = {"group.id": name, "on_commit": partial(hear, name)}
            asking[name] = clients.consumer(connection, "", required)
            nowhere = TopicPartition(connection.topic("layout"), _NO_PARTITION, 0)
            asking[name].commit(offsets=[nowhere], asynchronous=True)
        deadline = time.monotonic() + _WAIT
        while (waiting := asking.keys() - answers.keys()) and time.monotonic() < deadline:
            for name in waiting:
                # With not even Describe, it is the search for the coordinator that is refused.
                message = asking[name].poll(0.002)
                if message is not None and _refused(message.error()):
                    hear(name, message.error())
    finally:
        for consumer in asking.values():
            clients.discard(consumer)
    for name, acl in groups.items():
        if _refused(answers.get(name)):
            raise acls.denied("Read", "group", name + "*" * (acl.pattern == "prefixed"))


def _refused(error: KafkaError | None) -> bool:
    return error is not None and error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED
