"""Which settings a worker logs, stores and compares."""

import json

from structlog.testing import capture_logs

from driftwake.ops.monitor import Monitor
from driftwake.runtime.offset_metadata import checksums_of, settings_suffix
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.stored_settings import (
    SETTINGS_KEY,
    adopt_settings,
    chosen_settings,
    log_settings,
    shaping_settings,
)
from driftwake.settings import SETTINGS, Settings

SECRET = {"schema_registry_url": "http://127.0.0.1:1", "schema_registry_token": "hunter2"}


def settings(**values):
    return Settings.given({"name": "orders", **values}).compose(WorkerSettings)


def changes(before, after):
    metadata = {}
    assert not adopt_settings(settings(**before), metadata, Monitor(), 0)
    with capture_logs() as lines:
        assert adopt_settings(settings(**after), metadata, Monitor(), 0) == bool(lines)
    return lines[0]["changes"] if lines else None


def test_the_start_log_has_the_main_settings_and_the_chosen_ones_and_no_secret():
    with capture_logs() as lines:
        log_settings(settings(exclude=["card"], join_sample=0.5, **SECRET))
    (line,) = lines
    expected = {"learner": "blend", "threshold": None, "label_timeout": "7d", "exclude": ["card"], "join_sample": 0.5}
    assert line.items() >= expected.items()
    assert "hunter2" not in repr(line)
    assert not any(SETTINGS[name].secret for name in shaping_settings(settings(**SECRET)))


def test_a_difference_is_given_with_both_values_and_a_default_by_its_value():
    found = changes({"label_timeout": "1h", "exclude": ["a"]}, {"default_label": "ok", "predictions_topic": "trial"})
    assert found.split("; ") == [
        'default_label from unset to "ok"',
        'exclude from ["a"] to []',
        'label_timeout from "1h" to "7d"',
        'predictions_topic from "orders.predictions" to "trial"',
    ]


def test_another_spelling_and_the_settings_of_one_process_are_no_difference():
    before = {"label_timeout": "1d", "feature_schema": "/etc/a/payment.avsc"}
    after = {"label_timeout": "24h", "feature_schema": "payment.avsc", "features_topic": "orders.features", "seed": 1}
    assert changes(before, after | SECRET | {"instance_id": "b", "state_dir": "/data", "until_caught_up": True}) is None


def test_a_stored_setting_of_another_release_is_a_difference_and_no_error():
    assert adopt_settings(settings(), metadata := {SETTINGS_KEY: json.dumps({"later": 1})}, Monitor(), 0)
    assert metadata == {SETTINGS_KEY: "{}"}


def test_the_checksums_of_all_settings_fit_into_an_offsets_metadata():
    every = settings(topology="shared", outcomes=True, include=[f"feature_{n}" for n in range(1000)])
    assert len(chosen_settings(every)["include"]) == 1000
    assert len(settings_suffix(checksums_of(shaping_settings(every)))) < 4000
