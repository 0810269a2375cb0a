"""The `form` fixture, which runs a test on stores in memory and on disk."""

from contextlib import closing

import pytest

from tests.state.forms import DiskForm, MemoryForm


@pytest.fixture(params=[MemoryForm, DiskForm], ids=["memory", "disk"])
def form(request, tmp_path):
    with closing(request.param(tmp_path / "0")) as opened:
        yield opened
