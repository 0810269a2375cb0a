"""Runs of a whole task over a benchmark stream, as `driftwake replay` makes them, with labels that come late."""

import time
from collections.abc import Iterator

from benchmarks.data import Run, Stream
from benchmarks.planted import POSITIVE
from driftwake.batches import InputBatch
from driftwake.learning.config import LearnerConfig
from driftwake.pipeline.config import DecisionConfig, TaskConfig
from driftwake.pipeline.task import Task, compile_kernels
from driftwake.records import Feature, Label

LABEL_DELAY = 100
_BATCH_ROWS = 1000


def run_task(stream: Stream, scores: list[float] | None = None, learner: LearnerConfig | None = None) -> Run:
    """A run with default settings. `scores` are the user's own model's, for the class `POSITIVE`."""
    decision = DecisionConfig(positive_class=POSITIVE if scores else None)
    config = TaskConfig(learner or LearnerConfig(), decision=decision, score_field="score" if scores else None)
    compile_kernels(config.learner, config.flags)
    task, run = Task(config, 0, 1, durable=False), Run(stream.labels)
    for start in range(0, len(stream) + LABEL_DELAY, _BATCH_ROWS):
        task.offer_ordered(InputBatch.of(list(_records(stream, scores, range(start, start + _BATCH_ROWS)))))
        while not task.idle:
            began = time.process_time()
            output = task.process()
            run.seconds += time.process_time() - began
            run.labels += output.predictions.labels
            run.flags += output.flags.records()
            run.events += output.events
    return run


def _records(stream: Stream, scores: list[float] | None, times: range) -> Iterator[Feature | Label]:
    """Row t's feature comes at time t, and its label `LABEL_DELAY` later."""
    for now in times:
        if now < len(stream):
            yield Feature(str(now), stream.rows[now], None, now, now, score=scores[now] if scores else None)
        if 0 <= (row := now - LABEL_DELAY) < len(stream):
            yield Label(str(row), stream.labels[row], None, row, now)
