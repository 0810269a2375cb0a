"""The range of the input topics that is to be recorded, and its records."""

from collections.abc import Callable, Iterator, Mapping

from driftwake.errors import UsageError
from driftwake.files.recording import RawRecord
from driftwake.formats.config import FormatConfig
from driftwake.formats.decoding import Decoder
from driftwake.kafka.messages import headers_of
from driftwake.kafka.protocols import TopicPartitionKey
from driftwake.kafka.topics import input_counts
from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.input_start import InputStart
from driftwake.records import NO_TIME, Input, Rejection, Side
from driftwake.tools.admin import Deployment
from driftwake.tools.topic_schemas import topic_schemas

_PROGRESS_EVERY = 1000
_FIRST_RECORDS = 20


class RecordedInputs:
    """Reads and decodes a range of the inputs. The range is fixed at construction, so that live topics have an end."""

    def __init__(
        self,
        deployment: Deployment,
        formats: FormatConfig,
        join: JoinConfig,
        since: int | None,
        until: int | None,
        starts: list[InputStart] | None = None,
    ) -> None:
        """With the `starts` of the deployment's tasks, it begins where they did."""
        self.deployment, self.formats, self.join = deployment, formats, join
        self.topics = deployment.topics.inputs
        self.fetch = topic_schemas(deployment, formats)
        self._decoder = Decoder(formats, self.topics, fetch=self.fetch)
        self._since, self._until = since, until
        self._decoded, self._rejected = [0, 0], [0, 0]
        self.records = [0, 0]
        """How many were read, by side."""
        self.ranges: dict[TopicPartitionKey, range] = {}
        self.starts = starts or []
        held = self._held()
        self.committed = deployment.committed(held)
        self._add_partitions(held)
        self.extend(self.committed)

    @property
    def offsets(self) -> int:
        """At least as many as there are records."""
        return sum(map(len, self.ranges.values()))

    @property
    def partitions(self) -> list[int]:
        """By side."""
        return [sum(topic == own for topic, _ in self.ranges) for own in self.topics]

    def extend(self, reached: Mapping[TopicPartitionKey, int]) -> None:
        """Move the ends out to offsets that the workers have reached, unless a time sets them.

        A worker that has passed an end meanwhile may have taken records from beyond it before others that are inside.
        """
        now = self._held()
        self._add_partitions({tp: offsets for tp, offsets in now.items() if tp not in self.ranges})
        if self._until is None:
            for tp, own in self.ranges.items():
                self.ranges[tp] = range(own.start, max(own.stop, min(reached.get(tp, 0), now[tp].stop)))

    def read(self, side: Side, partition: int, advance: Callable[[int], None]) -> Iterator[RawRecord]:
        tp = self.topics[side], partition
        for message in self.deployment.read({tp: self.ranges[tp]}):
            self.records[side] += 1
            if self.records[side] % _PROGRESS_EVERY == 0:
                advance(_PROGRESS_EVERY)
            timestamp, headers = max(message.timestamp()[1], NO_TIME), headers_of(message)
            yield RawRecord(side, partition, message.offset(), timestamp, message.key(), message.value(), headers)

    def decode(self, one: RawRecord) -> Input:
        return self._decoder.decode(one.side, one.key, one.value, one.headers, one.offset, one.timestamp)

    def decode_for_order(self, one: RawRecord) -> Input:
        """Decode a record for its time, and stop if none can be: wrong settings would silently scramble the order."""
        record = self.decode(one)
        self._decoded[one.side] += 1
        if isinstance(record, Rejection):
            self._rejected[one.side] += 1
            if self.join.stop_on_bad_stream and self._rejected[one.side] == self._decoded[one.side] >= _FIRST_RECORDS:
                raise UsageError(
                    f"the records of {self.topics[one.side]} cannot be read, so they cannot be put in order: "
                    f"{record.detail}. Give the worker's own settings or, to record regardless, --no-stop-on-bad-stream"
                )
        return record

    def _held(self) -> dict[TopicPartitionKey, range]:
        """The offsets that the inputs hold now."""
        return self.deployment.ranges_of(input_counts(self.deployment.admin, self.topics, shared=True))

    def _add_partitions(self, held: Mapping[TopicPartitionKey, range]) -> None:
        starts, ends = (
            self.deployment.offsets_at(held, time) if held and time is not None else {}
            for time in (self._since, self._until)
        )
        for start in self.starts:
            for topic, offsets in zip(self.topics, start.offsets, strict=True):
                began = {(topic, partition): offset for partition, offset in offsets.items()}
                # One past the end is of a topic that has been recreated since.
                starts |= {tp: at for tp, at in began.items() if tp in held and held[tp].start <= at <= held[tp].stop}
        self.ranges |= {tp: range(starts.get(tp, own.start), ends.get(tp, own.stop)) for tp, own in held.items()}
