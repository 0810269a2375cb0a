"""`replay --export`: the models that a replay ends with, as a model file."""

from collections import deque
from collections.abc import Sequence

from driftwake.files.model_file import ModelFile, PartitionModel, Routing, settings_of
from driftwake.files.recording import Recording
from driftwake.formats.partitioners import SAMPLED_KEYS
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.stage_runner import StageRunner
from driftwake.records import Side
from driftwake.replay.sources import Source


def last_models(source: Source, config: TaskConfig, tasks: Sequence[StageRunner]) -> ModelFile:
    """The tasks' models as they stand."""
    models = [
        PartitionModel.of(number, task.learn_stage, task.status().stream_time, task.cutoff)
        for number, task in enumerate(tasks)
    ]
    settings = settings_of(config.learner, config.decision, source.formats)
    routing = _routing(source) if len(tasks) > 1 else Routing()
    return ModelFile(source.path.name, source.topology, len(tasks), settings, models, routing, source.cell_kinds)


def _routing(source: Source) -> Routing:
    if source.columns is not None:
        return Routing(["murmur2"])
    latest = [deque[tuple[bytes, int]](maxlen=SAMPLED_KEYS) for _ in range(source.partitions)]
    for record in Recording(source.path).raw():
        if record.side == Side.FEATURES and record.key:
            latest[record.partition].append((record.key, record.partition))
    return Routing.of([placed for keys in latest for placed in keys], source.partitions)
