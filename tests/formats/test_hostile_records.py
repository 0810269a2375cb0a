"""No record stops a worker: each goes through decoding, a task, the encoders and the changelog, and is counted."""

import json
from random import Random

import pytest

from driftwake.formats.config import FormatConfig
from driftwake.formats.decoding import UNFORESEEN, Decoder, RawBatch
from driftwake.formats.encoding import Encoder
from driftwake.formats.limits import MAX_FEATURE_BYTES, MAX_ID_BYTES, MAX_KEY_BYTES, MAX_LABEL_BYTES
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.task import Task
from driftwake.records import MAX_CLASSES, Label, Side
from driftwake.settings import Settings
from driftwake.state.changelog import ChangelogTable
from tests.formats.decoded import feature, label, reason
from tests.formats.hostile import hostile_record

MESSAGE_BYTES = 1_000_000
ENCODERS = [Encoder(FormatConfig(format=name), {}) for name in ("json", "avro")]
MAPPED = {"features_field": ".", "score_field": "p", "positive_class": "a", "feature_operations": ["create", "update"]}
SETTINGS = {
    "own shape": {"learner": "diwe"},
    "fields": {**MAPPED, "feature_time_field": "at", "label_time_field": "at", "decimals": ["d:2"]},
    "keys and headers": {
        **MAPPED,
        "feature_id_field": "@key",
        "label_id_field": "@key",
        "passthrough": ["@key", "@key.a", "@header.h", "x", "m"],
        "categorical": ["x"],
        "default_label": "b",
    },
}


def written(output):
    """The size of every record that a worker would send for this output. Its Avro must be what fastavro writes."""
    avro = ENCODERS[1]
    assert avro.predictions(output.predictions) == list(map(avro.prediction, output.predictions.records()))
    assert avro.outcomes(output.outcomes) == list(map(avro.outcome, output.outcomes.records()))
    assert avro.flags(output.flags) == list(map(avro.flag, output.flags.records()))
    for encoder in ENCODERS:
        yield from map(len, encoder.predictions(output.predictions) + encoder.outcomes(output.outcomes))
        yield from map(len, encoder.flags(output.flags) + list(map(encoder.event, output.events)))
    for rejection in output.rejections:
        assert not rejection.detail.startswith(UNFORESEEN), rejection
        key, value, headers = ENCODERS[0].dead_letter(rejection, "topic", 0)
        yield len(key or b"") + len(value or b"") + sum(len(name) + len(text) for name, text in headers)


def run(settings, seed, batches):
    general = {"format": "json", "outcomes": True, "stop_on_bad_stream": False, "label_timeout": "1m"}
    given = Settings.given(general | settings, None)
    config, random, changelog = given.compose(TaskConfig), Random(seed), ChangelogTable()
    decoder = Decoder(given.load(FormatConfig), fetch=lambda *_: None, warn=lambda _: None)
    task = Task(config, 0, 1)
    for batch in range(batches):
        offsets = range(100 * batch, 100 * (batch + 1))
        for side in Side:
            records = [hostile_record(random, offset, "features_field" not in settings) for offset in offsets]
            keys, values, headers, timestamps = map(list, zip(*records, strict=True))
            task.offer(side, decoder.decode_batch(side, RawBatch(keys, values, headers, list(offsets), timestamps))[0])
            task.set_caught_up(side, True)
        while not task.idle:
            assert max(written(task.process()), default=0) < MESSAGE_BYTES
        for key, value in task.changes():
            assert len(key) + len(value or b"") < MESSAGE_BYTES
            changelog.apply(key, value)
        if batch % 10 == 9:
            task = Task.restore(config, 0, 1, dict(changelog.entries))
    return task.status().counts


@pytest.mark.parametrize("name", SETTINGS)
def test_every_record_is_used_skipped_or_dead_lettered(name):
    counts = run(SETTINGS[name], seed=1, batches=30)
    assert counts.features + counts.labels + counts.tombstones == 6000
    assert min(counts.learned, counts.features_rejected, counts.labels_rejected) > 20


def test_an_error_that_no_check_foresaw_makes_a_dead_letter():
    # Only a schema can hold a name that is no valid Unicode.
    schema = {"type": "record", "name": "Row", "fields": [{"name": "\ud800", "type": "int"}]}
    rejection = feature(b"\2", schema=schema, key=b"k", features_field=".")
    assert reason(rejection) == "undecodable" and ENCODERS[0].dead_letter(rejection, "topic", 0)


def test_classes_that_grow_in_json_still_fit_in_a_prediction():
    def accepted(size):
        return isinstance(label({"id": 1, "label": "\0" * size}), Label)

    longest = json.dumps("\0" * max(filter(accepted, range(MAX_LABEL_BYTES + 1))))
    rest = MAX_FEATURE_BYTES + MAX_KEY_BYTES + 6 * MAX_ID_BYTES + 1000
    assert MAX_CLASSES * len(f"{longest}:1.2345678901234567e-300,") + rest < MESSAGE_BYTES


def test_long_names_that_are_excluded_are_not_remembered():
    decoder = Decoder(FormatConfig(format="json", exclude=["debug*"]))
    value = b'{"id":1,"features":{"x":1,"debug%b":1}}' % (b"g" * 100_000)
    assert decoder.decode(Side.FEATURES, None, value, None, 0, 0).features == {"x": 1}
    assert list(decoder.selection._rules) == ["x"]
