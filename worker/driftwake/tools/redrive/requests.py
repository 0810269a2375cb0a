"""Pairs the dead letters that pass, and cuts them into the tasks' requests."""

from collections.abc import Iterator, Mapping

import msgspec
from msgspec import structs

from driftwake.pipeline.config import JoinConfig
from driftwake.pipeline.redrive.intake import may_be_label_of
from driftwake.pipeline.redrive.messages import FeatureLetter, LabelLetter, RedriveRequest
from driftwake.records import Feature, Label
from driftwake.tools.redrive.letters import Fate, Letters, words

_REQUEST_RECORDS, _REQUEST_BYTES = 200, 256 * 1024
"""A worker runs a request in one step, between two batches of live records."""
_NAMESAKE = "select id, time from decoded where {} = :{} and task = :task and side = 0"
_NAMESAKES = " union ".join(
    _NAMESAKE.format(*pair) for pair in (("record_id", "id"), ("other_id", "id"), ("record_id", "other"))
)
_LABELS_OWN = f"select id, time from ({_NAMESAKES}) order by time > :time, abs(time - :time) limit 1"
"""The latest feature of a label's id that is not after it, or else the first."""

_decode_feature = msgspec.msgpack.Decoder(Feature).decode
_decode_label = msgspec.msgpack.Decoder(Label).decode


def pair_labels(letters: Letters, join: JoinConfig) -> None:
    """Put each label with its feature, if that is sent. An orphan with no such feature stays."""
    database = letters.database
    for id, task, record_id, other, time in database.execute(
        "select id, task, record_id, other_id, time from decoded not indexed where side = 1"
    ):
        found = database.execute(_LABELS_OWN, {"id": record_id, "other": other, "task": task, "time": time}).fetchone()
        if paired := found is not None and may_be_label_of(time, found[1], join):
            database.execute("update decoded set feature = ? where id = ?", (found[0], id))
        letters.decide([id], Fate.SENT if paired else Fate.ORPHAN)


class Requests:
    """The letters that are to be sent."""

    def __init__(self, letters: Letters, whole_from: Mapping[int, int]) -> None:
        """`whole_from` has the tasks that have lost dead letters of labels, with the time from which none is lost."""
        self._database, self._whole_from = letters.database, whole_from

    def of(self, task: int, template: RedriveRequest) -> Iterator[RedriveRequest]:
        """A task's requests. Labels of features that already wait go first, and then the features by time."""
        request, records, size = structs.replace(template, features=[], labels=[]), 0, 0
        for letter, its_size in self._letters(task):
            if isinstance(letter, FeatureLetter):
                request.features.append(letter)
            else:
                request.labels.append(letter)
            records, size = records + 1, size + its_size
            if records >= _REQUEST_RECORDS or size >= _REQUEST_BYTES:
                yield request
                request, records, size = structs.replace(template, features=[], labels=[]), 0, 0
        if records:
            yield request

    def unsure(self, task: int) -> int:
        """How many of a task's features have no label here, and may have lost it."""
        features = (letter for letter, _ in self._letters(task) if isinstance(letter, FeatureLetter))
        return sum(one.label_may_be_lost and not one.labels for one in features)

    def _letters(self, task: int) -> Iterator[tuple[FeatureLetter | LabelLetter, int]]:
        execute = self._database.execute
        for id, side, record, written_at in execute(
            "select id, d.side, record, written_at from decoded d join fate using (id) join letter using (id) "
            "where d.task = ? and fate = ? and feature is null order by d.side desc, time, partition, offset",
            (task, Fate.SENT),
        ):
            if side:
                yield LabelLetter(id, _decode_label(record)), len(record)
                continue
            feature = _decode_feature(record)
            own = execute("select id, record from decoded where feature = ?", (id,)).fetchall()
            labels = [LabelLetter(label_id, _decode_label(label)) for label_id, label in own]
            lost = written_at < self._whole_from.get(task, 0) or self._has_unreadable_label(task, feature)
            yield FeatureLetter(id, feature, labels, lost), len(record) + sum(len(label) for _, label in own)

    def _has_unreadable_label(self, task: int, feature: Feature) -> bool:
        query = "select 1 from unreadable_label where task = ? and mark in (?, ?)"
        word = max(words(feature.id.encode()), key=len, default=None)
        return self._database.execute(query, (task, feature.key, word)).fetchone() is not None
