"""The settings and the layout of the fixtures of format 2, for their writer and their tests."""

import gzip
import json

import msgspec

from driftwake.batches import RoutedBatch
from driftwake.formats.config import FormatConfig
from driftwake.formats.decoding import Decoder
from driftwake.kafka.config import WorkerConfig
from driftwake.ops.monitor import Monitor
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.shared.local import LocalTopology
from driftwake.records import Side
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.supervisor import new_worker
from driftwake.settings import Settings
from tests.compatibility.fixtures import folder
from tests.pipeline.streams import drain, feed
from tests.simulation.backends import SimulatedBackend
from tests.simulation.shared_group import SharedGroup
from tests.simulation.streams import Record
from tests.simulation.worker_group import WorkerGroup

FOLDER = folder(2)
TOPOLOGIES = "partitioned", "shared"
STORED_KINDS = "state", "checkpoint", "repartition", "examples", "redrive"
PROBED_ROWS = 20
IN_JOURNAL = 60
"""The last records before the state is taken, which a second worker adds to the first one's snapshots."""


def load(name):
    return msgspec.msgpack.decode(gzip.decompress((FOLDER / f"{name}.msgpack.gz").read_bytes()))


def inputs():
    """The input records that the workers had taken, and those that follow."""
    return [[Record(Side(side), *rest) for side, *rest in part] for part in load("inputs")]


class Deployment:
    """Real workers on the simulated broker. In the shared topology the features have two partitions."""

    def __init__(self, settings):
        given = Settings.given(settings, None)
        self.config, self.formats = given.compose(TaskConfig), given.load(FormatConfig)
        self.shared, self.backend = self.config.topology.shared, SimulatedBackend()
        self.group = SharedGroup(self.backend, 2, label_partitions=1) if self.shared else WorkerGroup(self.backend)
        self.topics = self.group.topics

    def start(self, name):
        settings = WorkerSettings(self.topics, self.config, self.formats, WorkerConfig())
        counts = dict(zip(self.topics.inputs, self.group.counts, strict=True))
        self.group.workers[name] = new_worker(settings, self.backend.clients(name), Monitor(), counts, None, None)
        return self.group.workers[name]

    def send(self, records):
        self.group.send([self._placed(one) for one in records])

    def published(self, kind):
        return [json.loads(one.value()) for one in self.group.read(kind)]

    def continue_task(self, task, records):
        """What a task makes of the records that follow those sent, as plain values."""
        decode, ends, routed = Decoder(self.formats).decode, list(map(self.backend.ends, self.topics.inputs)), []
        for side, partition, key, value, timestamp in map(self._placed, records):
            routed.append((partition, decode(side, key, value, None, ends[side][partition], timestamp)))
            ends[side][partition] += 1
        if self.shared:
            topology = LocalTopology(task, self.group.counts[Side.FEATURES], self.config.join)
            outputs = [step.output for step in (*topology.offer(RoutedBatch.of(routed)), *topology.flush())]
        else:
            feed(task, [record for _, record in routed])
            outputs = [drain(task)]
        return plain_outputs(task, outputs)

    def _placed(self, record):
        return record._replace(partition=record.partition % self.group.counts[record.side])


def plain_outputs(task, outputs):
    """What is compared of a task that has gone on. Rounding differs by platform and grows, so most floats are not."""
    predictions, flags, outcomes = (
        [one for output in outputs for _, one in getattr(output, kind)] for kind in ("predictions", "flags", "outcomes")
    )
    events = [one for output in outputs for one in output.events]
    return {
        "first_predictions": predictions[:PROBED_ROWS],
        "predictions": [(one.id, one.model_version, one.episode) for one in predictions],
        "flags": [(one.id, one.level, one.cause, one.trigger_id) for one in flags],
        "events": [(one.kind, one.episode, one.cause, one.trigger_id) for one in events],
        "outcomes": [(one.id, one.status, one.label, one.features, one.delay) for one in outcomes],
        "counts": task.status().counts,
    }
