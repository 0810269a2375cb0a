"""Tries dead letters against the present settings."""

from collections.abc import Callable, Iterable, Iterator

from driftwake.formats.config import FormatConfig
from driftwake.formats.decoding import Decoder
from driftwake.kafka.messages import headers_of
from driftwake.kafka.protocols import Message, TopicPartitionKey
from driftwake.kafka.topics import partition_counts
from driftwake.pipeline.label_rejections import orphan_detail
from driftwake.pipeline.offsets import pack_offset
from driftwake.pipeline.redrive.messages import ORPHAN_LABEL, TOO_MANY_CLASSES
from driftwake.records import MAX_CLASSES, NO_TIME, Feature, Input, Label, Rejection, Side, Tombstone, other_id
from driftwake.state.changelog import pack
from driftwake.tools.admin import Deployment
from driftwake.tools.redrive.letters import DeadLetter, Fate, Letters, words
from driftwake.tools.redrive.tasks import StoredTasks
from driftwake.tools.topic_schemas import topic_schemas

_LONGEST_GAP = 200_000
"""Fewer records than this between two that are wanted are read through, which is quicker than a new consumer."""


class Trial:
    """Decodes each undecided letter, and gives it a fate or a row in the table `decoded`, or both.

    It takes the original record where the input still holds it. That has the headers, the Kafka timestamp and the whole
    value, which a dead letter may lack.
    """

    def __init__(self, deployment: Deployment, formats: FormatConfig, tasks: StoredTasks, letters: Letters) -> None:
        self._deployment, self._tasks, self._letters = deployment, tasks, letters
        self._inputs = deployment.topics.inputs
        self._decoder = Decoder(formats, self._inputs, fetch=topic_schemas(deployment, formats))

    def run(self, advance: Callable[[int], None]) -> None:
        held = self._deployment.ranges_of(partition_counts(self._deployment.admin, self._inputs))
        for side, partition in self._letters.partitions():
            tp = self._inputs[side], partition
            offsets = (one.offset for one in self._letters.undecided(side, partition))
            originals = self._read(tp, _spans(offset for offset in offsets if offset in held.get(tp, ())))
            original = next(originals, None)
            for letter in self._letters.undecided(side, partition):
                while original is not None and original.offset() < letter.offset:
                    original = next(originals, None)
                self._note(letter, self._decode(letter, original if _is_original(original, letter) else None))
                advance(1)

    def _read(self, tp: TopicPartitionKey, spans: list[range]) -> Iterator[Message]:
        for span in spans:
            yield from self._deployment.read({tp: span})

    def _decode(self, letter: DeadLetter, original: Message | None) -> Input:
        side, offset = Side(letter.side), letter.offset
        if original is not None:
            timestamp = max(original.timestamp()[1], NO_TIME)
            return self._decoder.decode(side, original.key(), original.value(), headers_of(original), offset, timestamp)
        if letter.truncated:
            return Rejection(
                side, "truncated", "its dead letter was cut, and the input has lost it", None, None, offset
            )
        return self._decoder.decode(side, letter.key, letter.value, None, offset, letter.timestamp)

    def _note(self, letter: DeadLetter, record: Input) -> None:
        if isinstance(record, Rejection):
            self._fail(letter, f"{record.reason}: {record.detail}")
        elif isinstance(record, Tombstone):
            self._letters.decide([letter.id], Fate.SKIPPED)
        elif isinstance(record, Label) and letter.reason == TOO_MANY_CLASSES and not self._has_room(letter, record):
            self._fail(letter, f"{TOO_MANY_CLASSES}: there are still {MAX_CLASSES} classes")
        else:
            self._keep(letter, record)

    def _has_room(self, letter: DeadLetter, label: Label) -> bool:
        classes = self._tasks.joins[letter.task].classes
        return label.label in classes or len(classes) < MAX_CLASSES

    def _fail(self, letter: DeadLetter, cause: str) -> None:
        """Of a label, remember what may tell whose it is: its key, and every word that may be an id."""
        self._letters.decide([letter.id], Fate.FAILS, cause.encode(errors="backslashreplace").decode())
        if letter.side == Side.LABELS:
            named = letter.detail.encode() if letter.reason == ORPHAN_LABEL else b""
            marks = [(letter.task, mark) for mark in {letter.key, *words(letter.value or b""), *words(named)} if mark]
            self._letters.database.executemany("insert or ignore into unreadable_label values (?, ?)", marks)

    def _keep(self, letter: DeadLetter, record: Feature | Label) -> None:
        """An orphan gets its fate once it is known whether its feature is sent, unless it now has another id."""
        if self._tasks.shared:
            record.offset = pack_offset(letter.partition, letter.offset)
        ids = record.id, other_id(record.id, record.key)
        row = letter.id, letter.task, letter.side, *ids, record.timestamp, pack(record)
        self._letters.database.execute("insert into decoded values (?, ?, ?, ?, ?, ?, null, ?)", row)
        named = orphan_detail(record.id)
        if letter.reason != ORPHAN_LABEL or letter.detail[: len(named)] != named[: len(letter.detail)]:
            self._letters.decide([letter.id], Fate.SENT)


def _spans(offsets: Iterable[int]) -> list[range]:
    """Ranges that cover rising offsets.

    >>> _spans([3, 9, 10**6])
    [range(3, 10), range(1000000, 1000001)]
    """
    spans: list[range] = []
    for offset in offsets:
        start = spans.pop().start if spans and offset - spans[-1].stop < _LONGEST_GAP else offset
        spans.append(range(start, offset + 1))
    return spans


def _is_original(record: Message | None, letter: DeadLetter) -> bool:
    """The offset is not enough, since the input may have been recreated."""
    if record is None or record.offset() != letter.offset:
        return False
    pairs = (record.key() or b"", letter.key or b""), (record.value() or b"", letter.value or b"")
    return all(own.startswith(kept) if letter.truncated else own == kept for own, kept in pairs)
