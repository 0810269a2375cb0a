"""Answers that a restarting broker gives for a moment, on the simulated broker."""

import pytest

from driftwake.errors import DriftwakeError
from driftwake.kafka.protocols import TopicInfo
from tests.simulation.backends import SimulatedBackend
from tests.simulation.test_input_hazards import clean_stream
from tests.simulation.worker_group import WorkerGroup

METADATA = {
    "unknown topic": lambda topics: dict.fromkeys(topics),
    "no leader": lambda topics: {},
    "fewer partitions": lambda topics: {name: info and TopicInfo(info.id, 1) for name, info in topics.items()},
    "no partitions": lambda topics: {name: info and TopicInfo(info.id, 0) for name, info in topics.items()},
}


def running_group():
    group = WorkerGroup(SimulatedBackend(), partitions=2)
    group.send(clean_stream(0, partitions=2))
    group.start()
    group.run_until_committed()
    return group


def distort(group, query, wrong, seconds):
    """For some seconds, passes the worker's answers to a query through `wrong`."""
    process, until = group.clients["a"], group.backend.now() + seconds
    right = getattr(process, query)
    setattr(process, query, lambda *asked: wrong(right(*asked)) if group.backend.now() < until else right(*asked))


@pytest.mark.parametrize("answer", METADATA)
@pytest.mark.parametrize("restoring", [False, True])
def test_wrong_metadata_at_each_of_two_restarts_does_not_stop_the_worker(answer, restoring):
    group = running_group()
    for restart in range(1, 3):
        if restoring:
            group.stop()
            group.start()
        distort(group, "topics", METADATA[answer], 10)
        group.send(clean_stream(50 * restart, partitions=2))
        group.idle(15)
    assert group.check()["predictions"] == 150


@pytest.mark.parametrize("on_input_gap", ["stop", "skip"])
def test_end_offsets_that_are_too_low_for_a_moment_neither_stop_nor_move_a_restore(on_input_gap):
    group = running_group()
    group.stop()
    group.start(on_input_gap=on_input_gap)
    distort(group, "offsets", lambda offsets: dict.fromkeys(offsets, 0), 2)
    group.send(clean_stream(50, partitions=2))
    assert group.check()["predictions"] == 100


@pytest.mark.parametrize(
    ("answer", "message"), [("unknown topic", "was deleted"), ("fewer partitions", "now has 1 partitions, not 2")]
)
def test_an_answer_that_lasts_stops_the_worker(answer, message):
    group = running_group()
    distort(group, "topics", METADATA[answer], 60)
    with pytest.raises(DriftwakeError, match=message):
        group.idle(30)
