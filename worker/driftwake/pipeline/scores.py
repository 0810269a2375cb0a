"""Running scores of the stored predictions, small enough to go with every commit."""

from msgspec import Struct, field

from driftwake.pipeline.output import Scored
from driftwake.pipeline.status import ScoreSummary

_RECENT = 1000
_MODEL, _MAJORITY, _LAST_LABEL = 1, 2, 4


class Baselines(Struct):
    """Two predictors that ignore the features. They know only the labels that the model knows."""

    last_label: str | None = None
    majority: str | None = None
    seen: dict[str, int] = field(default_factory=dict)

    def learn(self, label: str) -> None:
        self.last_label = label
        count = self.seen[label] = self.seen.get(label, 0) + 1
        if self.majority is None or count > self.seen[self.majority]:
            self.majority = label


class Scores(Struct):
    labels: dict[str, int] = field(default_factory=dict)
    predictions: dict[str, int] = field(default_factory=dict)
    hits: dict[str, int] = field(default_factory=dict)
    majority_hits: int = 0
    last_label_hits: int = 0
    recent: bytes = b""
    """A byte for each of the latest examples, with a bit for each predictor that was right."""

    def add(self, examples: list[Scored]) -> None:
        labels, predictions, hits = self.labels, self.predictions, self.hits
        marks = bytearray(self.recent)
        for example in examples:
            label, predicted = example.label, example.predicted
            labels[label] = labels.get(label, 0) + 1
            mark = 0
            if predicted is not None:
                predictions[predicted] = predictions.get(predicted, 0) + 1
                if predicted == label:
                    hits[label] = hits.get(label, 0) + 1
                    mark = _MODEL
            if example.majority == label:
                self.majority_hits += 1
                mark |= _MAJORITY
            if example.last_label == label:
                self.last_label_hits += 1
                mark |= _LAST_LABEL
            marks.append(mark)
        self.recent = bytes(marks[-_RECENT:])

    def summary(self, positive_class: str | None = None) -> ScoreSummary:
        total = sum(self.labels.values())
        hits = sum(self.hits.values())
        by_chance = sum(count * self.predictions.get(label, 0) for label, count in self.labels.items())
        positive = positive_class or ""
        return ScoreSummary(
            labelled=total,
            accuracy=_share(hits, total),
            kappa=_share(hits * total - by_chance, total * total - by_chance),
            kappa_temporal=_share(hits - self.last_label_hits, total - self.last_label_hits),
            majority_accuracy=_share(self.majority_hits, total),
            last_label_accuracy=_share(self.last_label_hits, total),
            recent_accuracy=self._recent(_MODEL),
            recent_majority_accuracy=self._recent(_MAJORITY),
            recent_last_label_accuracy=self._recent(_LAST_LABEL),
            precision=_share(self.hits.get(positive, 0), self.predictions.get(positive, 0)),
            recall=_share(self.hits.get(positive, 0), self.labels.get(positive, 0)),
        )

    def _recent(self, predictor: int) -> float | None:
        return _share(sum(self.recent.count(mark) for mark in range(8) if mark & predictor), len(self.recent))


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
