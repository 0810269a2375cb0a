"""The scenarios that Hypothesis picks for the simulation."""

import os
from contextlib import contextmanager

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from tests.simulation.fault_injection import CALLS, CHANGES, FAULTS, Fault, Scenario, Step
from tests.simulation.oracle import Mismatch

SOAK = int(os.environ.get("DRIFTWAKE_TEST_SOAK", 0))


def scenarios(mode, learners=("diwe", "dela", "blend"), changes=CHANGES, kinds=FAULTS, calls=CALLS):
    faults = st.builds(
        Fault,
        kind=st.sampled_from(kinds),
        call=st.sampled_from(calls),
        skip=st.sampled_from([0, 0, 1, 2, 7, 30]),
        seconds=st.sampled_from([1, 8, 12, 25]),
    )
    steps = st.builds(Step, st.sampled_from(changes), faults | st.none(), st.sampled_from([0.05, 0.3, 1, 12]))
    return st.builds(
        Scenario,
        seed=st.integers(0, 2**32),
        partitions=st.integers(1, 3),
        mode=st.just(mode),
        learner=st.sampled_from(learners),
        complete=st.sampled_from([False, False, True]),
        steps=st.lists(steps, min_size=4, max_size=10),
    )


def examples(count, **options):
    return settings(
        max_examples=count, deadline=None, database=None, suppress_health_check=list(HealthCheck), **options
    )


@contextmanager
def only_wrong_results():
    """A planted fault may also stall the workers or trip their assertions. Only wrong output or state is to count."""
    try:
        yield
    except Mismatch:
        raise
    except AssertionError:
        pass
