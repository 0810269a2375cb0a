"""Real Apache Kafka, for the tests that need it."""

import os
from contextlib import ExitStack

import pytest

from tests.brokers import LocalKafka, NoBrokerError, any_kafka, unique_name

# The files that take longest, with those that mostly wait between those that mostly compute.
LONG_FILES = (
    "tests/runtime/test_chaos.py",
    "tests/commands/test_installed.py",
    "tests/runtime/test_outages.py",
    "tests/simulation/test_faults.py",
    "tests/runtime/test_run.py",
    "tests/simulation/test_folder_hazards.py",
    "tests/runtime/test_state_dir.py",
    "tests/simulation/test_shared_faults.py",
    "tests/security/test_oidc.py",
    "tests/estimators/test_conventions.py",
    "tests/security/test_tokens.py",
    "tests/learning/test_every_learner.py",
    "tests/simulation/test_contract.py",
    "tests/formats/test_change_events.py",
    "tests/runtime/test_wrong_clocks.py",
    "tests/deploy/test_compile_kernels.py",
)


def pytest_collection_modifyitems(config, items):
    for item in items:
        if {"kafka", "local_kafka"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.kafka)
    if hasattr(config, "workerinput"):
        _put_slow_files_first(items)


def _put_slow_files_first(items):
    """Long files, then those that wait for Kafka, then the rest: so no core idles at the end of a parallel run."""
    ranks = {_file(item): len(LONG_FILES) for item in items if item.get_closest_marker("kafka")}
    ranks |= {file: rank for rank, file in enumerate(LONG_FILES)}
    items.sort(key=lambda item: ranks.get(_file(item), len(LONG_FILES) + 1))


def _file(item):
    return item.nodeid.partition("::")[0]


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
