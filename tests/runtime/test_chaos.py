"""The short form of `python -m benchmarks.chaos`."""

import pytest

from tests.runtime.chaos import Chaos
from tests.runtime.shared_chaos import SharedChaos


@pytest.fixture(scope="module")
def broker(local_kafka):
    with local_kafka() as broker:
        yield broker


@pytest.mark.parametrize(
    ("mode", "learner", "state_dir", "faults"),
    [
        ("expiring", "blend", True, ["folder_cut", "scale_out", "sigstop", "scale_in"]),
        ("full_store_held", "diwe", False, ["broker_restart", "sigterm", "broker_kill", "compaction"]),
    ],
)
def test_output_is_exact_after_real_faults(broker, mode, learner, state_dir, faults):
    with Chaos(broker, mode, learner) as chaos:
        chaos.begin(state_dir)
        for fault in faults:
            chaos.inject(fault)
        counts = chaos.check()
    assert min(counts[kind] for kind in ("predictions", "flags", "outcomes", "dead_letter")) > 0


def test_three_workers_of_the_shared_topology_are_exact_and_agree_after_real_faults(broker):
    with SharedChaos(broker, "default_label", "blend") as chaos:
        chaos.begin(state_dir=True)
        for fault in "scale_out", "sigkill", "growth", "sigstop", "broker_restart":
            chaos.inject(fault)
        counts = chaos.check()
    assert min(counts[kind] for kind in ("predictions", "flags", "outcomes", "dead_letter")) > 0
