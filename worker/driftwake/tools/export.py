"""`driftwake export`: a deployment's committed models, read from its changelog while workers run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from driftwake.errors import DriftwakeError, StateError
from driftwake.files.model_file import ModelFile, PartitionModel, Routing, settings_of
from driftwake.formats.config import FormatConfig
from driftwake.formats.partitioners import SAMPLED_KEYS, Partitioner
from driftwake.kafka.internal_topics import MODEL_PARTITION
from driftwake.kafka.range_scan import OffsetRanges
from driftwake.kafka.topics import EXPECTED_SECONDS, partition_count
from driftwake.learning.config import LearnerConfig
from driftwake.learning.model_snapshot import decode_model
from driftwake.pipeline.alert_rate import ALERT_BUDGET
from driftwake.pipeline.config import DecisionConfig, config_of
from driftwake.pipeline.learn import MODEL_STORE, LearnStage
from driftwake.pipeline.shared.replica import in_checkpoint
from driftwake.pipeline.status import describe
from driftwake.records import Topology
from driftwake.runtime.stored_settings import stored_settings
from driftwake.state.changelog import ChangelogTable, Entries, read_value, store_key
from driftwake.state.manifest import Manifest, read_manifest
from driftwake.state.registry import StoreRegistry
from driftwake.tools.admin import Deployment
from driftwake.tools.changelog_reader import read_records
from driftwake.tools.inspect import changelog_ranges

_MOST_READS = 5


class _Committed(NamedTuple):
    """One task at one commit."""

    manifest: Manifest
    model: PartitionModel | None
    settings: dict[str, Any]
    has_settings: bool
    """Whether the task stored its settings. If not, only those that shape the learner are known."""


@dataclass
class Export:
    """The contents of a model file, and what the user should know of them."""

    contents: ModelFile
    warnings: list[str]


def export_models(
    deployment: Deployment, given: dict[str, Any], partitioner: Partitioner | None, advance: Callable[[int], None]
) -> Export:
    """Read each task's model as of one of its commits. The `given` settings stand in for any that are not stored."""
    tasks = _read(deployment, changelog_ranges(deployment), partial(_open, "partitioned", given), advance)
    if any(task.manifest.topology == "shared" for task in tasks):
        tasks = _read(deployment, _checkpoint_range(deployment), partial(_open, "shared", given), advance)
    if not (learned := [task for task in tasks if task.model and task.model.version]):
        raise DriftwakeError(f"{deployment.group} has no committed model that has learned an example")
    latest = max(learned, key=lambda task: (task.has_settings, (task.model and task.model.timestamp) or 0))
    manifest, models = latest.manifest, [task.model for task in tasks if task.model]
    routing = _routing(deployment, manifest, partitioner) if manifest.partitions > 1 else Routing()
    contents = ModelFile(deployment.group, manifest.topology, manifest.partitions, latest.settings, models, routing)
    return Export(contents, _about_settings(latest, learned))


def _checkpoint_range(deployment: Deployment) -> OffsetRanges:
    topic = deployment.topics.topic("checkpoint")
    if partition_count(deployment.admin, topic, EXPECTED_SECONDS) is None:
        raise StateError(
            f"{deployment.group} is of the shared topology, and there is no checkpoint topic {topic}, "
            "which holds its model. Check checkpoint_topic"
        )
    return deployment.offset_ranges([topic], MODEL_PARTITION + 1)


def _read(
    deployment: Deployment,
    ranges: OffsetRanges,
    open_task: Callable[[Entries], _Committed],
    advance: Callable[[int], None],
) -> list[_Committed]:
    """The tasks in the partitions of one topic. Only the manifest and the model's stores are kept in memory.

    Each range ends with a whole commit, but compaction may drop a value of it that a later commit has replaced.
    The digests show that, and such a partition is read on to its new end.
    """
    (topic,), partitions = {topic for topic, _ in ranges}, len(ranges)
    tables, tasks = {partition: ChangelogTable() for _, partition in ranges}, {}
    for reads_left in reversed(range(_MOST_READS)):
        for partition, key, value in read_records(deployment, ranges, advance):
            if in_checkpoint(key):
                tables[partition].apply(key, value)
        ends = deployment.offset_ranges([topic], partitions)
        later = {tp: range(read.stop, ends[tp].stop) for tp, read in ranges.items()}
        for partition in [partition for partition, table in tables.items() if table.entries]:
            try:
                tasks[partition] = open_task(tables[partition].entries)
                del tables[partition]
            except StateError as error:
                if not (reads_left and later.get((topic, partition))):
                    raise StateError(f"Partition {partition} of {topic}: {error}") from None
        if not (ranges := {tp: rest for tp, rest in later.items() if rest and tp[1] in tables}):
            break
    return [tasks[partition] for partition in sorted(tasks)]


def _open(topology: Topology, given: dict[str, Any], entries: Entries) -> _Committed:
    """Restore the model as a worker does, from the topic that holds it in this topology. `entries` stays as it is."""
    manifest = read_manifest(entries)
    if manifest.topology != topology or MODEL_STORE not in manifest.stores:
        return _Committed(manifest, None, given, False)
    stored = stored_settings(manifest.metadata)
    settings = dict(given) if stored is None else _with_defaults(stored)
    if snapshot := read_value(entries.get, store_key(MODEL_STORE, 0)):
        settings |= decode_model(snapshot).settings
    stores = StoreRegistry.restore(dict(entries), logged=False)
    alert_class = config_of(DecisionConfig, settings).alert_class
    learn = LearnStage(config_of(LearnerConfig, settings), manifest.partition, stores, alert_class=alert_class)
    cutoff = manifest.section(ALERT_BUDGET).cutoff
    model = PartitionModel.of(manifest.partition, learn, describe(entries).stream_time, cutoff)
    return _Committed(manifest, model, settings, stored is not None)


def _with_defaults(stored: dict[str, Any]) -> dict[str, Any]:
    defaults = settings_of(LearnerConfig(), DecisionConfig(), FormatConfig())
    return {name: stored.get(name, default) for name, default in defaults.items()}


def _about_settings(latest: _Committed, learned: list[_Committed]) -> list[str]:
    if not latest.has_settings:
        return [
            "This state was stored without its settings. The file has the learner's own, and for text, threshold and "
            "the choice of features those given to this command: give it the worker's --config."
        ]
    differing = {name for task in learned for name, value in task.settings.items() if value != latest.settings[name]}
    if not differing:
        return []
    return [
        f"The partitions last ran with different values of {', '.join(sorted(differing))}. "
        f"The file has those of partition {latest.manifest.partition}."
    ]


def _routing(deployment: Deployment, manifest: Manifest, partitioner: Partitioner | None) -> Routing:
    """What the latest keys of the features tell. A `partitioner` that is given is taken at its word."""
    topic = (stored_settings(manifest.metadata) or {}).get("features_topic", deployment.topics.inputs[0])
    placed: list[tuple[bytes, int]] = []
    if deployment.may_read(topic) and (partitions := partition_count(deployment.admin, topic, 0)):
        ranges = {tp: one[-SAMPLED_KEYS:] for tp, one in deployment.offset_ranges([topic], partitions).items()}
        placed = [(key, partition) for partition, key, _ in read_records(deployment, ranges) if key]
    routing = Routing.of(placed, manifest.partitions)
    return routing if partitioner is None else Routing([partitioner], routing.text_keys)
