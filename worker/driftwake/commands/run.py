"""`driftwake run`."""

import gc
import signal
from threading import Event

from driftwake.commands.options import command
from driftwake.files.warm_start import WarmStart
from driftwake.kafka.connection import ConnectionConfig
from driftwake.ops.config import OpsConfig
from driftwake.ops.monitor import Monitor
from driftwake.ops.server import serve
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.supervisor import run_worker


@command()
def run(*, connection: ConnectionConfig, settings: WorkerSettings, warm_start: WarmStart, ops: OpsConfig) -> None:
    """Run the worker. SIGTERM or Ctrl-C commits what was done and stops it; a second one stops it at once."""
    stopping, monitor = Event(), Monitor()

    def stop(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stopping.set()

    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, stop)
    gc.set_threshold(200_000)  # records hold no cycles, and a full collection walks every one that waits
    with serve(ops, monitor):
        run_worker(connection, settings, monitor, stopping.is_set, warm_start)
