"""Requests to a group's coordinator, from outside the group.

A group has no coordinator while a new cluster creates its offsets topic, and for a moment whenever a broker leaves or
returns. librdkafka gives those answers to its caller and does not ask again.
"""

import time
from collections.abc import Callable
from typing import TypeVar

from confluent_kafka import KafkaError, KafkaException

T = TypeVar("T")

COORDINATOR_ERRORS = frozenset(
    {
        KafkaError.NOT_COORDINATOR,
        KafkaError.COORDINATOR_NOT_AVAILABLE,
        KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
        KafkaError.UNSTABLE_OFFSET_COMMIT,
        KafkaError._WAIT_COORD,
        KafkaError._TRANSPORT,
    }
)
"""The answers of a coordinator that is moving, loading, or waiting for a transaction to end."""
_PAUSE_SECONDS = 0.1


def ask_coordinator(request: Callable[[], T], timeout: float) -> T:
    """The result of `request`, which is repeated for `timeout` seconds while it raises one of `COORDINATOR_ERRORS`."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return request()
        except KafkaException as failure:
            if failure.args[0].code() not in COORDINATOR_ERRORS or time.monotonic() > deadline:
                raise
        time.sleep(_PAUSE_SECONDS)
