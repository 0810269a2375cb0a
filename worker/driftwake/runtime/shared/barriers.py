"""The barriers of the shared task's merge, from the brokers' end offsets, and the watch on sources that it awaits."""

import structlog

from driftwake.kafka.errors import ConnectionStalled
from driftwake.kafka.protocols import Clients, TopicPartitionKey
from driftwake.ops.monitor import Monitor
from driftwake.pipeline.shared.merge import SourceMerge
from driftwake.pipeline.shared.state import SourceId
from driftwake.records import Side

log = structlog.get_logger()

_INTERVAL_SECONDS = 0.05
_IDLE_SECONDS = 5.0
_REQUEST_SECONDS = 0.5
_AWAITED_SECONDS = 30.0


class Barriers:
    """Asks the brokers for the partitions of both inputs and their ends, whenever the merge has read new batches."""

    def __init__(self, clients: Clients, inputs: tuple[str, str], monitor: Monitor, reconnects: int) -> None:
        """Each of the worker's `reconnects` makes it slower to join anew, which would cut others' restores short."""
        self._unassigned_seconds = _AWAITED_SECONDS * 2 ** min(reconnects, 4)
        self._clients, self._inputs, self._monitor = clients, inputs, monitor
        self._next_at = float("-inf")
        """The earliest time of the next barrier."""
        self._awaited: dict[tuple[SourceId, int], float] = {}
        """Since when the merge has waited for each source, by the number of that source's latest batch."""
        self._warned: set[tuple[SourceId, int]] = set()

    def add(self, merge: SourceMerge) -> None:
        """Give the merge a barrier, if it needs one, and now and then for `watch`. Every partition must answer."""
        clock = self._clients.clock
        if (started_at := clock.monotonic()) < self._next_at + (0 if merge.needs_barrier else _IDLE_SECONDS):
            return
        if (ends := self._ends()) is not None:
            merge.add_barrier(ends)
        # Brokers that are slow to answer must leave the worker time to predict.
        self._next_at = started_at + max(_INTERVAL_SECONDS, 4 * (clock.monotonic() - started_at))

    def watch(self, merge: SourceMerge | None) -> None:
        """Report the sources that have long had unread records and sent nothing. Call it between transactions.

        A static member that restarts gets its old partitions with no rebalance, so nobody may be assigned one that was
        added meanwhile. For a partition that has never been read, this raises, and the worker joins the group anew.
        """
        now = self._clients.clock.monotonic()
        self._awaited = {one: self._awaited.get(one, now) for one in ([] if merge is None else merge.waits_for())}
        overdue = {one for one, since in self._awaited.items() if now - since > _AWAITED_SECONDS}
        if merge is not None:
            self._monitor.awaited(len(overdue))
        for (source, received), since in self._awaited.items():
            if not received and now - since > self._unassigned_seconds:
                unread = f"partition {source.partition} of {self._inputs[source.side]}"
                raise ConnectionStalled(
                    f"no worker reads {unread}; unless its worker waits for the Schema Registry, it is unassigned"
                )
        for source, _ in overdue - self._warned:
            log.warning(
                "learning and timeouts wait for an input partition that has unread records; is its worker stuck?",
                topic=self._inputs[source.side],
                partition=source.partition,
            )
        self._warned = overdue

    def _ends(self) -> dict[SourceId, int] | None:
        cluster, sources = self._clients.cluster, dict[TopicPartitionKey, SourceId]()
        topics = cluster.topics(self._inputs, _REQUEST_SECONDS)
        for side, topic in zip(Side, self._inputs, strict=True):
            if (info := topics.get(topic)) is None or not info.partitions:
                return None
            sources |= {(topic, partition): SourceId(side, partition) for partition in range(info.partitions)}
        ends = cluster.offsets(list(sources), "stable", _REQUEST_SECONDS)
        return {source: ends[tp] for tp, source in sources.items()} if len(ends) == len(sources) else None
