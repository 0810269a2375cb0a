"""Reports the consumer lag and the scores of the active tasks, to the metrics and the log."""

from collections.abc import Collection

import structlog

from driftwake.kafka.protocols import Clients
from driftwake.ops.monitor import Monitor
from driftwake.pipeline.status import TaskStatus
from driftwake.records import Side
from driftwake.runtime.active_task import ActiveTask

logger = structlog.get_logger()

_INTERVAL_SECONDS = 2.0
_LOG_INTERVAL_SECONDS = 60.0


class LagReporter:
    """Updates each task's metrics every two seconds, and logs its progress every minute."""

    def __init__(self, clients: Clients, monitor: Monitor) -> None:
        self._clients, self._monitor = clients, monitor
        self._reported_at = float("-inf")
        self._logged_at = clients.clock.monotonic()
        self._logging = False

    def is_due(self, *, log: bool = False) -> bool:
        """Whether to report now, which is always so with `log`. If so, the next report is two seconds away."""
        now = self._clients.clock.monotonic()
        if not log and now < self._reported_at + _INTERVAL_SECONDS:
            return False
        self._reported_at, self._logging = now, log or now >= self._logged_at + _LOG_INTERVAL_SECONDS
        if self._logging:
            self._logged_at = now
        return True

    def report_status(self, status: TaskStatus) -> None:
        """Report a task's counts and scores, after `is_due`."""
        self._monitor.report(status)
        if self._logging:
            logger.info(
                "progress",
                partition=status.partition,
                predicted=status.counts.predicted,
                learned=status.model_version,
                waiting=status.waiting_features,
                recent_accuracy=status.scores.recent_accuracy,
            )

    def report(self, active_tasks: Collection[ActiveTask], *, log: bool = False) -> list[tuple[ActiveTask, Side]]:
        """Report if it is time to, or at once with `log`. Returns the inputs whose end offset is unknown.

        Call it only between transactions, so that what is reported is committed.
        """
        if not self.is_due(log=log):
            return []
        ends = self._clients.cluster.offsets(
            [source.topic_partition for one in active_tasks for source in one.inputs], "stable", 1.0
        )
        for active in active_tasks:
            self.report_status(active.task.status())
            for side, source, offset in zip(Side, active.inputs, active.task.offsets, strict=True):
                if source.topic_partition in ends:
                    self._monitor.lag(active.partition, side, ends[source.topic_partition] - (offset or 0))
        return [
            (active, side)
            for active in active_tasks
            for side in Side
            if active.inputs[side].topic_partition not in ends
        ]
