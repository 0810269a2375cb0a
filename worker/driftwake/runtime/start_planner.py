"""Finding where `start_from` lies in the inputs, and from what time on the features and the labels are whole."""

from collections.abc import Callable, Mapping
from itertools import chain
from statistics import median_low
from time import time_ns
from typing import Any, TypeAlias

from confluent_kafka import TopicPartition

from driftwake.errors import UsageError
from driftwake.kafka.protocols import TopicPartitionKey
from driftwake.pipeline.label_history import MOST_FEATURES, MOST_LABELS, LabelHistory, is_usual_gap
from driftwake.pipeline.time_diagnostics import describe_timestamp
from driftwake.records import Feature, Label, Side
from driftwake.runtime.broker_queries import Steps
from driftwake.runtime.input_reader import InputReader
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.start_plan import StartPlan, began_at_earliest

_Ranges: TypeAlias = Mapping[TopicPartitionKey, range]
_Times: TypeAlias = dict[TopicPartitionKey, int]

_NEAR = 8
"""So many offsets are read for the time at one place, since some may hold markers, or records with a wrong time."""
_FEWEST_PER_PARTITION = 50


class StartPlanner:
    """Makes the `StartPlan` of a deployment. It reads records only where features or labels may be missing."""

    def __init__(self, settings: WorkerSettings, reader: InputReader) -> None:
        self._settings, self._reader = settings, reader
        self._inputs, self._join = settings.topics.inputs, settings.task.join

    def group_offsets(self) -> Steps[list[TopicPartition]]:
        """Those of all input partitions."""
        return (yield from self._reader.committed((yield from self._partitions())))

    def plan(self) -> Steps[StartPlan]:
        """Raises `UsageError` if the inputs have no such place as `start_from` names, or else `RestoreStalled`."""
        reader, start_from = self._reader, self._settings.worker.start_from
        partitions = yield from self._partitions()
        if start_from != "earliest" and began_at_earliest((yield from reader.committed(partitions))):
            start_from = "earliest"
        firsts, ends = (yield from reader.offsets(partitions, "start")), dict[TopicPartitionKey, int]()
        # The labels' ends come first, so that a feature after its end cannot have had its label before theirs.
        for side in reversed(Side):
            own = [tp for tp in partitions if tp[0] == self._inputs[side]]
            ends.update(zip(own, (yield from reader.offsets(own, "stable")), strict=True))
        held = {tp: range(first, max(first, ends[tp])) for tp, first in zip(partitions, firsts, strict=True)}
        starts = {} if start_from == "earliest" else (yield from self._offsets(held))
        unread = {tp: range(max(starts.get(tp, 0), one.start), one.stop) for tp, one in held.items()}
        plan = StartPlan(start_from, self._inputs, held, unread)
        plan.times |= yield from self._feature_times(plan)
        if self._join.default_label is not None and start_from != "latest":
            plan.times |= yield from self._label_times(plan)
        return plan

    def _partitions(self) -> Steps[list[TopicPartitionKey]]:
        topics = zip(self._inputs, (yield from self._reader.topics(self._inputs)), strict=True)
        return [(topic, partition) for topic, info in topics for partition in range(info.partitions)]

    def _offsets(self, held: _Ranges) -> Steps[dict[TopicPartitionKey, int]]:
        """Where to begin. A partition that is left out begins at its first record."""
        worker = self._settings.worker
        if worker.start_from == "latest":
            return {tp: offsets.stop for tp, offsets in held.items()}
        if worker.start_from == "committed":
            return (yield from self._committed(held))
        if (moment := worker.start_time()) is None:
            return {}
        found = yield from self._reader.offsets_at(list(held), moment)
        if moment > time_ns() // 1_000_000 and found.count(None) == len(found):
            raise UsageError(
                f"start_from is {describe_timestamp(moment)}, which is in the future. A time with no offset is in UTC. "
                "To begin with the records that come from now on, set start_from = latest"
            )
        return {tp: held[tp].stop if offset is None else offset for tp, offset in zip(held, found, strict=True)}

    def _committed(self, held: _Ranges) -> Steps[dict[TopicPartitionKey, int]]:
        group, committed = self._settings.topics.group, (yield from self._reader.committed(list(held)))
        offsets = {(one.topic, one.partition): one.offset for one in committed if one.offset >= 0}
        if not self._side(Side.FEATURES, held).keys() & offsets and any(self._side(Side.FEATURES, held).values()):
            raise UsageError(
                f"start_from is committed, but the group {group} has no offsets in {self._inputs[Side.FEATURES]}; "
                "`driftwake reset` deletes them too. Commit some, or set start_from to earliest, latest or a time"
            )
        ends = yield from self._reader.offsets(list(offsets), "end")
        for ((topic, partition), offset), end in zip(offsets.items(), ends, strict=True):
            if offset > end:
                raise UsageError(
                    f"start_from is committed, but the offset {offset} of the group {group} lies past the end of "
                    f"partition {partition} of {topic}, which is {end}. Commit one that the partition has"
                )
        return offsets

    def _feature_times(self, plan: StartPlan) -> Steps[_Times]:
        """For each partition whose first features are skipped or deleted, the time up to which they are."""
        reader = self._reader
        cut = {tp: offsets for tp, offsets in self._side(Side.FEATURES, plan.unread).items() if offsets.start}
        after = yield from reader.times(_heads(cut))
        before = yield from reader.times(_tails({tp: _skipped(plan, tp) for tp in cut if not after[tp]}))
        times = {tp: median_low(after[tp]) if after[tp] else max(before[tp]) for tp in cut if after[tp] or before[tp]}
        if len(times) == len(cut):
            return times
        # Retention has left no feature there. Any label that is already written may be of a deleted one.
        labels = yield from reader.times(_tails(self._side(Side.LABELS, plan.held)))
        return dict.fromkeys(cut, max(chain(*labels.values()), default=0)) | times

    def _label_times(self, plan: StartPlan) -> Steps[_Times]:
        """For each partition of the labels whose history begins after the first feature, the time at which it does."""
        reader, features = self._reader, self._side(Side.FEATURES, plan.unread)
        oldest = {tp[1]: min(times) for tp, times in (yield from reader.times(_heads(features))).items() if times}
        if not oldest:
            return {}
        labels = self._side(Side.LABELS, plan.unread)
        since = {tp: min(oldest.values()) if self._settings.shared else oldest.get(tp[1]) for tp in labels}
        first_feature = {tp: time for tp, time in since.items() if time is not None}
        # A feature that is yet to come has its label yet to come, whatever the clocks say.
        latest = max(chain(oldest.values(), *(yield from reader.times(_tails(features))).values())) + 1
        begins = yield from self._after_deleted_labels(plan, first_feature, latest)
        if plan.start_from == "committed":  # Unlike a time, the offsets may skip more labels than features.
            skipped = yield from reader.times(_tails({tp: _skipped(plan, tp) for tp in labels}))
            begins |= {tp: max(times) + 1 for tp, times in skipped.items() if times}
        if (uncut := [tp for tp, offsets in labels.items() if not offsets.start]) and (
            first_label := (yield from self._start_of_younger_topic(plan, min(oldest.values())))
        ) is not None:
            begins |= dict.fromkeys(uncut, first_label)
        return {tp: min(time, latest) for tp, time in begins.items() if time > first_feature.get(tp, time)}

    def _after_deleted_labels(self, plan: StartPlan, first_feature: _Times, latest: int) -> Steps[_Times]:
        """The time of the first label that is left, where the start lies among labels that were deleted."""
        labels = self._side(Side.LABELS, plan.held)
        cut = {tp: offsets for tp, offsets in labels.items() if offsets.start}
        reached = [tp for tp in cut if not _skipped(plan, tp) and tp in first_feature]
        found = yield from self._reader.times(_heads(cut, _FEWEST_PER_PARTITION) if reached else {})
        # Retention works by topic, so a partition that it has emptied was cut where the others were.
        elsewhere = max((min(times) for times in found.values() if times), default=latest)
        begins = {}
        for tp in reached:
            begin = min(found[tp], default=elsewhere)
            # If the features were cut as well, and at the same time, the next label simply came a little later.
            if not (self._features_are_cut(plan, tp) and is_usual_gap(begin - first_feature[tp], found[tp])):
                begins[tp] = begin
        return begins

    def _features_are_cut(self, plan: StartPlan, labels: TopicPartitionKey) -> bool:
        """Whether the task that takes this partition of the labels begins after the first offset of its features."""
        features = self._side(Side.FEATURES, plan.unread).items()
        return all(one.start for tp, one in features if one and (self._settings.shared or tp[1] == labels[1]))

    def _start_of_younger_topic(self, plan: StartPlan, first_feature: int) -> Steps[int | None]:
        """The time of the first label, if the topic began after the features did. All partitions count together."""
        whole = {tp: offsets for tp, offsets in self._side(Side.LABELS, plan.held).items() if not offsets.start}
        labels: list[Label] = []
        until = yield from self._read_oldest(whole, MOST_LABELS, labels.append)
        if min((label.timestamp for label in labels), default=first_feature) <= first_feature:
            return None
        history = LabelHistory(
            (label for label in labels if until is None or label.timestamp <= until), self._join.label_timeout
        )
        until = yield from self._read_oldest(self._side(Side.FEATURES, plan.held), MOST_FEATURES, history.add)
        if until is not None:
            history.cut_at(until)
        return history.late_start()

    def _read_oldest(self, ranges: _Ranges, count: int, add: Callable[[Any], None]) -> Steps[int | None]:
        """Read about `count` of the oldest records. Returns the time up to which that is all, or None for no limit."""
        heads = _heads(ranges, max(count // max(sum(map(bool, ranges.values())), 1), _FEWEST_PER_PARTITION))
        reached: _Times = {}

        def take(tp: TopicPartitionKey, record: Feature | Label) -> None:
            add(record)
            reached[tp] = max(reached.get(tp, 0), record.timestamp)

        yield from self._reader.read(heads, take)
        return min((time for tp, time in reached.items() if heads[tp] != ranges[tp]), default=None)

    def _side(self, side: Side, ranges: _Ranges) -> _Ranges:
        return {tp: offsets for tp, offsets in ranges.items() if tp[0] == self._inputs[side]}


def _skipped(plan: StartPlan, tp: TopicPartitionKey) -> range:
    return plan.held[tp][: plan.unread[tp].start - plan.held[tp].start]


def _heads(ranges: _Ranges, count: int = _NEAR) -> _Ranges:
    return {tp: offsets[:count] for tp, offsets in ranges.items()}


def _tails(ranges: _Ranges) -> _Ranges:
    return {tp: offsets[-_NEAR:] for tp, offsets in ranges.items()}
