"""`score_field` reaches both the decoder and the task, from each source, and needs its class."""

import pytest

from driftwake.runtime.settings import WorkerSettings


@pytest.mark.parametrize(
    ("flags", "sources"),
    [(["--score-field=p"], {}), ([], {"DRIFTWAKE_SCORE_FIELD": "p"}), ([], {"file": 'score_field = "p"'})],
)
def test_score_field_is_a_flag_a_variable_and_a_key(load, flags, sources):
    settings = load(WorkerSettings, "--name=n", "--positive-class=yes", *flags, **sources)
    assert (settings.formats.score_field, settings.task.score_field) == ("p", "p")


def test_a_worker_refuses_a_score_with_no_class(refusal):
    assert "score_field needs positive_class" in refusal("--name=n", "--score-field=p")
