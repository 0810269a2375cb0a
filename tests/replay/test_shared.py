"""`driftwake replay --topology shared`."""

import json
from collections import Counter

import fastavro
import pytest
from confluent_kafka import murmur2

from driftwake.files import recording
from driftwake.files.recording import RawRecord, TaskOrder, write_recording
from driftwake.formats.config import FormatConfig
from driftwake.pipeline.id_hash import is_sampled
from driftwake.records import Side
from tests.replay.tables import as_csv, two_classes

SHARED = "--topology", "shared"
PLACES = "partition", "offset", "label_offset"
TABLE = as_csv(two_classes(3000, drift_at=1500))


def without(records, *fields):
    return [{name: value for name, value in one.items() if name not in fields} for one in records]


@pytest.mark.parametrize("join", [["--label-delay", 20], ["--learn-at", "timeout", "--label-timeout", 50]])
def test_any_number_of_partitions_gives_what_one_partition_does(replay, join):
    table = TABLE + "a row,that is too short\n"
    one, shared = replay(table, *join, "--outcomes"), replay(table, *join, "--outcomes", "--partitions", 5, *SHARED)
    for kind in "predictions", "flags", "events", "outcomes", "rejected":
        assert without(shared.records(kind), *PLACES) == without(one.records(kind), *PLACES) != []
    differing = "partitions", "topology", "seconds", "rows_per_second", "log_loss", "windows"
    assert without([shared.summary], *differing) == without([one.summary], *differing)
    assert "5 partitions, shared topology" in shared.report

    places, offsets = {}, Counter()
    for row in range(3001):
        partition = murmur2(b"%d" % row, 5)
        places[str(row)], offsets[partition] = (partition, offsets[partition]), offsets[partition] + 1
    for record in *shared.records("predictions"), *shared.records("outcomes"), *shared.records("rejected"):
        assert (record["partition"], record["offset"]) == places[record.get("id", "3000")]


def test_under_join_sample_sources_predict_every_row_within_their_slack(replay):
    flags = "--join-sample", 0.25, "--label-delay", 5
    one, shared = replay(TABLE, *flags), replay(TABLE, *flags, "--partitions", 2, *SHARED)
    predictions, summary = shared.records("predictions"), shared.summary
    assert [record["id"] for record in predictions] == list(map(str, range(3000)))
    assert without([summary["counts"]], "flags_below_alpha", "flags_confirmed", "episodes") == without(
        [one.summary["counts"]], "flags_below_alpha", "flags_confirmed", "episodes"
    )
    assert summary["counts"]["unsampled"] == summary["counts"]["labels_unsampled"] > 2000
    lags = [
        a["model_version"] - b["model_version"] for a, b in zip(one.records("predictions"), predictions, strict=True)
    ]
    assert min(lags) == 0 and max(lags[:500]) < 20 < max(lags) < 3000 / 8 * 0.25

    labels = [row["label"] for row in two_classes(3000, drift_at=1500)]
    for window in summary["prediction_windows"]:
        own = [record for record in predictions[window["start"] :][: window["size"]] if record["label"]]
        hits = [record["label"] == labels[int(record["id"])] for record in own if is_sampled(record["id"], 0.25)]
        assert (window["labelled"], window["accuracy"]) == (len(hits), pytest.approx(sum(hits) / len(hits)))
    assert summary["prediction_windows"][10]["expected_accuracy"] > 0.9
    unlabelled = [record for record in predictions if record["label"] and not is_sampled(record["id"], 0.25)]
    assert summary["unlabelled"]["predictions"] == len(unlabelled)
    expected = one.summary["unlabelled"]["expected_accuracy"]
    assert summary["unlabelled"]["expected_accuracy"] == pytest.approx(expected, abs=0.05)


def write(tmp_path, rows, label_partitions=2):
    """Each row is a side, a partition, an id and, for the shared topology, a `TaskOrder`."""
    records = []
    for offset, (side, partition, id, *order) in enumerate(rows):
        value = json.dumps({"id": id, "label": "yes"} if side else {"id": id, "features": {"x": 1}}).encode()
        records.append(RawRecord(side, partition, offset, 1000 + offset, None, value, [], *order))
    path, formats = tmp_path / "r.avro", FormatConfig(format="json")
    write_recording(path, records, ("f", "l"), 2, formats, None, label_partitions=label_partitions)
    return path


def live(label_partition):
    """A source predicted `b` before the task took the label of `a`, and the task took `b` after it."""
    return [
        (Side.FEATURES, 0, "a", TaskOrder(0, 0, None)),
        (Side.FEATURES, 0, "b", TaskOrder(2, 1, 1)),
        (Side.LABELS, label_partition, "a", TaskOrder(1, 1, None)),
        (Side.FEATURES, 1, "c", TaskOrder(3, 3, None)),
    ]


def versions(result):
    return {one["id"]: one["model_version"] for one in result.records("predictions")}


def test_the_users_scores_in_a_shared_recording_are_counted_for_its_thresholds(replay, tmp_path):
    summary = replay(write(tmp_path, live(1)), "--score-field", "x", "--positive-class", "yes").summary
    user = summary["compared_thresholds"]["user"]
    assert (user["predictions"], user["labelled"], user["table"][0]["alerts"]) == (3, 1, 3)


def test_a_shared_recording_runs_as_shared_unless_told_otherwise(replay, tmp_path):
    path = write(tmp_path, live(0))
    assert versions(replay(path)) == {"a": 0, "b": 0, "c": 1}
    assert versions(replay(path, "--topology", "partitioned")) == {"a": 0, "b": 1, "c": 0}


@pytest.mark.parametrize(
    ("label_partitions", "cause"), [(2, "1 label in another partition"), (3, "in 2 partitions and its labels in 3")]
)
def test_inputs_that_are_not_copartitioned_are_not_replayed_as_partitioned(replay, tmp_path, label_partitions, cause):
    result = replay(write(tmp_path, live(1), label_partitions), "--topology", "partitioned")
    assert result.code == 2 and cause in result.stderr and "--topology shared" in result.stderr


def test_a_warm_start_pairs_a_shared_recordings_labels_across_partitions(replay, tmp_path):
    assert versions(replay("x,label\n1,yes\n", "--warm-start", write(tmp_path, live(1)))) == {"0": 1}


def test_a_partitioned_recording_runs_as_shared(replay, tmp_path):
    path = write(tmp_path, [row[:3] for row in live(0)], None)
    assert (versions(replay(path))["c"], versions(replay(path, *SHARED))["c"]) == (0, 1)


def test_only_a_shared_recording_needs_a_release_that_reads_format_2(replay, tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "FORMAT_VERSION", 1)
    assert "of format 2, and this release reads format 1" in replay(write(tmp_path, live(0))).stderr
    with write(tmp_path, [row[:3] for row in live(0)], None).open("rb") as file:
        rows = fastavro.reader(file)
        assert rows.metadata["driftwake.format"] == "1"
        assert list(next(rows)) == ["side", "partition", "offset", "timestamp", "key", "value", "headers"]


@pytest.mark.parametrize("rows", [live(0)[::-1], [*live(0)[:2], live(0)[1], live(0)[3]]], ids=["unsorted", "repeated"])
def test_a_recording_whose_order_cannot_be_followed_is_refused(replay, tmp_path, rows):
    result = replay(write(tmp_path, rows))
    assert result.code == 2 and "damaged" in result.stderr
