"""What the tasks of both topologies share: the four stages, the scores and the warnings, over one set of stores."""

from driftwake.batches import PredictionBatch
from driftwake.pipeline.alert_quality import ALERT_COUNTS
from driftwake.pipeline.alert_rate import ALERT_BUDGET, Cutoff
from driftwake.pipeline.batches import PendingBatch
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.detect import DetectStage
from driftwake.pipeline.diagnostics import Diagnostics
from driftwake.pipeline.expected_accuracy import EXPECTED
from driftwake.pipeline.input_start import InputStart
from driftwake.pipeline.join import JoinStage
from driftwake.pipeline.join_result import JoinResult
from driftwake.pipeline.learn import LearnStage, Start
from driftwake.pipeline.output import Output
from driftwake.pipeline.predict import PredictStage
from driftwake.pipeline.probability_scores import PROBABILITY_SCORES, ProbabilityCounts
from driftwake.pipeline.redrive.intake import RedriveIntake
from driftwake.pipeline.scorer import Scorer
from driftwake.pipeline.snapshots import SnapshotLadder
from driftwake.pipeline.status import TaskStatus, task_status
from driftwake.state.registry import StoreRegistry


class StageRunner:
    """The base of a task. A subclass orders the records, runs the join and the model, and then calls `_complete`."""

    def _open_stages(self, config: TaskConfig, stores: StoreRegistry, start: Start | None) -> None:
        self._stores, self._manifest = stores, stores.manifest
        partition = stores.manifest.partition
        self._join = JoinStage(config.join, partition, stores, config.named_classes, config.decision.positive_class)
        self._decision, next_order = config.decision, self._join.state.counts.predicted
        self._learn = LearnStage(
            config.learner, partition, stores, start, next_order, alert_class=config.decision.alert_class
        )
        self._predict = PredictStage(config.decision, partition)
        self._budget = stores.section(ALERT_BUDGET)
        self._budget.configure(config.decision)
        self._alerts = stores.section(ALERT_COUNTS)
        self._alerts.configure(config.decision)
        self._detect = DetectStage(config, partition, stores, self._learn.model.encoder)
        if self._learn.is_new:
            self._join.start_model(self._learn.model.classes)
        self._scorer, self._expected = Scorer(config, stores), stores.section(EXPECTED)
        self._diagnostics = Diagnostics(config, self._join, self._learn.state.baselines)
        self._ladder = (
            SnapshotLadder(config.snapshots, stores, self._learn, self._join.state) if stores.logged else None
        )
        self._redrive = RedriveIntake(config.join, self._join, stores)
        self.redrive_position = self._redrive.ledger.position

    def advance_time(self, to: int) -> None:
        """Move stream time as if later records had come. For tests: no recording can show this."""
        self._join.advance_time(to)

    def committed(self) -> None:
        """Say that the changelog has the last `changes`. A task with a folder must not go on before this."""
        self._stores.committed()

    @property
    def memory_bytes(self) -> int:
        """About how much memory the records that wait take, as of the last `changes` if the task is durable."""
        return self._stores.memory_bytes

    @property
    def read_bytes(self) -> int:
        return self._join.read_bytes

    @property
    def metadata(self) -> dict[str, str]:
        """The driver's own facts, stored with the state."""
        return self._manifest.metadata

    @property
    def input_start(self) -> InputStart:
        """Where the inputs began, for the driver to set. It is stored with the state."""
        return self._join.state.start

    @property
    def learn_stage(self) -> LearnStage:
        """The model and its baselines as they stand, for an export."""
        return self._learn

    @property
    def cutoff(self) -> Cutoff:
        """Where `alert_rate` puts the threshold of the next prediction."""
        return self._budget.cutoff

    def status(self) -> TaskStatus:
        """The counts and scores as they stand, committed or not."""
        self._scorer.flush()
        return task_status(self._manifest, self._stores.sizes())

    def probability_counts(self) -> ProbabilityCounts:
        """The counts behind the status's `probability_scores`, which add up over partitions."""
        self._scorer.flush()
        return self._manifest.section(PROBABILITY_SCORES)

    @property
    def _due(self) -> bool:
        """Whether records may have to time out, or a warning is still to be given."""
        return self._join.state.overdue or bool(self._diagnostics.at_start)

    def _no_output(self) -> Output:
        return Output(notices=self._diagnostics.take_at_start())

    def _complete(
        self, joined: JoinResult, likeliest: list[str | None], pending: PendingBatch
    ) -> tuple[Output, list[int | None]]:
        """Store the predictions, detect and score. Gives all output but the predictions, and each feature's episode."""
        # A model is not scored on the predictions of one that was dropped.
        first_order = self._learn.state.first_order
        expected = self._expected.estimate(pending, joined, first_order)
        user_alerts = self._scorer.user_alerts(joined.features)
        scored, outcomes = self._join.complete(pending, expected, first_order, user_alerts)
        flags, events, episodes = self._detect.run(joined, self._learn.model.latest, likeliest, pending.probabilities)
        self._scorer.add(scored)
        self._alerts.add_predictions(pending.predicted, self._manifest.partitions)
        self._alerts.add_scored(scored, joined.examples)
        self._expected.check(scored)
        self._stores.end_batch()
        if self._ladder:
            self._ladder.end_batch(joined.label_times)
        notices = self._diagnostics.take_at_start() + self._diagnostics.notices(joined.features.features)
        published = PredictionBatch.empty(), flags, events, outcomes, joined.rejections
        return Output(joined.work, *published, scored, notices, expected), episodes
