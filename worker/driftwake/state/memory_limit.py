"""The bound on the bytes of the stores in memory, which follows the container's limit."""

import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from driftwake.errors import DriftwakeError

RECORD_OVERHEAD_BYTES = 185
"""Two objects and a share of a dict, which is there twice during a restore and now and then under churn."""
_RESERVED_BYTES = 450_000_000
"""For the interpreter, the kernels, a few models and the batch in hand."""


class JoinMemoryFull(DriftwakeError):
    """The records that wait take more memory than the process can spare."""


def memory_of(records: int, size: int) -> int:
    """The peak memory of so many records, whose stored values and ids have this size. The allocator adds an eighth."""
    return size * 9 // 8 + records * RECORD_OVERHEAD_BYTES


@cache
def memory_limit() -> int:
    """The bytes that this process may use: the least of its cgroups' limits, `ulimit -m` and the machine's memory."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), resource.getrlimit(resource.RLIMIT_RSS)[0]]
    return min(limit for limit in (*limits, *cgroup_limits(Path("/"))) if limit > 0)


def cgroup_limits(root: Path) -> list[int]:
    """The memory limits of this process's cgroup and of those above it, in version 2 or 1. `root` is `/`."""
    files = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}
    limits = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller in files:
                (mount, file), own = files[controller], Path(group.lstrip("/"))
                for folder in own, *own.parents:
                    with suppress(OSError, ValueError):  # not mounted in a container, or "max"
                        limits.append(int((root / "sys/fs/cgroup" / mount / folder / file).read_text()))
    return limits


def join_memory_bound() -> int:
    """The bytes that all of the process's stores in memory can count on."""
    limit = memory_limit()
    return max(limit * 9 // 10 - _RESERVED_BYTES, limit // 4)


def resident_bytes() -> int:
    """This process's resident memory. Where the system does not tell, it is taken to be at the limit."""
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return memory_limit()


def check_join_memory(used: int, *, restoring: bool = False) -> None:
    """Raise `JoinMemoryFull` if `used` bytes are over the bound, unless the process shows that it has room to spare.

    A fifth of `used` may not be resident yet: it is for the copies that a restore and churn make.
    """
    if used > (bound := join_memory_bound()) and resident_bytes() + used // 5 > memory_limit() * 0.95:
        deleted = " Records that have left count too, until Kafka has compacted the state topic." * restoring
        raise JoinMemoryFull(
            f"The records that wait in the join need more than {bound / 1e6:,.0f} MB, which is all that a memory limit "
            f"of {memory_limit() / 1e6:,.0f} MB leaves for them.{deleted} Nothing is lost. "
            "Set state_dir to keep them on disk, or raise the limit, and start again."
        )
