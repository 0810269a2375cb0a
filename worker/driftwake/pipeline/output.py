"""What a task gives to its driver."""

from msgspec import Struct, field

from driftwake.records import DriftEvent, DriftFlag, Outcome, Prediction, Rejection


class Scored(Struct, gc=False):
    """A stored prediction beside its label, and beside what the two baselines said at the same moment."""

    label: str
    predicted: str | None
    probabilities: dict[str, float]
    last_label: str | None
    majority: str | None
    timestamp: int
    """The feature's time."""
    delay: int | None
    """None for a default label."""


class Notice(Struct):
    """Something that the operator should read in the log. `message` may quote users' text."""

    code: str
    message: str


class Output(Struct):
    """The result of one `Task.process`. Keyed records come with the Kafka key of their feature."""

    work: int = 0
    """Records taken plus examples timed out; 0 means that the task can do nothing until it is offered more."""
    predictions: list[tuple[bytes | None, Prediction]] = field(default_factory=list)
    flags: list[tuple[bytes | None, DriftFlag]] = field(default_factory=list)
    events: list[DriftEvent] = field(default_factory=list)
    outcomes: list[tuple[bytes | None, Outcome]] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    scored: list[Scored] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
