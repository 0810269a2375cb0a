"""Timestamp alignment: merges one partition's features and labels into a single order."""

from driftwake.batches import InputBatch
from driftwake.input_queue import InputQueue
from driftwake.pipeline.clock_skew import ClockSkew
from driftwake.pipeline.lookahead import LOOKAHEAD, Lookahead
from driftwake.pipeline.stream_time import NEVER
from driftwake.records import Side


class Merge:
    """Buffers both inputs, and takes the earlier of the two next records: the feature on a tie.

    Each side keeps its own order. A record with no usable time (a tombstone, a rejection, no timestamp) goes as soon
    as it is next on its side. Where the two are more than a jump apart, one of them may be wrong: then the records
    behind them are looked at, and `skew` has the last word. So a side that is not caught up must be offered
    `LOOKAHEAD` records, or the merge may wait.
    """

    def __init__(self, jump: int, skew: ClockSkew | None = None) -> None:
        self._jump, self._skew = jump, skew
        self._buffers = InputQueue(), InputQueue()
        self._sides = Lookahead(jump), Lookahead(jump)
        self._caught_up = [False, False]

    def offer(self, side: Side, batch: InputBatch) -> None:
        self._caught_up[side] = False
        self._buffers[side].append(batch)
        self._sides[side].extend(side, batch)

    def set_caught_up(self, side: Side, caught_up: bool) -> None:
        """Say whether the side has nothing more than was offered. Only then may the other side overtake it."""
        self._caught_up[side] = caught_up

    def buffered(self, side: Side) -> int:
        return len(self._sides[side].times)

    def take(self, limit: int) -> InputBatch:
        """Up to `limit` records whose position in the order is certain. The join must have taken all earlier ones."""
        if not (sides := self._order(limit)):
            return InputBatch.empty()
        labels = sum(sides)
        return InputBatch.interleave(self._pop(0, len(sides) - labels), self._pop(1, labels), sides)

    def _pop(self, side: int, count: int) -> InputBatch:
        if count:
            self._sides[side].remove(count)
        return self._buffers[side].pop(count)

    def _order(self, limit: int) -> list[int]:
        """The side of each record to take."""
        if self._skew and (owed := self._skew.observed_side) is not None:
            if self.buffered(owed):
                return [int(owed)]
            if not self._caught_up[owed]:
                return []
        features, labels, jump = self._sides[0].times, self._sides[1].times, self._jump
        sides: list[int] = []
        feature = label = 0
        feature_count, label_count, back = len(features), len(labels), -jump
        for _ in range(limit):
            if feature == feature_count or label == label_count:
                break
            lead = features[feature] - labels[label]
            label_first = lead > 0 if back <= lead <= jump else self._label_first_across_jump(feature, label)
            if label_first:
                sides.append(1)
                label += 1
            elif label_first is None:
                return sides
            else:
                sides.append(0)
                feature += 1
        side, left = (0, len(features) - feature) if feature < len(features) else (1, len(labels) - label)
        if self._caught_up[1 - side]:
            sides += [side] * min(left, limit - len(sides))
        return sides

    def _label_first_across_jump(self, feature: int, label: int) -> bool | None:
        """Whether the label goes first. None if that takes more records, or a join that has taken those before."""
        features, labels = self._sides
        times = [features.times[feature], labels.times[label]]
        if NEVER in times:
            return times[0] > times[1]
        if (len(features.times) < feature + LOOKAHEAD and not self._caught_up[0]) or (
            len(labels.times) < label + LOOKAHEAD and not self._caught_up[1]
        ):
            return None
        skew, join_is_level = self._skew, not (feature or label)
        later = int(times[1] > times[0])
        if (earlier := self._sides[later].time_behind((feature, label)[later])) is not None:
            # A record that is ahead of those behind it goes with them, unless it is they that are wrong.
            if skew and not join_is_level:
                return None
            if not (skew and skew.has_passed(earlier)):
                times[later] = earlier
        if skew and skew.in_doubt(features, feature, labels, label, times[1] - times[0]):
            return skew.label_first(features, labels, *times) if join_is_level else None
        return times[0] > times[1]
