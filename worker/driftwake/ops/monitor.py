"""The one object that the worker's loop reports to."""

import time
from collections import Counter as Tally
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, TypeAlias, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from driftwake.drift.flags import LABEL_CHANGED, STOPPED_ARRIVING
from driftwake.ops.health import Health
from driftwake.ops.metrics import Metrics
from driftwake.pipeline.alert_quality import Confusion, confusion_of
from driftwake.pipeline.expected_accuracy import CAVEATS
from driftwake.pipeline.output import Output
from driftwake.pipeline.probability_scores import TARGETS
from driftwake.pipeline.status import Counts, TaskStatus
from driftwake.records import ALL_CAUSES, NO_TIME, Side
from driftwake.state.memory_limit import join_memory_bound

RebuildReason: TypeAlias = Literal["missing", "damaged", "too_old", "ahead", "foreign"]

STORED_SETTINGS_SECONDS = 900.0
"""How long a difference from the stored settings is shown. The next commit replaces those."""

_EXAMPLE_OUTCOMES = ("learned", "defaulted", "expired", "evicted", "replaced", "unsampled", "not_admitted")
_UNUSED_LABELS = ("superseded", "unsampled", "not_admitted", "after_default", "before_start", "withdrawn")
_FLAG_CAUSES = {LABEL_CHANGED: "label_changed", STOPPED_ARRIVING: "stopped_arriving"}


class Monitor:
    """Keeps the metrics and the health. Counters move only for work that was committed."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.health = health = Health(clock)
        self.settled = True
        """False during a commit, and while a task has more to do than its last commit holds."""
        self.joined_offsets: dict[tuple[str, int], int] = {}
        """In the shared topology: how far the join has taken each input partition, with nothing left to time out."""
        self.positive_class: str | None = None
        """The class whose predictions are counted as alerts."""
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._metrics = metrics = Metrics(self.registry)
        metrics.ready.set_function(lambda: health.ready)
        metrics.loop_age.set_function(lambda: health.seconds_since_heartbeat)
        metrics.join_memory_limit.set(join_memory_bound())
        metrics.partitions.labels("running").set_function(lambda: len(health.running))
        metrics.partitions.labels("restoring").set_function(lambda: len(health.restoring))
        self._clock, self._differing_settings, self._differing_until = clock, 0, 0.0
        metrics.settings_differ.labels("stored").set_function(
            lambda: self._differing_settings if clock() < self._differing_until else 0
        )
        self.workers_settings_differ(0)

        # Series exist from the start, or Prometheus would miss their first increase.
        self._sent = {
            kind: metrics.records_out.labels(kind) for kind in ("prediction", "flag", "event", "outcome", "dead_letter")
        }
        self._episodes = {kind: metrics.episodes.labels(kind) for kind in ("started", "ended")}
        self._started = {cause: metrics.started.labels(cause) for cause in ALL_CAUSES}
        self._confirmed = {code: metrics.confirmed.labels(cause) for code, cause in _FLAG_CAUSES.items()}
        self._results = [metrics.alert_results.labels(result) for result in Confusion._fields]
        self._rebuilds = {reason: metrics.rebuilds.labels(reason) for reason in get_args(RebuildReason)}
        self._on_disk: set[int] = set()
        self._shows_free_bytes = False
        self._counters = {
            "features": metrics.records_in.labels("features"),
            "labels": metrics.records_in.labels("labels"),
            "tombstones": metrics.tombstones,
            "labels_orphaned": metrics.orphans,
            **{f"flags_{level}": metrics.flags.labels(level) for level in ("below_alpha", "confirmed")},
            **{outcome: metrics.examples.labels(outcome) for outcome in _EXAMPLE_OUTCOMES},
            **{f"labels_{reason}": metrics.unused_labels.labels(reason) for reason in _UNUSED_LABELS},
        }
        self._last_totals: dict[int, dict[str, int]] = {}
        self._series: dict[int, set[tuple[Gauge, tuple[str, ...]]]] = {}
        self._staged: Tally[Counter] = Tally()
        self._oldest: int | None = None

    def heartbeat(self) -> None:
        """Note that the loop is running, even if only to wait for a broker."""
        self.health.heartbeat()

    def assigned(self, partitions: Iterable[int]) -> None:
        """Note the group's assignment, which may be empty."""
        self._metrics.rebalances.inc()
        self.health.assign(partitions)

    def restoring(self, partition: int, done: int, total: int) -> None:
        self.health.restore(partition)
        self._set(self._metrics.restore, min(1.0, done / total) if total > 0 else 0.0, partition)

    def running(self, status: TaskStatus) -> None:
        """Note that a task has started. What it counted before its restore is not counted again."""
        self._last_totals[status.partition] = self._read_counts(status.counts)
        self.report(status)
        self.restored(status.partition)

    def restored(self, partition: int) -> None:
        """Note that a partition is being read, whether or not it has a task of its own."""
        self._set(self._metrics.restore, 1.0, partition)
        self.health.run(partition)

    def released(self, partition: int) -> None:
        """Remove a revoked partition's gauges, which would contradict the next owner's."""
        self.health.release(partition)
        self._last_totals.pop(partition, None)
        for gauge, labels in self._series.pop(partition, ()):
            gauge.remove(*labels)

    def stopping(self) -> None:
        self.health.stop()

    def processed(self, output: Output) -> None:
        """Stage a task's output until its transaction ends."""
        staged, sent = self._staged, self._sent
        staged[sent["prediction"]] += len(output.predictions)
        staged[sent["flag"]] += len(output.flags)
        staged[sent["event"]] += len(output.events)
        staged[sent["outcome"]] += len(output.outcomes)
        staged[sent["dead_letter"]] += len(output.rejections)
        staged.update(self._episodes[event.kind] for event in output.events)
        staged.update(self._started[event.cause] for event in output.events if event.kind == "started" and event.cause)
        for code, counter in self._confirmed.items():
            staged[counter] += int((output.flags.causes == code).sum())
        for reason, count in Tally(rejection.reason for rejection in output.rejections).items():
            staged[self._metrics.dead_letters.labels(reason)] += count
        if (positive := self.positive_class) is not None:
            staged[self._metrics.alerts] += output.predictions.labels.count(positive)
            staged.update(dict(zip(self._results, confusion_of(output.scored, positive), strict=True)))
        # Predictions are in the order of their features, so the first has waited longest.
        if output.predictions and (first := output.predictions.timestamps[0]) != NO_TIME:
            self._oldest = first if self._oldest is None else min(first, self._oldest)

    def committed(self, seconds: float) -> None:
        """Count the staged output, after a commit that took `seconds`."""
        self._metrics.commit_time.observe(seconds)
        if self._oldest is not None:
            self._metrics.latency.observe(max(0.0, time.time() - self._oldest / 1000))
        for counter, count in self._staged.items():
            counter.inc(count)
        self._staged, self._oldest = Tally(), None

    def aborted(self) -> None:
        self._metrics.aborts.inc()
        self.dropped()

    def dropped(self) -> None:
        """Discard the staged output, which will not be committed."""
        self._staged, self._oldest = Tally(), None

    def report(self, status: TaskStatus) -> None:
        """Update the metrics from a running task's committed counts and scores."""
        metrics, partition, scores = self._metrics, status.partition, status.scores
        totals = self._read_counts(status.counts)
        last_totals = self._last_totals.setdefault(partition, totals)
        for name, total in totals.items():
            if total > last_totals[name]:
                self._counters[name].inc(total - last_totals[name])
                last_totals[name] = total
        self._set(metrics.waiting, status.waiting_features, partition, "features")
        self._set(metrics.waiting, status.waiting_labels, partition, "labels")
        self._set(metrics.stream_time, None if status.stream_time is None else status.stream_time / 1000, partition)
        self._set(metrics.stalled, status.stream_time_stalled_for, partition)
        self._set(metrics.model_version, status.model_version, partition)
        self._set(metrics.model_size, status.model_bytes, partition)
        self._set(metrics.threshold, status.threshold, partition)
        self._set(metrics.accuracy, scores.recent_accuracy, partition)
        self._set(metrics.baseline, scores.recent_majority_accuracy, partition, "majority")
        self._set(metrics.baseline, scores.recent_last_label_accuracy, partition, "last_label")
        for cause in ALL_CAUSES:
            self._set(metrics.open_episodes, sum(one.cause == cause for one in status.open_episodes), partition, cause)
        self._report_probability_scores(status)
        self._report_expected_accuracy(status)
        self._report_comparison(status)

    def lag(self, partition: int, side: Side, records: int) -> None:
        self._set(self._metrics.lag, max(0, records), partition, side.name.lower())

    def unjoined(self, partition: int, side: Side, records: int) -> None:
        self._set(self._metrics.unjoined, records, partition, side.name.lower())

    def replica(self, position: int, version: int) -> None:
        """Note where this worker's copy of the shared model stands."""
        self._set(self._metrics.replica_position, position, 0)
        self._set(self._metrics.replica_version, version, 0)

    def replica_restored(self) -> None:
        self._metrics.replica_restores.inc()

    def awaited(self, sources: int) -> None:
        self._set(self._metrics.awaited, sources, 0)

    def join_memory(self, size: int) -> None:
        self._metrics.join_memory.set(size)

    def disk(self, sizes: Mapping[int, int], free: int | None) -> None:
        """Note the bytes of each store in `state_dir`, whether or not its partition is assigned, and those free."""
        metrics = self._metrics
        for partition in self._on_disk - sizes.keys():
            metrics.disk.remove(str(partition))
        for partition, size in sizes.items():
            metrics.disk.labels(str(partition)).set(size)
        self._on_disk = set(sizes)
        if free is not None:
            metrics.disk_free.set(free)
            if not self._shows_free_bytes:
                self.registry.register(metrics.disk_free)
                self._shows_free_bytes = True

    def rebuilt(self, reason: RebuildReason) -> None:
        self._rebuilds[reason].inc()

    def input_gap(self) -> None:
        self._metrics.input_gaps.inc()

    def stored_settings_differ(self, count: int) -> None:
        """Note that state was restored which was written under other values of so many settings."""
        self._differing_settings, self._differing_until = count, self._clock() + STORED_SETTINGS_SECONDS

    def workers_settings_differ(self, count: int) -> None:
        """Note how many settings have other values in the workers of the other partitions."""
        self._metrics.settings_differ.labels("workers").set(count)

    def registry_failed(self) -> None:
        self._metrics.registry_failures.inc()

    def _report_probability_scores(self, status: TaskStatus) -> None:
        metrics, partition = self._metrics, status.partition
        for span, scores in status.probability_scores.spans.items():
            self._set(metrics.roc_auc, scores.roc_auc, partition, span)
            self._set(metrics.average_precision, scores.average_precision, partition, span)
            self._set(metrics.log_loss, scores.log_loss, partition, span)
            self._set(metrics.positive_rate, scores.positive_rate, partition, span)
            self._set(metrics.scored, scores.labelled, partition, span)
            for target in TARGETS:
                self._set(metrics.target, target == scores.target, partition, span, target)

    def _report_expected_accuracy(self, status: TaskStatus) -> None:
        metrics, expected = self._metrics, status.expected_accuracy
        self._set(metrics.expected, expected.latest, status.partition)
        self._set(metrics.expected_error, expected.error, status.partition)
        for caveat in CAVEATS:
            self._set(metrics.caveats, caveat in expected.caveats, status.partition, caveat)

    def _report_comparison(self, status: TaskStatus) -> None:
        if status.comparison is None:
            return
        metrics = self._metrics
        for model, scores in status.comparison.recent.models.items():
            self._set(metrics.compared_accuracy, scores.accuracy, status.partition, model)
            self._set(metrics.compared_precision, scores.precision, status.partition, model)
            self._set(metrics.compared_recall, scores.recall, status.partition, model)
            self._set(metrics.compared_log_loss, scores.log_loss, status.partition, model)
            self._set(metrics.compared_roc_auc, scores.roc_auc, status.partition, model)
            self._set(metrics.compared_average_precision, scores.average_precision, status.partition, model)

    def _read_counts(self, counts: Counts) -> dict[str, int]:
        return {name: getattr(counts, name) for name in self._counters}

    def _set(self, gauge: Gauge, value: float | None, partition: int, *others: str) -> None:
        """A value that is undefined has no series, so that an earlier one does not go on being shown."""
        labels, series = (str(partition), *others), self._series.setdefault(partition, set())
        if value is not None:
            gauge.labels(*labels).set(value)
            series.add((gauge, labels))
        elif (gauge, labels) in series:
            gauge.remove(*labels)
            series.remove((gauge, labels))
