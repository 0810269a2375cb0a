"""`join_sample` at a source, so that the shared task is spared the records that would not wait in its join."""

from itertools import compress, count, repeat
from typing import NamedTuple

from driftwake.batches import InputBatch
from driftwake.pipeline.id_hash import is_sampled
from driftwake.records import other_id


class Sampled(NamedTuple):
    """The records to forward, their positions in their batch, and those of the features among its features."""

    inputs: InputBatch
    rows: list[int]
    feature_rows: list[int]


def sample(inputs: InputBatch, of_features: float, of_labels: float) -> Sampled | None:
    """The records to forward, given the two shares. None if that is all of them."""
    if (of_features == 1 or not inputs.features) and (of_labels == 1 or not inputs.labels):
        return None
    features = list(map(is_sampled, inputs.features.ids, repeat(of_features)))
    labels = map(_label_is_sampled, inputs.labels.ids, inputs.labels.keys, repeat(of_labels))
    rows = list(compress(count(), inputs.in_order(features, labels, repeat(True))))
    return Sampled(next(inputs.take_each([rows])), rows, list(compress(count(), features)))


def _label_is_sampled(id: str, key: bytes | None, share: float) -> bool:
    return is_sampled(id, share) or ((other := other_id(id, key)) is not None and is_sampled(other, share))
