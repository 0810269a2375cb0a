"""The class of a replayed file's scores, where `positive_class` is not given."""

import json

import pytest

from driftwake.files.recording import RawRecord, write_recording
from driftwake.formats.config import FormatConfig
from driftwake.records import Side
from tests.commands.deployment import the_message
from tests.commands.fixtures import cli  # noqa: F401


@pytest.fixture
def replay(cli, tmp_path):  # noqa: F811
    def replay_labels(labels, *flags):
        (path := tmp_path / "t.csv").write_text("x,p,label\n" + "".join(f"1,0.5,{label}\n" for label in labels))
        return cli("replay", path, "--learner", "diwe", "--json", *flags)

    return replay_labels


@pytest.mark.parametrize(
    ("labels", "flags", "expected"),
    [
        (["no", "yes"], [], "yes"),
        (["1", "0"], [], "1"),
        (["-1", "1"], [], "1"),
        (["FALSE", "TRUE"], [], "TRUE"),
        (["yes", ""], ["--default-label", "no"], "yes"),
    ],
)
def test_conventional_labels_imply_the_class_and_the_user_is_told(replay, labels, flags, expected):
    done = replay(labels, "--score-field", "p", *flags)
    assert json.loads(done.stdout)["positive_class"] == expected
    assert f"'p' is taken as the probability of '{expected}'" in done.stderr


def test_a_class_that_is_given_wins(replay):
    done = replay(["no", "yes"], "--score-field", "p", "--positive-class", "no")
    assert json.loads(done.stdout)["positive_class"] == "no"


def test_no_class_is_implied_without_a_score(replay):
    assert json.loads(replay(["no", "yes"]).stdout)["positive_class"] is None


@pytest.mark.parametrize(("labels", "shown"), [(["ok", "fraud"], "'fraud', 'ok'"), (["0", "1", "2"], "'0', '1', '2'")])
def test_other_labels_need_the_class_and_are_listed(replay, labels, shown):
    done = replay(labels, "--score-field", "p")
    assert done.returncode == 2 and "--positive-class" in the_message(done) and shown in the_message(done)


def test_the_score_field_that_a_recording_remembers_gets_its_class_too(cli, tmp_path):  # noqa: F811
    records = [RawRecord(Side.LABELS, 0, n, 0, b"k", b'{"label": %d}' % n, []) for n in (0, 1)]
    formats = FormatConfig(format="json", score_field="p")
    write_recording(path := tmp_path / "r.avro", records, ("a", "b"), 1, formats, None)
    assert json.loads(cli("replay", path, "--learner", "diwe", "--json").stdout)["positive_class"] == "1"
