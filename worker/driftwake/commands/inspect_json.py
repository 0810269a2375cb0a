"""What `driftwake inspect --json` prints."""

import msgspec

from driftwake.pipeline.snapshots import PastSnapshot
from driftwake.pipeline.stream_time import NEVER
from driftwake.tools.inspect import Inspection


def print_json(name: str, inspection: Inspection) -> None:
    """Print one JSON document."""
    partitions = [
        msgspec.structs.asdict(one.status)
        | {"open_episodes": [episode._asdict() for episode in one.status.open_episodes]}
        | {"feature_lag": one.feature_lag, "label_lag": one.label_lag, "waiting_bytes": one.waiting_bytes}
        | {
            "snapshots": list(map(_snapshot_json, one.snapshots)),
            "withdrawn": [span._asdict() for span in one.withdrawn],
        }
        for one in inspection.partitions
    ]
    document: dict[str, object] = {"name": name, "workers": inspection.workers, "partitions": partitions}
    document["probability_scores"] = inspection.probability_scores()
    document["alerts"] = inspection.alerts()
    document |= {"topology": inspection.topology, "shared": inspection.shared}
    local = inspection.local_stores
    document["local_stores"] = (
        None if local is None else [{"partition": one, "bytes": local[one]} for one in sorted(local)]
    )
    print(msgspec.json.format(msgspec.json.encode(document)).decode())


def _snapshot_json(one: PastSnapshot) -> dict[str, int | None]:
    return {
        "timestamp": None if one.timestamp == NEVER else one.timestamp,
        "model_version": one.version,
        "bytes": one.size,
    }
