"""A warm start on Kafka: `check` and `run` compare it with the stream, and only a task with no model needs it."""

import pytest
import structlog
from structlog.testing import capture_logs

from driftwake.errors import StateError, UsageError
from driftwake.kafka.config import TopicConfig
from driftwake.kafka.connection import ConnectionConfig
from driftwake.runtime import warm_start
from driftwake.runtime.stored_models import tasks_without_model
from driftwake.state.changelog import Digest
from driftwake.state.manifest import MANIFEST_KEY, Manifest
from driftwake.tools.admin import Deployment
from tests.brokers import create_topics, produce
from tests.tools.checking import features, labels, problems

RENAMING = {"warm_start_classes": "no=0,yes=1", "warm_start_columns": "amt=amount"}


@pytest.fixture
def past(tmp_path):
    (path := tmp_path / "past.csv").write_text("amt,label\n" + "1,no\n2,no\n9,yes\n" * 20)
    return path


def fill(deployment):
    """Partition 1 gets no record."""
    deployment.create_inputs(2)
    deployment.send("features", features(60, lambda n: {"amount": n % 10}, partition=0))
    deployment.send("labels", [one | {"partition": 0} for one in labels(range(60), lambda n: int(n % 10 > 7))])


def events(deployment, **settings):
    structlog.reset_defaults()  # from the level that a command has set
    with capture_logs() as logs:
        deployment.catch_up(format="json", **settings)
    return " ".join(entry["event"] for entry in logs)


def test_other_names_fail_a_new_deployment_but_never_stop_one_that_has_a_model(deployment, past):
    fill(deployment)
    found = problems(deployment, "--warm-start", past, code=1)
    assert found["warm_start_classes"].startswith("failure")
    assert 'warm_start_classes = ["no=0", "yes=1"]' in found["warm_start_classes"]
    assert 'warm_start_columns = ["amt=amount"]' in found["warm_start_columns"]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in RENAMING.items()]
    assert not [subject for subject in problems(deployment, "--warm-start", past, *flags) if "warm" in subject]
    with pytest.raises(UsageError, match=r"does not fit the stream.*no=0.*amt=amount"):
        events(deployment, warm_start=past)
    assert not deployment.messages("predictions")

    events(deployment)  # which stores a model for partition 0 alone
    assert problems(deployment, "--warm-start", past)["warm_start_columns"].startswith("warning")
    assert "does not match the stream" in events(deployment, warm_start=past)


@pytest.mark.parametrize("topology", ["partitioned", "shared"])
def test_the_file_is_needed_only_while_a_task_has_no_model(deployment, past, topology):
    fill(deployment)
    settings, table = {"warm_start": past, "topology": topology, **RENAMING}, past.read_text()
    assert "warm start learned" in events(deployment, **settings)
    assert deployment.read("predictions")[0]["model_version"] == 60

    past.unlink()
    log = events(deployment, **settings)
    assert "warm start not needed" in log
    assert "warm start learned" not in log
    assert "warm_start" not in problems(deployment, "--warm-start", past, "--topology", topology)

    deployment("reset", "--model-only", "--yes")
    with pytest.raises(UsageError, match="does not exist, and no model is stored"):
        events(deployment, **settings)
    past.write_text(table)
    assert "warm start learned" in events(deployment, **settings)
    assert "warm start not needed" in events(deployment, **settings)  # though no record has come since


def test_a_task_never_starts_empty_if_its_model_goes_after_the_worker_has_looked(deployment, past, monkeypatch):
    fill(deployment)
    monkeypatch.setattr(warm_start, "tasks_without_model", lambda *_: [])
    with pytest.raises(StateError, match="Start it again, to read the warm start"):
        events(deployment, warm_start=past)
    assert not deployment.messages("predictions")


def test_the_last_manifest_decides_however_far_from_the_end_it_is(kafka, name):
    stores = {"model": Digest(1)}, {}, {"model": Digest()}  # format 1 lists a model that was dropped
    with_model, without, emptied = (Manifest(0, 6, stores=one).to_bytes() for one in stores)
    heads = [[without, with_model], [with_model, without], [with_model, None], [], [b"damaged"], [emptied]]
    create_topics(kafka, topic := f"{name}.state", partitions=6)
    records = [
        record | {"partition": partition}
        for partition, values in enumerate(heads)
        for value in values
        for record in ({"key": MANIFEST_KEY, "value": value}, *[{"key": b"feature/0", "value": None}] * 200)
    ]
    produce(kafka, topic, records)
    with Deployment(ConnectionConfig(bootstrap_servers=kafka), TopicConfig(name=name)) as reader:
        assert tasks_without_model(reader, 7) == [1, 2, 3, 5, 6]
