"""With `state_dir`, the test driver, a replay and a warm start give what they give in memory."""

import gc
from random import Random

import pytest

from driftwake.commands.app import main
from driftwake.state import buffered, disk, memory_limit
from driftwake.state.database import Table
from driftwake.testing import Driver, topologies
from tests.simulation import streams


@pytest.fixture
def disk_reads(monkeypatch):
    """With small buffers, so that most records go through the disk. Gives the values that were found there."""
    monkeypatch.setattr(buffered, "_SPILL_RECORDS", 5)
    monkeypatch.setattr(topologies, "_COMMIT_RECORDS", 7)
    monkeypatch.setattr(disk, "_FRONT_RECORDS", 3)
    found, get_many = [], Table.get_many

    def counted(self, keys):
        found.extend(filter(None, values := get_many(self, keys)))
        return values

    monkeypatch.setattr(Table, "get_many", counted)
    return found


@pytest.mark.parametrize("topology", ["partitioned", "shared"])
@pytest.mark.parametrize("mode", ["expiring", "default_label", "full_store", "full_store_held"])
def test_the_driver_gives_the_same_output(tmp_path, disk_reads, topology, mode):
    def outputs(**state):
        driver = Driver(partitions=2, learner="diwe", format="json", topology=topology, **streams.MODES[mode], **state)
        for number, record in enumerate(streams.stream(Random(0), 150, 2, anomaly_rate=0.05)):
            driver.send(record.side.name.lower(), record.value, key=record.key, timestamp=record.timestamp)
            if number % 100 == 99:
                driver.restart()
        driver.advance_time("1h")
        return driver.predictions, driver.flags, driver.outcomes, driver.dead_letters, driver.status()

    assert outputs(state_dir=tmp_path) == outputs()
    assert len(disk_reads) > 10
    gc.collect()
    assert list(tmp_path.glob("*/*")) == []


def replay(*arguments):
    return main(["replay", "--learner", "diwe", *map(str, arguments)])


@pytest.fixture
def table(tmp_path):
    random, path = Random(0), tmp_path / "table.csv"
    rows = [(x := random.random(), random.choice(["", "up" if x > 0.5 else "down"])) for _ in range(4000)]
    path.write_text("x,label\n" + "".join(f"{x},{label}\n" for x, label in rows))
    return path


@pytest.mark.parametrize("topology", ["partitioned", "shared"])
def test_a_replay_with_a_warm_start_gives_the_same_files(tmp_path, table, disk_reads, topology):
    def files(out, *state):
        flags = "--label-delay", 1500, "--partitions", 2, "--outcomes", "--label-timeout", 1700, "--warm-start", table
        assert replay(table, "--topology", topology, *flags, "--out", out, *state) == 0
        return {file.name: file.read_bytes() for file in out.glob("*.jsonl")}

    on_disk = files(tmp_path / "disk", "--state-dir", tmp_path / "state")
    assert on_disk == files(tmp_path / "memory")
    assert on_disk["outcomes.jsonl"].count(b"learned") > 1500 and len(disk_reads) > 1000
    assert list(tmp_path.glob("state/*/*")) == []


def test_a_replay_stops_at_the_bound_on_memory_and_ends_with_state_dir(
    tmp_path, table, disk_reads, monkeypatch, capsys
):
    monkeypatch.setattr(memory_limit, "memory_limit", lambda: 1_000_000)
    assert replay(table) == 1
    assert "Set state_dir" in capsys.readouterr().err
    assert replay(table, "--state-dir", tmp_path / "state") == 0


def test_a_state_dir_that_cannot_be_made_is_refused_with_the_cause(table, capsys):
    assert replay(table, "--state-dir", table) == 1
    assert "state_dir cannot be used" in (message := capsys.readouterr().err) and "not a folder" in message
