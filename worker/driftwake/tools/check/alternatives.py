"""Checks each of a setting's alternative sources, since one that works hides another that is misspelt."""

from collections.abc import Iterator

from driftwake.formats.config import FormatConfig, alternatives
from driftwake.formats.decoding import Decoder
from driftwake.records import Side
from driftwake.runtime.sample import Sample, take_sample
from driftwake.tools.admin import Deployment
from driftwake.tools.check.findings import Finding, warning
from driftwake.tools.topic_schemas import topic_schemas

_SIDES = {
    **dict.fromkeys(("feature_id_field", "feature_time_field", "score_field"), Side.FEATURES),
    **dict.fromkeys(("label_id_field", "label_time_field", "label_field"), Side.LABELS),
}


def check_alternatives(deployment: Deployment, sample: Sample, formats: FormatConfig, size: int) -> Iterator[Finding]:
    """Warn of each alternative that alone would read no record. For each, a sample of this `size` is taken anew."""

    def resample(config: FormatConfig) -> Sample:
        fetch = topic_schemas(deployment, config)
        decoder = Decoder(config, deployment.topics.inputs, fetch=fetch, warn=lambda _: None)
        return take_sample(deployment, sample.partitions, decoder, size, shared=sample.shared)

    for setting, side in _SIDES.items():
        sources = alternatives(getattr(formats, setting))
        if len(sources) > 1 and _has_values(sample, setting, side):
            for source in sources:
                if not _has_values(resample(formats.model_copy(update={setting: source})), setting, side):
                    message = f"{setting} names {source!r}, at which no sampled record has a usable value. Check it."
                    yield warning("unmatched", message)


def _has_values(sample: Sample, setting: str, side: Side) -> bool:
    if setting == "score_field":
        return any(feature.score is not None for _, feature in sample.features)
    return bool((sample.features, sample.labels)[side])
