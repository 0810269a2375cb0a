"""Workers whose settings differ from the stored ones, or from each other's."""

from contextlib import contextmanager
from dataclasses import replace

import pytest
from structlog.testing import capture_logs

from driftwake.ops.monitor import STORED_SETTINGS_SECONDS, Monitor
from driftwake.pipeline.config import DecisionConfig
from driftwake.runtime import stored_settings
from driftwake.runtime.settings_watch import SettingsWatch
from tests.simulation import worker_group
from tests.simulation.backends import SimulatedBackend
from tests.simulation.shared_group import SharedGroup
from tests.simulation.streams import START, feature
from tests.simulation.worker_group import WorkerGroup

both_topologies = pytest.mark.parametrize("kind", [WorkerGroup, SharedGroup], ids=["partitioned", "shared"])


@pytest.fixture
def deployment(monkeypatch):
    """Makes a group whose worker "a" has committed each partition under the threshold 0.5."""

    def make(kind, backend=None, partitions=2):
        backend = backend or SimulatedBackend()
        monkeypatch.setattr(worker_group, "Monitor", lambda: Monitor(backend.now))
        group = kind(backend, partitions, label_partitions=partitions)
        start(group, "a", 0.5)
        group.send([feature(one, START, one) for one in range(partitions)])
        group.run_until_committed()
        return group

    return make


def start(group, name, threshold):
    group.config = replace(group.config, decision=DecisionConfig(positive_class="yes", threshold=threshold))
    group.start(name)


def restart(group, name, threshold):
    group.stop(name)
    start(group, name, threshold)
    group.idle(25)


def differing(group, against):
    """The metric of each running worker."""
    return {
        name: group.monitors[name].registry.get_sample_value("driftwake_settings_differ", {"against": against})
        for name in group.workers
    }


@contextmanager
def changes_logged():
    found = set()
    with capture_logs() as lines:
        yield found
    found.update(line["changes"] for line in lines if "changes" in line)


def written(group):
    return [group.backend.ends(topic) for topic in group.backend.broker.topics]


@both_topologies
def test_a_rolling_change_is_logged_and_shown_and_then_clears_though_no_record_comes(deployment, kind):
    group = deployment(kind)
    start(group, "b", 0.5)
    group.idle(15)
    assert differing(group, "stored") == differing(group, "workers") == {"a": 0, "b": 0}
    with changes_logged() as changes:
        restart(group, "b", 0.1)
    assert changes == {"threshold from 0.5 to 0.1"}
    assert differing(group, "workers") == {"a": 1, "b": 1}
    assert differing(group, "stored")["b"] == 1

    restart(group, "a", 0.1)
    assert differing(group, "workers") == {"a": 0, "b": 0}
    before = written(group)
    group.idle(15)
    assert written(group) == before
    for _ in range(int(STORED_SETTINGS_SECONDS / 5)):
        group.backend.pause(5)
        group.run_once()
    assert differing(group, "stored") == differing(group, "workers") == {"a": 0, "b": 0}


@both_topologies
def test_a_stray_worker_shows_in_the_others_metric_through_its_restart_and_until_it_leaves(deployment, kind):
    group = deployment(kind)
    with capture_logs() as lines:
        start(group, "stray", 0.1)
        group.idle(25)
    assert ["threshold"] in [line.get("settings") for line in lines]
    assert differing(group, "workers") == {"a": 1, "stray": 1}
    if kind is SharedGroup:
        assert group.owner == "a"
        assert differing(group, "stored")["stray"] == 1

    group.close("stray")
    start(group, "stray", 0.1)
    group.idle(25)
    assert differing(group, "workers") == {"a": 1, "stray": 1}

    group.stop("stray")
    start(group, "b", 0.5)
    group.idle(35)
    assert differing(group, "workers") == {"a": 0, "b": 0}


@both_topologies
def test_a_worker_that_a_stray_has_left_with_no_partition_shows_it(deployment, kind, backend, monkeypatch):
    monkeypatch.setattr("driftwake.runtime.settings_watch._INTERVAL_SECONDS", 0.2)
    group = deployment(kind, backend, partitions=1)
    start(group, "0-stray", 0.1)  # The assignor sorts the members by their ids.
    group.until(lambda: differing(group, "workers")["a"] == 1)
    assert not group.monitors["a"].health.running


def test_a_restart_with_the_same_settings_commits_nothing(deployment):
    group = deployment(WorkerGroup)
    group.close("a")
    before = written(group)
    start(group, "a", 0.5)
    group.idle(15)
    assert written(group) == before
    assert differing(group, "stored") == {"a": 0}


def test_state_and_offsets_of_an_earlier_release_have_no_settings_to_differ_from(deployment, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(stored_settings, "SETTINGS_KEY", "unrelated")
        earlier.setattr(SettingsWatch, "with_checksums", lambda _, offsets: offsets)
        group = deployment(WorkerGroup)
        group.close("a")
    before = written(group)
    start(group, "a", 0.1)
    start(group, "b", 0.1)
    group.idle(25)
    assert differing(group, "stored") == differing(group, "workers") == {"a": 0, "b": 0}
    assert written(group) == before
