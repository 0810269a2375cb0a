"""Chooses which of Debezium's change events are features."""

from collections import Counter

from driftwake.formats.config import FormatConfig
from driftwake.formats.envelopes import UNSTATED
from driftwake.records import Side
from driftwake.tools.init.columns import Row
from driftwake.tools.init.proposal import Proposal

_SETTING = "feature_operations"


def choose_operations(proposal: Proposal, features: list[Row]) -> None:
    """Propose inserts alone where there are some, since an update or an old row may show the outcome."""
    counts = Counter(row.content.operation for row in features)
    if counts["create"]:
        proposal.choose(_SETTING, ["create"], "The features are change events. Each new row is one instance.")
        if counts["update"]:
            proposal.doubt(
                _SETTING,
                f"{counts['update']:,} sampled events are updates. They are skipped, since they may show the outcome. "
                "Keep them if each state of a row needs a prediction.",
                [{_SETTING: ["create", "update"]}],
            )
    elif counts["snapshot"] and not counts["update"]:
        proposal.choose(_SETTING, ["create", "snapshot"])
        proposal.doubt(
            _SETTING,
            "The sample has only snapshot reads. They are used, though an old row may show its outcome already.",
            [{_SETTING: ["create"]}],
        )


def used_rows(proposal: Proposal, side: Side, rows: list[Row]) -> list[Row]:
    """Without the change events that the settings skip."""
    config = proposal.load(FormatConfig)
    used = {None, UNSTATED, *(config.feature_operations, config.label_operations)[side]}
    return [row for row in rows if row.content.operation in used]
