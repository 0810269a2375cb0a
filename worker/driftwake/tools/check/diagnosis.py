"""Runs all the checks, each after those that it depends on."""

from driftwake.errors import DriftwakeError
from driftwake.files.warm_start import WarmStart
from driftwake.formats.decoding import Decoder
from driftwake.kafka.connection import ConnectionConfig
from driftwake.kafka.topics import input_counts
from driftwake.records import Side
from driftwake.runtime.sample import take_sample
from driftwake.runtime.settings import WorkerSettings
from driftwake.tools.admin import Deployment
from driftwake.tools.check.alternatives import check_alternatives
from driftwake.tools.check.bad_stream import check_bad_stream
from driftwake.tools.check.change_events import check_change_events, check_decimals
from driftwake.tools.check.cluster import check_acls, check_registry, check_version
from driftwake.tools.check.decoding import check_decoding
from driftwake.tools.check.features import check_features, describe_features
from driftwake.tools.check.findings import Diagnosis, failure, ok
from driftwake.tools.check.join_size import check_join_size
from driftwake.tools.check.keys import check_keys
from driftwake.tools.check.labels import check_labels
from driftwake.tools.check.own_topics import check_own_topics
from driftwake.tools.check.pairing import check_pairing
from driftwake.tools.check.passthrough import check_passthrough
from driftwake.tools.check.scores import check_scores
from driftwake.tools.check.start import check_start, forget_skipped_rejections
from driftwake.tools.check.state_dir import check_state_dir
from driftwake.tools.check.stored_state import check_stored_state
from driftwake.tools.check.times import check_times
from driftwake.tools.check.warm_start import check_warm_start
from driftwake.tools.topic_schemas import topic_schemas


def diagnose(
    connection: ConnectionConfig, settings: WorkerSettings, sample_size: int, warm_start: WarmStart | None = None
) -> Diagnosis:
    """The findings of every check. Raises only for bad settings and for brokers that cannot be reached."""
    Decoder(settings.formats)  # bad settings are reported before any broker is asked
    with Deployment(connection, settings.topics) as deployment:
        decoder = Decoder(settings.formats, settings.topics.inputs, fetch=topic_schemas(deployment, settings.formats))
        return _run_checks(deployment, settings, decoder, sample_size, warm_start)


def _run_checks(
    deployment: Deployment, settings: WorkerSettings, decoder: Decoder, sample_size: int, warm_start: WarmStart | None
) -> Diagnosis:
    inputs, shared, state_dir = settings.topics.inputs, settings.shared, settings.state.state_dir
    diagnosis = Diagnosis([ok("connection", f"Kafka at {deployment.connection.bootstrap_servers} answers.")])
    findings = diagnosis.findings
    if settings.formats.needs_registry:
        findings += check_registry(settings)
    findings += check_version(deployment)
    findings += check_acls(deployment, settings)
    room = None
    if state_dir is not None:
        finding, room = check_state_dir(state_dir, deployment.group)
        findings.append(finding)
    try:
        partitions = list(input_counts(deployment.admin, inputs, shared=shared).values())
    except DriftwakeError as error:
        findings.append(failure("inputs", error))
        return diagnosis
    findings.append(ok("inputs", _describe_inputs(inputs, partitions)))
    findings += check_own_topics(deployment, settings, partitions[Side.FEATURES])
    findings += check_stored_state(deployment, settings.task)
    about_start, starts = check_start(deployment, settings, partitions)
    findings += about_start
    try:
        sample = take_sample(deployment, partitions, decoder, sample_size, shared=shared)
    except DriftwakeError as error:
        findings.append(failure("sample", f"No sample could be read: {error}"))
        return diagnosis
    sample.spell_classes(settings.task.named_classes)
    sample.pair_ids()
    forget_skipped_rejections(sample, inputs, starts)
    findings += check_decoding(sample, inputs)
    # Now, while the decoder has counted only the sample.
    findings += check_change_events(sample, decoder.changes, settings.formats)
    scores = list(check_scores(sample, decoder.scores, settings.task))
    if settings.task.join.stop_on_bad_stream:
        try:
            findings += check_bad_stream(deployment, partitions, decoder, sample_size, starts)
        except DriftwakeError as error:
            findings.append(failure("sample", f"The records that a worker reads next could not be read: {error}"))
    findings += check_keys(sample, settings.formats)
    findings += check_pairing(sample)
    findings += check_labels(sample, settings.task)
    findings += check_join_size(sample, settings.task, state_dir is not None, room)
    findings += check_times(sample, settings.task.join)
    diagnosis.features = describe_features(sample, settings.task.learner)
    findings += check_features(sample, diagnosis.features, decoder.selection, settings.task.learner)
    findings += check_passthrough(sample, settings.formats)
    findings += check_alternatives(deployment, sample, settings.formats, sample_size)
    findings += check_decimals(sample, decoder.selection)
    findings += scores
    if warm_start is not None:
        findings += check_warm_start(deployment, settings, warm_start, sample)
    return diagnosis


def _describe_inputs(inputs: tuple[str, str], partitions: list[int]) -> str:
    features, labels = partitions
    if features == labels:
        return f"{' and '.join(inputs)} have the same number of partitions, {features}."
    return f"{' and '.join(inputs)} have {features} and {labels} partitions, which the shared topology allows."
