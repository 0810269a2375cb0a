"""False flags on stable streams, and what is found after a drift, beside River's ADWIN and DDM.

python -m benchmarks.flags
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from benchmarks.data import Run, Stream, print_table, run_learner
from benchmarks.streams import STABLE, Drift, clusters, gaussian, rare_class_moves
from driftwake.learning.config import LearnerConfig
from driftwake.learning.flags.config import FlagConfig
from driftwake.learning.model import Model
from driftwake.learning.steps import Learn

ROWS = 20_000
SEEDS = range(5)


def watch(stream: Stream) -> Run:
    return run_learner(stream, "diwe", flags=FlagConfig())


def watch_sorted_batches(stream: Stream, size: int = 200) -> Run:
    """Each batch of labels comes sorted by a feature, while the rest of the batch waits."""
    model, run = Model(LearnerConfig(learner="diwe"), FlagConfig()), Run([])
    for start in range(0, len(stream), size):
        rows = sorted(range(start, start + size), key=lambda row: stream.rows[row]["x0"])
        results = model.apply(
            [
                Learn(stream.rows[row], stream.labels[row], None, str(row), None, row, row, row, oldest)
                for done, row in enumerate(rows, 1)
                for oldest in [min(rows[done:], default=None)]
            ]
        )
        run.flags += [flag for _, flag in results.flags]
        run.events += results.events
    return run


def confirmed(run: Run) -> dict[int, int]:
    """The row of each confirmed instance, and that of its trigger."""
    return {int(flag.id): int(flag.trigger_id) for flag in run.flags if flag.level == "confirmed"}


def episodes(run: Run) -> list[int]:
    return [int(event.trigger_id) for event in run.events if event.kind == "started"]


def alarms(run: Run) -> dict[str, list[int]]:
    """The rows at which each detector fires. River's read the learner's mistakes."""
    from river.drift import ADWIN
    from river.drift.binary import DDM

    found = {"episode": episodes(run)}
    for name, detector in ("ADWIN", ADWIN()), ("DDM", DDM()):
        found[name] = []
        for row, (label, truth) in enumerate(zip(run.labels, run.truths, strict=True)):
            detector.update(label != truth)
            if detector.drift_detected:
                found[name].append(row)
    return found


@dataclass
class Found:
    affected: float
    others: float
    wait: float
    named: set[str]


def measure(drift: Drift, run: Run, last: int = 500, among_affected: bool = False) -> Found:
    flagged = confirmed(run)
    recent = range(drift.at - last, drift.at)
    affected = np.flatnonzero(drift.affected[: drift.at])[-last:] if among_affected else recent
    affected = [row for row in affected if drift.affected[row]]
    waits = [flagged[row] - drift.at for row in affected if row in flagged]
    events = [event for event in run.events if event.kind == "started" and int(event.trigger_id) >= drift.at]
    return Found(
        len(waits) / len(affected),
        float(np.mean([row in flagged for row in recent if not drift.affected[row]])),
        float(np.median(waits)) if waits else np.nan,
        {feature.name for event in events[:1] for feature in event.features},
    )


def stable_rows() -> Iterator[list[object]]:
    cases = {name: (make, watch) for name, make in STABLE.items()}
    cases["labels in sorted batches of 200"] = (lambda random, rows: gaussian(random, rows, 2), watch_sorted_batches)
    for name, (make, run_it) in cases.items():
        runs = [run_it(make(np.random.default_rng(seed), ROWS)) for seed in SEEDS]
        shares = [len(confirmed(run)) / ROWS for run in runs]
        below = np.mean([len(run.flags) / ROWS for run in runs]) - np.mean(shares)
        fired = [alarms(run) for run in runs]
        peers = [sum(len(one[peer]) for one in fired) if runs[0].labels else "" for peer in ("ADWIN", "DDM")]
        counts = [len(episodes(run)) for run in runs]
        yield [name, f"{below:.0%}", f"{np.mean(shares):.2%}", f"{max(shares):.2%}", sum(counts), *peers]


def drift_rows() -> Iterator[list[object]]:
    cases = {
        "a cluster moves": (lambda random: clusters(random, "move"), {}),
        "two clusters swap labels": (lambda random: clusters(random, "swap"), {}),
        "a cluster moves over 1,000 rows": (lambda random: clusters(random, "move", ramp=1000), {}),
        "labels swap over 1,000 rows": (lambda random: clusters(random, "swap", ramp=1000), {}),
        "a class of 1% moves": (rare_class_moves, {"last": 200, "among_affected": True}),
    }
    for name, (make, how) in cases.items():
        drifts = [make(np.random.default_rng(seed)) for seed in SEEDS]
        runs = [watch(drift.stream) for drift in drifts]
        found = [measure(drift, run, **how) for drift, run in zip(drifts, runs, strict=True)]
        fired, at, times = [alarms(run) for run in runs], drifts[0].at, []
        for detector in "episode", "ADWIN", "DDM":
            firsts = [later[0] - at for one in fired if (later := [row for row in one[detector] if row >= at])]
            times.append(f"{np.median(firsts):.0f} ({len(firsts)} of {len(SEEDS)})" if firsts else "never")
        yield [
            name,
            f"{np.mean([one.affected for one in found]):.1%}",
            f"{np.median([one.wait for one in found]):.0f}",
            f"{np.mean([one.others for one in found]):.1%}",
            ", ".join(sorted(set().union(*(one.named for one in found)))),
            *times,
        ]


def main() -> None:
    print(f"Stable streams: {len(SEEDS)} of {ROWS:,} rows each. Episodes and alarms are totals.\n")
    print_table(["stream", "below_alpha", "confirmed", "worst run", "episodes", "ADWIN", "DDM"], stable_rows())
    print("Drifts. Waits are medians, in rows from the start of the change.\n")
    header = ["drift", "affected confirmed", "wait", "others confirmed", "features named", "episode", "ADWIN", "DDM"]
    print_table(header, drift_rows())


if __name__ == "__main__":
    main()
