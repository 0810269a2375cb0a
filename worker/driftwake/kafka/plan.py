"""What one worker is to run."""

from dataclasses import dataclass, field
from functools import cached_property

from driftwake.formats.config import FormatConfig
from driftwake.formats.encoding import Encoder
from driftwake.kafka.clients import Place
from driftwake.kafka.config import KINDS, Kind, TopicConfig, WorkerConfig
from driftwake.pipeline.config import TaskConfig


@dataclass(frozen=True)
class Plan:
    topics: TopicConfig
    task: TaskConfig = field(default_factory=TaskConfig)
    formats: FormatConfig = field(default_factory=FormatConfig)
    worker: WorkerConfig = field(default_factory=WorkerConfig)

    @property
    def used_topics(self) -> dict[Kind, str]:
        return {kind: self.topics.topic(kind) for kind in KINDS if kind != "outcomes" or self.task.join.outcomes}

    def inputs(self, partition: int) -> list[Place]:
        """Indexed by `Side`."""
        return [(topic, partition) for topic in self.topics.inputs]

    def state(self, partition: int) -> Place:
        return self.topics.topic("state"), partition

    @cached_property
    def encoder(self) -> Encoder:
        """Made once, so that a worker which connects anew after an outage does not need the registry for it."""
        written = {str(kind): topic for kind, topic in self.used_topics.items() if topic not in self.topics.inputs}
        return Encoder(self.formats, written)
