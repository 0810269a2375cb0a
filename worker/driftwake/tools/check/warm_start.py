"""Checks that the warm start is there if it is needed, and that it fits the stream."""

from collections.abc import Iterator

from driftwake.errors import DriftwakeError
from driftwake.files.stream_profile import StreamProfile
from driftwake.files.warm_start import WarmStart
from driftwake.runtime.sample import Sample
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.warm_start import WarmStartNeed, not_compared, profile_of
from driftwake.tools.admin import Deployment
from driftwake.tools.check.findings import Finding, failure, ok, warning

_SUBJECT = "warm_start"


def check_warm_start(
    deployment: Deployment, settings: WorkerSettings, warm_start: WarmStart, sample: Sample
) -> Iterator[Finding]:
    """Compare the file with the sample as a worker would, and learn nothing.

    A file that no task needs is compared too, if it is there, since a reset would bring it into use.
    """
    if (path := warm_start.file.warm_start) is None:
        return
    try:
        need = WarmStartNeed(deployment, settings, sample.partitions)
    except DriftwakeError as error:
        yield warning(_SUBJECT, f"Whether {path} is needed could not be read from the stored state: {error}")
        return
    if not need.without_model:
        absent = "" if path.exists() else ", which does not exist. It is needed again after a reset"
        yield ok(_SUBJECT, f"Every partition has a stored model, so a worker does not read {path}{absent}.")
        if absent:
            return
    stream = profile_of(sample)
    try:
        with need.open(warm_start, path) as opened:
            warm, mismatches = opened.compare(stream)
    except DriftwakeError as error:
        yield failure(_SUBJECT, error) if need.without_model else warning(_SUBJECT, f"{str(error).rstrip('.')}.")
        return
    for note in opened.source.notes:
        yield warning(f"{_SUBJECT}_file", f"About {path}: {note}.")
    for one in mismatches:
        yield (failure if one.fatal and need.strict else warning)(f"{_SUBJECT}_{one.subject}", one.message)
    if not warm.classes and not (warm.unlabelled and settings.task.join.default_label):
        yield (failure if need.without_model else warning)(_SUBJECT, f"{path} has no labelled row to start from.")
    elif unsampled := not_compared(stream):
        yield warning(_SUBJECT, f"{unsampled} Check again when there are records.")
    elif not mismatches:
        yield ok(_SUBJECT, f"The classes and columns of {path} match the stream's: {_describe(warm)}.")


def _describe(warm: StreamProfile) -> str:
    columns, labels = len(warm.columns), warm.classes.total()
    return f"{columns:,} column{'s' * (columns != 1)}, {labels:,} label{'s' * (labels != 1)}"
