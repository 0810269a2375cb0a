"""The short form of `python -m benchmarks.chaos`."""

import pytest

from tests import brokers
from tests.worker.chaos import Chaos


@pytest.fixture(scope="module")
def broker(local_kafka):
    with local_kafka() as broker:
        yield broker


@pytest.mark.parametrize(
    ("mode", "learner", "faults"),
    [
        ("expiring", "blend", ["sigkill", "scale_out", "sigstop", "scale_in"]),
        ("full_store_held", "diwe", ["broker_restart", "sigterm", "broker_kill", "compaction"]),
    ],
)
def test_output_is_exact_after_real_faults(broker, mode, learner, faults):
    with Chaos(broker, mode, learner) as chaos:
        chaos.begin()
        for fault in faults:
            chaos.strike(fault)
        counts = chaos.check()
    assert min(counts[kind] for kind in ("predictions", "flags", "outcomes", "dead_letter")) > 0


def test_a_worker_that_was_idle_through_a_broker_restart_goes_on(broker, name):
    """Its producer outlives the restart, and librdkafka then waits for ever to send offsets."""
    features = f"{name}.features"
    brokers.create_topics(broker.bootstrap, features, f"{name}.labels")

    def is_answered(count):
        brokers.produce(broker.bootstrap, features, [{"key": str(count), "value": b'{"features": {"x": 1}}'}])
        brokers.wait_until(lambda: brokers.committed_offsets(broker.bootstrap, name, features) == {0: count})

    with brokers.WorkerProcess(broker.bootstrap, name, format="json") as worker:
        is_answered(1)
        broker.restart()
        is_answered(2)
        assert worker.terminate() == 0
    assert [one.key() for one in brokers.read_topic(broker.bootstrap, f"{name}.predictions")] == [b"1", b"2"]
