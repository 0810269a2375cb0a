"""The real loop under faults that Hypothesis picks. `make soak` runs many more."""

import pytest
from hypothesis import Phase, example, given

from driftwake.errors import StateError
from driftwake.kafka import transactions
from driftwake.pipeline import merge
from driftwake.pipeline.input_start import InputStart
from driftwake.runtime import restore, task_factory, worker
from driftwake.state import journal
from tests.simulation import streams
from tests.simulation.fault_injection import FAULTS, Fault, Scenario, Simulation, Step
from tests.simulation.oracle import Mismatch
from tests.simulation.scenarios import SOAK, examples, only_wrong_results, scenarios


@pytest.mark.parametrize("mode", streams.MODES)
def test_committed_output_equals_a_faultless_replay(mode):
    @examples(SOAK // len(streams.MODES) or 15, derandomize=not SOAK)
    @given(scenarios(mode))
    def holds(scenario):
        assert Simulation(scenario).run()["predictions"] > 100

    holds()


@pytest.mark.parametrize("kind", FAULTS)
def test_each_fault_is_survived_at_each_step_of_a_commit(kind):
    for seed, call in enumerate(["produce", "flush", "send_offsets", "commit"]):
        steps = [Step("join", None, 1), Step("nothing", Fault(kind, call, 0, 25), 1), Step("compact", None, 1)]
        simulation = Simulation(Scenario(seed, 2, "expiring", "diwe", False, steps))
        simulation.run()
        assert simulation.injected[kind] == 1


def test_a_worker_whose_id_was_taken_keeps_running_as_a_zombie():
    steps = [Step("nothing", None, 1), Step("nothing", Fault("duplicate_id", "commit", 0, 25), 1)]
    simulation = Simulation(Scenario(0, 2, "expiring", "diwe", False, steps))
    simulation.run()
    assert simulation.zombie_iterations > 0


def memory_kept_after_an_abort(patch):
    def abort_only(self, cause):
        self._producer.abort()

    patch.setattr(worker.Worker, "_abort_and_restore", abort_only)


def stale_task_kept(patch):
    fetch_offsets, revoke = restore.Restorer._fetch_offsets, worker.Worker._on_revoke
    ever_suspended = {}

    def keep_every_suspended_task(self, *given):
        revoke(self, *given)
        self._suspended_tasks = ever_suspended[self] = ever_suspended.get(self, {}) | self._suspended_tasks

    def trust_suspended_task(self, partitions):
        return {
            partition: offsets._replace(ownership_token=suspended.ownership_token, committed=suspended.committed)
            if suspended
            else offsets
            for partition, offsets in fetch_offsets(self, partitions).items()
            for suspended in [self._queued.get(partition)]
        }

    patch.setattr(restore.Restorer, "_fetch_offsets", trust_suspended_task)
    patch.setattr(worker.Worker, "_on_revoke", keep_every_suspended_task)


def offsets_sent_without_the_generation(patch):
    commit = transactions.TransactionalProducer.commit
    patch.setattr(
        transactions.TransactionalProducer, "commit", lambda self, offsets, _: commit(self, offsets, (None, -1))
    )


def journal_not_replayed(patch):
    patch.setattr(journal, "unpack", lambda _value, batch_type, _remedy: batch_type.empty())


def slow_input_overtaken(patch):
    take = merge.Merge.take

    def take_without_waiting(self, limit):
        self._caught_up = [True, True]
        return take(self, limit)

    patch.setattr(merge.Merge, "take", take_without_waiting)


def state_ignored(patch):
    def ignore_state(factory, partition, entries, offsets, *_):
        return factory.new(partition, offsets, InputStart())

    patch.setattr(task_factory.TaskFactory, "restored", ignore_state)


# Tried before the search, which is long for these. `make soak` leaves them out, to show that the search finds its own.
KNOWN_SCENARIOS = {
    offsets_sent_without_the_generation: Scenario(
        seed=0,
        partitions=2,
        mode="plain",
        learner="diwe",
        complete=False,
        steps=[Step("join", None, 1), Step("nothing", Fault("zombie", "produce", 0, 25), 1)]
        + [Step("nothing", None, 1)] * 2,
    ),
}


@pytest.mark.parametrize(
    "plant",
    [
        memory_kept_after_an_abort,
        stale_task_kept,
        offsets_sent_without_the_generation,
        journal_not_replayed,
        slow_input_overtaken,
        state_ignored,
    ],
)
def test_the_simulation_catches_a_planted_fault(plant, monkeypatch):
    known = None if SOAK else KNOWN_SCENARIOS.get(plant)
    if known:
        Simulation(known).run()  # It passes without the planted fault.
    plant(monkeypatch)

    @examples(300, derandomize=True, phases=[Phase.explicit, Phase.generate], report_multiple_bugs=False)
    @given(scenarios("plain", ["diwe"]))
    def holds(scenario):
        with only_wrong_results():
            Simulation(scenario).run()

    with pytest.raises((Mismatch, StateError)):
        (example(known)(holds) if known else holds)()
