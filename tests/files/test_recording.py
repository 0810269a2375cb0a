"""Writing and reading recordings, including damaged ones and those of other formats."""

import json
from random import Random

import fastavro
import pytest

from driftwake.errors import UsageError
from driftwake.files import recording
from driftwake.files.recording import Migration, RawRecord, Recording, is_recording, write_recording
from driftwake.formats.config import FormatConfig
from driftwake.formats.registry import WriterSchema
from driftwake.records import NO_TIME, Side
from tests.formats.decoded import record_of
from tests.formats.registries import avro

ORDER, VERDICT = record_of(amount="int"), record_of(verdict="string")
RECORDS = [
    RawRecord(Side.FEATURES, 1, 5, 1000, b"a", avro(ORDER, {"amount": 3}, 9), [("h", b"1"), ("h", None)]),
    RawRecord(Side.LABELS, 1, 0, 900, b"a", avro(VERDICT, {"verdict": "bad"}), []),
    RawRecord(Side.FEATURES, 0, 2**40, NO_TIME, None, None, []),
]


@pytest.fixture
def path(tmp_path):
    schema = tmp_path / "verdict.avsc"
    schema.write_text(json.dumps(VERDICT))
    config = FormatConfig(
        feature_format="registry",
        features_field=".",
        label_schema=schema,
        label_field="verdict",
        schema_registry_url="http://private-host",
        schema_registry_password="private-password",
    )
    fetch = {9: WriterSchema("AVRO", json.dumps(ORDER))}.get
    write_recording(tmp_path / "r.avro", RECORDS, ("orders", "verdicts"), 2, config, fetch)
    schema.unlink()
    return tmp_path / "r.avro"


def test_records_come_back_as_they_were(path):
    read = Recording(path)
    assert list(read.raw()) == RECORDS
    assert (read.count, read.partitions, read.last_timestamp) == (3, 2, 1000)
    assert is_recording(path)


def test_a_recording_decodes_with_no_registry_schema_file_or_settings(path):
    (_, feature), (_, label), _ = Recording(path).inputs(FormatConfig())
    assert (feature.id, feature.features, label.label) == ("a", {"amount": 3}, "bad")


def test_given_settings_win_over_recorded_ones(path):
    (_, feature), (_, label), _ = Recording(path).inputs(FormatConfig(categorical=["amount"], label_value="seen"))
    assert (feature.features, label.label) == ({"amount": "3"}, "seen")


def test_a_recording_holds_no_address_path_or_secret(path):
    assert b"private" not in path.read_bytes()
    assert str(path.parent).encode() not in path.read_bytes()


def test_any_avro_library_reads_a_recording(path):
    with path.open("rb") as file:
        assert [row["side"] for row in fastavro.reader(file)] == ["features", "labels", "features"]


def test_a_failure_leaves_the_earlier_file_and_nothing_else(path):
    def failing():
        yield RECORDS[0]
        raise KeyboardInterrupt

    before = path.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        write_recording(path, failing(), ("a", "b"), 2, FormatConfig(), None)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_a_recording_cut_anywhere_is_refused(path):
    whole = path.read_bytes()
    for length in *range(0, len(whole) - 150, 50), *range(len(whole) - 150, len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(UsageError, match="damaged or cut short"):
            list(Recording(path).raw())


def test_a_damaged_recording_gives_records_or_a_message(path):
    whole, random, refused = path.read_bytes(), Random(1), 0
    for _ in range(500):
        at = random.randrange(len(whole))
        path.write_bytes(whole[:at] + bytes([random.randrange(128)]) + whole[at + 1 :])
        try:
            assert len(list(Recording(path).inputs(FormatConfig()))) == len(RECORDS)
        except UsageError:
            refused += 1
    assert refused > 100


def test_another_avro_file_and_a_later_format_are_named(path, monkeypatch):
    monkeypatch.setattr(recording, "FORMAT_VERSION", 0)
    with pytest.raises(UsageError, match="format 1, and this release reads format 0"):
        Recording(path)
    with path.open("wb") as file:
        fastavro.writer(file, ORDER, [{"amount": 1}])
    with pytest.raises(UsageError, match="not one that `driftwake record` made"):
        Recording(path)


def test_every_earlier_format_has_a_migration():
    assert sorted(recording.MIGRATIONS) == list(range(1, recording.FORMAT_VERSION))


@pytest.mark.parametrize(("written", "topic", "offset"), [(1, "a12", 512), (2, "a2", 52), (3, "a", 5)])
def test_an_earlier_format_passes_through_each_later_migration_in_order(tmp_path, monkeypatch, written, topic, offset):
    def appending(digit):
        return Migration(
            contents=lambda text: text.replace('","b"', f'{digit}","b"'),
            row=lambda row: row | {"offset": 10 * row["offset"] + digit},
        )

    monkeypatch.setitem(recording._WRITTEN_FORMATS, "partitioned", written)
    write_recording(tmp_path / "r.avro", RECORDS[:1], ("a", "b"), 2, FormatConfig(), None)
    monkeypatch.setattr(recording, "FORMAT_VERSION", 3)
    monkeypatch.setattr(recording, "MIGRATIONS", {1: appending(1), 2: appending(2)})
    read = Recording(tmp_path / "r.avro")
    assert (read.contents.topics, [record.offset for record in read.raw()]) == ((topic, "b"), [offset])


@pytest.mark.parametrize("written", [recording.FORMAT_VERSION + 1, 0, -1, "01", "1.0", "one", ""])
def test_a_newer_or_nonsensical_format_is_refused(tmp_path, monkeypatch, written):
    with monkeypatch.context() as patch:
        patch.setitem(recording._WRITTEN_FORMATS, "partitioned", written)
        write_recording(tmp_path / "r.avro", RECORDS, ("a", "b"), 2, FormatConfig(), None)
    with pytest.raises(UsageError, match=f"of format {written}, and this release reads format"):
        Recording(tmp_path / "r.avro")


def test_a_recording_with_schemas_by_id_alone_is_read(path, tmp_path):
    """As the first release wrote them."""
    with path.open("rb") as file:
        source = fastavro.reader(file)
        rows, metadata = list(source), {name: text for name, text in source.metadata.items() if "driftwake" in name}
    contents = json.loads(metadata["driftwake.contents"])
    del contents["subject_schemas"], contents["schemas"]["9"]["reference_names"]
    with (tmp_path / "old.avro").open("wb") as file:
        fastavro.writer(
            file, source.writer_schema, rows, metadata=metadata | {"driftwake.contents": json.dumps(contents)}
        )
    assert list(Recording(tmp_path / "old.avro").inputs(FormatConfig())) == list(Recording(path).inputs(FormatConfig()))
