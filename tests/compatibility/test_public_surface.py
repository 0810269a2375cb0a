"""Whatever a release made public is still there. Anything may be added."""

import pytest

from tests.compatibility import surface

RELEASED = surface.released()


@pytest.fixture(scope="module")
def deployment(kafka):
    return surface.of_deployment(kafka)


def assert_nothing_is_gone(part, today):
    gone = sorted(RELEASED[part] - today)
    assert not gone, "A release had these, and users may rely on them:\n" + "\n".join(gone)


@pytest.mark.parametrize("part", surface.WITHOUT_BROKER)
def test_released_surface_is_still_there(part, tmp_path):
    assert_nothing_is_gone(part, surface.WITHOUT_BROKER[part](tmp_path))


@pytest.mark.parametrize("part", surface.DEPLOYMENT_PARTS)
def test_released_surface_of_a_deployment_is_still_there(part, deployment):
    assert_nothing_is_gone(part, deployment[part])


def test_every_released_part_is_checked():
    assert {part for part, facts in RELEASED.items() if facts} == {*surface.WITHOUT_BROKER, *surface.DEPLOYMENT_PARTS}
