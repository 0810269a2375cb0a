"""A warm start from a model file."""

from collections import Counter
from pathlib import Path

import structlog

from driftwake.errors import UsageError
from driftwake.files.model_file import ModelFile, PartitionModel, read_model_file, restore_model
from driftwake.files.stream_profile import StreamProfile
from driftwake.files.warm_source import WarmSource
from driftwake.learning.config import LearnerConfig
from driftwake.pipeline.learn import Start
from driftwake.records import as_text

log = structlog.get_logger()


def open_model_file(path: Path, learner: LearnerConfig, tasks: int) -> WarmSource:
    """The models of a file, shared out among so many tasks. Raises UsageError if the learner cannot go on from them."""
    contents = read_model_file(path)
    _require_same_learner(path, contents.learner, learner)
    models, notes = _share_out(path, contents, tasks)
    used = list({model.partition: model for model in models}.values())
    profile = StreamProfile()
    for model in used:
        _add_model(profile, path, model, learner)

    def start() -> Start:
        examples = sum(model.version for model in used)
        log.info("warm start loaded", file=str(path), source=contents.source, models=len(used), examples=examples)
        return lambda partition: models[partition].warm_state()

    return WarmSource(lambda: profile, start, notes, is_model=True)


def _require_same_learner(path: Path, built: LearnerConfig, wanted: LearnerConfig) -> None:
    then, now = built.shape(), wanted.shape()
    names = then if built.learner == wanted.learner else ["learner"]
    if changed := [
        f"{name} = {_shown(then[name])} (now {_shown(now[name])})" for name in names if then[name] != now[name]
    ]:
        raise UsageError(
            f"the model in {path} was built with {', '.join(changed)}, and cannot go on under other settings. "
            "Set the same, or start from a table, a recording or outcomes, which any learner can learn"
        )


def _shown(value: str | float | list[float] | None) -> str:
    return "unset" if value is None else ",".join(map(as_text, value)) if isinstance(value, list) else as_text(value)


def _share_out(path: Path, contents: ModelFile, tasks: int) -> tuple[list[PartitionModel], list[str]]:
    """Each task's model, and warnings. One with none of its own gets the model that has learned most."""
    learned = {model.partition: model for model in contents.models if model.version}
    if not learned:
        raise UsageError(f"no model in {path} has learned an example, so there is nothing to start from")
    best = max(learned.values(), key=lambda model: model.version)
    stand_in = f"that of partition {best.partition}, which has learned most ({best.version:,} examples)"
    if contents.partitions == tasks:
        lacking = ", ".join(str(partition) for partition in range(tasks) if partition not in learned)
        notes = [f"it has no model that has learned anything for partition {lacking}, so there it gives {stand_in}"]
        return [learned.get(partition, best) for partition in range(tasks)], notes if lacking else []
    notes = [
        f"it has the models of {contents.partitions} partitions, and here there "
        f"{'is one model. That' if tasks == 1 else f'are {tasks}. Each'} starts as {stand_in} and has the history of "
        "that partition's keys alone. A recording or outcomes would teach all the traffic"
    ]
    return [best] * tasks, notes if contents.partitions > 1 else []


def _add_model(profile: StreamProfile, path: Path, model: PartitionModel, learner: LearnerConfig) -> None:
    """A model does not know how often a column had a value, so each counts as if it always had."""
    encoder = restore_model(path, model, learner).encoder.features.state()
    numbers = {column.name for column in encoder.columns if column.category is None}
    strings = {column.name for column in encoder.columns if column.category is not None}
    strings.update(encoder.seen_categories, encoder.cardinalities)  # ids and free text have no column
    profile.rows += model.version
    profile.numbers.update(dict.fromkeys(sorted(numbers), model.version))
    profile.strings.update(dict.fromkeys(sorted(strings), model.version))
    profile.classes += Counter({name: model.label_counts.get(name, 1) for name in model.classes})
