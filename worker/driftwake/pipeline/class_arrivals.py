"""When each class has arrived, for the stages that count labels by class and must forget those that have stopped."""

from collections import Counter
from itertools import compress, count, islice

from msgspec import Struct, structs

from driftwake.learning.arrivals import REVIEW_INTERVAL, UNKNOWN, Arrivals, stopped_classes
from driftwake.records import MAX_CLASSES


class _Arrival(Struct, array_like=True):
    """A row of `ARRIVALS`."""

    count: int
    first: int
    last: int
    suspected: int = 0


class ClassArrivals(Struct):
    """Retires classes from a stage's counts, by the rule by which the model retires them. Times count labels."""

    now: int = 0
    by_class: dict[str, _Arrival] = {}
    """In the order first seen."""

    def adopt(self, counts: dict[str, int]) -> None:
        """Follow just the classes of `counts`. Any that it did not follow have an unknown history."""
        self.by_class = {name: self.by_class.get(name) or _Arrival(0, UNKNOWN, self.now) for name in counts}

    def add(self, label: str | None, counts: dict[str, int], keep: str | None = None) -> None:
        """Take in a label that `counts` has counted, or None for a refused one. May retire any class but `keep`."""
        if label is not None:
            arrival = self.by_class.get(label)
            if arrival is None:
                self.by_class[label] = _Arrival(1, self.now, self.now)
            else:
                arrival.count += 1
                arrival.last = self.now
        self.now += 1
        if not self.now % REVIEW_INTERVAL:
            self._review(counts, keep)

    @property
    def until_review(self) -> int:
        """The labels up to and including the one at which classes may next be retired."""
        return REVIEW_INTERVAL - self.now % REVIEW_INTERVAL

    def add_all(self, labels: list[str], tally: Counter[str], counts: dict[str, int], keep: str | None) -> None:
        """`add` for each of at most `until_review` labels, of which `tally` is the count."""
        latest = dict(zip(labels, count(self.now)))
        for label, number in tally.items():
            if (arrival := self.by_class.get(label)) is None:
                self.by_class[label] = _Arrival(number, self.now + labels.index(label), latest[label])
            else:
                arrival.count, arrival.last = arrival.count + number, latest[label]
        self.now += len(labels)
        if not self.now % REVIEW_INTERVAL:
            self._review(counts, keep)

    def _review(self, counts: dict[str, int], keep: str | None) -> None:
        arrivals = Arrivals.restore(list(map(structs.astuple, self.by_class.values())))
        stopped = stopped_classes(arrivals, self.now, MAX_CLASSES)
        self.by_class = {name: _Arrival(*row) for name, row in zip(self.by_class, arrivals.state(), strict=True)}
        for name in set(compress(self.by_class, stopped)) - {keep}:
            del self.by_class[name], counts[name]

    def span_of_newest(self, classes: int) -> int | None:
        """The labels among which the newest `classes` classes came, if there are so many and each came just once."""
        newest = list(islice(reversed(self.by_class.values()), classes))
        if len(newest) < classes or any(one.count != 1 or one.first == UNKNOWN for one in newest):
            return None
        return newest[0].first - newest[-1].first + 1
