"""Proposes all the settings, each after those that it depends on."""

from driftwake.errors import UsageError
from driftwake.formats.config import KEY, KEY_FIELD, FormatConfig
from driftwake.formats.decoding import Decoder
from driftwake.formats.parsing import FetchSchema
from driftwake.formats.schemas import INPUT_SCHEMAS
from driftwake.kafka.config import TopicConfig
from driftwake.kafka.connection import ConnectionConfig
from driftwake.kafka.topics import input_counts
from driftwake.records import Side
from driftwake.runtime.sample import Sample
from driftwake.tools.admin import Deployment
from driftwake.tools.check.decoding import check_decoding
from driftwake.tools.check.findings import Finding
from driftwake.tools.init.columns import Table, parse_rows
from driftwake.tools.init.delays import estimate_delays
from driftwake.tools.init.features import choose_features, choose_root
from driftwake.tools.init.formats import choose_format, key_reader
from driftwake.tools.init.ids import choose_ids, omit_default_ids
from driftwake.tools.init.join import choose_timeout, size_join
from driftwake.tools.init.labels import choose_label
from driftwake.tools.init.operations import choose_operations, used_rows
from driftwake.tools.init.proposal import Proposal
from driftwake.tools.init.times import choose_times, time_columns
from driftwake.tools.init.topic_sample import TopicSample, decode, sample_topic
from driftwake.tools.init.topology import choose_topology
from driftwake.tools.topic_schemas import topic_schemas

_MAX_NAME = 120


def propose(proposal: Proposal, connection: ConnectionConfig, sample_size: int) -> list[Finding]:
    """Sample the inputs and fill in the proposal. Returns what comes of decoding that sample with it."""
    _choose_name(proposal)
    with Deployment(connection, proposal.load(TopicConfig)) as deployment:
        counts = input_counts(deployment.admin, deployment.topics.inputs, shared=True).values()
        topics = [sample_topic(deployment, side, count, sample_size) for side, count in zip(Side, counts, strict=True)]
        config = proposal.load(FormatConfig)
        # The registry is there to be tried, whatever the formats are so far.
        tried = config.model_copy(update={"format": "registry"}) if config.schema_registry_url else config
        sample = infer(proposal, topics, topic_schemas(deployment, tried))
        return list(check_decoding(sample, deployment.topics.inputs))


def _choose_name(proposal: Proposal) -> None:
    if not proposal.is_open("name"):
        return
    if proposal.is_open("features_topic") or proposal.is_open("labels_topic"):
        raise UsageError("name the inputs: give --features-topic and --labels-topic, or --name for NAME.features")
    name = f"driftwake-{proposal.given['features_topic']}"[:_MAX_NAME]
    proposal.choose(
        "name", name, "The consumer group, and the prefix of the outputs. Workers of one name share the work."
    )


def infer(proposal: Proposal, topics: list[TopicSample], fetch: FetchSchema | None) -> Sample:
    """Fill in the proposal from a sample of each input, and give that sample as the proposal decodes it."""
    times = _choose_mapping(proposal, topics, fetch)

    def decoded() -> Sample:
        names = topics[Side.FEATURES].name, topics[Side.LABELS].name
        return decode(topics, Decoder(proposal.load(FormatConfig), names, fetch=fetch, warn=lambda _: None))

    sample, mapping = decoded(), proposal.values
    choose_features(proposal, sample, times)
    if proposal.values != mapping:
        sample = decoded()
    choose_topology(proposal, sample)
    choose_timeout(proposal, estimate_delays(sample, topics[Side.LABELS]))
    size_join(proposal, sample)
    return sample


def _choose_mapping(proposal: Proposal, topics: list[TopicSample], fetch: FetchSchema | None) -> list[str]:
    """Propose the formats, and where the ids, times, label and features are. Returns the features' paths to times."""
    tables, key_formats = [], []
    for topic in topics:
        reading = choose_format(proposal, topic, fetch)
        rows = parse_rows(topic, reading)
        if topic.side == Side.FEATURES:
            if reading is None:
                raise UsageError(f"{topic.name} holds no records, so there is nothing to go by. Try again when it does")
            choose_operations(proposal, rows)
        key_format, keys = key_reader(proposal, topic, fetch)
        tables.append(Table(topic, used_rows(proposal, topic.side, rows), keys))
        key_formats.append(key_format)
    features, labels = tables
    ids = choose_ids(proposal, features, labels)
    for prefix, source, key_format in zip(INPUT_SCHEMAS, (ids.feature, ids.label), key_formats, strict=True):
        is_of_key = source == KEY or (source or "").startswith(KEY_FIELD)
        if is_of_key and key_format != "auto" and proposal.is_open("key_format"):
            proposal.choose(f"{prefix}_key_format", key_format)
    clocks = list(map(time_columns, tables))
    choose_times(proposal, tables, clocks, ids)
    choose_label(proposal, features, labels, ids.pairs, [ids.label, *(one.source for one in clocks[Side.LABELS])])
    choose_root(proposal, features)
    if proposal.values["features_field"] == "features":
        omit_default_ids(proposal, tables)
    return [path for one in clocks[Side.FEATURES] if one.source for path in features.spellings(one.source)]
