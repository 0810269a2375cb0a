"""A model file is whole or refused with the cause, and replaces only its like."""

import gzip
import os
import pickle
from pathlib import Path

import pytest
from msgspec import structs

import driftwake
from driftwake.errors import UsageError
from driftwake.files import model_file
from driftwake.files.model_file import ModelFile, PartitionModel, read_model_file, settings_of, write_model_file
from driftwake.formats.config import FormatConfig
from tests.compatibility.fixtures import folder
from tests.pipeline.streams import config, drifting, run


@pytest.fixture(scope="module")
def contents():
    task, _ = run(drifting(40))
    settings = settings_of(config().learner, config().decision, FormatConfig())
    return ModelFile("test", "partitioned", 1, settings, [PartitionModel.of(0, task.learn_stage, 49, task.cutoff)])


@pytest.fixture
def file(contents, tmp_path):
    write_model_file(tmp_path / "model", contents)
    return tmp_path / "model"


def test_it_reads_back_with_its_baselines(file, contents):
    assert read_model_file(file) == contents
    assert sum(contents.models[0].warm_state().baselines.as_warm_start().warm_start.values()) == 40


def test_a_file_that_is_cut_anywhere_or_has_any_byte_altered_is_refused(file):
    whole = file.read_bytes()
    for at in *range(1, 80), len(whole) // 2, len(whole) - 1:
        file.write_bytes(whole[:at])
        with pytest.raises(UsageError, match="cut short"):
            driftwake.load(file)
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        with pytest.raises(UsageError, match="checksum does not match" if at >= 26 else "model file"):
            driftwake.load(file)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda _: b"", "is empty"),
        (lambda whole: whole + b"\n", "damaged: it has .* bytes, and was written with"),
        (lambda whole: whole.replace(b"\n", b"\r\n"), "line endings were converted"),
        (lambda whole: whole[:16] + b"\0\2" + whole[18:], "format 2, and this release reads formats up to 1"),
        (gzip.compress, "is a gzip file, and not a model file"),
        (pickle.dumps, "is a pickle, and not a model file"),
        (lambda _: (folder(1) / "recording.avro").read_bytes(), "is a recording, and not a model file"),
        (lambda _: b"x,label\n1,a\n", "is not a model file"),
    ],
)
def test_another_file_is_refused_with_the_cause(file, change, cause):
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(UsageError, match=cause):
        driftwake.load(file)


def test_a_body_that_this_release_cannot_use_is_refused_with_the_cause(file, contents):
    for fields, cause in [
        ({"settings": contents.settings | {"novelty": 1}}, "the setting 'novelty', which this release does not know"),
        ({"settings": contents.settings | {"neighbours": 0}}, "a setting is bad"),
        ({"settings": contents.settings | {"learner": "dela"}}, "built with other settings"),
        ({"partitions": 0}, "do not fit its partitions"),
        ({"models": [structs.replace(contents.models[0], snapshot=b"\x93\x09\x00\xc4\x00")]}, "it has format 9"),
    ]:
        write_model_file(file, structs.replace(contents, **fields))
        with pytest.raises(UsageError, match=cause):
            driftwake.load(file)


def test_an_earlier_format_is_migrated_as_it_is_read(file, monkeypatch):
    monkeypatch.setattr(model_file, "FORMAT_VERSION", 2)
    monkeypatch.setitem(model_file.MIGRATIONS, 1, lambda body: body | {"source": "migrated"})
    assert read_model_file(file).source == "migrated"


def test_every_earlier_format_has_a_migration():
    assert sorted(model_file.MIGRATIONS) == list(range(1, model_file.FORMAT_VERSION))


def test_a_file_of_format_1_still_predicts():
    model = driftwake.load(Path(__file__).parents[1] / "compatibility/model-file-1/diwe.model")
    assert model.model_versions == {0: 40}
    assert model.predict([{"x": 1.0}, {"x": 5.0}]).tolist() == ["up", "down"]


def test_a_write_that_fails_leaves_the_earlier_file(file, contents, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UsageError, match="No space left"):
        write_model_file(file, structs.replace(contents, source="newer"))
    assert read_model_file(file) == contents and list(file.parent.iterdir()) == [file]


def test_a_replaced_file_keeps_its_mode_and_its_link(file, contents):
    file.chmod(0o600)
    (link := file.with_name("latest")).symlink_to(file)
    write_model_file(link, structs.replace(contents, source="newer"))
    assert link.is_symlink() and read_model_file(file).source == "newer" and file.stat().st_mode & 0o777 == 0o600


def test_a_path_that_is_no_file_is_refused(tmp_path, contents):
    for path, cause in (tmp_path, "it is a folder"), (tmp_path / "no/model", "No such file"):
        with pytest.raises(UsageError, match=cause):
            write_model_file(path, contents)
        with pytest.raises(UsageError, match="cannot read"):
            driftwake.load(path)
