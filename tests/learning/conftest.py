import pytest

from tests.learning.driving import CONFIGS


@pytest.fixture(params=CONFIGS)
def config(request):
    """Each learner in turn."""
    return CONFIGS[request.param]
