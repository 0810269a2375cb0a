"""A warm start from a recording: one model that has learned the records of all its partitions."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec import structs

from driftwake.batches import InputBatch
from driftwake.files.recording import Recording
from driftwake.files.renaming import Renaming
from driftwake.files.warm_source import WarmSource
from driftwake.formats.config import FormatConfig
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.learn import WarmState
from driftwake.pipeline.warm_start import accept, learn_stream
from driftwake.records import Feature, Label

_BATCH_RECORDS = 2000


def open_recording(
    path: Path, renaming: Renaming, formats: FormatConfig, task: TaskConfig, state_dir: Path | None
) -> WarmSource:
    """A recording in its own order. Records that a worker would make dead letters of are skipped."""

    def batches() -> Iterator[InputBatch]:
        for batch in _batches(Recording(path), formats):
            if renaming.columns:
                batch.features.features = list(map(renaming.of_features, batch.features.features))
            yield renaming.of_classes(batch)

    def learn() -> WarmState:
        result = learn_stream(str(path), batches(), task, state_dir)
        return accept(str(path), result, "Check that it holds labels, and that they come within label_timeout")

    return WarmSource.of_stream(batches, learn)


def _batches(recording: Recording, formats: FormatConfig) -> Iterator[InputBatch]:
    # The partitions share one join here, and in the partitioned topology an id pairs records only within its own.
    records = (
        structs.replace(record, id=f"{partition}/{record.id}")
        if isinstance(record, Feature | Label) and not recording.shared
        else record
        for partition, record in recording.inputs(formats)
    )
    while batch := InputBatch.of(islice(records, _BATCH_RECORDS)):
        yield batch
