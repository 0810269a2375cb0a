"""What a run confirmed and when its episodes started, and the alarms of River's detectors on the same run."""

from benchmarks.data import Run
from driftwake.records import DriftEvent


def confirmed(run: Run) -> dict[int, int]:
    """The row of each confirmed instance, and that of its trigger."""
    return {int(flag.id): int(flag.trigger_id) for flag in run.flags if flag.level == "confirmed"}


def started(run: Run, cause: str | None = None) -> list[DriftEvent]:
    """The starts of the episodes of one cause, or of all."""
    return [event for event in run.events if event.kind == "started" and cause in (None, event.cause)]


def alarms(run: Run) -> dict[str, list[int]]:
    """The rows at which each detector fires. River's have their default settings, and read the learner's mistakes."""
    from river.drift import ADWIN
    from river.drift.binary import DDM

    found = {"episode": [int(event.trigger_id) for event in started(run)]}
    for name, detector in ("ADWIN", ADWIN()), ("DDM", DDM()):
        found[name] = []
        for row, (label, truth) in enumerate(zip(run.labels, run.truths, strict=True)):
            detector.update(label != truth)
            if detector.drift_detected:
                found[name].append(row)
    return found
