"""The part of a task that scores each stored prediction against its label."""

from driftwake.batches import FeatureBatch
from driftwake.pipeline.batches import ScoredBatch
from driftwake.pipeline.comparison import COMPARISON
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.probability_scores import PROBABILITY_SCORES
from driftwake.pipeline.scores import SCORES
from driftwake.state.registry import StoreRegistry

_BUFFERED_EXAMPLES, _BUFFERED_PROBABILITIES = 500, 16_000
"""The buffer is scored once it has both so many examples and about so many probabilities of a class."""


class Scorer:
    """Owns the sections of the scores. An update has a fixed cost, so examples are buffered until one is read."""

    def __init__(self, config: TaskConfig, stores: StoreRegistry) -> None:
        self._decision = config.decision
        self._scores = stores.section(SCORES)
        self._scores.positive_class = config.decision.positive_class
        self._probabilities = stores.section(PROBABILITY_SCORES)
        self._probabilities.configure(config.decision.positive_class)
        self._comparison = stores.section(COMPARISON)
        self._comparison.configure(config)
        self._buffer: list[ScoredBatch] = []
        self._buffered = 0

    def user_alerts(self, features: FeatureBatch) -> list[bool]:
        """Decide the next features for the user's own model. Empty without `score_field`."""
        return self._comparison.decide(features, self._decision)

    def add(self, scored: ScoredBatch) -> None:
        if scored:
            self._buffer.append(scored)
            self._buffered += len(scored)
            classes = max(len(scored.probabilities[-1]), 2)
            if self._buffered >= max(_BUFFERED_EXAMPLES, _BUFFERED_PROBABILITIES // classes):
                self.flush()

    def flush(self) -> None:
        """Bring the sections up to date. To be called before they are read or stored."""
        if self._buffer:
            scored, self._buffer, self._buffered = ScoredBatch.concat(self._buffer), [], 0
            self._scores.update(scored)
            self._probabilities.update(scored.labels, scored.probabilities)
            self._comparison.update(scored)
