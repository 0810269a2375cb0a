"""Reports what becomes of Debezium's change events, and decimals that came without their schema."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from driftwake.formats.change_filter import ChangeFilter, describe_skipped
from driftwake.formats.config import RecordConfig
from driftwake.formats.connect_types import DECIMAL_ADVICE, could_be_decimal
from driftwake.formats.selection import Selection
from driftwake.records import Side
from driftwake.runtime.sample import Sample
from driftwake.tools.check.findings import Finding, ok, warning

_USUAL_LENGTH = 12
"""Of an amount in base64. A hash or a token is longer."""
_ENOUGH_VALUES = 20


def check_change_events(sample: Sample, changes: ChangeFilter, config: RecordConfig) -> Iterator[Finding]:
    """Report skipped events, and updates as features. `changes` has seen the sample and no other records."""
    for side, used in zip(Side, (sample.features, sample.labels), strict=True):
        if skipped := changes.skipped[side]:
            told = describe_skipped(side, skipped)
            yield ok("changes_skipped", told) if used else warning("changes_skipped", f"{told} No sampled one is used.")
    if changes.feature_updates and "feature_operations" not in config.model_fields_set:
        yield warning(
            "feature_updates",
            f"{changes.feature_updates:,} sampled features are updates. Each is predicted again: it replaces the "
            "features that wait, which may then show the outcome, or makes a second example, which gets default_label. "
            "If a row is one instance, set feature_operations to create. To keep updates, set it to create and update.",
        )
    if changes.unstated[Side.FEATURES]:
        yield warning(
            "operation_unknown",
            "The features are flattened change events with no __op, so an update or a snapshot read is taken for a new "
            "instance. Set add.fields=op on the ExtractNewRecordState transform.",
        )


def check_decimals(sample: Sample, selection: Selection) -> Iterator[Finding]:
    """Warn of each feature whose every value is a short piece of base64."""
    texts: dict[str, set[str]] = defaultdict(set)
    for _, feature in sample.features:
        for name, value in feature.features.items():
            if isinstance(value, str):
                texts[name].add(value)
    if names := [name for name, values in texts.items() if are_decimals(values) and not selection.is_category(name)]:
        listed = ", ".join(f"{name} (such as {min(texts[name])!r})" for name in names[:5])
        more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
        yield warning("base64_decimals", f"These look like decimals in base64: {listed}{more}. {DECIMAL_ADVICE}")


def are_decimals(values: set[str]) -> bool:
    """Whether a feature's distinct values look like decimals in base64."""
    if not all(map(could_be_decimal, values)) or median(map(len, values)) > _USUAL_LENGTH:
        return False
    # Any word of four letters is base64 too, so it takes padding, or the two signs that no word has.
    text = "".join(values)
    return "=" in text or (len(values) >= _ENOUGH_VALUES and ("+" in text or "/" in text))
