"""The results of the checks."""

from typing import Literal

from msgspec import Struct, field


class Finding(Struct):
    """The result of one check."""

    level: Literal["ok", "warning", "failure"]
    """With a failure, a worker would stop, or would learn nothing."""
    subject: str
    """A stable code."""
    message: str


class FeatureSummary(Struct):
    """A feature of the sample, as the learner gets it."""

    name: str
    kind: str
    """The type of its values: number, boolean or category, which is any string. Several are joined by "or"."""
    missing: float
    """The share of records without it."""
    columns: int
    """Those that the model gives it."""
    values: str
    learned_as: str
    """As `kind`, but with what the chosen learner makes of strings: category, id or text."""


class Diagnosis(Struct):
    """All that `driftwake check` reports."""

    findings: list[Finding] = field(default_factory=list)
    features: list[FeatureSummary] = field(default_factory=list)

    @property
    def failures(self) -> int:
        return sum(finding.level == "failure" for finding in self.findings)


def ok(subject: str, message: str) -> Finding:
    return Finding("ok", subject, message)


def warning(subject: str, message: str) -> Finding:
    return Finding("warning", subject, message)


def failure(subject: str, cause: str | Exception) -> Finding:
    text = str(cause).rstrip(".")
    return Finding("failure", subject, f"{text}.")
