"""Warnings for a task that runs without fault and yet is unlikely to learn what the operator wants."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import filterfalse
from math import ceil

from driftwake.config import format_duration
from driftwake.drift.inputs.summary import MAX_COLUMNS
from driftwake.drift.labels.window import MAX_FEATURES
from driftwake.pipeline.baselines import Baselines
from driftwake.pipeline.circuit_breaker import describe_distinct, labels_all_differ
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.join import JoinStage
from driftwake.pipeline.output import Notice
from driftwake.pipeline.time_diagnostics import TimeDiagnostics, describe_mass_timeout
from driftwake.records import MAX_CLASSES, Features

_MANY = 100
_BURST_SPAN = 2000
"""`_MANY` new classes within so many labels, none of which came twice, are taken for a mistake."""
_COLUMN_SPAN = 3000
"""Columns are counted over about so many records, since the detectors forget those that have left."""


class Diagnostics:
    """Gives each warning when it first holds, and again whenever its count has grown tenfold. Nothing is stored."""

    def __init__(self, config: TaskConfig, join: JoinStage, baselines: Baselines) -> None:
        self._config = config
        self._join = join
        self._baselines = baselines
        self._warned_at: dict[str, int] = {}
        self._classes: set[str] = set()
        self._store_full_before = self._store_full()
        self._late_before = join.state.counts.labels_after_default
        self._columns: set[str] = set()
        self._records_counted = 0
        self._time = TimeDiagnostics(config.join, join)
        message = describe_mass_timeout(join, config.join)
        self.at_start = [] if message is None else [Notice("mass_timeout", message)]
        """Warnings about the restored state that have yet to be given. They do not wait for a record."""

    def take_at_start(self) -> list[Notice]:
        notices, self.at_start = self.at_start, []
        return notices

    def notices(self, features: list[Features]) -> list[Notice]:
        """The warnings after a batch in which these features were predicted."""
        return [*self._about_classes(), *self._about_the_join(), *self._time.notices(), *self._about_columns(features)]

    def _should_warn(self, code: str, count: int, least: int = 1) -> bool:
        if count < max(least, 10 * self._warned_at.get(code, 0)):
            return False
        self._warned_at[code] = count
        return True

    def _about_classes(self) -> Iterator[Notice]:
        learned = self._baselines.seen
        examples = sum(learned.values())
        # With default_label the other class is rare, and may well be absent from the first hundred.
        least = _MANY if self._config.join.default_label is None else 10 * _MANY
        if len(learned) == 1 and self._should_warn("single_class", examples, least):
            yield Notice(
                "single_class",
                f"All {examples} examples so far have the class {next(iter(learned))!r}. If labels come only for "
                "that class, set default_label to the class of the examples that get none. If it is set already, "
                "check that the labels' keys and ids match the features'.",
            )
        positive = self._config.decision.positive_class
        if positive and positive not in learned and self._should_warn("positive_class_unseen", examples, 10 * _MANY):
            yield Notice("positive_class_unseen", f"None of {examples} examples has the positive_class {positive!r}.")
        classes = self._join.state.classes
        if classes.keys() != self._classes:
            yield from self._about_retired_classes(classes)
            if not self._classes.issuperset(classes):
                yield from self._about_many_classes(classes)
                yield from self._about_spellings(classes)
            self._classes = set(classes)

    def _about_retired_classes(self, classes: dict[str, int]) -> Iterator[Notice]:
        if retired := sorted(self._classes.difference(classes)):
            for code in "distinct_labels", "classes_full":  # The next accident is news again.
                self._warned_at.pop(code, None)
            yield Notice(
                "classes_retired",
                f"{len(retired)} classes have stopped arriving and are retired, such as {_quote(retired[:3])}. "
                "One that comes again is learned as new.",
            )

    def _about_many_classes(self, classes: dict[str, int]) -> Iterator[Notice]:
        span = self._join.state.class_arrivals.span_of_newest(_MANY)
        if labels_all_differ(classes):
            if self._should_warn("distinct_labels", len(classes), 50):
                yield Notice("distinct_labels", describe_distinct(classes))
        elif span and span <= _BURST_SPAN and self._should_warn("distinct_labels", len(classes)):
            yield Notice(
                "distinct_labels",
                f"{_MANY} of {span} recent labels were each a class never seen before or since, such as "
                f"{_quote(list(classes)[-3:])}. Check whether the producer sends an id or a quantity as the label. "
                "Once it is mended, these classes are retired within about 8,000 labels.",
            )
        if self._should_warn("classes_full", len(classes), MAX_CLASSES):
            yield Notice(
                "classes_full",
                f"There are {MAX_CLASSES} classes, the newest being {_quote(list(classes)[-3:])}. Labels of any "
                "further class become dead letters, until some classes have stopped arriving and are retired.",
            )

    def _about_spellings(self, classes: dict[str, int]) -> Iterator[Notice]:
        first_spelling: dict[str, str] = {}
        for name in classes:
            twin = first_spelling.setdefault(_plain_form(name), name)
            if twin != name and name not in self._classes:
                yield Notice(
                    "similar_classes",
                    f"The classes {twin!r} and {name!r} differ only in case or form, and are learned as two. "
                    "Spell each class one way, in the labels and in default_label.",
                )

    def _about_the_join(self) -> Iterator[Notice]:
        counts, config = self._join.state.counts, self._config.join
        if self._should_warn("store_full", self._store_full() - self._store_full_before):
            effect = "were predicted but not admitted" if config.holds else "expired early"
            yield Notice(
                "store_full",
                f"The join is full at max_pending = {config.max_pending}, and {self._store_full()} features {effect}. "
                "Raise max_pending, with state_dir if memory is short; or shorten label_timeout, or lower "
                f"join_sample.{self._settings_that_fit()}",
            )
        if self._should_warn("label_after_default", counts.labels_after_default - self._late_before):
            yield Notice(
                "label_after_default",
                f"{counts.labels_after_default} labels came after their example was learned with default_label. "
                f"If that is a large share, label_timeout ({format_duration(config.label_timeout)}) is too short.",
            )
        if counts.labels_orphaned > counts.learned and self._should_warn(
            "orphan_labels", counts.labels_orphaned, _MANY
        ):
            yield Notice(
                "orphan_labels",
                f"{counts.labels_orphaned} of {counts.labels} labels found no feature. Check that a label has its "
                "feature's key and id, and comes within label_timeout; `driftwake check` tests the keys.",
            )

    def _about_columns(self, features: list[Features]) -> Iterator[Notice]:
        if not self._config.flags.confirmed_flags:
            return
        if self._records_counted >= _COLUMN_SPAN:
            self._columns, self._records_counted = set(), 0
        self._records_counted += len(features)
        for record in filterfalse(self._columns.issuperset, features):
            self._columns.update(name for name, value in record.items() if value is not None)
        if self._should_warn("too_many_columns", len(self._columns), min(MAX_FEATURES, MAX_COLUMNS) + 1):
            yield Notice(
                "too_many_columns",
                f"Recent records have {len(self._columns)} features. label_changed watches at most {MAX_FEATURES} and "
                f"input_changed at most {MAX_COLUMNS}, so a change in another may be missed. Leave out the features "
                "that matter least with exclude.",
            )

    def _store_full(self) -> int:
        return self._join.state.counts.evicted + self._join.state.counts.not_admitted

    def _settings_that_fit(self) -> str:
        state, config, oldest = self._join.state, self._config.join, self._join.features.oldest
        if oldest is None or state.stream_time.now <= oldest.since:
            return ""
        per_millisecond = (state.counts.predicted - oldest.order) / (state.stream_time.now - oldest.since)
        # A tenth is left spare, for the rate to vary.
        needed = max(1.0, per_millisecond * config.label_timeout) / 0.9
        return (
            f" At {1000 * per_millisecond:,.3g} features a second and a timeout of "
            f"{format_duration(config.label_timeout)}, max_pending = {ceil(needed * config.join_sample)} or "
            f"join_sample = {min(1.0, config.max_pending / needed):.2g} would fit."
        )


def _quote(names: list[str]) -> str:
    return ", ".join(map(repr, names))


def _plain_form(name: str) -> str:
    with suppress(ValueError):
        return repr(float(name))
    return name.strip().casefold()
