"""One deployment on real Kafka, driven through the command line."""

import json
from io import BytesIO
from random import Random

import fastavro

from driftwake.formats.schemas import own_schema
from driftwake.testing import running_worker
from tests.brokers import create_topics, produce, read_topic


class CliDeployment:
    """A deployment's topics and workers. Calling it runs a command with its broker and name."""

    def __init__(self, kafka, name, cli, folder):
        self.kafka, self.name, self.cli, self.folder = kafka, name, cli, folder

    def __call__(self, *arguments, code=0, **how):
        """Runs a command on this deployment, and holds it to an exit code."""
        done = self.cli(*arguments, "--bootstrap-servers", self.kafka, "--name", self.name, **how)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def topic(self, suffix):
        return f"{self.name}.{suffix}"

    def create_inputs(self, partitions=1, label_partitions=None):
        create_topics(self.kafka, self.topic("features"), partitions=partitions)
        create_topics(self.kafka, self.topic("labels"), partitions=label_partitions or partitions)

    def send(self, suffix, records):
        """As `produce`, with each value that is a dict written as JSON."""
        produce(self.kafka, self.topic(suffix), (one | {"value": _json(one["value"])} for one in records))

    def worker(self, **settings):
        return running_worker(self.kafka, self.name, **{"learner": "diwe", **settings})

    def catch_up(self, **settings):
        with self.worker(**settings):
            pass

    def messages(self, suffix):
        return read_topic(self.kafka, self.topic(suffix))

    def read(self, suffix, schema=None):
        """A topic's values: JSON, or Avro of one of Driftwake's schemas."""
        if schema is None:
            return [json.loads(message.value()) for message in self.messages(suffix)]
        parsed = fastavro.parse_schema(json.loads(own_schema(schema)))
        return [fastavro.schemaless_reader(BytesIO(message.value()), parsed) for message in self.messages(suffix)]

    def inspect(self):
        return json.loads(self("inspect", "--json").stdout)

    def replay(self, file, *flags):
        """The predictions and the flags."""
        done = self.cli("replay", file, "--learner", "diwe", "--out", self.folder / "out", *flags)
        assert done.returncode == 0, done.stderr
        return [lines(self.folder / "out" / f"{kind}.jsonl") for kind in ("predictions", "flags")]


def _json(value):
    return json.dumps(value).encode() if isinstance(value, dict) else value


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def comparable(records, *, but=()):
    """In one order, and without fields that are null or left out."""
    kept = ({name: value for name, value in one.items() if value is not None and name not in but} for one in records)
    return sorted(json.dumps(one, sort_keys=True) for one in kept)


def write_table(path, rows=600):
    """A number, a category and a gap now and then, with a drift half-way."""
    random, text = Random(1), "x,colour,size,label\n"
    for row in range(rows):
        x, colour = round(random.random(), 4), random.choice(["red", "green", "007"])
        label = "up" if (x > 0.5) == (row < rows / 2) else "down"
        text += f"{x},{colour},{random.choice(['', 1, 2])},{label}\n"
    path.write_text(text)
    return path


def without_log_lines(stderr):
    """The lines that are not the JSON log's. Kafka's client may log at any moment, even while it closes."""
    return [line for line in stderr.splitlines() if not line.startswith("{")]


def the_message(done):
    """The one line that a failed command has left, beside its log."""
    (message,) = without_log_lines(done.stderr)
    assert message.startswith("driftwake: ")
    return message
