"""Where a replay begins in its file, and what its tasks are told of the records before that."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

from driftwake.batches import InputBatch, RoutedBatch
from driftwake.errors import UsageError
from driftwake.files.recording import Recording, is_recording
from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.input_start import InputStart
from driftwake.pipeline.label_history import MOST_FEATURES, MOST_LABELS, LabelHistory, describe_short_history, has_time
from driftwake.pipeline.start_filter import StartFilter
from driftwake.pipeline.time_diagnostics import describe_timestamp
from driftwake.records import Feature, Label
from driftwake.replay.sources import Source


def from_start(source: Source, join: JoinConfig, start_from: str, time: int | None) -> Source:
    """The source with its `starts`. `time` is that of `start_from`, if it is one: a file has no other start.

    A recording of a deployment begins where that did, and has its tasks' starts. Any other file is judged as a worker
    judges topics, but for a recording of a release that did not do so.
    """
    recorded = Recording(source.path).contents.starts if is_recording(source.path) else []
    tasks = 1 if source.topology == "shared" else source.partitions
    if recorded:
        starts = recorded if len(recorded) == tasks else [_latest(recorded)] * tasks
    else:
        judged = recorded is not None and join.default_label is not None
        starts = [InputStart(labels=_start_of_labels(source, join) if judged else None)] * tasks
    source = replace(source, starts=starts)
    if time is not None and not any(one.start_from == start_from for one in recorded or ()):
        source = _from_time(source, time)
    if (labels := _latest(source.starts).labels) is not None and join.default_label is not None:
        return replace(source, notes=[*source.notes, describe_short_history(labels, source.path.name)])
    return source


def _latest(starts: list[InputStart]) -> InputStart:
    features = max((one.features for one in starts if one.features is not None), default=None)
    return InputStart(features, max((one.labels for one in starts if one.labels is not None), default=None))


def _start_of_labels(source: Source, join: JoinConfig) -> int | None:
    labels = chain.from_iterable(InputBatch.of_one_side(batch.inputs.labels) for batch in source.batches())
    oldest = islice((one for one in labels if isinstance(one, Label) and has_time(one)), MOST_LABELS)
    history = LabelHistory(oldest, join.label_timeout)
    features = chain.from_iterable(InputBatch.of_one_side(batch.inputs.features) for batch in source.batches())
    for count, feature in enumerate(one for one in features if isinstance(one, Feature) and has_time(one)):
        if count == MOST_FEATURES:
            history.cut_at(feature.timestamp)
            break
        history.add(feature)
    return history.late_start()


def _from_time(source: Source, time: int) -> Source:
    if not source.timed:
        return replace(source, notes=[*source.notes, f"{source.path.name} has no times, so start_from is not used."])
    rows, labels, skipped = 0, 0, StartFilter(time)
    for batch in _filtered(source, skipped):
        rows, labels = rows + len(batch.inputs.features), labels + len(batch.inputs.labels)
    if not rows:
        raise UsageError(
            f"{source.path} has no feature from {describe_timestamp(time)} on, which start_from asks for. "
            "To replay all of it, add --start-from earliest"
        )
    if not skipped.count:
        return source
    cut = skipped.cut_features
    starts = [
        InputStart(
            time if task in cut or (cut and source.topology == "shared") else one.features,
            one.labels if (one.labels or 0) > time else None,
        )
        for task, one in enumerate(source.starts)
    ]
    note = f"{skipped.count:,} records before {describe_timestamp(time)} are left out, as start_from says."
    return replace(
        source,
        batches=lambda: _filtered(source, StartFilter(time)),
        rows=rows,
        labels=labels,
        notes=[*source.notes, note],
        starts=starts,
        ordered_records=None,  # The positions at which the sources predicted are those of the whole recording.
    )


def _filtered(source: Source, start: StartFilter) -> Iterator[RoutedBatch]:
    for batch in source.batches():
        if records := [pair for pair in batch if start.admits(*pair)]:
            yield batch if len(records) == len(batch) else RoutedBatch.of(records)
