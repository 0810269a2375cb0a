"""The sample's features as the learner will see them, and those that it should not see."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from driftwake.files.cycles import Numbers, may_be_cyclic
from driftwake.formats.selection import Selection
from driftwake.learning.config import LearnerConfig
from driftwake.records import Features, Value, as_text
from driftwake.runtime.sample import Sample
from driftwake.tools.check.findings import FeatureSummary, Finding, failure, warning
from driftwake.tools.check.strings import StringPreview

_MIN_VALUES = 50
"""The values that a feature needs before anything is concluded from them."""
_MAX_NAMES = 5
_STRAYS = 9
"""A median of so many neighbours is not moved by a late record, or by a 0 that stands for no value."""


def values_by_name(sample: Sample) -> dict[str, list[float | bool | str]]:
    """Each sampled feature's values, without the missing ones."""
    values: dict[str, list[float | bool | str]] = defaultdict(list)
    for _, feature in sample.features:
        for name, value in feature.features.items():
            values[name].extend(() if value is None else (value,))
    # A nested record that is null at times is no feature of its own.
    parents = {name[:at] for name in values for at, letter in enumerate(name) if letter == "."}
    return {name: found for name, found in values.items() if found or name not in parents}


def describe_features(sample: Sample, config: LearnerConfig) -> list[FeatureSummary]:
    """A summary of each sampled feature, as a new model of the chosen learner would read it."""
    preview = StringPreview([feature.features for _, feature in sample.features], config)
    seen = []
    for name, values in values_by_name(sample).items():
        strings = [value for value in values if isinstance(value, str)]
        texts = Counter(strings)
        booleans = [value for value in values if isinstance(value, bool)]
        numbers = [value for value in values if not isinstance(value, str | bool)]
        kinds = {}
        if numbers:
            kinds["number"] = f"{min(numbers):g} to {max(numbers):g}"
        if booleans:
            kinds["boolean"] = f"{sum(booleans) / len(booleans):.0%} true"
        if texts:
            more = f" and {len(texts) - 3:,} more" if len(texts) > 3 else ""
            kinds["category"] = ", ".join(text[:20] for text, _ in texts.most_common(3)) + more
        missing = 1 - len(values) / len(sample.features)
        kind = " or ".join(kinds) or "empty"
        learned_as = kind.replace("category", preview.kind(name, strings)) if strings else kind
        seen.append(FeatureSummary(name, kind, missing, preview.columns[name], "; ".join(kinds.values()), learned_as))
    return seen


def check_features(
    sample: Sample, summaries: list[FeatureSummary], selection: Selection, config: LearnerConfig
) -> Iterator[Finding]:
    """Warn of features that would mislead the model: label leaks, ids, counters and numbers sent as text."""
    if not sample.features:
        return
    values = values_by_name(sample)
    if not any(values.values()):
        yield failure("no_features", "No sampled record has a feature. Check features_field, include and exclude")
    for setting, pattern in selection.unmatched():
        yield warning("unmatched", f"{setting} names {pattern!r}, which matches no field of the sample. Check it.")
    yield from _check_text_settings(values, config)
    if withheld := sorted(selection.withheld):
        yield warning(
            "withheld",
            f"Named like the label, so no feature: {_list_names(withheld)}. "
            "If one is known before the label is, name it in include beside '*'.",
        )
    enough = {name: found for name, found in values.items() if len(found) >= _MIN_VALUES}
    texts = {name: set(map(str, found)) for name, found in enough.items() if isinstance(found[0], str)}
    free_text = {summary.name for summary in summaries if summary.learned_as.endswith("text")}
    texts = {name: distinct for name, distinct in texts.items() if name not in free_text}
    numeric = [name for name in texts if not selection.is_category(name) and all(map(is_number, texts[name]))]
    if numeric:
        yield warning(
            "numbers_as_text",
            f"Numbers written as text, and so learned as categories: {_list_names(numeric)}. "
            "Have them sent as numbers or, if they are codes, name them in categorical.",
        )
    unique = [name for name in texts if name not in numeric and len(texts[name]) > 0.9 * len(enough[name])]
    if unique:
        yield warning("unique_text", _about_unique(unique, config))
    if rising := rising_features(sample):
        yield warning(
            "rising",
            f"These only rise, as a time or a counter does: {_list_names(rising)}. "
            "What is learned from them will not last, so exclude them.",
        )
    if leaks := leaking_features(sample):
        yield warning(
            "leak",
            f"In the sample, each of these gives the label away: {_list_names(leaks)}. "
            "If it is not known before the label is, exclude it.",
        )


def _check_text_settings(values: dict[str, list[float | bool | str]], config: LearnerConfig) -> Iterator[Finding]:
    for setting in ("text", "not_text"):
        for name in getattr(config, setting):
            if name not in values:
                yield warning(
                    "unmatched",
                    f"{setting} names {name!r}, which matches no feature of the sample. "
                    "Give a feature's full name, with no *.",
                )
    if numeric := [name for name in config.text if values.get(name) and str not in map(type, values[name])]:
        yield warning(
            "numbers_in_text",
            f"Named in text, but never a string, and so learned as numbers: {_list_names(numeric)}. "
            "To read them as text, name them in categorical too.",
        )


def _about_unique(names: list[str], config: LearnerConfig) -> str:
    if config.learner == "blend":
        return (
            f"Ids that hardly repeat teach nothing: {_list_names(names)}. "
            "Exclude them or, if they are free text, name them in text."
        )
    return (
        f"Text that hardly repeats teaches {config.learner} nothing: {_list_names(names)}. "
        "Exclude it or, if it is free text, use the learner blend."
    )


def is_number(text: str) -> bool:
    return text.lstrip("-").replace(".", "", 1).isdecimal()


def rising_features(sample: Sample) -> list[str]:
    """The numbers that rise for good in the sample's largest partition, as a time or a counter does."""
    partition = Counter(partition for partition, _ in sample.features).most_common(1)[0][0]
    series: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for feature in (feature for where, feature in sample.features if where == partition):
        for name, value in feature.features.items():
            if value is not None and not isinstance(value, str):
                series[name].append((value, feature.timestamp))
    columns = ((name, np.array(pairs, float).T) for name, pairs in series.items())
    return [name for name, (values, times) in columns if _rises(values) and not may_be_cyclic(name, values, times)]


def _rises(values: Numbers) -> bool:
    """Whether nearly every step is upwards and, strays apart, the number never starts again."""
    if len(np.unique(values)) < _MIN_VALUES or np.count_nonzero(np.diff(values) >= 0) <= 0.95 * len(values):
        return False
    level = np.median(sliding_window_view(values, _STRAYS), axis=1)
    return bool((np.maximum.accumulate(level) - level).max() < np.ptp(level) / 2)


def leaking_features(sample: Sample) -> list[str]:
    """Features with one value to each class."""
    labels = {label.id: label.label for _, label in sample.labels}
    examples: list[tuple[Features, str]] = [(f.features, labels[f.id]) for _, f in sample.features if f.id in labels]
    classes = {label for _, label in examples}
    if len(classes) < 2 or len(examples) < max(_MIN_VALUES, 5 * len(classes)):
        return []

    def determines_label(name: str) -> bool:
        pairs = {(_text(features.get(name)), label) for features, label in examples}
        return len(pairs) == len({value for value, _ in pairs}) == len(classes)

    return list(filter(determines_label, dict.fromkeys(name for features, _ in examples for name in features)))


def _text(value: Value) -> str | None:
    return None if value is None else as_text(value)


def _list_names(names: list[str]) -> str:
    return ", ".join(names[:_MAX_NAMES]) + (f" and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else "")
