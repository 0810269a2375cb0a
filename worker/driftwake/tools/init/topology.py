"""Chooses the topology: partitioned only if the sample shows the inputs to be co-partitioned."""

from driftwake.records import Side
from driftwake.runtime.sample import Sample
from driftwake.tools.check.copartitioning import check_copartitioning
from driftwake.tools.init.proposal import Proposal

_SETTING = "topology"
_ENOUGH_PAIRS = 10


def choose_topology(proposal: Proposal, sample: Sample) -> None:
    """The shared topology is right for any two topics, so it is the choice when in doubt."""
    features, labels = (sample.partitions[side] for side in Side)
    ids = {feature.id for _, feature in sample.features}
    finding = check_copartitioning(sample) if features == labels else None
    if features != labels:
        proposal.choose(_SETTING, "shared", f"The inputs have {features} and {labels} partitions. There is one model.")
    elif features == 1:
        proposal.choose(_SETTING, "partitioned", "Each input has one partition.")
    elif finding and finding.level != "ok":
        proposal.choose(_SETTING, "shared", "Labels are not always in their feature's partition. There is one model.")
    elif sum(label.id in ids for _, label in sample.labels) >= _ENOUGH_PAIRS:
        reason = f"The inputs are co-partitioned. Each of {features} partitions has a model; with shared there is one."
        proposal.choose(_SETTING, "partitioned", reason)
    else:
        proposal.choose(_SETTING, "shared")
        proposal.doubt(
            _SETTING,
            "Too few labels met their feature to show that the inputs are co-partitioned. This works either way, "
            "but only the partitioned topology learns faster with more workers.",
            [{_SETTING: "partitioned"}],
        )
