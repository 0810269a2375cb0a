"""Tells a lost broker from other failures, and logs its loss and its return."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Lock, Thread

import structlog

from driftwake.kafka.protocols import Clients

log = structlog.get_logger()

_INTERVAL_SECONDS = 2.0
_TIMEOUT_SECONDS = 3.0
_TIMEOUT_WHILE_LOST_SECONDS = 0.5
_AFTERMATH_SECONDS = 15.0
"""For this long after an outage, a session or a transaction may still turn out to have expired in it."""
_REMINDER_SECONDS = 30.0


class BrokerWatch:
    """Asks whether any broker answers, when none has been heard from for two seconds. It outlives a reconnect."""

    def __init__(self, clients: Clients, topic: str) -> None:
        """`topic` is any that the worker may describe."""
        self.clients, self._topic = clients, topic
        self._lock = Lock()
        self._lost = False
        self._asked_at = self._heard_at = clients.clock.monotonic()
        self._returned_at = self._remind_at = float("-inf")

    def heard(self) -> None:
        """Note that a broker has just answered."""
        with self._lock:
            now = self.clients.clock.monotonic()
            if self._lost:
                log.info("the connection to Kafka is back: a broker answers again", seconds=round(now - self._heard_at))
                self._lost, self._returned_at = False, now
            self._asked_at = self._heard_at = now

    def check(self) -> None:
        """Ask, if it is time to."""
        if self.clients.clock.monotonic() >= self._asked_at + _INTERVAL_SECONDS:
            self._ask()

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """Also `check` from a thread, since a commit blocks the loop for up to 30 s when the brokers are gone.

        The clients must stay open until the block ends.
        """
        done = Event()

        def watch() -> None:
            while not done.wait(_INTERVAL_SECONDS / 2):
                self.check()

        (thread := Thread(target=watch, name="broker-watch", daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def cause(self, apparent: str) -> str:
        """Why a transaction or the group's session has failed: an outage if there is one, and else `apparent`."""
        self._ask()
        if self._lost:
            return "no broker answers"
        if self.clients.clock.monotonic() < self._returned_at + _AFTERMATH_SECONDS:
            return f"no broker answered until a moment ago ({apparent})"
        return apparent

    def _ask(self) -> None:
        asked_at = self._asked_at = self.clients.clock.monotonic()
        if self.clients.cluster.reachable(self._topic, _TIMEOUT_WHILE_LOST_SECONDS if self._lost else _TIMEOUT_SECONDS):
            self.heard()
            return
        with self._lock:
            now = self._asked_at = self.clients.clock.monotonic()
            if self._heard_at <= asked_at and (not self._lost or now >= self._remind_at):
                self._lost, self._remind_at = True, now + _REMINDER_SECONDS
                log.warning(
                    "the connection to Kafka is lost: no broker answers. The worker waits, and loses nothing",
                    seconds=round(now - self._heard_at),
                )
