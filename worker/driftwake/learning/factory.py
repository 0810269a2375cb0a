"""The choice of a learner by its settings."""

from collections.abc import Collection

from driftwake.learning.config import LearnerConfig
from driftwake.learning.diwe.learner import Diwe
from driftwake.learning.diwe.paper import DiwePaper
from driftwake.learning.learner import Learner


def build_learner(config: LearnerConfig, stored_arrays: Collection[str] = ()) -> Learner:
    """A new learner. A blend gets the base learners that a snapshot with arrays of these names has."""
    # Imported when chosen, since declaring a learner's kernels takes part of the time to start.
    match config.learner:
        case "diwe":
            return Diwe(config)
        case "diwe-paper":
            return DiwePaper(config)
        case "dela":
            from driftwake.learning.dela.learner import Dela

            return Dela(config)
        case "blend":
            from driftwake.learning.blend.learner import Blend

            return Blend.like_stored(config, stored_arrays)
