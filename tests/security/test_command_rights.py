"""The rights that docs/security.md gives to someone who only runs one command."""

import pytest

from tests.brokers import create_topics, produce, read_topic
from tests.security.secured_broker import LEAST_RIGHTS, ROWS, SHARED_RIGHTS


def topics(operation, *kinds):
    return [("topic", f"N.{kind}", operation) for kind in kinds]


@pytest.mark.parametrize("topology", ["partitioned", "shared"])
def test_each_command_works_with_its_own_rights_alone(secured, command, name, tmp_path, topology):
    bootstrap, looking, group = secured.broker.bootstrap, ("group", "N", "Describe"), ("group", "N", "Read")
    state = ["state", "checkpoint"] if topology == "shared" else ["state"]
    granted = topics("Read", "features", "labels")
    secured.prepare(name, granted, shared=topology == "shared")
    create_topics(bootstrap, f"{name}.redrive")
    produce(bootstrap, f"{name}.features", [{"value": '{"ref": "misspelt", "features": {"x": 1}}'}])
    assert command("run", "--until-caught-up", bootstrap_servers=bootstrap, topology=topology).code == 0

    def run(rights, *arguments, **settings):
        secured.revoke(name, granted)
        secured.grant(name, rights)
        granted[:] = rights
        done = command(*arguments, topology=topology, **secured.login("sasl"), **settings)
        assert done.code == 0, done.text
        return done.text

    run(LEAST_RIGHTS + SHARED_RIGHTS * (topology == "shared"), "init", str(tmp_path / "settings.toml"))
    run([*topics("Read", *state), looking], "export", str(tmp_path / "model"))
    rewriting = [*topics("Read", *state), *topics("Write", *state), group, ("transactional id", "N-reset", "Write")]
    assert str(ROWS) in run(rewriting, "rollback", "--to", "0s", "--yes")
    reading = topics("Read", "features", "labels", "dead-letter", "state", "redrive")
    redriving = [*reading, group, *topics("Write", "redrive"), ("transactional id", "N-redrive", "Write")]
    run(redriving, "redrive", "--yes", feature_id_field='["id", "ref"]')
    assert read_topic(bootstrap, f"{name}.redrive")
