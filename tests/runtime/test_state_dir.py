"""`driftwake run --state-dir` as a process, and `reset` between two runs, on real Kafka and in both topologies."""

import json
import shutil
import signal
from contextlib import closing
from random import Random

import pytest

from driftwake.state.database import Database
from driftwake.state.directory import StateDirectory
from tests import brokers
from tests.commands.fixtures import cli
from tests.runtime.faulty_worker import forked_workers
from tests.simulation import folders, oracle, shared_oracle, streams
from tests.simulation.backends import RealBackend
from tests.simulation.conftest import group_on
from tests.simulation.folder_group import run_round, send_round

__all__ = ["cli", "group_on"]


@pytest.fixture
def backend(kafka, name):
    with closing(RealBackend(kafka, name)) as real:
        yield real


@pytest.fixture(scope="module")
def run_forked():
    with forked_workers() as run:
        yield run


class Deployment:
    """Worker processes, one at a time, with one `state_dir` and one instance id."""

    partitions = 1

    def __init__(self, backend, topology, root, run_forked):
        self.backend, self.topics, self.shared, self._root = backend, backend.topics, topology == "shared", root
        self.folder = root / "state" / self.topics.group
        self._settings = {"topology": topology, "learner": "diwe"} | streams.SMALL_MODEL
        self._rounds, self._run_forked = 0, run_forked
        backend.create(*self.topics.inputs)

    def send(self, records):
        for side, topic in enumerate(self.topics.inputs):
            self.backend.append(topic, [record for record in records if record.side == side])

    def run(self, fault="none", on_disk=True):
        """Sends a round of input and runs a worker to its end. Gives its exit code, its log and its rebuilds."""
        send_round(self, self._rounds)
        self._rounds += 1
        settings = self._settings | {"bootstrap_servers": self.backend.bootstrap, "name": self.topics.group}
        settings |= {"format": "json", "instance_id": "a", "until_caught_up": True}
        settings |= {"state_dir": self.folder.parent} if on_disk else {}
        file = self._root / f"{self._rounds}.log"
        code = self._run_forked(fault, file, "run", *brokers.flags_of(settings))
        print(log := file.read_text())
        assert "Traceback" not in log
        return code, log, [json.loads(line)["reason"] for line in log.splitlines() if folders.REBUILT in line]

    def run_to_the_end(self):
        """`run` with no fault. Gives the rebuilds."""
        code, _, rebuilds = self.run()
        assert code == 0
        return rebuilds

    def folder_is_current(self):
        """Whether it holds just what Kafka has committed. A copy is opened, since opening changes the files."""
        folders.put_back(copy := self._root / "copy", folders.contents(self.folder / "partition-0.rocksdb"))
        entries = oracle.stored_entries(self.backend.read(self.topics.topic("state")))[0]
        with closing(Database(copy)) as database:
            try:
                folders.compare_database(database, entries, self.shared)
            except oracle.Mismatch:
                return False
        return True

    def has_open_transaction(self):
        cluster, changelog = self.backend.clients("observer").cluster, [(self.topics.topic("state"), 0)]
        return cluster.offsets(changelog, "stable", 30) != cluster.offsets(changelog, "end", 30)

    def check(self):
        given = self.backend.read, self.topics, streams.task_config(**self._settings)
        counts = shared_oracle.check(*given) if self.shared else oracle.check(*given, 1)
        assert counts["predictions"] == 30 * self._rounds
        assert self.folder_is_current()


@pytest.fixture(params=["partitioned", "shared"])
def deployment(request, backend, tmp_path, run_forked):
    return Deployment(backend, request.param, tmp_path, run_forked)


def test_output_is_exact_after_too_little_memory_a_kill_at_each_step_and_a_full_disk(deployment):
    code, log, _ = deployment.run("little_memory", on_disk=False)
    assert code == 1 and "Nothing is lost. Set state_dir" in log

    code, _, rebuilds = deployment.run("kill_after_write")
    assert code == -signal.SIGKILL and set(rebuilds) <= {"missing"}
    assert deployment.folder_is_current()

    code, _, rebuilds = deployment.run("kill_before_write")
    assert (code, rebuilds) == (-signal.SIGKILL, [])
    assert not deployment.folder_is_current()

    code, log, rebuilds = deployment.run("full_disk")
    assert (code, rebuilds) == (1, [])
    assert "state_dir cannot be used" in log and "File too large" in log
    assert not deployment.folder_is_current()

    code, _, rebuilds = deployment.run("kill_before_commit")
    assert (code, rebuilds) == (-signal.SIGKILL, [])
    assert deployment.has_open_transaction() and deployment.folder_is_current()

    assert deployment.run_to_the_end() == []
    deployment.check()


def test_output_is_exact_after_a_deleted_a_cut_and_a_stale_folder(deployment):
    assert deployment.run_to_the_end() == []
    stale = folders.contents(deployment.folder)
    shutil.rmtree(deployment.folder)
    assert deployment.run_to_the_end() == ["missing"]
    for table in deployment.folder.glob("partition-0.rocksdb/*.sst"):
        folders.harm(table, "halve", Random(0))
    assert deployment.run_to_the_end() == ["damaged"]
    folders.put_back(deployment.folder, stale)
    assert deployment.run_to_the_end() == []
    deployment.check()


def test_a_second_process_on_the_same_folder_is_refused(kafka, name, tmp_path, run_forked):
    flags = brokers.flags_of({"bootstrap_servers": kafka, "name": name, "state_dir": tmp_path})
    with closing(StateDirectory(tmp_path, name)) as first:
        first.open(0).write(other=[(b"key", b"value")])
        before = folders.files(first.path)
        assert run_forked("none", log := tmp_path / "second.log", "run", *flags) == 1
        assert f"driftwake: Another process is using {first.path}" in log.read_text()
        assert folders.files(first.path) == before


def reset_on_another_host(group, cli, *flags):
    """Two rounds are run first. The folder stays as it is."""
    for number in 0, 1:
        run_round(group, number)
    done = cli("reset", "--yes", *flags, "--bootstrap-servers", group.backend.bootstrap, "--name", group.topics.group)
    assert done.returncode == 0 and "Dropped." in done.stdout, done.stderr


def test_a_worker_starts_from_nothing_on_a_folder_from_before_a_reset(backend, group_on, cli, monkeypatch):
    reset_on_another_host(group := group_on(backend), cli)
    written = {group.topics.topic(kind) for kind in (*oracle.OUTPUTS, *["examples"] * group.shared)}
    firsts, read = {topic: backend.ends(topic)[0] for topic in written}, backend.read
    monkeypatch.setattr(
        backend, "read", lambda topic: [one for one in read(topic) if one.offset() >= firsts.get(topic, 0)]
    )
    send_round(group, 2)
    group.start()
    assert group.check()["predictions"] == 90
    group.check_folder()
    assert group.rebuilds() == {}


def test_a_folder_from_before_a_model_only_reset_keeps_its_waiting_features_and_loses_its_model(backend, group_on, cli):
    reset_on_another_host(group := group_on(backend), cli, "--model-only")
    send_round(group, 2)
    group.start()
    group.run_until_committed()
    group.check_folder()
    status = group.status()
    assert (status.model_version, status.counts.learned, status.waiting_features) == (30, 60, 30)
    assert sorted(int(message.key()) for message in group.read("predictions")) == list(range(90))
    assert group.rebuilds() == {}
