"""All the checks, in the order in which one rests on another."""

from driftwake.errors import DriftwakeError
from driftwake.formats.decoding import Decoder
from driftwake.kafka.checks.cluster import check_own_topics, check_registry, check_rights
from driftwake.kafka.checks.features import check_features, describe_features
from driftwake.kafka.checks.findings import Diagnosis, failure, ok
from driftwake.kafka.checks.learning import check_learning
from driftwake.kafka.checks.pairing import check_pairing
from driftwake.kafka.checks.sample import check_decoding, take_sample
from driftwake.kafka.checks.upcoming import check_upcoming
from driftwake.kafka.connection import ConnectionConfig
from driftwake.kafka.deployment import Deployment
from driftwake.kafka.plan import Plan
from driftwake.kafka.topics import input_partitions


def diagnose(connection: ConnectionConfig, plan: Plan, sample_size: int) -> Diagnosis:
    """Raises only for bad settings and for brokers that cannot be reached."""
    decoder, deployment, inputs = Decoder(plan.formats), Deployment(connection, plan.topics), plan.topics.inputs
    diagnosis = Diagnosis([ok("connection", f"Kafka at {connection.bootstrap_servers} answers.")])
    findings = diagnosis.findings
    if plan.formats.uses_registry:
        findings += check_registry(plan)
    findings += check_rights(deployment, plan)
    try:
        partitions = input_partitions(deployment.admin, inputs)
    except DriftwakeError as error:
        findings.append(failure("inputs", error))
        return diagnosis
    findings.append(ok("inputs", f"{' and '.join(inputs)} have the same number of partitions, {partitions}."))
    findings += check_own_topics(deployment, plan, partitions)
    try:
        sample = take_sample(deployment, partitions, decoder, sample_size)
    except DriftwakeError as error:
        findings.append(failure("sample", f"No sample could be read: {error}"))
        return diagnosis
    findings += check_decoding(sample, inputs)
    if plan.task.join.stop_on_bad_stream:
        try:
            findings += check_upcoming(deployment, partitions, decoder, sample_size)
        except DriftwakeError as error:
            findings.append(failure("sample", f"The records that a worker reads next could not be read: {error}"))
    findings += check_pairing(sample)
    findings += check_learning(sample, plan.task)
    findings += check_features(sample, decoder.selection)
    diagnosis.features = describe_features(sample)
    return diagnosis
