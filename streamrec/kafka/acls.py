"""The ACLs that the service and a site need, and a check of those on the service's topics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient

from streamrec.errors import UserError
from streamrec.kafka.topics import INPUTS, INTERNAL, OUTPUTS
from streamrec.settings import Connection, Settings

DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)
_TRANSACTIONAL_ROLES = ("intake", "ranker", "learner")


@dataclass(frozen=True)
class Acl:
    """Read and Write each include Describe."""

    resource: str  # topic, group or transactional-id, as kafka-acls.sh names them
    names: tuple[str, ...]
    operations: tuple[str, ...]
    pattern: str = "literal"


def for_service(connection: Connection, source_topics: Sequence[str] = ()) -> list[Acl]:
    def topics(names: tuple[str, ...], *operations: str) -> Acl:
        return Acl("topic", tuple(map(connection.topic, names)), (*operations, "DescribeConfigs"))

    prefix = connection.topic_prefix
    ids = tuple(f"{prefix}{role}-" for role in _TRANSACTIONAL_ROLES)
    has_api = isinstance(connection, Settings) and connection.api_port
    return [
        topics(INPUTS, "Read", "Write") if has_api else topics(INPUTS, "Read"),
        *([Acl("topic", tuple(source_topics), ("Read",))] if source_topics else []),
        topics(OUTPUTS, "Write"),
        topics(INTERNAL, "Read", "Write"),
        Acl("group", tuple(prefix + r for r in (*_TRANSACTIONAL_ROLES, "articles")), ("Read",)),
        Acl("group", (f"{prefix}encoder-",), ("Read",), "prefixed"),  # one for each model
        # Never joined, but librdkafka looks up its coordinator, and brokers log each denial.
        Acl("group", (f"{prefix}follower",), ("Describe",)),
        Acl("transactional-id", ids, ("Write",), "prefixed"),
    ]


def for_site(connection: Connection) -> list[Acl]:
    """For whoever sends events and reads slates, such as `streamrec.client.Client`."""
    return [
        Acl("topic", tuple(map(connection.topic, INPUTS)), ("Write",)),
        Acl("topic", (connection.topic("recommendations"),), ("Read",)),
        Acl("group", (f"{connection.topic_prefix}client",), ("Describe",)),
    ]


def denied(operation: str, resource: str, name: str) -> UserError:
    return UserError(
        f"this Kafka user lacks {operation} on {resource} {name}; `streamrec topics` lists the ACLs"
    )


def check_visible(
    connection: Connection, admin: AdminClient, names: Sequence[str], operation: str = "Describe"
) -> None:
    """Kafka leaves out of its list the topics that a user may not see, as if they were missing."""
    wanted = TopicCollection([connection.topic(name) for name in names])
    for topic, answer in admin.describe_topics(wanted, request_timeout=10).items():
        error: Any = answer.exception()
        if error and error.args[0].code() in DENIED:
            raise denied(operation, "topic", topic)


def check_topics(connection: Connection, admin: AdminClient, source_topics: Sequence[str]) -> None:
    """Raises UserError for a topic that a role would otherwise retry for ever.

    Kafka cannot be asked about a transactional id without taking it over, so its producer reports.
    """
    acls = for_service(connection, source_topics)
    needs = {name: acl for acl in acls if acl.resource == "topic" for name in acl.names}
    options: dict[str, Any] = {"include_authorized_operations": True, "request_timeout": 5}
    for name, answer in admin.describe_topics(TopicCollection(list(needs)), **options).items():
        held = _operations(answer)
        for operation in needs[name].operations:
            if held is not None and operation.upper() not in held:
                raise denied(operation, "topic", name)


def _operations(answer: Any) -> set[str] | None:
    """None if the broker did not say."""
    try:
        operations = answer.result().authorized_operations
    except KafkaException as error:
        return set() if error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED else None
    return {operation.name.replace("_", "") for operation in operations or ()} or None
