"""Real Apache Kafka, for the tests that need it."""

import os
from contextlib import ExitStack

import pytest

from tests.brokers import LocalKafka, NoBrokerError, any_kafka, unique_name


def pytest_collection_modifyitems(items):
    for item in items:
        if {"kafka", "local_kafka"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.kafka)


def _missing(reason):
    """A skip on a developer's machine, but a failure in CI, where a skip would go unseen."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def kafka():
    """The bootstrap address of a broker that all tests share."""
    with ExitStack() as stack:
        try:
            bootstrap = stack.enter_context(any_kafka())
        except NoBrokerError as error:
            _missing(str(error))
        yield bootstrap


@pytest.fixture(scope="session")
def local_kafka():
    """The class `LocalKafka`, for a test that restarts or configures a broker of its own."""
    if not LocalKafka.available():
        _missing("this test starts its own Apache Kafka: install Java 17 and Maven")
    return LocalKafka


@pytest.fixture
def name():
    """A pipeline name that no other test has."""
    return unique_name()
