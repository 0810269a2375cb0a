"""Runs all the checks, each after those that it depends on."""

from driftwake.errors import DriftwakeError
from driftwake.formats.decoding import Decoder
from driftwake.kafka.connection import ConnectionConfig
from driftwake.kafka.topics import input_partitions
from driftwake.runtime.settings import WorkerSettings
from driftwake.tools.admin import Deployment
from driftwake.tools.check.bad_stream import check_bad_stream
from driftwake.tools.check.cluster import check_acls, check_own_topics, check_registry
from driftwake.tools.check.copartitioning import check_copartitioning
from driftwake.tools.check.features import check_features, describe_features
from driftwake.tools.check.findings import Diagnosis, failure, ok
from driftwake.tools.check.labels import check_labels
from driftwake.tools.check.sample import check_decoding, take_sample
from driftwake.tools.check.scores import check_scores


def diagnose(connection: ConnectionConfig, settings: WorkerSettings, sample_size: int) -> Diagnosis:
    """The findings of every check. Raises only for bad settings and for brokers that cannot be reached."""
    decoder = Decoder(settings.formats)
    with Deployment(connection, settings.topics) as deployment:
        return _run_checks(deployment, settings, decoder, sample_size)


def _run_checks(deployment: Deployment, settings: WorkerSettings, decoder: Decoder, sample_size: int) -> Diagnosis:
    inputs = settings.topics.inputs
    diagnosis = Diagnosis([ok("connection", f"Kafka at {deployment.connection.bootstrap_servers} answers.")])
    findings = diagnosis.findings
    if settings.formats.uses_registry:
        findings += check_registry(settings)
    findings += check_acls(deployment, settings)
    try:
        partitions = input_partitions(deployment.admin, inputs)
    except DriftwakeError as error:
        findings.append(failure("inputs", error))
        return diagnosis
    findings.append(ok("inputs", f"{' and '.join(inputs)} have the same number of partitions, {partitions}."))
    findings += check_own_topics(deployment, settings, partitions)
    try:
        sample = take_sample(deployment, partitions, decoder, sample_size)
    except DriftwakeError as error:
        findings.append(failure("sample", f"No sample could be read: {error}"))
        return diagnosis
    findings += check_decoding(sample, inputs)
    # Now, while the decoder has counted only the sample.
    scores = list(check_scores(sample, decoder.scores, settings.task))
    if settings.task.join.stop_on_bad_stream:
        try:
            findings += check_bad_stream(deployment, partitions, decoder, sample_size)
        except DriftwakeError as error:
            findings.append(failure("sample", f"The records that a worker reads next could not be read: {error}"))
    findings += check_copartitioning(sample)
    findings += check_labels(sample, settings.task)
    diagnosis.features = describe_features(sample, settings.task.learner)
    findings += check_features(sample, diagnosis.features, decoder.selection, settings.task.learner)
    findings += scores
    return diagnosis
