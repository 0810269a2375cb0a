"""Runs one task for each partition over a source."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from driftwake.batches import InputBatch
from driftwake.errors import BadStreamError, UsageError
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.learn import Start
from driftwake.pipeline.output import Output
from driftwake.pipeline.task import Task, compile_kernels
from driftwake.replay.files import RecordFiles
from driftwake.replay.history import History
from driftwake.replay.sources import Source
from driftwake.replay.summary import Summary, summarise

_RECORDS_PER_TASK = 1000
"""A call into a task has a fixed cost, so with many partitions more of the file is read at a time."""
_MOST_RECORDS = 32_000


def run_tasks(
    source: Source,
    config: TaskConfig,
    *,
    start: Start | None = None,
    files: RecordFiles | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> Summary:
    """Replay a source. Whatever still waits at its end stays waiting, as it would in a worker."""
    compile_kernels(config.learner, config.flags)
    tasks = [Task(config, number, source.partitions, start=start, durable=False) for number in range(source.partitions)]
    examples = source.rows if config.join.default_label else min(source.rows, source.labels)
    history = History(config, examples * config.join.join_sample, source.rows)
    began = time.perf_counter()
    with _rare_collections():
        for chunk in _chunks(source):
            for task, records in zip(tasks, chunk, strict=True):
                task.offer_ordered(records)
            while outputs := _process(tasks, source):
                history.add(outputs)
                if files:
                    files.write(outputs)
            advance(sum(map(len, chunk)))
    history.finish()
    seconds = time.perf_counter() - began
    return summarise(source, config, tasks, history, seconds)


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Raise the garbage collector's threshold: records hold no cycles, and it would walk each batch several times."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _chunks(source: Source) -> Iterator[list[InputBatch]]:
    """The stream in pieces, each as its records by partition."""
    enough = min(_RECORDS_PER_TASK * source.partitions, _MOST_RECORDS)
    batches = source.batches()
    while True:
        chunk: list[list[InputBatch]] = [[] for _ in range(source.partitions)]
        size = 0
        while size < enough and (batch := next(batches, None)) is not None:
            size += len(batch)
            for partition, records in batch.by_partition().items():
                chunk[partition].append(records)
        if not size:
            return
        yield [InputBatch.concat(parts) for parts in chunk]


def _process(tasks: list[Task], source: Source) -> dict[int, Output]:
    try:
        return {partition: task.process(_MOST_RECORDS) for partition, task in enumerate(tasks) if not task.idle}
    except BadStreamError as error:
        raise UsageError(f"{source.path}: {error}") from None
