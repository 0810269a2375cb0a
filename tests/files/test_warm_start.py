"""A warm start is learned as a stream: what it leaves is what a worker has after the same records."""

import json
import random

import pytest
from structlog.testing import capture_logs

from driftwake.commands.app import main
from driftwake.errors import UsageError
from driftwake.files.recording import RawRecord, write_recording
from driftwake.formats.config import FormatConfig
from driftwake.learning.config import LearnerConfig
from driftwake.learning.model import Model
from driftwake.records import MAX_CLASSES, NO_TIME, Side
from driftwake.testing import Driver
from tests.replay.tables import as_csv

NOON, SECOND, DAY = 1_700_000_000_000, 1000, 86_400_000
TIMED = {"id": "id", "time": "time"}
LABEL_TIMED = TIMED | {"label_time": "known"}


def orders(count=300, delay=lambda n: 20):
    """A row a second, whose label is known `delay` seconds later."""
    draw, rows = random.Random(0), []
    for n in range(count):
        x, shop, time = round(draw.random(), 3), draw.choice("ABC"), NOON + n * SECOND
        label = "fraud" if x + 0.2 * (shop == "A") + draw.gauss(0, 0.1) > 0.9 else "ok"
        rows.append(
            {"id": f"o{n}", "x": x, "shop": shop, "time": time, "known": time + delay(n) * SECOND, "label": label}
        )
    return rows


def without(rows, *names):
    return [{name: cell for name, cell in row.items() if name not in names} for row in rows]


def positives_only(rows):
    return [row if row["label"] == "fraud" else row | {"label": "", "known": ""} for row in rows]


def records(rows):
    """The time, side, id and value of each feature and label, in order of time."""
    features = [(row["time"], Side.FEATURES, row["id"], {"x": row["x"], "shop": row["shop"]}) for row in rows]
    labels = [(row["known"], Side.LABELS, row["id"], row["label"]) for row in rows if row["label"]]
    return sorted(features + labels, key=lambda record: record[:2])


def streamed(rows, **settings):
    """A driver that has had the rows as live traffic, and has timed out what was left."""
    driver = Driver(**settings)
    for time, side, id, value in records(rows):
        (driver.send_feature if side == Side.FEATURES else driver.send_label)(id, value, timestamp=time)
    driver.advance_time("30d")
    return driver


def answers(driver):
    for n, shop in enumerate("ABCA"):
        driver.send_feature(f"probe{n}", {"x": 0.3 * n, "shop": shop}, timestamp=NOON + 40 * DAY)
    return [(one.model_version, one.probabilities) for one in driver.predictions[-4:]]


def learned(driver):
    return answers(driver)[0][0]


def notes(logs):
    return " ".join(entry.get("note", "") for entry in logs)


@pytest.fixture
def table(tmp_path):
    def table(rows, name="past.csv"):
        (tmp_path / name).write_text(as_csv(rows))
        return tmp_path / name

    return table


@pytest.fixture
def recording(tmp_path):
    def recording(*partitions, timed=True, junk=0):
        raw = [RawRecord(Side.FEATURES, 0, 0, NOON, b"k", b"junk", [])] * junk
        merged = [(record, partition) for partition, rows in enumerate(partitions) for record in records(rows)]
        for (time, side, id, value), partition in sorted(merged, key=lambda pair: pair[0][:2]):
            body = json.dumps({"features" if side == Side.FEATURES else "label": value}).encode()
            raw.append(RawRecord(side, partition, len(raw), time if timed else NO_TIME, id.encode(), body, []))
        write_recording(tmp_path / "r.avro", raw, ("f", "l"), len(partitions), FormatConfig(format="json"), None)
        return tmp_path / "r.avro"

    return recording


@pytest.mark.parametrize("learner", ["blend", "diwe", "dela"])
def test_labels_arrive_at_their_own_times_and_the_last_ones_at_the_end(table, learner):
    rows = orders(delay=lambda n: n * 7 % 50)
    warm = answers(Driver(learner=learner, warm_start=table(rows), **LABEL_TIMED))
    assert warm == answers(streamed(rows, learner=learner))
    assert warm[0][0] == 300


def test_label_delay_counts_time_or_else_rows(table):
    rows = orders()
    late = answers(streamed(rows))
    assert late != answers(streamed(orders(delay=lambda n: 0)))
    assert answers(Driver(warm_start=table(without(rows, "known")), label_delay="20s", **TIMED)) == late
    assert answers(Driver(warm_start=table(without(rows, "id", "time", "known")), label_delay=20)) == late


def test_a_table_without_the_column_of_label_times_is_learned_with_label_delay_and_a_warning(table):
    with capture_logs() as logs:
        driver = Driver(warm_start=table(without(orders(), "known")), label_delay="20s", **LABEL_TIMED)
    assert answers(driver) == answers(streamed(orders()))
    assert "no label times in a column 'known'" in notes(logs)


def test_a_label_whose_time_is_empty_or_before_its_row_comes_right_after_the_row(table):
    rows = orders(delay=lambda n: 0)
    written = [row | {"known": "" if n % 2 else NOON - DAY} for n, row in enumerate(rows)]
    assert answers(Driver(warm_start=table(written), **LABEL_TIMED)) == answers(streamed(rows))


def test_a_label_time_that_is_no_time_is_refused(table):
    rows = orders()
    rows[7]["known"] = "soon"
    with pytest.raises(UsageError, match=r"row 7 of past\.csv: \"soon\" in column 'known'"):
        Driver(warm_start=table(rows), **LABEL_TIMED)


def test_default_label_holds_examples_to_the_timeout_and_overrules_later_labels(table):
    rows, settings = positives_only(orders(delay=lambda n: n % 60)), {"default_label": "ok", "label_timeout": "40s"}
    with capture_logs() as logs:
        warm = answers(Driver(warm_start=table(rows), **LABEL_TIMED, **settings))
    assert warm == answers(streamed(rows, **settings))
    late = sum(row["known"] - row["time"] > 40 * SECOND for row in rows if row["label"])
    assert warm[0][0] == 300
    assert f"{late} labels came after label_timeout (40s)" in notes(logs)


def test_a_table_with_no_times_is_not_held_for_a_timeout_of_days(table):
    path = table(without(positives_only(orders()), "id", "time", "known"))
    driver = Driver(warm_start=path, default_label="ok", label_timeout="60d", label_delay=20)
    assert answers(driver) == answers(streamed(orders()))


def test_a_label_after_the_timeout_is_not_learned(table):
    path = table(orders(delay=lambda n: 100 if n % 3 else 5))
    assert learned(Driver(learner="diwe", warm_start=path, label_timeout="30s", **LABEL_TIMED)) == 100


def test_a_table_whose_labels_are_all_too_late_still_gives_a_model_and_says_so(table):
    with capture_logs() as logs:
        driver = Driver(learner="diwe", warm_start=table(orders()), label_timeout="5s", **LABEL_TIMED)
    assert learned(driver) == 300
    assert "every label comes after label_timeout (5s)" in notes(logs)


def test_a_table_shorter_than_the_delay_is_learned_with_a_warning(table):
    with capture_logs() as logs:
        Driver(learner="diwe", warm_start=table(orders()), **LABEL_TIMED)
        assert not notes(logs)
        driver = Driver(learner="diwe", warm_start=table(orders(delay=lambda n: 999)), **LABEL_TIMED)
    assert learned(driver) == 300
    assert "no example was learned before the last row" in notes(logs)


def test_join_sample_leaves_out_no_row_and_a_full_join_is_warned_of(table):
    settings = {"learner": "diwe", "warm_start": table(orders()), **LABEL_TIMED}
    assert learned(Driver(join_sample=0.1, **settings)) == 300
    with capture_logs() as logs:
        assert learned(Driver(learn_at="timeout", max_pending=100, **settings)) == 100
    assert "200 rows did not fit max_pending (100)" in notes(logs)


def test_diwe_paper_takes_the_examples_as_one_training_set(table):
    rows, model = orders(), Model(LearnerConfig(learner="diwe-paper"))
    model.warm_start(({"x": row["x"], "shop": row["shop"]}, row["label"]) for row in rows)
    driver = Driver(learner="diwe-paper", warm_start=table(rows), **LABEL_TIMED)
    assert answers(driver)[3] == (300, model.predict([{"x": 0.3 * 3, "shop": "A"}]).probabilities[0])


def test_a_table_with_no_label_or_too_many_classes_is_refused(table):
    with pytest.raises(UsageError, match="no labelled row"):
        Driver(learner="diwe", warm_start=table([{"x": n, "label": ""} for n in range(5)]))
    with pytest.raises(UsageError, match="is the label an id"):
        Driver(learner="diwe", warm_start=table([{"x": n % 7, "label": f"c{n}"} for n in range(MAX_CLASSES + 1)]))


def test_a_recording_is_learned_in_its_order_without_its_bad_records(recording):
    rows = orders(delay=lambda n: n * 7 % 50)
    with capture_logs() as logs:
        driver = Driver(warm_start=recording(rows, junk=2))
    assert answers(driver) == answers(streamed(rows))
    assert "2 records could not be read" in notes(logs)


def test_a_recordings_partitions_may_use_the_same_ids(recording):
    assert learned(Driver(learner="diwe", warm_start=recording(orders(), orders()))) == 600


def test_a_recording_with_no_timestamps_gets_its_default_labels_at_the_end(recording):
    path = recording(positives_only(orders()), timed=False)
    assert learned(Driver(learner="diwe", warm_start=path, default_label="ok")) == 300


def test_a_recording_that_cannot_be_read_as_a_whole_is_refused(recording):
    with pytest.raises(UsageError, match=r"r\.avro: Nearly every record of the features is rejected"):
        Driver(learner="diwe", warm_start=recording(orders(), junk=50))


def test_a_replay_of_a_recording_takes_a_label_delay_for_its_warm_start(table, recording, capsys):
    path = table(without(orders(), "id", "time", "known"))
    command = ["replay", str(recording(orders(50))), "--learner", "diwe", "--label-delay", "20", "--json"]
    assert main(command) == 2
    assert main([*command, "--warm-start", str(path)]) == 0
    assert json.loads(capsys.readouterr().out)["labelled"] == 50


def test_nothing_of_a_warm_start_is_published_or_scored(table, tmp_path, capsys):
    past, live = table(orders()), table(orders(30), "live.csv")
    flags = f"--id id --time time --label-time known --learner diwe --outcomes --json --out {tmp_path / 'out'}"
    assert main(["replay", str(live), "--warm-start", str(past), *flags.split()]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["rows"], summary["labelled"], summary["counts"]["learned"]) == (30, 30, 30)
    for name in "predictions", "outcomes":
        assert len((tmp_path / "out" / f"{name}.jsonl").read_text().splitlines()) == 30


@pytest.mark.parametrize("learner", ["diwe", "diwe-paper"])
def test_the_baselines_know_the_warm_starts_labels_before_any_live_one(table, capsys, learner):
    rows = [{"x": n % 7, "label": "fraud" if n % 100 == 50 else ""} for n in range(400)]
    flags = f"--default-label ok --label-timeout 200 --partitions 2 --learner {learner} --json"
    assert main(["replay", str(table(rows, "live.csv")), "--warm-start", str(table(rows)), *flags.split()]) == 0
    summary = json.loads(capsys.readouterr().out)
    ok = pytest.approx(1 - 2 / summary["labelled"])
    assert (summary["majority_accuracy"], summary["last_label_accuracy"]) == (ok, ok)


def test_each_partition_keeps_its_own_majority_through_restarts_until_its_labels_outnumber_the_warm_starts(table):
    past = table([{"x": n % 7, "label": "fraud" if n < 2 else "ok"} for n in range(12)])
    driver = Driver(learner="diwe", warm_start=past, partitions=2)
    for n in range(40):
        driver.send_feature(n, {"x": 1})
        driver.send_label(n, "fraud")
        driver.restart()
    for status in map(driver.status, range(2)):
        misses = 9  # 2 + 9 of fraud are the first to outnumber 10 of ok
        assert status.scores.majority_accuracy == pytest.approx(1 - misses / status.scores.labelled)


def test_live_labels_of_one_class_are_warned_of_though_the_warm_start_had_two(table):
    driver = Driver(learner="diwe", warm_start=table(orders()), **LABEL_TIMED)
    for n in range(100):
        driver.send_feature(n, {"x": 1})
        driver.send_label(n, "fraud")
    assert "single_class" in [notice.code for notice in driver.notices]


def test_a_name_in_text_that_is_no_column_is_warned_of(table):
    with capture_logs() as logs:
        Driver(warm_start=table(orders()), text="shop,shpo", **LABEL_TIMED)
    assert notes(logs).strip() == "text names 'shpo', which matches no feature column"
