"""For tests of a pipeline that has Driftwake in it: a driver with no broker, and a worker against any broker."""

from driftwake.testing.driver import Driver
from driftwake.testing.worker import RunningWorker, running_worker

__all__ = ["Driver", "RunningWorker", "running_worker"]
