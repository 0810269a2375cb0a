"""Checks that what `passthrough` names is in the records."""

from collections.abc import Iterator
from difflib import get_close_matches

from driftwake.formats.config import RecordConfig
from driftwake.runtime.sample import Sample
from driftwake.tools.check.findings import Finding, warning


def check_passthrough(sample: Sample, formats: RecordConfig) -> Iterator[Finding]:
    """Warn of each source that would be null on every sampled record's prediction."""
    if not (sample.features and formats.passthrough):
        return
    passed = [feature.passthrough or {} for _, feature in sample.features]
    found = {name for fields in passed for name, value in fields.items() if value is not None}
    for source in formats.passthrough:
        if not any(name == source or name.startswith(f"{source}.") for name in found):
            known = {name for _, feature in sample.features for name in feature.features} - {source}
            near = get_close_matches(source, known, n=1)
            yield warning(
                "unmatched",
                f"passthrough names {source!r}, at which no sampled record has a value, so predictions get null. "
                + (f"Did you mean {near[0]!r}?" if near else "Give a field's full path, with no *."),
            )
