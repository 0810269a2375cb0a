"""The dead letters of labels that were decoded, and that the join cannot use."""

from driftwake.pipeline.offsets import unpack_offset
from driftwake.pipeline.pending import PendingLabel
from driftwake.records import Rejection, Side


def label_rejection(label: PendingLabel, reason: str, detail: str) -> Rejection:
    partition, offset = unpack_offset(label.offset)
    return Rejection(Side.LABELS, reason, detail, label.key, label.value, offset, None, partition, label.timestamp)


def orphan_detail(id: str) -> str:
    """How the `detail` of an orphaned label begins. `redrive` tells by it whether the label had this id."""
    return f"no feature with id {id!r} was waiting when this label came"
