"""Runs the tasks of either topology over a source."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from driftwake.batches import InputBatch, RoutedBatch
from driftwake.errors import BadStreamError, UsageError
from driftwake.files.recording import RawRecord
from driftwake.learning.jit import rare_collections
from driftwake.pipeline.config import JoinConfig, TaskConfig
from driftwake.pipeline.learn import Start
from driftwake.pipeline.output import Output
from driftwake.pipeline.shared.local import LocalTopology, Step
from driftwake.pipeline.shared.task import SharedTask
from driftwake.pipeline.stage_runner import StageRunner
from driftwake.pipeline.task import Task, compile_kernels
from driftwake.records import Input
from driftwake.replay.files import RecordFiles
from driftwake.replay.history import History
from driftwake.replay.recorded_order import RecordedOrder
from driftwake.replay.sources import Source
from driftwake.replay.summary import Summary, summarise
from driftwake.state.folder import StoreFolder
from driftwake.state.memory_limit import check_join_memory

_Advance: TypeAlias = Callable[[int], None]
"""Is told how many more records were read."""

_LEAST_PER_TASK, _MOST_PER_TASK = 1000, 8000
"""The records of one call into a task."""
_MOST_RECORDS = 32_000
_CHUNK_BYTES = 8 << 20
_BYTES_PER_CLASS = 32


def run_tasks(
    source: Source,
    config: TaskConfig,
    *,
    start: Start | None = None,
    files: RecordFiles | None = None,
    advance: _Advance = lambda _: None,
    folder: StoreFolder | None = None,
    at_end: Callable[[Sequence[StageRunner]], None] | None = None,
) -> Summary:
    """Replay a source. Whatever still waits at its end stays waiting, as it would in a worker.

    With a `folder`, the records that wait are kept there. `at_end` is given the tasks when they have taken all.
    """
    compile_kernels(config.learner, config.flags)
    tasks: Sequence[StageRunner]
    examples = source.rows if config.join.default_label else min(source.rows, source.labels)
    history = History(config, examples * config.join.join_sample, source.rows, source.timed)
    if history.sweep.compares:
        source = _observed(source, history.sweep.add_inputs)
    if source.topology == "shared":
        tasks = [task := SharedTask(config, start=start, durable=False, folder=folder)]
        results = _run_shared(task, source, config.join, history, advance)
    else:
        tasks = [
            Task(config, one, source.partitions, start=start, durable=False, folder=folder)
            for one in range(source.partitions)
        ]
        results = _run_partitioned(tasks, source, history, advance)
    for runner, input_start in zip(tasks, source.starts, strict=False):
        runner.input_start.set(input_start)
    began = time.perf_counter()
    with rare_collections():
        try:
            for outputs in results:
                check_join_memory(sum(task.memory_bytes for task in tasks))
                if files:
                    files.write(outputs)
        except BadStreamError as error:
            raise UsageError(f"{source.path}: {error}") from None
    history.finish()
    seconds = time.perf_counter() - began
    if at_end:
        at_end(tasks)
    return summarise(source, config, tasks, history, seconds)


def _observed(source: Source, observe: Callable[[RoutedBatch], None]) -> Source:
    """The same source, which shows each batch to `observe` as it is read."""

    def batches() -> Iterator[RoutedBatch]:
        for batch in source.batches():
            observe(batch)
            yield batch

    def ordered_records() -> Iterator[list[tuple[RawRecord, Input]]]:
        for records in source.ordered_records() if source.ordered_records else ():
            observe(RoutedBatch.of([(raw.partition, record) for raw, record in records]))
            yield records

    return replace(source, batches=batches, ordered_records=ordered_records if source.ordered_records else None)


def _run_partitioned(
    tasks: list[Task], source: Source, history: History, advance: _Advance
) -> Iterator[dict[int, Output]]:
    batches, size = source.batches(), min(_LEAST_PER_TASK * len(tasks), _MOST_RECORDS)
    while any(chunk := _next_chunk(batches, size, len(tasks))):
        for task, records in zip(tasks, chunk, strict=True):
            task.offer_ordered(records)
        while outputs := {number: task.process(_MOST_RECORDS) for number, task in enumerate(tasks) if not task.idle}:
            history.add(outputs)
            yield outputs
        advance(sum(map(len, chunk)))
        if len(tasks) == 1:  # Several are merged chunk by chunk, so their chunks settle the order of equal times.
            size = _lone_chunk_size(source.row_bytes, len(tasks[0].learn_stage.model.classes))


def _run_shared(
    task: SharedTask, source: Source, join: JoinConfig, history: History, advance: _Advance
) -> Iterator[dict[int, Output]]:
    for step in _steps(LocalTopology(task, source.partitions, join), source, advance):
        history.add_step(step)
        yield {0: step.output}


def _steps(topology: LocalTopology, source: Source, advance: _Advance) -> Iterator[Step]:
    if source.ordered_records is None:
        for batch in source.batches():
            yield from topology.offer(batch)
            advance(len(batch))
        yield from topology.flush()
    else:
        recorded = RecordedOrder(topology)
        for records in source.ordered_records():
            yield from recorded.offer(records)
            advance(len(records))
        yield from recorded.flush()


def _lone_chunk_size(row_bytes: int, classes: int) -> int:
    """How many records to read at a time for a single task. A call has a fixed cost, so it is as many as fit.

    >>> _lone_chunk_size(300, 2), _lone_chunk_size(3000, 2), _lone_chunk_size(300, 1000)
    (8000, 2737, 1000)
    """
    fitting = _CHUNK_BYTES // (row_bytes + _BYTES_PER_CLASS * max(classes, 1))
    return min(max(fitting, _LEAST_PER_TASK), _MOST_PER_TASK)


def _next_chunk(batches: Iterator[RoutedBatch], size: int, partitions: int) -> list[InputBatch]:
    """The next `size` records or a few more, by partition."""
    chunk: list[list[InputBatch]] = [[] for _ in range(partitions)]
    while size > 0 and (batch := next(batches, None)) is not None:
        size -= len(batch)
        for partition, records in batch.by_partition().items():
            chunk[partition].append(records)
    return [InputBatch.concat(parts) for parts in chunk]
