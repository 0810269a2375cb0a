"""The part of `benchmarks.scale` in which records of 400 kB wait, and then time out together."""

import resource
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from random import Random
from tempfile import TemporaryDirectory

from benchmarks.brokered import Deployment, generated, megabytes
from benchmarks.data import print_table
from driftwake.records import Features

_RECORDS = 1500
_GIBIBYTE = 2**30


def long_text(random: Random) -> Features:
    return {"x": random.random(), "body": random.randbytes(200_000).hex()}


def many_strings(random: Random) -> Features:
    return {f"column{number}": random.randbytes(1000).hex() for number in range(200)}


def _run(bootstrap: str, make: Callable[[Random], Features], on_disk: bool, records: int, **join: object) -> list[str]:
    """The peak memory under the chart's limit, while records wait and then after they have timed out."""
    deployment, random = Deployment(bootstrap), Random(0)
    deployment.send((id, make(random), None) for id in range(records))
    deployment.flush()
    with ExitStack() as stack:
        settings = {"state_dir": stack.enter_context(TemporaryDirectory())} if on_disk else {}
        worker = stack.enter_context(deployment.worker(label_timeout="1h", outcomes=True, **settings, **join))
        resource.prlimit(worker.process.pid, resource.RLIMIT_RSS, (_GIBIBYTE, _GIBIBYTE))
        peaks = []
        for _ in range(2):
            peak = 0.0
            while worker.running and not deployment.is_committed():
                with suppress(OSError, StopIteration):
                    peak = megabytes(worker)
                time.sleep(0.05)
            if not worker.running:
                assert "state_dir" in worker.log, worker.log
                return [f"stops at {peak:.0f} MB", ""]
            peaks.append(f"{megabytes(worker):.0f} MB")
            deployment.skip_time(7_200_000)
            deployment.send(generated(10_000 * len(peaks), 1000, labelled=False))
            deployment.flush()
        return peaks


def wide(bootstrap: str, _size: int) -> None:
    """Under a limit of 1 GiB, as `ulimit -m` states it, with `outcomes` on."""
    learned = {"default_label": "no"}
    cases = [
        (long_text, "memory", _RECORDS, {}),
        (long_text, "memory", 1100, {}),
        (long_text, "disk", _RECORDS, {}),
        (many_strings, "memory", 1100, learned),
        (many_strings, "disk", _RECORDS, learned),
    ]
    print_table(
        ["records of 400 kB", "stores", "at their timeout", "peak memory as they wait", "and once they time out"],
        (
            [
                f"{records:,}, {shape.__name__.replace('_', ' ')}",
                form,
                "learned" if join else "expired",
                *_run(bootstrap, shape, form == "disk", records, **join),
            ]
            for shape, form, records, join in cases
        ),
    )
