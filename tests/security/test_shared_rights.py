"""The shared topology's ACLs are those that docs/security.md lists."""

import json
import os

import pytest

from driftwake.errors import DriftwakeError
from driftwake.testing import running_worker
from tests.brokers import add_partitions, produce
from tests.security.secured_broker import FURTHER_RIGHTS, FURTHER_SHARED_RIGHTS, LEAST_RIGHTS, ROWS, SHARED_RIGHTS

SHARED = {"topology": "shared"}
WITHHELD = SHARED_RIGHTS if os.environ.get("DRIFTWAKE_TEST_SOAK") else [("topic", "N.examples", "Read")]
"""Each takes seconds, so without a soak only the one that a single worker does not need."""


def run_two_workers(secured, name):
    """The one without the shared task restores a replica, and follows the examples topic."""
    settings = secured.login("sasl") | SHARED | {"name": name, "format": "json", "learner": "diwe"}
    settings["kafka_properties"] = {"heartbeat.interval.ms": "100"}  # by which the first learns of the second
    with running_worker(**settings), running_worker(**settings):
        produce(secured.broker.bootstrap, f"{name}.features", [{"value": '{"id": "new", "features": {}}'}])


def findings(done):
    return {one["subject"]: one for one in json.loads(done.out)["findings"]}


def test_least_rights_suffice_for_two_workers_check_and_inspect(secured, command, name):
    secured.prepare(name, LEAST_RIGHTS + SHARED_RIGHTS, shared=True)
    run_two_workers(secured, name)
    for arguments in ("check",), ("inspect", "--json"):
        done = command(*arguments, **secured.login("sasl"), **SHARED)
        assert done.code == 0, done.text
    assert json.loads(done.out)["partitions"][0]["model_version"] == ROWS


def test_further_rights_suffice_to_create_topics_record_and_reset(secured, command, name, tmp_path):
    rights = [*LEAST_RIGHTS, *SHARED_RIGHTS, *FURTHER_RIGHTS, *FURTHER_SHARED_RIGHTS]
    secured.prepare(name, rights, only_inputs=True)
    login = secured.login("sasl") | SHARED
    for arguments in ("run", "--until-caught-up"), ("record", str(tmp_path / "inputs.avro")), ("check", "--json"):
        done = command(*arguments, **login)
        assert done.code == 0, done.text
    assert [findings(done)[kind]["level"] for kind in ("repartition", "examples", "checkpoint")] == ["ok"] * 3

    add_partitions(secured.broker.bootstrap, f"{name}.features", f"{name}.labels", partitions=2)
    done = command("reset", "--yes", **login)
    assert done.code == 0, done.text
    assert "Dropped" in done.out and "but not the partitioned one: cannot give" in done.out


def test_check_names_each_missing_right(secured, command, name):
    secured.prepare(name, shared=True)
    done = command("check", "--json", **secured.login("sasl"), **SHARED)
    wanted = (f"Read and Write on the topic {name}.{kind}" for kind in ("repartition", "examples", "checkpoint"))
    assert (done.code, findings(done)["rights"]["message"]) == (1, f"Grant this user {'; '.join(wanted)}.")


@pytest.mark.parametrize("missing", WITHHELD, ids=" ".join)
def test_missing_right_stops_a_worker(secured, name, missing):
    secured.prepare(name, [right for right in LEAST_RIGHTS + SHARED_RIGHTS if right != missing], shared=True)
    with pytest.raises(
        DriftwakeError, match=f"{name}{missing[1].removeprefix('N')}|`driftwake check` lists the rights"
    ):
        run_two_workers(secured, name)
