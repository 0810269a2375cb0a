"""Learning a warm start: a past stream goes through the join, learn and predict stages, and nothing is published."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import structlog

from driftwake.batches import InputBatch
from driftwake.config import format_duration
from driftwake.errors import BadStreamError, UsageError
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.join import JoinStage
from driftwake.pipeline.join_result import JoinResult
from driftwake.pipeline.join_state import JoinCounts
from driftwake.pipeline.learn import LearnStage, WarmState
from driftwake.pipeline.predict import PredictStage
from driftwake.records import MAX_CLASSES, Features
from driftwake.state.directory import scratch_folder
from driftwake.state.manifest import Manifest
from driftwake.state.memory_limit import check_join_memory
from driftwake.state.registry import StoreRegistry

log = structlog.get_logger()

_BATCH_RECORDS = 4000


class WarmStartResult(NamedTuple):
    """What a past stream taught, and what became of its records."""

    state: WarmState
    counts: JoinCounts
    examples: int
    classes: int
    warnings: list[str]


def learn_stream(
    name: str, batches: Iterable[InputBatch], config: TaskConfig, state_dir: Path | None = None
) -> WarmStartResult:
    """Predict each feature and learn each label in the order given, as a task would. `name` is for errors.

    Time then runs on until every feature has timed out, so that held examples are learned and the rest get
    `default_label`. `join_sample` does not apply.
    """
    with scratch_folder(state_dir) as folder:
        return _learn_stream(name, batches, config, StoreRegistry(Manifest(0, 1), logged=False, folder=folder))


def _learn_stream(
    name: str, batches: Iterable[InputBatch], config: TaskConfig, stores: StoreRegistry
) -> WarmStartResult:
    whole = config.join.model_copy(update={"join_sample": 1.0})
    join = JoinStage(whole, 0, stores, config.named_classes, config.decision.positive_class)
    learn = LearnStage(config.learner, 0, stores, alert_class=config.decision.alert_class)
    predict = PredictStage(config.decision, 0)
    results = _with_spills(_join_all(name, join, batches, config.join.label_timeout), stores)
    warnings = []
    if config.learner.learner == "diwe-paper":
        # The paper builds its first regions from a whole training set, and has no use for its own predictions.
        learn.model.warm_start(_examples(results, learn))
    else:
        predicted = False
        for joined in results:
            learned = learn.run(joined.examples, joined.features.features, joined.order)
            _, pending = predict.run(joined.features, learned.estimates, learned.baselines, joined.label_offsets)
            join.complete(pending, expected=[0] * len(pending))
            predicted = predicted or any(learned.estimates.model_versions)
        if not predicted:
            warnings.append(
                "no example was learned before the last row, so nothing was learned from predictions; "
                "give a file that spans more than the labels' delay, or with default_label than label_timeout"
            )
    model, counts = learn.model, join.state.counts
    state = WarmState(model.snapshot(), learn.state.baselines)
    return WarmStartResult(state, counts, model.version, len(model.classes), warnings + _losses(counts, config))


def accept(name: str, result: WarmStartResult, advice: str) -> WarmState:
    """Log a result and give its state. One with no example is refused, with `advice`."""
    if not result.examples:
        raise UsageError(f"{name} has no labelled row to start from. {advice}")
    for warning in result.warnings:
        log.warning("about the warm start", note=warning)
    log.info("warm start learned", file=name, examples=result.examples, classes=result.classes)
    return result.state


def _with_spills(results: Iterable[JoinResult], stores: StoreRegistry) -> Iterator[JoinResult]:
    """Let the stores free memory once each result has been used."""
    for joined in results:
        yield joined
        stores.end_batch()
        check_join_memory(stores.memory_bytes)


def _join_all(name: str, join: JoinStage, batches: Iterable[InputBatch], timeout: int) -> Iterator[JoinResult]:
    last = 0
    for batch in batches:
        last = max(chain([last], batch.features.timestamps, batch.labels.timestamps))
        yield from _join_batch(name, join, batch)
    # Two steps, since the first may be what starts stream time.
    for end in last, max(last, join.state.stream_time.timestamp) + timeout + 1:
        join.advance_time(end)
        yield from _join_batch(name, join, InputBatch.empty())


def _join_batch(name: str, join: JoinStage, batch: InputBatch) -> Iterator[JoinResult]:
    while batch or join.state.overdue:
        try:
            joined = join.match(batch, _BATCH_RECORDS)
        except BadStreamError as error:
            raise UsageError(f"{name}: {error}") from None
        if any(rejection.reason == "too_many_classes" for rejection in joined.rejections):
            raise UsageError(
                f"{name}: the labels have more than {MAX_CLASSES:,} classes; is the label an id or a quantity?"
            )
        batch = batch.split(joined.taken)[1]
        if joined.work:
            yield joined


def _examples(results: Iterable[JoinResult], learn: LearnStage) -> Iterator[tuple[Features, str]]:
    """The joined examples, whose labels the stage's baselines learn on the way."""
    for joined in results:
        labels = joined.examples.labels
        learn.state.baselines.apply(0, labels, [0] * len(labels))
        yield from zip(joined.examples.features, labels, strict=True)


def _losses(counts: JoinCounts, config: TaskConfig) -> list[str]:
    """A warning for each way in which records went unlearned."""
    explained = counts.labels_rejected + counts.labels_superseded + counts.labels_not_admitted
    explained += counts.labels_withdrawn
    timeout = format_duration(config.join.label_timeout)
    losses = {
        "records could not be read": counts.features_rejected + counts.labels_rejected,
        f"labels came after label_timeout ({timeout}), or found no row": counts.labels - counts.learned - explained,
        f"rows did not fit max_pending ({config.join.max_pending:,})": counts.evicted + counts.not_admitted,
        "labels came in a flood or around a silence": counts.labels_withdrawn,
        "rows were replaced by a later one with their id": counts.replaced,
    }
    return [f"{count:,} {cause}, and were not learned" for cause, count in losses.items() if count]
