"""Warm starts from files with other names, from outcomes and from model files."""

import gzip
import io
import json
import pickle

import duckdb
import fastavro
import msgspec
import pytest
from structlog.testing import capture_logs

from driftwake.commands.app import main
from driftwake.errors import UsageError
from driftwake.formats.config import FormatConfig
from driftwake.formats.encoding import Encoder
from driftwake.formats.schemas import own_schema
from driftwake.records import Outcome
from driftwake.testing import Driver
from tests.files.test_warm_start import (
    LABEL_TIMED,
    answers,
    learned,
    notes,
    orders,
    positives_only,
    recording,
    streamed,
    table,
)

__all__ = ["recording", "table"]

DIWE = {"learner": "diwe"}
RENAMING = {"warm_start_classes": "1=fraud,0=ok", "warm_start_columns": "X value=x,store=shop"}
TABLE_FLAGS = "--id", "id", "--time", "time", "--label-time", "known", "--learner", "diwe"


def other_names(rows):
    names = {"x": "X value", "shop": "store"}
    rows = [row | {"label": int(row["label"] == "fraud")} for row in rows]
    return [{names.get(name, name): cell for name, cell in row.items()} for row in rows]


def test_a_renamed_table_teaches_what_one_with_the_streams_names_does(table):
    settings = {"include": "x,shop", **LABEL_TIMED}
    renamed = Driver(warm_start=table(other_names(orders())), **RENAMING, **settings)
    assert answers(renamed) == answers(streamed(orders()))


def test_a_recording_is_renamed_too(recording):
    driver = Driver(warm_start=recording(orders()), warm_start_classes="fraud=bad", warm_start_columns="x=y", **DIWE)
    for n, y in enumerate([0.0, 1.0]):
        driver.send_feature(n, {"y": y, "shop": "A"})
    assert [one.label for one in driver.predictions] == ["ok", "bad"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"warm_start_columns": "x=shop"}, "two columns named 'shop'"),
        ({"warm_start_classes": "fraud"}, "write 'fraud' as OLD=NEW"),
        ({"warm_start_classes": "a=b,a=c"}, "'a' is given two new names"),
    ],
)
def test_a_bad_renaming_is_refused(table, settings, message):
    with pytest.raises(UsageError, match=message):
        Driver(warm_start=table(orders(10)), **settings)


def test_replay_warns_of_other_names_and_of_a_misspelt_renaming(table, capsys):
    command = ["replay", str(table(orders(100), "live.csv")), "--warm-start", str(table(other_names(orders())))]
    assert main([*command, *TABLE_FLAGS, "--warm-start-columns", "stor=shop"]) == 0
    log = capsys.readouterr().err
    assert "0=ok" in log
    assert "names 'stor', which the file does not have. Did you mean 'store'?" in log


def outcomes_of(driver):
    """As a consumer may give them: one partition after another, and so not in order of time."""
    outcomes = msgspec.to_builtins(driver.outcomes)
    return outcomes[1::2] + outcomes[::2]


def as_lines(records):
    return "".join(json.dumps(one) + "\n" for one in records).encode()


def as_avro(records, write=fastavro.writer, buffer=io.BytesIO):
    write(file := buffer(), json.loads(own_schema("outcome")), records)
    return file.getvalue()


def as_parquet(records, path, features="features"):
    path.write_bytes(as_lines(records))
    duckdb.sql(f"COPY (SELECT * REPLACE ({features} AS features) FROM read_json('{path}')) TO '{path}.parquet'")
    return path.with_suffix(".parquet").read_bytes()


def as_values(records, before=b""):
    """What a console consumer prints of a topic in the default format."""
    write = Encoder(FormatConfig(), {}).outcome
    return b"".join(before + write(Outcome(**one)) + b"\n" for one in records)


UNIONS = """MAP {'x': {'member2': features.x, 'member3': NULL}, 'shop': {'member2': NULL, 'member3': features.shop}}"""
DUMPS = {
    "default format": lambda records, _: as_values(records),
    "framed, gzip": lambda records, _: gzip.compress(as_values(records, b"\0\0\0\0\n")),
    "after other records": lambda records, _: b'{"hello": 1}\n{"id": "cut sh\n' + as_lines(records),
    "console consumer": lambda records, _: as_lines(records) + b"Processed a total of 120 messages\n",
    "Avro console consumer": lambda records, _: as_avro(records, fastavro.json_writer, io.StringIO).encode(),
    "kcat -J": lambda records, _: as_lines({"topic": "t", "payload": json.dumps(one)} for one in records),
    "gzip": lambda records, _: gzip.compress(as_lines(records)),
    "Avro": lambda records, _: as_avro(records),
    "Parquet": as_parquet,
    "Parquet of Avro's unions": lambda records, path: as_parquet(records, path, UNIONS),
}


@pytest.mark.parametrize("dump", DUMPS)
def test_outcomes_teach_the_model_that_made_them(tmp_path, dump):
    source, path = streamed(orders(120, delay=lambda n: 5 + 2 * (n // 10)), outcomes=True), tmp_path / "dump"
    path.write_bytes(DUMPS[dump](outcomes_of(source), path))
    assert answers(Driver(warm_start=path, label="not theirs", time="nor this")) == answers(source)


def test_outcomes_that_were_defaulted_are_learned_under_any_settings(tmp_path):
    settings = {"default_label": "ok", "label_timeout": "30s"}
    source, path = streamed(positives_only(orders()), outcomes=True, **settings), tmp_path / "dump"
    path.write_bytes(as_lines(outcomes_of(source)))
    assert answers(Driver(warm_start=path, **settings)) == answers(source)
    assert learned(Driver(warm_start=path, **DIWE)) == 300


@pytest.fixture
def dump(tmp_path):
    def dump(*statuses, tail=b""):
        labels = {"learned": "fraud", "defaulted": "ok"}
        records = [
            {"id": "same", "status": status, "features": {"x": n}, "label": labels.get(status), "delay": None}
            | {"partition": n % 2, "offset": n, "timestamp": 1000 * n}
            for n, status in enumerate(statuses)
        ]
        (path := tmp_path / "outcomes.jsonl").write_bytes(as_lines(records + records[:1]) + tail)
        return path

    return dump


def test_an_outcome_whose_label_is_unknown_gets_no_default(dump):
    settings = {"default_label": "ok", **DIWE}
    assert learned(Driver(warm_start=dump("learned", "evicted", "replaced", "expired"), **settings)) == 2
    assert learned(Driver(warm_start=dump("learned", "defaulted", "expired", "expired"), **settings)) == 2


def test_repeated_and_broken_outcomes_are_counted_and_skipped(dump):
    path = dump("learned", "learned", tail=b'{"id": "a", "status": "lost"}\n{"id": "cut sh')
    with capture_logs() as logs:
        assert learned(Driver(warm_start=path, **DIWE)) == 2
    assert "2 records are no outcomes, and were skipped; record 4: Invalid enum value 'lost'" in notes(logs)
    assert "1 outcomes repeat" in notes(logs)


def test_damaged_avro_values_are_skipped_and_a_dump_with_keys_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("driftwake.files.tables.outcome_values.MAX_RECORD_BYTES", 300)
    records, path = outcomes_of(streamed(orders(40), outcomes=True, **DIWE)), tmp_path / "dump"
    path.write_bytes(b"A notice\n" + as_values(records)[:-9])
    with capture_logs() as logs:
        assert learned(Driver(warm_start=path, **DIWE)) == 39
    assert "2 records are no outcomes" in notes(logs)
    path.write_bytes(as_values(records, b"key\t"))
    with pytest.raises(UsageError, match=r"plain Avro.* with no key"):
        Driver(warm_start=path, **DIWE)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (pickle.dumps({"a": 1}), "is a pickle"),
        (gzip.compress(pickle.dumps({"a": 1}), mtime=0), "is a pickle"),
        (gzip.compress(b"driftwake model\n\0\1", mtime=0), "is a gzipped model file.*gunzip"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
    ],
    ids=["pickle", "gzipped pickle", "gzipped model", "pointer"],
)
def test_a_file_of_another_kind_is_named(tmp_path, contents, message):
    (path := tmp_path / "file").write_bytes(contents)
    with pytest.raises(UsageError, match=message):
        Driver(warm_start=path, **DIWE)


@pytest.fixture
def export(table, tmp_path, capsys):
    def export(partitions):
        flags = "--partitions", str(partitions), "--export", str(path := tmp_path / "model")
        assert main(["replay", str(table(orders())), *TABLE_FLAGS, *flags]) == 0
        capsys.readouterr()
        return path

    return export


def versions(driver, partitions):
    for n in range(30):
        driver.send_feature(n, {"x": 0.5, "shop": "A"})
    found = {one.partition: one.model_version for one in driver.predictions}
    return [found[partition] for partition in range(partitions)]


@pytest.mark.parametrize("topology", ["partitioned", "shared"])
def test_one_exported_model_starts_every_partition(export, topology):
    driver = Driver(warm_start=export(1), partitions=3, topology=topology, **DIWE)
    assert [one[1] for one in answers(driver)] == [one[1] for one in answers(streamed(orders(), **DIWE))]


def test_each_partition_gets_its_own_model_or_else_the_one_that_has_learned_most(export):
    path = export(3)
    with capture_logs() as logs:
        own = versions(Driver(warm_start=path, partitions=3, **DIWE), 3)
    assert (sum(own), len(set(own)), notes(logs).strip()) == (300, 3, "")
    for partitions, topology in (2, "partitioned"), (3, "shared"):
        with capture_logs() as logs:
            driver = Driver(warm_start=path, partitions=partitions, topology=topology, **DIWE)
        assert set(versions(driver, partitions)) == {max(own)}
        assert f"that of partition {own.index(max(own))}, which has learned most" in notes(logs)


def test_a_model_file_that_does_not_fit_the_settings_or_is_cut_is_refused(export):
    path = export(1)
    with pytest.raises(UsageError, match=r"built with learner = diwe \(now blend\)"):
        Driver(warm_start=path)
    with pytest.raises(UsageError, match=r"built with neighbours = 5 \(now 3\)"):
        Driver(warm_start=path, neighbours=3, **DIWE)
    with pytest.raises(UsageError, match="keeps the names"):
        Driver(warm_start=path, **RENAMING, **DIWE)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(UsageError, match="cut short"):
        Driver(warm_start=path, **DIWE)


def test_a_model_files_columns_include_those_that_the_blend_takes_for_ids(table, tmp_path, capsys):
    rows, path = [row | {"card": f"c{n % 200}"} for n, row in enumerate(orders(600))], tmp_path / "model"
    flags = TABLE_FLAGS[:-2]
    assert main(["replay", str(table(rows)), *flags, "--export", str(path)]) == 0
    assert main(["replay", str(table(rows)), *flags, "--warm-start", str(path)]) == 0
    assert "does not match" not in capsys.readouterr().err
    assert main(["replay", str(table(other_names(rows))), *flags, "--warm-start", str(path)]) == 0
    assert "A model file keeps its names" in capsys.readouterr().err
