"""The order in which the workers processed their inputs, recovered from their predictions and dead letters."""

import json
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator

import numpy as np

from driftwake.errors import UsageError
from driftwake.formats.avro import AvroReader
from driftwake.formats.config import FormatConfig
from driftwake.formats.encoding import REDRIVEN_HEADER
from driftwake.formats.limits import BadRecord
from driftwake.formats.parsing import FetchSchema, FramedParser, Parser, parse_json
from driftwake.formats.schemas import own_schema
from driftwake.kafka.messages import headers_of
from driftwake.kafka.protocols import Message
from driftwake.kafka.topics import partition_count
from driftwake.tools.admin import Deployment

OrderEntry = tuple[int, int, int]
"""A feature's partition and offset, and the next label offset that was unprocessed when it was taken."""

_PROGRESS_EVERY = 1000
_FIRST_RELEASE_FIELDS = 9
"""Of a prediction, up to `passthrough`. Later releases only append to them."""


class CommittedOrder:
    """The label offset at which each feature was processed. It holds 24 bytes for each wanted feature."""

    def __init__(self, wanted: dict[int, range]) -> None:
        """`wanted` has the feature offsets of each partition."""
        self._wanted = wanted
        self._entries = {partition: array("q") for partition in wanted}
        self.redriven = False
        """Whether a wanted feature was re-driven. It keeps the place of its dead letter."""

    def read(
        self, deployment: Deployment, formats: FormatConfig, fetch: FetchSchema | None, advance: Callable[[int], None]
    ) -> None:
        """Collect the order from the predictions and the dead letters."""
        topics = deployment.topics
        predictions, dead_letters, features = topics.topic("predictions"), topics.topic("dead_letter"), topics.inputs[0]
        # Up to the uncommitted end: one worker's open transaction hides what others committed behind it.
        ranges = {
            tp: offset_range
            for topic in (predictions, dead_letters)
            for tp, offset_range in deployment.offset_ranges(
                [topic], partition_count(deployment.admin, topic) or 0, "end"
            ).items()
        }
        parse = _parser(formats, fetch, predictions)
        for count, message in enumerate(deployment.read(ranges), 1):
            entry = (
                _entry_of_dead_letter(message, features)
                if message.topic() == dead_letters
                else _entry_of_prediction(message, parse)
            )
            if entry is None or entry[1] not in self._wanted.get(entry[0], ()):
                pass
            elif any(name == REDRIVEN_HEADER for name, _ in headers_of(message)):
                self.redriven = True
            else:
                self._entries[entry[0]].extend((entry[1], message.timestamp()[1], entry[2]))
            if count % _PROGRESS_EVERY == 0:
                advance(_PROGRESS_EVERY)

    def without_output(self, partition: int) -> Callable[[int], bool]:
        """A test of whether the workers passed an offset and wrote nothing for it. Call this before `entries`."""
        wanted = self._wanted[partition]
        written = array("q", np.unique(self._entries[partition][::3]).tobytes())
        return lambda offset: offset in wanted and bisect_left(written, offset) == bisect_right(written, offset)

    def entries(self, partition: int) -> Iterator[tuple[int, int]]:
        """Feature offsets in order, each with its label offset. After a reset, the latest run counts."""
        rows = np.frombuffer(self._entries.pop(partition), np.int64).reshape(-1, 3)
        rows = rows[np.lexsort((rows[:, 1], rows[:, 0]))]
        rows = rows[np.diff(rows[:, 0], append=-1) != 0]
        for start in range(0, len(rows), _PROGRESS_EVERY):
            for offset, _, label_offset in rows[start : start + _PROGRESS_EVERY].tolist():
                yield offset, label_offset


def predicted_records(
    deployment: Deployment, formats: FormatConfig, fetch: FetchSchema | None
) -> Iterator[tuple[int, int]]:
    """The input partition and offset of each prediction."""
    topic = deployment.topics.topic("predictions")
    ranges = deployment.offset_ranges([topic], partition_count(deployment.admin, topic) or 0, "end")
    parse = _parser(formats, fetch, topic)
    return (_entry_of_prediction(message, parse, "")[:2] for message in deployment.read(ranges))


def _parser(formats: FormatConfig, fetch: FetchSchema | None, topic: str) -> Parser:
    if formats.format == "registry" and fetch is not None:
        return FramedParser(fetch, topic)
    return parse_json if formats.format == "json" else _plain_avro_parser()


def _plain_avro_parser() -> Parser:
    """Reads the fields that every release writes, since a topic may hold the predictions of several releases."""
    schema = json.loads(own_schema("prediction"))
    schema["fields"] = schema["fields"][:_FIRST_RELEASE_FIELDS]
    return AvroReader(json.dumps(schema), prefix=True)


def _entry_of_prediction(
    message: Message, parse: Parser, otherwise: str = ", or order by time with --by-time"
) -> OrderEntry:
    try:
        match parse(message.value() or b""):
            case {"partition": int(partition), "offset": int(offset), "label_offset": int(label_offset)}:
                return partition, offset, label_offset
        cause = "it is no prediction"
    except BadRecord as bad:
        cause = bad.detail
    raise UsageError(
        f"cannot read the worker's order from {message.topic()}, partition {message.partition()}, offset "
        f"{message.offset()}: {cause}. Give the worker's own --format or --config{otherwise}"
    )


def _entry_of_dead_letter(message: Message, features_topic: str) -> OrderEntry | None:
    headers = dict(headers_of(message))
    numbers = [headers.get(name) or b"" for name in ("partition", "offset", "label_offset")]
    if headers.get("topic") != features_topic.encode() or not all(map(bytes.isdigit, numbers)):
        return None
    return int(numbers[0]), int(numbers[1]), int(numbers[2])
