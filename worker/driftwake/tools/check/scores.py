"""Checks that `score_field` holds a probability, and that it is the probability of `positive_class`."""

from collections.abc import Iterator
from math import sqrt
from statistics import fmean, variance

from driftwake.formats.score_reader import ScoreReader
from driftwake.pipeline.config import TaskConfig
from driftwake.runtime.sample import Sample
from driftwake.tools.check.findings import Finding, ok, warning

_MIN_EXAMPLES = 20
"""Of the positive class, and of the others."""
_STANDARD_ERRORS = 3


def check_scores(sample: Sample, reader: ScoreReader | None, task: TaskConfig) -> Iterator[Finding]:
    """Report on the sample's scores. `reader` has read those and no others, and is None without `score_field`."""
    if reader is None or not reader.records:
        return
    problems = [warning(notice.code, notice.message) for notice in reader.problems()]
    yield from problems or [ok("score", f"All {reader.records:,} sampled feature records have a score.")]
    yield from _check_direction(sample, task)


def _check_direction(sample: Sample, task: TaskConfig) -> Iterator[Finding]:
    """Warn if the positive class has the lower scores, by Welch's test of the means."""
    labels, positive_class = {label.id: label.label for _, label in sample.labels}, task.decision.positive_class
    positives: list[float] = []
    others: list[float] = []
    for _, feature in sample.features:
        label = labels.get(feature.id, task.join.default_label)
        if label is not None and feature.score is not None:
            (positives if label == positive_class else others).append(feature.score)
    if min(len(positives), len(others)) < _MIN_EXAMPLES:
        return
    error = sqrt(variance(positives) / len(positives) + variance(others) / len(others))
    if fmean(others) - fmean(positives) > _STANDARD_ERRORS * error:
        yield warning(
            "score_inverted",
            f"The mean score is {fmean(positives):.2g} for the class {positive_class!r} and {fmean(others):.2g} for "
            f"the others, so {task.score_field!r} seems to be the probability of another class. Check positive_class.",
        )
