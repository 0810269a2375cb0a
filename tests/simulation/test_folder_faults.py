"""Workers with `state_dir`, in both topologies, under faults that Hypothesis picks. `make soak` runs many more."""

from contextlib import suppress

import pytest
from hypothesis import Phase, given
from hypothesis import strategies as st

from driftwake.errors import StateError
from driftwake.runtime.state_reader import FolderReader
from driftwake.state import registry
from driftwake.state.disk import DiskStore
from driftwake.state.folder import StoreFolder
from tests.simulation import streams
from tests.simulation.backends import Stalled
from tests.simulation.fault_injection import CHANGES, SHARED_CHANGES, Fault, Scenario, Step
from tests.simulation.folder_injection import (
    FOLDER_CALLS,
    FOLDER_CHANGES,
    FOLDER_FAULTS,
    FolderSimulation,
    NeedlessRebuild,
    SharedFolderSimulation,
)
from tests.simulation.oracle import Mismatch
from tests.simulation.scenarios import SOAK, examples, scenarios

both_topologies = pytest.mark.parametrize(
    "simulation", [FolderSimulation, SharedFolderSimulation], ids=["partitioned", "shared"]
)


def folder_scenarios(simulation):
    changes = *FOLDER_CHANGES * 2, *(CHANGES if simulation is FolderSimulation else SHARED_CHANGES)
    learners = "diwe", "diwe", "dela", "blend"
    return st.one_of([scenarios(mode, learners, changes, FOLDER_FAULTS, FOLDER_CALLS) for mode in streams.MODES])


@both_topologies
def test_committed_output_equals_a_faultless_replay(simulation):
    @examples(SOAK // 2 or (10 if simulation is FolderSimulation else 6), derandomize=not SOAK)
    @given(folder_scenarios(simulation))
    def holds(scenario):
        assert simulation(scenario).run()["predictions"] > 100

    holds()


def run_on_disk(simulation, *steps):
    run = simulation(Scenario(1, 1, "default_label", "diwe", False, [Step("nothing", None, 1), *steps]), 1.0)
    run.run()
    return run


@both_topologies
@pytest.mark.parametrize("call", ["commit", "write_folder", "folder_written"])
def test_a_crash_on_either_side_of_the_local_write_needs_no_rebuild(simulation, call):
    run = run_on_disk(simulation, *[Step("nothing", Fault("crash", call, skip, 0), 1) for skip in (0, 1)])
    assert (run.injected, run.rebuilt) == ({"crash": 2}, {})


@both_topologies
def test_a_full_disk_ends_the_worker_and_needs_no_rebuild(simulation):
    run = run_on_disk(simulation, Step("fill_disk", None, 1))
    assert (run.injected, run.rebuilt) == ({"disk_failure": 1}, {})


def digests_not_checked(patch):
    patch.setattr(StoreFolder, "differing_store", lambda self, entries: None)
    patch.setattr(registry, "check_digest", lambda *_: None)


def folder_written_before_the_commit(patch):
    flush = registry.StoreRegistry.flush

    def flush_and_write(self, compact=False):
        records = flush(self, compact)
        self.committed()
        return records

    digests_not_checked(patch)
    patch.setattr(registry.StoreRegistry, "flush", flush_and_write)


def tail_skipped(patch):
    add = FolderReader.add

    def add_only_to_a_new_folder(self, *record):
        self._has_manifest = True
        if self.start is None:
            add(self, *record)

    patch.setattr(FolderReader, "add", add_only_to_a_new_folder)


def index_not_written(patch):
    take = DiskStore.take_index_changes
    patch.setattr(DiskStore, "take_index_changes", lambda self: [one for one in take(self) if one[1] is None])


@both_topologies
@pytest.mark.parametrize(
    ("plant", "change"),
    [
        (digests_not_checked, "put_back"),
        (folder_written_before_the_commit, "nothing"),
        (tail_skipped, "put_back"),
        (index_not_written, "restart"),
    ],
)
def test_the_simulation_catches_a_planted_fault(simulation, plant, change, monkeypatch):
    plant(monkeypatch)
    caught = []

    @examples(60, derandomize=True, phases=[Phase.generate])
    @given(scenarios("plain", ["diwe"], [change], ["crash"], ["commit", "write_folder", "folder_written"]))
    def run(scenario):
        try:
            with suppress(Stalled, NeedlessRebuild):  # Only wrong output or state counts here.
                if not caught:
                    simulation(scenario, share_on_disk=1.0).run()
        except (Mismatch, StateError) as error:
            caught.append(error)

    run()
    assert caught
