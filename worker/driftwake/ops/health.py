"""What the probes answer."""

import time
from collections.abc import Callable, Iterable
from typing import Literal

STUCK_AFTER_SECONDS = 120.0
"""Far above the timeout of any one call to a broker, so that an outage is not taken for a stuck loop."""

Phase = Literal["joining", "restoring", "running", "stopping"]


class Health:
    """Written by the loop and read by the server's threads, so the sets are replaced and never changed."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._last_beat: float | None = None
        self._joined = False
        self._stopping = False
        self.restoring: frozenset[int] = frozenset()
        self.running: frozenset[int] = frozenset()

    def beat(self) -> None:
        self._last_beat = self._clock()

    def assign(self, partitions: Iterable[int]) -> None:
        assigned = frozenset(partitions)
        self.restoring = assigned - self.running
        self.running &= assigned
        self._joined = True

    def restore(self, partition: int) -> None:
        self.restoring |= {partition}
        self.running -= {partition}

    def run(self, partition: int) -> None:
        self.running |= {partition}
        self.restoring -= {partition}

    def release(self, partition: int) -> None:
        self.leave()
        self.running -= {partition}
        self.restoring -= {partition}

    def leave(self) -> None:
        """The group takes all partitions at once. Until it gives some or none again, this worker is no spare."""
        self._joined = False

    def stop(self) -> None:
        self._stopping = True

    @property
    def silence(self) -> float:
        """Seconds since the loop last turned. Compiling and warm starts come before it, and may take any time."""
        return 0.0 if self._last_beat is None else self._clock() - self._last_beat

    @property
    def stuck(self) -> bool:
        return self.silence > STUCK_AFTER_SECONDS

    @property
    def phase(self) -> Phase:
        if self._stopping:
            return "stopping"
        if not self._joined:
            return "joining"
        return "restoring" if self.restoring else "running"

    @property
    def ready(self) -> bool:
        return self.phase == "running" and not self.stuck
