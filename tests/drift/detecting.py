"""Feeds streams to a drift detector, and reads its flags."""

from benchmarks.flags import sorted_batches
from driftwake.drift.config import FlagConfig
from driftwake.drift.detector import Detections, DriftDetector
from driftwake.drift.flags import FlagBatch
from driftwake.drift.instances import ObservedBatch


def examples(stream):
    """The stream as a batch. Row t has the id t and the key kt. Its feature comes at 10t, and its label 5 later."""
    rows = range(len(stream))
    return ObservedBatch(
        ids=list(map(str, rows)),
        keys=[b"k%d" % row for row in rows],
        features=stream.rows,
        labels=stream.labels,
        likeliest=[None] * len(rows),
        feature_timestamps=[10 * row for row in rows],
        timestamps=[10 * row + 5 for row in rows],
        orders=list(rows),
        oldest_waiting=[None] * len(rows),
        scores=[None] * len(rows),
    )


def sorted_examples(stream, size=200):
    """The stream as one batch, in which the labels of every `size` rows come sorted by a feature."""
    return ObservedBatch.concat(sorted_batches(stream, size))


def detect(batch, **settings):
    """The flags and events of a new detector with these settings."""
    return DriftDetector(FlagConfig(**settings)).update(batch)


def concatenated(parts):
    """The flags and events of several updates, as one. A finding's row counts from its own batch, so it is dropped."""
    parts = list(parts)
    findings = [one._replace(row=0) for part in parts for one in part.findings]
    return Detections(FlagBatch.concat(part.flags for part in parts), findings)


def flags_of(results, name):
    """The flags of one level."""
    return [flag for _, flag in results.flags if flag.level == name]


def flagged_rows(results, name="confirmed"):
    """The rows of the instances that have a flag of one level."""
    return {int(flag.id) for flag in flags_of(results, name)}
