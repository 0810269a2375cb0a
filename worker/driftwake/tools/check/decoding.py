"""Checks that a sample of each input decodes."""

from collections import Counter
from collections.abc import Iterator

from driftwake.records import Side
from driftwake.runtime.sample import Sample
from driftwake.tools.check.findings import Finding, failure, ok, warning


def check_decoding(sample: Sample, inputs: tuple[str, str]) -> Iterator[Finding]:
    """Report how many sampled records of each input would be dead letters."""
    for side, topic, good in zip(Side, inputs, (len(sample.features), len(sample.labels)), strict=True):
        subject, bad = side.name.lower(), [pair for pair in sample.rejections if pair[1].side == side]
        if not good and not bad:
            held = "no records that are not skipped" if sample.skipped[side] else "no records"
            yield warning(subject, f"{topic} holds {held}, so its format is not tested. Check again when it does.")
        elif not bad:
            yield ok(subject, f"All {good + sample.skipped[side]:,} sampled records of {topic} decode.")
        else:
            reasons = Counter(rejection.reason for _, rejection in bad).most_common()
            partition, first = next(pair for pair in bad if pair[1].reason == reasons[0][0])
            message = (
                f"{len(bad):,} of {good + len(bad):,} sampled records of {topic} would be dead letters "
                f"({', '.join(f'{reason} {count:,}' for reason, count in reasons)}). "
                f"Partition {partition}, offset {first.offset}: {first.detail.rstrip('.')}."
            )
            yield (failure if len(bad) > good else warning)(subject, message)
