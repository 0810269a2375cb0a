"""The shared topology's real loop under faults that Hypothesis picks. `make soak` runs many more."""

import pytest
from hypothesis import Phase, given

from driftwake.errors import StateError
from driftwake.pipeline.shared import merge, replica, source
from driftwake.runtime.shared import assignment
from tests.simulation import streams
from tests.simulation.fault_injection import FAULTS, SHARED_CHANGES, Fault, Scenario, SharedSimulation, Step
from tests.simulation.oracle import Mismatch
from tests.simulation.scenarios import SOAK, examples, only_wrong_results, scenarios


@pytest.mark.parametrize("mode", streams.MODES)
def test_committed_output_equals_a_faultless_replay(mode):
    @examples(SOAK // len(streams.MODES) or 6, derandomize=not SOAK)
    @given(scenarios(mode, changes=SHARED_CHANGES))
    def holds(scenario):
        assert SharedSimulation(scenario).run()["predictions"] > 100

    holds()


@pytest.mark.parametrize("kind", FAULTS)
def test_each_fault_is_survived_at_each_step_of_a_commit(kind):
    for seed, call in enumerate(["produce", "flush", "send_offsets", "commit"]):
        steps = [Step("join", None, 1), Step("nothing", Fault(kind, call, seed % 2, 12), 0), Step("trickle", None, 0)]
        simulation = SharedSimulation(Scenario(seed, 3, "default_label", "diwe", False, steps))
        simulation.run()
        assert simulation.injected[kind] == 1


def barriers_ignored(patch):
    patch.setattr(merge.SourceMerge, "_reached", lambda self, _queue: self._barriers)


def traffic_not_counted_by_replicas(patch):
    def apply(self, update):
        self._learn.observe(update.examples, [], [0] * len(update.examples))
        self.note(update)

    patch.setattr(replica.ModelReplica, "apply", apply)


def wrong_position_recorded(patch):
    batch = source.Source.batch

    def with_a_later_position(self, popped, kept, times, position, pending):
        return batch(self, popped, kept, times, position and position + 1, pending)

    patch.setattr(source.Source, "batch", with_a_later_position)


def task_kept_after_an_abort(patch):
    restore_all = assignment.Assignment.restore_all

    def keep_the_task(self):
        task = self.task
        restore_all(self)
        if task and task.committed is not None:
            self.task, task.input.paused = task, True

    patch.setattr(assignment.Assignment, "restore_all", keep_the_task)


@pytest.mark.parametrize(
    "plant", [barriers_ignored, traffic_not_counted_by_replicas, wrong_position_recorded, task_kept_after_an_abort]
)
def test_the_simulation_catches_a_planted_fault(plant, monkeypatch):
    plant(monkeypatch)

    @examples(100, derandomize=True, phases=[Phase.generate], report_multiple_bugs=False)
    @given(scenarios("plain", ["blend"], SHARED_CHANGES))
    def holds(scenario):
        with only_wrong_results():
            SharedSimulation(scenario).run()

    with pytest.raises((Mismatch, StateError)):
        holds()
