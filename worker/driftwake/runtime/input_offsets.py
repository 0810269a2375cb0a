"""Where a worker goes on in an input partition, when records may have been deleted or the topic replaced."""

import structlog

from driftwake.errors import RESET, StateError
from driftwake.kafka.protocols import TopicPartitionKey
from driftwake.ops.monitor import Monitor
from driftwake.records import Side
from driftwake.runtime.fingerprints import Fingerprint, store_fingerprints
from driftwake.runtime.input_identity import Identity, StoredInput
from driftwake.runtime.settings import WorkerSettings

log = structlog.get_logger()

SHARED_SOURCE = "shared"
"""The metadata of the input offsets that the shared topology commits."""
_RESUME = "start once with --on-new-topic resume"
_REWIND = "--on-new-topic rewind reads it from its first record, and predicts all that it holds"
_DOUBTS: dict[Identity, str] = {
    "shifted": "has other records at the stored offsets. If it is a mirror that does not keep offsets, as MirrorMaker "
    f"does not, this state cannot go on there. If the mirror keeps offsets and rewrites records, {_RESUME}",
    "restamped": f"has the same records at the stored offsets, with other timestamps. To keep the offsets, {_RESUME}",
    "short": "ends at offset {end}, though it was read up to {offset}. If it is a mirror, let it catch up; should it "
    f"get no more, {_RESUME} to go on from its end",
    "unknown": "has a new topic id, and nothing shows whether it holds the same records. After an upgrade of the "
    f"brokers or a move to a mirror with the same offsets, {_RESUME} to keep the stored offsets",
}


class InputOffsets:
    """Its methods raise `StateError` if something else moved the group's offsets, or if input is missing or replaced
    and the settings do not say how to go on.
    """

    def __init__(self, settings: WorkerSettings, monitor: Monitor) -> None:
        self._settings, self._monitor = settings, monitor
        self._first_offsets: dict[TopicPartitionKey, int] = {}
        """Where each new reader began. Until its first commit, only this shows that records were deleted under it."""

    def begin(self, partition: int, topic: str, offset: int | None, held: tuple[int, int]) -> int:
        """Where a partition with no stored offset begins: at the `offset` that `start_from` gave, if it gave one.

        `held` has the partition's first offset and its end.
        """
        first, end = held
        if offset is None or offset > end:  # Past the end, it is of a topic that was recreated before it was read.
            self._begin_at_first(partition, topic, first)
            return first
        if offset < first:
            self._skip(partition, _deleted(topic, offset, first), "its first record")
        return max(offset, first)

    def resume(
        self,
        partition: int,
        side: Side,
        source: StoredInput,
        identity: Identity,
        found: list[Fingerprint],
        metadata: dict[str, str],
    ) -> int | None:
        """The offset to seek to, or None to go on where the state is. It updates the fingerprints in `metadata`."""
        topic = self._settings.topics.inputs[side]
        if identity == "same":
            if source.ids.new:
                log.info("an input has a new id, and keeps its offsets", partition=partition, topic=topic)
            offset = self._offset_in_same_topic(partition, topic, source)
        else:
            offset = self._offset_in_new_topic(partition, topic, source, identity)
        if identity != "same" or offset != source.offset:
            store_fingerprints(metadata, side, [])
            return offset
        if not source.fingerprints and found:
            store_fingerprints(metadata, side, found)
        return None

    def _begin_at_first(self, partition: int, topic: str, first: int) -> None:
        """Note that a partition with no stored offset is read from its first record."""
        if (began_at := self._first_offsets.get((topic, partition), first)) < first:
            self._skip(partition, _deleted(topic, began_at, first), "its first record")
        elif first:
            log.warning(
                "the oldest records of an input were deleted, so a new task begins after them",
                partition=partition,
                topic=topic,
                first_offset=first,
            )
        self._first_offsets[topic, partition] = first

    def _offset_in_same_topic(self, partition: int, topic: str, source: StoredInput) -> int:
        stored, committed = source.offset, source.committed
        # A mirror gets the group's offsets only now and then, so they may be behind there.
        moved = source.ids.new
        if committed is not None and committed != stored and not (moved and committed < stored):
            cause = (
                "If this is a mirror, its copy of the state topic is behind: let it catch up. To go on without "
                "that, and repeat the output in between, delete the group"
                if moved
                else f"Something else moved the group. Set its offset back, or delete the group, or {RESET}"
            )
            raise StateError(
                f"The group's offset in {topic} is {committed}, but the stored state has read up to {stored}. {cause}."
            )
        if stored < source.first:
            self._skip(partition, _deleted(topic, stored, source.first), "its first record")
            return source.first
        if stored > source.end:
            gap = f"{topic} ends at offset {source.end}, but was read up to {stored}: the broker has lost records"
            if self._settings.worker.on_new_topic == "rewind":
                return self._offset_in_new_topic(partition, topic, source, "short")
            self._skip(partition, gap, "its end")
            return source.end
        return stored

    def _offset_in_new_topic(self, partition: int, topic: str, source: StoredInput, identity: Identity) -> int:
        choice = self._settings.worker.on_new_topic
        if choice != "stop":
            offset = min(source.offset, source.end) if choice == "resume" else source.first
            log.error(
                "an input may be another topic, and the task goes on as on_new_topic says",
                partition=partition,
                topic=topic,
                offset=offset,
            )
            return offset
        if identity == "recreated":
            gap = f"{topic} is not the topic that the state was read from: it was recreated, or the setting changed"
            if not source.fingerprints:
                gap += f". If it is a copy with the same offsets instead, {_RESUME}"
            self._skip(partition, gap, "its first record")
            return source.first
        doubt = _DOUBTS[identity].format(end=source.end, offset=source.offset)
        raise StateError(f"{topic} {doubt}. For a topic that was recreated with new records, {_REWIND}.")

    def _skip(self, partition: int, gap: str, target: str) -> None:
        """Report input that is missing, or raise if `on_input_gap` is `stop`."""
        if self._settings.worker.on_input_gap == "stop":
            raise StateError(f"{gap}. To go on from {target}, start once with --on-input-gap skip.")
        log.error(f"input is missing, and the task goes on from {target}", partition=partition, cause=gap)
        self._monitor.input_gap()


def _deleted(topic: str, unread: int, first: int) -> str:
    return f"Offsets {unread} to {first - 1} of {topic} were deleted before they were read"
