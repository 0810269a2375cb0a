"""`start_from` as a time, for records that come from no broker."""

from driftwake.records import Feature, Input, Label, Side


class StartFilter:
    """Leaves out what a worker would skip: in each partition of each input, all before the first record of the time."""

    def __init__(self, time: int) -> None:
        self.time = time
        self.count = 0
        """The records that were left out."""
        self.cut_features: set[int] = set()
        """The partitions of which a feature was left out."""
        self._begun: set[tuple[Side, int]] = set()

    def admits(self, partition: int, record: Input) -> bool:
        if isinstance(record, Feature | Label):
            side = Side.FEATURES if isinstance(record, Feature) else Side.LABELS
            if record.timestamp >= self.time:
                self._begun.add((side, partition))
        else:
            side = record.side
        if (side, partition) in self._begun:
            return True
        self.count += 1
        if side == Side.FEATURES:
            self.cut_features.add(partition)
        return False
