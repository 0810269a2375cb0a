"""`join_sample` at a source, so that the shared task is spared the records that would not wait in its join."""

from itertools import compress, count, repeat

from driftwake.batches import InputBatch
from driftwake.pipeline.join import is_sampled
from driftwake.records import other_id


def sampled_rows(inputs: InputBatch, of_features: float, of_labels: float) -> list[int] | None:
    """The positions of the records to forward, given the two shares. None if that is all of them."""
    if (of_features == 1 or not inputs.features) and (of_labels == 1 or not inputs.labels):
        return None
    features = map(is_sampled, inputs.features.ids, repeat(of_features))
    labels = map(_label_is_sampled, inputs.labels.ids, inputs.labels.keys, repeat(of_labels))
    return list(compress(count(), inputs.in_order(features, labels, repeat(True))))


def _label_is_sampled(id: str, key: bytes | None, share: float) -> bool:
    return is_sampled(id, share) or ((other := other_id(id, key)) is not None and is_sampled(other, share))
