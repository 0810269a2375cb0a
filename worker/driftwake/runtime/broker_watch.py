"""Tells a lost broker from other failures, and logs its loss and its return."""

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
        self.lost = False
        self._asked_at = self._heard_at = clients.clock.monotonic()
        self._returned_at = self._remind_at = float("-inf")

    def heard(self) -> None:
        """Note that a broker has just answered."""
        now = self.clients.clock.monotonic()
        if self.lost:
            log.info("the connection to Kafka is back: a broker answers again", seconds=round(now - self._heard_at))
            self.lost, self._returned_at = False, now
        self._asked_at = self._heard_at = now

    def check(self) -> None:
        """Ask, if it is time to."""
        if self.clients.clock.monotonic() >= self._asked_at + _INTERVAL_SECONDS:
            self._ask()

    def cause(self, apparent: str) -> str:
        """Why a transaction or the group's session has failed: an outage if there is one, and else `apparent`."""
        self._ask()
        if self.lost:
            return "no broker answers"
        if self.clients.clock.monotonic() < self._returned_at + _AFTERMATH_SECONDS:
            return f"no broker answered until a moment ago ({apparent})"
        return apparent

    def _ask(self) -> None:
        if self.clients.cluster.reachable(self._topic, _TIMEOUT_WHILE_LOST_SECONDS if self.lost else _TIMEOUT_SECONDS):
            self.heard()
            return
        now = self._asked_at = self.clients.clock.monotonic()
        if not self.lost or now >= self._remind_at:
            self.lost, self._remind_at = True, now + _REMINDER_SECONDS
            log.warning(
                "the connection to Kafka is lost: no broker answers. The worker waits, and loses nothing",
                seconds=round(now - self._heard_at),
            )
