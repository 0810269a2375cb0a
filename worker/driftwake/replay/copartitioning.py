"""Whether a recording of the shared topology can be replayed as partitioned."""

from array import array
from pathlib import Path

import numpy as np

from driftwake.errors import UsageError
from driftwake.files.recording import Recording
from driftwake.formats.config import FormatConfig
from driftwake.records import Feature, Label

_ADVICE = "so the partitioned topology could not pair them. Replay it with --topology shared"


def require_copartitioned(path: Path, recording: Recording, formats: FormatConfig) -> None:
    """Raise unless the inputs have one number of partitions, and each label is in the partition of its feature."""
    features, labels = recording.contents.partition_counts
    if features != labels:
        raise UsageError(f"{path} has its features in {features} partitions and its labels in {labels}, {_ADVICE}")
    ids, places = (array("q"), array("q")), (array("q"), array("q"))
    for raw, record in recording.decoded(formats):
        if isinstance(record, Feature | Label):
            ids[raw.side].append(hash(record.id))
            places[raw.side].append(hash((record.id, raw.partition)))
    if apart := int((np.isin(ids[1], ids[0]) & ~np.isin(places[1], places[0])).sum()):
        labelled = f"{apart:,} label{'s' * (apart > 1)}"
        raise UsageError(f"{path} has {labelled} in another partition than the feature, {_ADVICE}")
