"""Fixtures that run a test on the simulated broker and on real Kafka, and with folders in both topologies."""

from contextlib import ExitStack, closing

import pytest

from tests.simulation.backends import RealBackend, SimulatedBackend
from tests.simulation.folder_group import FolderGroup, SharedFolderGroup


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.kafka)])
def backend(request, name):
    if request.param == "simulated":
        yield SimulatedBackend()
    else:
        with closing(RealBackend(request.getfixturevalue("kafka"), name)) as real:
            yield real


@pytest.fixture(params=[FolderGroup, SharedFolderGroup], ids=["partitioned", "shared"])
def group_on(request, tmp_path):
    """Makes a group of each topology on a backend, with folders in `tmp_path`."""
    with ExitStack() as stack:

        def make(backend, partitions=1, **settings):
            group = request.param(backend, partitions, root=tmp_path, **settings)
            stack.callback(group.close_volumes)
            return group

        yield make
