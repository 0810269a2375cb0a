"""Checks of the brokers, the ACLs and the Schema Registry."""

from collections.abc import Iterator

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AclOperation

from driftwake.errors import DriftwakeError
from driftwake.formats.registry import Registry
from driftwake.kafka.config import INTERNAL_KINDS
from driftwake.kafka.confluent import new_producer
from driftwake.kafka.versions import require_fencing
from driftwake.runtime.settings import WorkerSettings
from driftwake.tools.admin import Deployment
from driftwake.tools.check.findings import Finding, failure, ok, warning

_READ, _WRITE = AclOperation.READ, AclOperation.WRITE
_REQUIRED_ACLS = {
    "features": [_READ],
    "labels": [_READ],
    **{kind: [_READ, _WRITE] for kind in ("state", *INTERNAL_KINDS)},
}
_TRANSACTION_SECONDS = 10.0


def check_registry(settings: WorkerSettings) -> Iterator[Finding]:
    try:
        Registry(settings.formats).ping()
        yield ok("registry", f"The Schema Registry at {settings.formats.schema_registry_url} answers.")
    except DriftwakeError as error:
        yield failure("registry", error)


def check_version(deployment: Deployment) -> Iterator[Finding]:
    """Check that the brokers fence a worker that has lost its partitions."""
    try:
        if require_fencing(deployment.connection):
            yield ok("version", "The brokers take the requests of Kafka 2.5, which exactly-once needs.")
        else:
            yield warning("version", "The brokers do not tell their version. Make sure that it is 2.5 or newer.")
    except DriftwakeError as error:
        yield failure("version", error)


def check_acls(deployment: Deployment, settings: WorkerSettings) -> Iterator[Finding]:
    """Check the rights on the topics, the group and the transactional ids, and that transactions work."""
    missing_acls = [*_missing_topic_acls(deployment, settings), *_missing_group_acls(deployment)]
    # An id of its own, since a worker's would fence that worker. No transaction is begun.
    producer = new_producer(deployment.connection, lambda *_: None, **{"transactional.id": f"{deployment.group}-check"})
    try:
        producer.init_transactions(_TRANSACTION_SECONDS)
        yield ok("transactions", "The brokers take transactions.")
    except KafkaException as error:
        if error.args[0].code() == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
            missing_acls.append(f"Write on the transactional ids that begin with {deployment.group}-")
        else:
            yield failure(
                "transactions",
                f"Transactions cannot begin: {error.args[0].str()}. With fewer than three brokers, lower their "
                "transaction.state.log.replication.factor and transaction.state.log.min.isr",
            )
    if missing_acls:
        yield failure("rights", f"Grant this user {'; '.join(missing_acls)}")
    else:
        yield ok("rights", "This user may use the group and the topics that exist.")


def _missing_topic_acls(deployment: Deployment, settings: WorkerSettings) -> Iterator[str]:
    rights = deployment.rights(settings.used_topics.values())
    for kind, topic in settings.used_topics.items():
        if (granted := rights[topic]) is not None and (
            missing_acls := [one for one in _REQUIRED_ACLS.get(kind, [_WRITE]) if one not in granted]
        ):
            yield f"{' and '.join(one.name.title() for one in missing_acls)} on the topic {topic}"


def _missing_group_acls(deployment: Deployment) -> Iterator[str]:
    try:
        granted = deployment.describe_group(with_rights=True).authorized_operations
        denied = granted is not None and _READ not in granted
    except KafkaException as error:
        denied = error.args[0].code() == KafkaError.GROUP_AUTHORIZATION_FAILED
    if denied:
        yield f"Read on the group {deployment.group}"
