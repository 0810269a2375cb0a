"""How far the shared topology has come, as one worker sees it: for the metrics, and for `until_caught_up`."""

from driftwake.kafka.config import TopicConfig
from driftwake.kafka.end_offsets import EndOffsets
from driftwake.kafka.protocols import Clients, TopicPartitionKey
from driftwake.ops.monitor import Monitor
from driftwake.runtime.lag_reporter import LagReporter
from driftwake.runtime.shared.assignment import Assignment


class ProgressReporter:
    """Call its methods only between transactions, so that what they see is committed."""

    def __init__(self, topics: TopicConfig, clients: Clients, monitor: Monitor, assignment: Assignment) -> None:
        self._inputs, self._cluster = topics.inputs, clients.cluster
        self._monitor, self._assignment = monitor, assignment
        self._reporter = LagReporter(clients, monitor)
        self._repartition_end: int | None = None

    def report(self, *, log: bool = False) -> None:
        """Update the metrics if it is time to, or at once with `log`. A source's lag is counted up to the join."""
        monitor, assignment = self._monitor, self._assignment
        monitor.joined_offsets = self._joined_offsets()
        if not self._reporter.is_due(log=log):
            return
        if assignment.task:
            self._reporter.report_status(assignment.task.task.status())
        if (replica := assignment.replica) is None:
            return
        monitor.replica(replica.position, replica.version)
        ends = self._cluster.offsets(list(assignment.sources), "stable", 1.0)
        for tp, active in assignment.sources.items():
            (side, partition), taken = active.source.id, replica.taken(active.source.id)
            monitor.unjoined(partition, side, max(active.source.state.sent.records - taken.records, 0))
            if tp in ends:
                monitor.lag(partition, side, ends[tp] - taken.offset)

    def has_reached(self, end_offsets: EndOffsets) -> bool:
        """Whether the join has taken the inputs up to those ends and, if it runs here, has drained its topic."""
        assignment = self._assignment
        if assignment.replica is None or not end_offsets.passed_by(self._joined_offsets()):
            return False
        if (task := assignment.task) is None:
            return True
        if self._repartition_end is None:
            tp = task.input.topic_partition
            self._repartition_end = self._cluster.offsets([tp], "end", 1.0).get(tp)
        return self._repartition_end is not None and (task.committed or 0) >= self._repartition_end

    def _joined_offsets(self) -> dict[TopicPartitionKey, int]:
        """Nothing while records are still timing out, and no offset that a source here has since moved away from."""
        replica, sources = self._assignment.replica, self._assignment.sources
        if replica is None or replica.overdue:
            return {}
        taken = {(self._inputs[id.side], id.partition): one for id, one in replica.progress.items()}
        return {tp: one.offset for tp, one in taken.items() if tp not in sources or one.batches >= sources[tp].moved_by}
