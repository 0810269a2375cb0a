"""The settings of one worker."""

from dataclasses import dataclass, field

from driftwake.errors import UsageError
from driftwake.formats.config import FormatConfig
from driftwake.kafka.config import INTERNAL_KINDS, KINDS, InternalKind, Kind, TopicConfig, WorkerConfig
from driftwake.kafka.protocols import TopicPartitionKey
from driftwake.pipeline.config import TaskConfig
from driftwake.state.config import StateConfig


@dataclass(frozen=True)
class WorkerSettings:
    """The sections of the settings that a worker needs, apart from its connection."""

    topics: TopicConfig
    task: TaskConfig = field(default_factory=TaskConfig)
    formats: FormatConfig = field(default_factory=FormatConfig)
    worker: WorkerConfig = field(default_factory=WorkerConfig)
    state: StateConfig = field(default_factory=StateConfig)

    def __post_init__(self) -> None:
        self.task.check_score_class()
        if self.shared and self.topics.name is not None:
            try:
                self.topics.require_distinct((*KINDS, *INTERNAL_KINDS))
            except ValueError as error:
                raise UsageError(str(error)) from None

    @property
    def shared(self) -> bool:
        """Whether the topology is the shared one."""
        return self.task.topology.shared

    @property
    def used_topics(self) -> dict[Kind | InternalKind, str]:
        """The topics by kind: with the outcomes if they are switched on, and the internal ones of a shared topology."""
        kinds = *KINDS, *(INTERNAL_KINDS if self.shared else ())
        return {kind: self.topics.topic(kind) for kind in kinds if kind != "outcomes" or self.task.join.outcomes}

    @property
    def redrive_topic(self) -> str:
        """It is not among the `used_topics`, since it need not exist."""
        return self.topics.topic("redrive")

    def inputs(self, partition: int) -> list[TopicPartitionKey]:
        """A task's two input partitions, indexed by `Side`."""
        return [(topic, partition) for topic in self.topics.inputs]

    def changelog(self, partition: int) -> TopicPartitionKey:
        """A task's partition of the changelog topic."""
        return self.topics.topic("state"), partition
