"""Checks that the join can hold the stream: in count, in memory and on disk."""

from collections.abc import Iterator
from math import ceil, floor, log10
from typing import NamedTuple

from rich.filesize import decimal

from driftwake.config import format_duration
from driftwake.pipeline.config import JoinConfig, TaskConfig
from driftwake.runtime.sample import Sample
from driftwake.state.memory_limit import join_memory_bound, memory_limit, memory_of
from driftwake.tools.check.findings import Finding, ok, warning
from driftwake.tools.check.join_load import JoinLoad, estimate_load
from driftwake.tools.check.record_sizes import RecordSizes, measure_records
from driftwake.tools.check.state_dir import DiskRoom

DISK_FACTOR = 1.3
DISK_OVERHEAD_BYTES = 20
"""On disk a record takes `DISK_FACTOR` times the sum of its stored bytes, its id and this."""
CHANGELOG_KEY_BYTES = 20
KAFKA_OVERHEAD_BYTES = 10
"""What a record batch holds for each record besides its key and its value: lengths, and two deltas."""

_HEADROOM = 0.9
"""A suggested setting leaves the join at this share of its limit."""
_SHORT_SAMPLE_MS = 60_000


class JoinBytes(NamedTuple):
    """What the join's records take in all partitions together."""

    memory: float
    disk: float
    changelog: float
    """Once compacted, before compression and replication."""


def join_bytes(load: JoinLoad, sizes: RecordSizes) -> JoinBytes:
    """The bytes of the waiting features and of the closed ids."""
    records = load.features + load.closed_ids
    stored = load.features * sizes.feature + load.closed_ids * sizes.closed_id
    return JoinBytes(
        memory_of(round(records), round(stored + records * sizes.id)),
        DISK_FACTOR * (stored + records * (sizes.id + DISK_OVERHEAD_BYTES)),
        stored + records * (CHANGELOG_KEY_BYTES + KAFKA_OVERHEAD_BYTES),
    )


def check_join_size(sample: Sample, task: TaskConfig, on_disk: bool, room: DiskRoom | None) -> Iterator[Finding]:
    """Say what the join will need. `room` is that of `state_dir`, if it is set and can be used."""
    if (load := estimate_load(sample, task.join)) is None:
        return
    sizes = measure_records(sample, task)
    need = join_bytes(load, sizes)
    span = sample.sizes[0] / load.rate
    caveat = f"The features span only {span / 1000:.2g} s, as after `publish`. If this rate lasts: "
    advice = _Advice(sample, task.join, load, need, caveat * (span < _SHORT_SAMPLE_MS))
    yield advice.on_count(on_disk)
    closed = f", and {load.closed_ids:,.0f} ids are kept after their default_label" * (load.closed_ids >= 1)
    yield ok(
        "join_size",
        f"A waiting feature is stored in about {sizes.feature:,.0f} bytes{closed}. "
        f"{'All partitions together' if sample.tasks > 1 else 'The join'} will need {_size(need.memory)} in memory or, "
        f"with state_dir, {_size(need.disk)} on disk. The changelog will hold {_size(need.changelog)}, "
        "before replication.",
    )
    if not on_disk:
        yield from advice.on_memory()
    elif room is not None:
        yield from advice.on_disk(room)


class _Advice:
    """The findings that hold the join against each of its limits, with settings that fit."""

    def __init__(self, sample: Sample, join: JoinConfig, load: JoinLoad, need: JoinBytes, caveat: str) -> None:
        self._sample, self._join, self._load, self._need, self._caveat = sample, join, load, need, caveat
        self._waiting = load.features * sample.busiest

    def on_count(self, on_disk: bool) -> Finding:
        join, rate, waiting = self._join, self._load.rate, self._waiting
        per_second = f"{1000 * rate:,.0f}" if rate >= 0.01 else f"{1000 * rate:.2g}"
        where = "the one join, on one worker" if self._sample.shared else "the busiest partition"
        message = (
            f"With features at {per_second} a second and a label_timeout of {format_duration(join.label_timeout)}, "
            f"about {waiting:,.0f} will wait in {where}; max_pending is {join.max_pending:,}."
        )
        if waiting <= join.max_pending:
            return ok("store", message)
        share, remedy = join.max_pending / waiting, f"Raise max_pending to {self._max_pending}"
        if not on_disk and self._need.memory > join_memory_bound():
            share = min(share, join_memory_bound() / self._need.memory)
            remedy = f"Set state_dir to keep them on disk, and raise max_pending to {self._max_pending}"
        return warning("store", f"{message} {self._caveat}{remedy}. {self._or_keep(share)}")

    def on_memory(self) -> Iterator[Finding]:
        need, bound = self._need.memory, join_memory_bound()
        if need <= bound:
            return
        too_many = self._waiting > self._join.max_pending
        share = min(bound / need, self._join.max_pending / self._waiting)
        spread = f", or spread the partitions over {ceil(need / bound)} workers or more"
        yield warning(
            "join_memory",
            f"The join will need {_size(need)} in memory, and a worker stops at {_size(bound)}. That bound follows "
            f"the memory limit of the host where check runs, {_size(memory_limit())}; the chart's limit is 1 GiB. "
            f"{self._caveat}Set state_dir{f' and raise max_pending to {self._max_pending}' * too_many}"
            f"{spread * (need * self._sample.busiest <= bound)}. {self._or_keep(share)}",
        )

    def on_disk(self, room: DiskRoom) -> Iterator[Finding]:
        need, available = self._need.disk, room.free + room.stores
        if need <= available:
            return
        spread = ", or spread the partitions over more hosts" * (need * self._sample.busiest <= available)
        yield warning(
            "join_disk",
            f"The join will need {_size(need)} on disk, and state_dir has room for {_size(available)} on the host "
            f"where check runs. A worker stops when its disk is full. {self._caveat}Give it a larger volume{spread}. "
            f"{self._or_keep(available / need)}",
        )

    @property
    def _max_pending(self) -> int:
        """One that fits, rounded up to two digits."""
        least = self._waiting / _HEADROOM
        step: int = 10 ** max(floor(log10(least)) - 1, 0)
        return ceil(least / step) * step

    def _or_keep(self, share: float) -> str:
        """The last resort, where only this share of the join fits."""
        return f"Otherwise shorten the timeout, or set join_sample to {_HEADROOM * self._join.join_sample * share:.2g}."


def _size(size: float) -> str:
    return decimal(round(size))
