"""What the internal topics carry: batches from the sources, and updates of the model. Their fields are a format."""

from itertools import repeat
from typing import NamedTuple, Self

from msgspec import Struct, structs

from driftwake.batches import FEATURE, FeatureBatch, InputBatch, LabelBatch, RoutedBatch, column_of, concatenated
from driftwake.errors import RESET
from driftwake.learning.batches import TrainingBatch
from driftwake.pipeline.alert_rate import Cutoff
from driftwake.pipeline.batches import PendingBatch
from driftwake.pipeline.detect import EpisodeSegments
from driftwake.pipeline.offsets import unpack_offsets, with_packed_offsets
from driftwake.pipeline.shared.state import Progress, SourceId
from driftwake.probabilities import Probabilities, class_list
from driftwake.records import Features, Rejection, Tombstone
from driftwake.state.changelog import pack, unpack


class SourceBatch(Struct, array_like=True):
    """Consecutive records of one source, as the repartition topic holds them. It may have none."""

    source: SourceId
    progress: Progress
    first_offset: int
    """With `progress.offset`, the range of the input partition that it covers."""
    position: int | None
    """The position of the replica that predicted its features. None if the shared task is to predict them."""
    times: list[int]
    """The time by which each record is merged."""
    records: bytes
    """They stay packed until the merge reaches them."""


class Answer(Struct, gc=False):
    """A prediction that a source has published: a row of a `PendingBatch`."""

    predicted: str | None
    probabilities: Probabilities
    context: bytes
    last_label: str | None
    majority: str | None


def answers_of(pending: PendingBatch) -> list[Answer]:
    return list(map(Answer, *structs.astuple(pending)))


class ForwardedBatch(NamedTuple):
    """Records as the shared task takes them. Features and labels have packed offsets, and rejections a partition."""

    inputs: InputBatch
    answers: list[Answer | None]
    """For each feature, its prediction, or None if it is yet to be predicted."""

    @classmethod
    def of(cls, partition: int, inputs: InputBatch, answers: list[Answer] | None = None) -> Self:
        """The batch of one partition's decoded records."""
        packed = with_packed_offsets(RoutedBatch([partition] * len(inputs), inputs))
        return cls(packed, [*answers] if answers else [None] * len(inputs.features))

    @classmethod
    def concat(cls, batches: list[Self]) -> Self:
        answers = concatenated(batch.answers for batch in batches)
        return cls(InputBatch.concat([batch.inputs for batch in batches]), answers)

    def split(self, count: int) -> tuple[Self, Self]:
        """The first `count` records, and the rest."""
        return self.slice(0, count), self.slice(count, len(self.inputs))

    def slice(self, start: int, stop: int) -> Self:
        inputs, first = self.inputs.slice(start, stop), self.inputs.kinds[:start].count(FEATURE)
        return type(self)(inputs, self.answers[first : first + len(inputs.features)])

    def offsets(self) -> list[int]:
        """Each record's offset in its own partition."""
        return unpack_offsets(self.inputs.offsets())[1]

    def without_contexts(self) -> Self:
        """The batch for a model other than the one that predicted it."""
        return type(self)(self.inputs, [answer and structs.replace(answer, context=b"") for answer in self.answers])

    def take(self, rows: list[int]) -> Self:
        """The records at these positions, in that order."""
        kinds, answers = self.inputs.kinds, self.inputs.in_order(self.answers, repeat(None), repeat(None))
        (inputs,) = self.inputs.take_each([rows])
        return type(self)(inputs, [answers[row] for row in rows if kinds[row] == FEATURE])


class _Answers(Struct, array_like=True):
    """Predictions of one position of the model, so they have the same classes and baselines."""

    classes: tuple[str, ...]
    last_label: str | None
    majority: str | None
    predicted: list[str | None]
    probabilities: list[bytes]
    contexts: list[bytes]


class _Records(Struct, array_like=True):
    kinds: list[int]
    features: FeatureBatch
    labels: LabelBatch
    unusable: list[Rejection | int]
    """A number is the offset of a tombstone."""
    answers: _Answers | None


def pack_records(inputs: InputBatch, pending: PendingBatch | None) -> bytes:
    """The `records` of a `SourceBatch`. `pending` has the predictions of its features, if they were made."""
    answers, features = None, inputs.features
    if pending:
        same = pending.probabilities[0].classes.names, pending.last_labels[0], pending.majorities[0]
        answers = _Answers(*same, pending.predicted, column_of(pending.probabilities, "packed"), pending.contexts)
        features = structs.replace(features, passthrough=[None] * len(features))
    unusable = [_encodable(one) if isinstance(one, Rejection) else one.offset for one in inputs.unusable]
    return pack(_Records(inputs.kinds, features, inputs.labels, unusable, answers))


def unpack_records(batch: SourceBatch) -> ForwardedBatch:
    stored, answers = unpack(batch.records, _Records, RESET), None
    unusable = [Tombstone(batch.source.side, one) if isinstance(one, int) else one for one in stored.unusable]
    if (given := stored.answers) is not None:
        probabilities = map(Probabilities, repeat(class_list(given.classes)), given.probabilities)
        baselines = repeat(given.last_label), repeat(given.majority)
        answers = list(map(Answer, given.predicted, probabilities, given.contexts, *baselines))
    inputs = InputBatch(stored.kinds, stored.features, stored.labels, unusable)
    return ForwardedBatch.of(batch.source.partition, inputs, answers)


def _encodable(rejection: Rejection) -> Rejection:
    """A detail may quote text that is not valid Unicode."""
    return structs.replace(rejection, detail=rejection.detail.encode(errors="backslashreplace").decode())


class BatchSpan(Struct, array_like=True):
    """The offsets that one `SourceBatch` covered, and its `position`."""

    source: SourceId
    start: int
    stop: int
    position: int | None


class TakenOrder(Struct, array_like=True):
    """The records that the shared task took in one step, from which `record` recovers its order."""

    sides: list[int] = []
    partitions: list[int] = []
    offsets: list[int] = []
    spans: list[BatchSpan] = []
    """The batches that were begun, each no later than its first record. After a restore, one may come again."""
    redriven: int = 0
    """The dead letters that it took again, which have no place in the order."""


class ModelUpdate(Struct, array_like=True):
    """One step of the shared task, as the examples topic holds it. A replica that applies it has the same model."""

    number: int
    """Counts from 1, with no gaps while the model stays."""
    position: int
    """The task's, after the step."""
    traffic: list[Features]
    """The features that were taken, if the model has a history to count them in."""
    examples: TrainingBatch
    positions: list[int]
    """For each example, how many of the step's features came before it."""
    segments: EpisodeSegments
    progress: list[tuple[SourceId, Progress]]
    """Of the sources of which a batch was finished."""
    join_sample: float
    overdue: bool
    """Whether more records may be due to time out."""
    order: TakenOrder
    learner: int
    """As in `SharedState`."""
    cutoff: Cutoff = Cutoff()
    """That of `alert_rate`, after the step."""
