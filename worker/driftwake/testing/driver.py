"""The worker's tasks with no broker, no threads and no wall clock."""

import weakref
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from confluent_kafka import murmur2

from driftwake.config import parse_duration
from driftwake.files.warm_start import WarmStart
from driftwake.formats.config import FormatConfig
from driftwake.formats.decoding import Decoder
from driftwake.kafka.config import TopicConfig, WorkerConfig
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.output import Notice, Output
from driftwake.pipeline.start_filter import StartFilter
from driftwake.pipeline.status import TaskStatus
from driftwake.records import (
    NO_TIME,
    DriftEvent,
    DriftFlag,
    Features,
    Headers,
    Outcome,
    Prediction,
    Rejection,
    Side,
    as_text,
)
from driftwake.settings import Settings
from driftwake.state.config import StateConfig
from driftwake.state.directory import scratch_directory
from driftwake.testing.topologies import PartitionedTasks, SharedTasks

_SIDES = {"features": Side.FEATURES, "labels": Side.LABELS}
_encode = msgspec.json.Encoder(enc_hook=np.generic.item).encode  # the rows of a data frame hold NumPy's scalars


class Driver:
    """A test driver. It takes records in the order in which they are sent, and has their outputs ready at once.

    `config` is a TOML file and `settings` are named as its keys. `DRIFTWAKE_*` variables are not read. With
    `state_dir`, each driver has stores of its own there, which are deleted with it. With a time as `start_from`, the
    driver's time begins there, and the first records are skipped while they are stamped earlier.

    >>> driver = Driver(default_label="ok", label_timeout="30d", outcomes=True)
    >>> driver.send_feature("order-1", {"amount": 900, "shop": "A"})
    >>> driver.send_feature("order-2", {"amount": 12, "shop": "B"})
    >>> driver.send_label("order-1", "fraud")
    >>> driver.advance_time("31d")
    >>> [(outcome.id, outcome.status, outcome.label) for outcome in driver.outcomes]
    [('order-1', 'learned', 'fraud'), ('order-2', 'defaulted', 'ok')]
    """

    def __init__(self, *, partitions: int = 1, config: str | Path | None = None, **settings: object) -> None:
        if partitions < 1:
            raise ValueError(f"partitions must be 1 or more, not {partitions}")
        given = Settings.given(settings, None if config is None else Path(config))
        self._config = given.compose(TaskConfig)
        self._config.check_score_class()
        self._formats = given.load(FormatConfig)
        topics = given.load(TopicConfig)
        self._inputs = topics.inputs if topics.name or (topics.features_topic and topics.labels_topic) else None
        tasks = 1 if self._config.topology.shared else partitions
        start = given.compose(WarmStart).model(self._formats, self._config, tasks)
        state_dir, resources = given.load(StateConfig).state_dir, ExitStack()
        directory = None if state_dir is None else resources.enter_context(scratch_directory(state_dir))
        weakref.finalize(self, resources.close)
        self._tasks = (SharedTasks if self._config.topology.shared else PartitionedTasks)(
            self._config, partitions, start, directory
        )
        self._offsets = [[0, 0] for _ in range(partitions)]
        begins_at = given.load(WorkerConfig).start_time()
        self._start = None if begins_at is None else StartFilter(begins_at)
        self.now = max(begins_at or 0, 0)
        """Milliseconds: the latest timestamp sent or advanced to. A record that is given no timestamp gets this."""
        self.predictions: list[Prediction] = []
        self.flags: list[DriftFlag] = []
        self.events: list[DriftEvent] = []
        self.outcomes: list[Outcome] = []
        self.dead_letters: list[Rejection] = []
        self.notices: list[Notice] = []
        """The warnings that a worker would log."""

    def send_feature(
        self, id: str | int, features: Features, *, key: str | bytes | None = None, timestamp: int | None = None
    ) -> None:
        """Send a feature record in Driftwake's own shape. The key, which picks the partition, defaults to the id.

        With `score_field`, put the score among the `features`, under that name.
        """
        value = _encode({"id": id, "features": features})
        self._send(self._own_shape, Side.FEATURES, as_text(id) if key is None else key, value, None, timestamp)

    def send_label(
        self, id: str | int, label: str | int | bool, *, key: str | bytes | None = None, timestamp: int | None = None
    ) -> None:
        """Send a label in Driftwake's own shape, with the key of its feature. In the shared topology, any key does."""
        value = _encode({"id": id, "label": label})
        self._send(self._own_shape, Side.LABELS, as_text(id) if key is None else key, value, None, timestamp)

    def send(
        self,
        topic: Literal["features", "labels"],
        value: bytes | None,
        *,
        key: str | bytes | None = None,
        headers: Headers | None = None,
        timestamp: int | None = None,
    ) -> None:
        """Send the bytes that your producer writes, to be read by the settings of format and mapping.

        A record with no key goes to partition 0.
        """
        if topic not in _SIDES:
            raise ValueError(f"topic must be 'features' or 'labels', not {topic!r}")
        if not isinstance(value, bytes | None):
            raise TypeError(f"value must be bytes, not {type(value).__name__}; send_feature takes a dict")
        self._send(self._users_shape, _SIDES[topic], key, value, headers, timestamp)

    def advance_time(self, duration: str | int) -> None:
        """Let `duration` pass, such as `"30d"`, as if later records had come to every partition."""
        self.now += parse_duration(duration)
        self._collect(self._tasks.advance_time(self.now))

    def restart(self) -> None:
        """Throw away what is in memory and go on from stored state, as a worker does after a crash."""
        self._tasks.restart()

    def status(self, partition: int = 0) -> TaskStatus:
        """A partition's counts and scores, or the shared task's, with the fields of `driftwake inspect --json`."""
        return self._tasks.status(partition)

    @cached_property
    def _users_shape(self) -> Decoder:
        return Decoder(self._formats, self._inputs, warn=self._add_notice)

    @cached_property
    def _own_shape(self) -> Decoder:
        selection = self._formats.model_dump(include={"include", "exclude", "categorical"})
        formats = FormatConfig(format="json", score_field=self._formats.score_name, **selection)
        return Decoder(formats, warn=self._add_notice)

    def _add_notice(self, notice: Notice) -> None:
        self.notices.append(notice)

    def _send(
        self,
        decoder: Decoder,
        side: Side,
        key: str | bytes | None,
        value: bytes | None,
        headers: Headers | None,
        timestamp: int | None,
    ) -> None:
        if not isinstance(timestamp, int | np.integer | None):
            raise TypeError(f"timestamp must be whole milliseconds since 1970, not {type(timestamp).__name__}")
        own_time = timestamp is not None or (self._formats.feature_time_field and decoder is not self._own_shape)
        timestamp = self.now if timestamp is None else int(timestamp)
        if timestamp not in range(NO_TIME, 2**63):
            raise ValueError(f"Kafka cannot hold the timestamp {timestamp}")
        if not isinstance(key, str | bytes | None):
            raise TypeError(f"key must be text or bytes, not {type(key).__name__}")
        key = key.encode() if isinstance(key, str) else key
        partition = 0 if key is None else murmur2(key, len(self._offsets))
        offsets = self._offsets[partition]
        record = decoder.decode(side, key, value, headers, offsets[side], timestamp)
        offsets[side] += 1
        if not isinstance(record, Rejection):
            self.now = max(self.now, getattr(record, "timestamp", self.now))
        if self._start is not None and not self._start.admits(partition, record):
            if side == Side.FEATURES:
                self._tasks.input_start(partition).features = self._start.time
            return
        told = len(self.notices)
        self._collect(self._tasks.send(partition, record))
        if not own_time:  # The driver's time stands still by design.
            self.notices[told:] = [notice for notice in self.notices[told:] if notice.code != "stream_time_stopped"]

    def _collect(self, outputs: Iterable[Output]) -> None:
        for output in outputs:
            self.predictions += output.predictions.records()
            self.flags += output.flags.records()
            self.events += output.events
            self.outcomes += output.outcomes.records()
            self.dead_letters += output.rejections
            self.notices += output.notices
