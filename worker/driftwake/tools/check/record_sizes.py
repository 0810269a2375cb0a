"""The stored size that the sampled features will have while they wait, with their predictions."""

from statistics import fmean
from typing import NamedTuple

import numpy as np

from driftwake.learning.blend.learner import new_base_learners
from driftwake.learning.blend.stacker import context_size
from driftwake.learning.config import LearnerConfig
from driftwake.learning.envelope import seal
from driftwake.learning.history.layout import FEATURES, ID_VALUES, Layout
from driftwake.learning.prediction_context import pack_contexts
from driftwake.pipeline.batches import CERTAIN
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.pending import ClosedId, PendingFeature
from driftwake.pipeline.pending_serde import PendingFeatureSerde
from driftwake.probabilities import Probabilities
from driftwake.records import MAX_CLASSES, Feature
from driftwake.runtime.sample import Sample
from driftwake.state.changelog import Digest, pack
from driftwake.state.journal import LogStore

_MEASURED = 1000
"""About so many of the sampled features are serialized."""
_ORDER = 1 << 24
"""An order and an offset of the size that they have in a large join."""


class RecordSizes(NamedTuple):
    """Means, in bytes."""

    feature: float
    closed_id: float
    id: float


def measure_records(sample: Sample, task: TaskConfig) -> RecordSizes:
    """Serialize sampled features as the join does. No model is run: a made-up prediction takes as many bytes."""
    features = [feature for _, feature in sample.features[:: 1 + len(sample.features) // _MEASURED]]
    labels = [label.label for _, label in sample.labels] or ["0"]
    classes = list(dict.fromkeys([*task.named_classes, *labels]))[:MAX_CLASSES]
    if len(classes) == 1:
        classes.append(f"not {classes[0]}")
    usual = task.join.default_label or max(classes, key=labels.count)
    probabilities = Probabilities.of(dict.fromkeys(classes, 0.0))
    context = _context(features, classes, task.learner)
    serde = PendingFeatureSerde(LogStore("names", [], Digest()), [])

    def stored(one: Feature) -> bytes:
        # Stream time is usually a little ahead of the record's own timestamp, which is then stored too.
        pending = PendingFeature(
            one.id, _ORDER, one.timestamp + 1, _ORDER, one.timestamp, one.key, one.features, one.score,
            usual, usual, context, usual, probabilities, expected=CERTAIN,
        )  # fmt: skip
        return serde.serialize(pending)

    return RecordSizes(
        fmean(len(stored(one)) for one in features),
        fmean(len(pack(ClosedId(one.id, _ORDER, one.timestamp, True))) for one in features),
        fmean(len(one.id) for one in features),
    )


def _context(features: list[Feature], classes: list[str], config: LearnerConfig) -> bytes:
    """A prediction context as long as the learner's. The blend's holds its votes and the record's history features."""
    likeliest = np.zeros(1, np.intp)
    if config.learner != "blend":
        return pack_contexts(likeliest, np.zeros((1, 0), np.float32))[0]
    votes = sum(len(one.smoothing) for one in new_base_learners(config.seed).values())
    contexts = pack_contexts(likeliest, np.zeros((1, context_size(votes, len(classes))), np.float32))
    return seal(contexts, [0], np.zeros((1, _history_width(features, classes)), np.int16))[0]


def _history_width(features: list[Feature], classes: list[str]) -> int:
    """The columns that the history gives to such records."""
    layout, distinct = Layout(), np.zeros(FEATURES, np.int64)
    layout.set_classes(classes, 0)
    seen: dict[str | None, set[object]] = {}
    for count, one in enumerate(features):
        for index, slot in enumerate(layout.features):
            values = seen.setdefault(slot.name, set())
            if len(values) <= ID_VALUES and isinstance(value := one.features.get(slot.name or ""), str):
                values.add(value)
                distinct[index] = len(values)
        layout.review(one.features, count, distinct)
    return layout.width if layout.features else 0
