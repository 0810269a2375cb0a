"""`driftwake.load`, on the files that `replay --export` writes."""

import csv
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal
from random import Random
from zlib import crc32

import numpy as np
import pandas as pd
import pytest
from sklearn.inspection import permutation_importance

import driftwake
from driftwake.files.recording import RawRecord, write_recording
from driftwake.files.tables.config import TableConfig
from driftwake.files.tables.table import Table
from driftwake.formats.config import FormatConfig
from driftwake.formats.given_features import GivenFeatures
from driftwake.records import Side
from tests.commands.deployment import lines

ROWS = 300
FLAGS = "--id", "id", "--key", "card", "--categorical", "shop", "--exclude", "leak", "--no-confirmed-flags"


def row(number):
    random = Random(number)
    card, amount, note = random.randrange(50), round(random.random(), 3), random.choice(["gift card", "fresh bread"])
    label = "fraud" if card < 6 or (amount > 0.7 and "gift" in note) else "fine"
    zone = random.choice(["007", "12", "31"])
    cells = {"card": f"c{card}", "amount": amount, "shop": number % 4, "zone": zone, "note": note, "leak": label}
    return {"id": f"r{number}", **cells, "label": label}


@pytest.fixture
def replay(cli, tmp_path):
    """Gives the model that `rows` leave, and the predictions of a replay that goes on with `following`."""

    def replay(*flags, following=(), rows=ROWS):
        learned = [row(number) for number in range(rows)]
        pd.DataFrame(learned).to_csv(tmp_path / "rows.csv", index=False)
        done = cli("replay", tmp_path / "rows.csv", *FLAGS, *flags, "--export", tmp_path / "model")
        assert done.returncode == 0, done.stderr
        if not following:
            return driftwake.load(tmp_path / "model")
        pd.DataFrame([*learned, *following]).to_csv(tmp_path / "longer.csv", index=False)
        assert cli("replay", tmp_path / "longer.csv", *FLAGS, *flags, "--out", tmp_path).returncode == 0
        return driftwake.load(tmp_path / "model"), lines(tmp_path / "predictions.jsonl")[rows:]

    return replay


@pytest.mark.parametrize("flags", [(), ("--partitions", 3), ("--partitions", 3, "--topology", "shared")])
def test_it_gives_what_the_replay_would_have_predicted_next(replay, tmp_path, flags):
    record = row(ROWS)
    model, (expected,) = replay(*flags, following=[record])
    key = {"key": record["card"]} if model.partitions > 1 else {}
    assert model.partitions == (3 if len(flags) == 2 else 1) and sum(model.model_versions.values()) == ROWS
    assert model.predict_proba_one(record, **key) == expected["probabilities"]
    assert model.predict_one(record, **key, timestamp=datetime.now(UTC)) == expected["label"]
    with (tmp_path / "longer.csv").open() as file:
        assert model.predict_proba_one(list(csv.DictReader(file))[-1], **key) == expected["probabilities"]


UNTIDY = {
    "\ufeffamount": ["1.5", " NA", "2 ", "1,234.5", "#N/A", "(3)"],
    "city ": [" Oslo", "Rome\xa0", "N/A", " ", "Bern\t", "Oslo"],
    " vip": ["True", " false", "n/a", "", "TRUE", "false"],
    "price": ["1.234 €", "2,5 €", "1 000,25 €", "-", "3,5- €", "−7 €"],
}


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_tables_own_cells_are_read_as_the_replay_read_them(tmp_path, suffix):
    path, frame = tmp_path / f"rows.{suffix}", pd.DataFrame(UNTIDY | {"label": list("ababab")})
    if suffix == "csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_json(path, orient="records", lines=True)
    with Table(path, TableConfig(), FormatConfig()) as table:
        read = [one.features for batch in table.batches(1) for one in batch.inputs if hasattr(one, "features")]
    assert list(map(GivenFeatures(FormatConfig(), (), table.cell_kinds), frame.to_dict("records"))) == read
    if suffix == "csv":
        assert read[0] == {"amount": 1.5, "city": "Oslo", "vip": True, "price": 1234}


def test_history_and_text_count_and_no_call_changes_the_model(replay):
    model, record = replay(), row(ROWS) | {"amount": 0.9, "card": "c30", "note": "fresh bread"}
    before = model.predict_proba_one(record)
    assert model.predict_proba_one(record | {"card": "c1"})["fraud"] > before["fraud"] + 0.3
    assert model.predict_proba_one(record | {"note": "one more gift card"})["fraud"] > before["fraud"]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(model.predict_proba_one, [record] * 40)) == [before] * 40


def test_frames_lists_and_arrays_give_the_rows_of_single_predictions(replay):
    model, rows = replay("--partitions", 2, "--learner", "diwe"), [row(number) for number in range(ROWS, ROWS + 30)]
    rows[0]["amount"], frame = None, pd.DataFrame(rows)
    frame.loc[0, "amount"] = np.nan
    singly = [[model.predict_proba_one(one, key=one["card"])[name] for name in model.classes_] for one in rows]
    for X in rows, frame, frame.convert_dtypes(), frame[["card", "amount", "shop", "zone", "note"]].to_numpy():
        assert model.predict_proba(X, keys=frame["card"]).tolist() == singly
    assert model.predict(frame, keys=frame["card"]).tolist() == model.classes_[np.argmax(singly, axis=1)].tolist()
    assert model.predict_proba([], keys=[]).shape == (0, 2)

    one = pickle.loads(pickle.dumps(model.partition(model.partition_of(rows[0]["card"]))))
    assert one.predict_proba(rows[:1]).tolist() == singly[:1]
    importances = permutation_importance(one, frame[["amount", "leak"]], frame["label"], n_repeats=1, random_state=0)
    assert importances.importances_mean[1] == 0


def test_predict_applies_the_threshold(replay):
    model = replay("--learner", "dela", "--positive-class", "fraud", "--threshold", 0.1)
    rows = [row(number) for number in range(ROWS, ROWS + 100)]
    fraud = model.predict_proba(rows)[:, model.classes_.tolist().index("fraud")]
    assert ((fraud >= 0.1) & (fraud < 0.5)).any()
    assert (model.predict(rows) == "fraud").tolist() == (fraud >= 0.1).tolist()


def test_a_partition_that_has_learned_nothing_predicts_nothing(replay):
    model = replay("--learner", "diwe", "--partitions", 8, rows=3)
    empty = model.partition(next(number for number, version in model.model_versions.items() if not version))
    assert (empty.predict_proba_one(row(9)), empty.predict_one(row(9))) == ({}, None)
    assert np.isnan(empty.predict_proba([row(9)])).all()


def test_misuse_is_refused_with_the_cause(replay):
    model, record = replay("--learner", "diwe", "--partitions", 2, rows=40), row(0)
    for call, message in [
        (lambda: model.predict_proba_one(record), "needs its record's Kafka key"),
        (lambda: model.predict([record]), "needs its record's Kafka key"),
        (lambda: model.predict([record], keys=["a", "b"]), "X has 1 rows, and keys has 2"),
        (lambda: model.predict([record], keys="a"), "a key for each row"),
        (lambda: model.predict(record), "use predict_proba_one"),
        (lambda: model.predict([[1, 2]], keys=["a"]), "a row has 2 values, and the model has 5"),
        (lambda: model.predict_one(record, key=1.5), "a key is bytes, a string or a whole number"),
        (lambda: model.predict_one(record, key="a", timestamp="soon"), "a timestamp is a datetime"),
        (lambda: model.predict_one(json.dumps(record), key="a"), "features are a dict"),
        (lambda: model.predict_one({"amount": {1}}, key="a"), "the feature 'amount' is a set"),
        (lambda: model.predict_one({"amount": "much"}, key="a"), "'amount' was a number in the table"),
        (lambda: model.predict_one(dict.fromkeys(range(10_001), 1), key="a"), "a worker would reject"),
        (lambda: model.predict_one({"Amount": 1}, key="a"), "none of the model's features"),
        (lambda: model.partition(2), "there is no partition 2"),
        (lambda: model.fit([record], ["fine"]), "does not learn"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def nested(number):
    cells = row(number)
    return {
        "id": number,
        "at": number,
        "buyer": {"card": cells["card"], "leak": cells["leak"]},
        "sums": [cells["amount"]],
    }


def change_event(number):
    return {"op": "c", "before": None, "after": nested(number), "source": {"connector": "postgresql"}}


@pytest.mark.parametrize(
    ("record_of", "given", "settings"),
    [
        (lambda number: {"id": number, "features": nested(number)}, ["features"], {"exclude": ["*.leak"]}),
        (nested, [], {"features_field": ".", "feature_time_field": "at", "include": ["buyer.card", "sums"]}),
        (change_event, ["after"], {"features_field": ".", "exclude": ["buyer.leak"], "categorical": ["sums"]}),
        (change_event, [], {"features_field": ".", "exclude": ["after.buyer.leak"]}),
    ],
)
def test_records_are_mapped_and_keys_routed_as_in_the_recording(cli, tmp_path, record_of, given, settings):
    def recording(rows):
        records, offsets = [], [0, 0]
        for number in range(rows):
            key = number.to_bytes(8)
            partition = crc32(key) % 2
            for side, value in zip(
                Side, (record_of(number), {"id": number, "label": row(number)["label"]}), strict=True
            ):
                records.append(
                    RawRecord(side, partition, offsets[partition], number, key, json.dumps(value).encode(), [])
                )
            offsets[partition] += 1
        write_recording(
            path := tmp_path / "recording", records, ("a", "b"), 2, FormatConfig(format="json", **settings), None
        )
        return path

    assert cli("replay", recording(60), "--learner", "dela", "--export", tmp_path / "model").returncode == 0
    assert cli("replay", recording(61), "--learner", "dela", "--out", tmp_path).returncode == 0
    (expected,) = [one["probabilities"] for one in lines(tmp_path / "predictions.jsonl") if one["id"] == "60"]
    model, record, key = driftwake.load(tmp_path / "model"), record_of(60), (60).to_bytes(8)
    for features in record, *(record[field] for field in given):
        assert model.predict_proba_one(features, key=key) == expected != {}
    with pytest.warns(UserWarning, match="none of the model's features") as caught:
        assert model.predict_proba_one({"other": 1}, key=key) == model.predict_proba_one({}, key=key)
    assert [one.filename for one in caught] == [__file__]
    with pytest.raises(TypeError, match="not plain text"):
        model.predict_proba_one(record, key=60)
    with pytest.raises(TypeError, match="knows its features by name"):
        model.predict([[1, 2]], keys=[key])


def test_numpy_and_decimal_values_are_read_as_numbers_and_nothing_is_printed(replay, capsys):
    model, record = replay("--learner", "dela", rows=60), row(60) | {"amount": 0.75, "shop": 2}
    for amount, shop in (np.float32(0.75), np.int64(2)), (Decimal("0.75"), 2.0):
        assert model.predict_proba_one(record | {"amount": amount, "shop": shop}) == model.predict_proba_one(record)
    assert model.predict_proba_one({"id": 1, "features": record}) == model.predict_proba_one(record)
    assert capsys.readouterr() == ("", "")


def test_replay_exports_one_learner_and_only_if_it_has_learned(cli, tmp_path):
    (table := tmp_path / "rows.csv").write_text("x,label\n1,\n2,\n")
    done = cli("replay", table, "--learner", "diwe,dela", "--export", tmp_path / "model")
    assert done.returncode == 2 and "one learner's model" in done.stderr
    done = cli("replay", table, "--learner", "diwe", "--unlabelled", "--export", tmp_path / "model")
    assert done.returncode == 2 and "no model to export" in done.stderr
    done = cli("replay", table, "--learner", "diwe", "--unlabelled", "--export", table)
    assert done.returncode == 2 and "not replaced" in done.stderr
    assert list(tmp_path.iterdir()) == [table]


def test_with_json_standard_output_is_the_summary_alone(cli, tmp_path):
    (table := tmp_path / "rows.csv").write_text("x,label\n1,a\n2,b\n")
    done = cli(
        "replay", table, "--learner", "diwe", "--json", "--out", tmp_path / "new", "--export", tmp_path / "new/m"
    )
    assert json.loads(done.stdout)["rows"] == driftwake.load(tmp_path / "new/m").model_versions[0] == 2


def test_the_file_keeps_a_columns_unit_and_decimal_mark(cli, tmp_path):
    (table := tmp_path / "rows.csv").write_text("x;label\n1,5 kg;a\n2.000 kg;b\n")
    assert cli("replay", table, "--learner", "diwe", "--export", tmp_path / "model").returncode == 0
    model = driftwake.load(tmp_path / "model")
    assert model.predict_proba_one({"x": "2.000 kg"}) == model.predict_proba_one({"x": 2000})


def test_importing_the_package_loads_nothing_else():
    code = "import sys, driftwake; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert [name for name in modules if name.startswith(("driftwake.", "numpy", "pydantic"))] == []
