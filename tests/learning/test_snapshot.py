"""A stored model is read whole or refused, and never reaches a kernel in a state that could crash it."""

import re
from contextlib import suppress

import msgspec
import pytest

from driftwake.errors import StateError
from driftwake.learning.config import LearnerConfig
from driftwake.learning.model import Model
from driftwake.learning.model_snapshot import ModelSnapshot
from driftwake.learning.snapshot import FORMAT, decode_snapshot, encode_snapshot
from tests.learning.damage import damaged_bytes, with_extreme_values, with_wrong_layouts
from tests.learning.helpers import CONFIGS, messy_stream, run_prequential

EXAMPLES = messy_stream(330)
LATER = EXAMPLES[300:]


def trained_snapshot(config):
    """The snapshot of a model that has learned 300 examples."""
    model = Model(config)
    run_prequential(model, EXAMPLES[:300])
    return model.snapshot()


def restores_and_runs(snapshot, config):
    """Whether the snapshot is accepted. Its checksum is computed again, as if a faulty release had written it."""
    with suppress(StateError):
        assert len(run_prequential(Model.restore(encode_snapshot(snapshot), config), LATER)) == 30
        return True
    return False


def test_an_empty_model_is_stored_and_restored(config):
    restored = Model.restore(Model(config).snapshot(), config)
    assert run_prequential(restored, LATER) == run_prequential(Model(config), LATER)


def test_cut_or_changed_bytes_are_refused(config):
    for damaged in damaged_bytes(trained_snapshot(config)):
        with pytest.raises(StateError, match=r"model cannot be read.*reset --model-only"):
            Model.restore(damaged, config)


def test_a_later_format_is_refused_by_name():
    with pytest.raises(StateError, match=f"has format {FORMAT + 1}"):
        Model.restore(msgspec.msgpack.encode([FORMAT + 1, 0, b""]), CONFIGS["diwe"])


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        ({"learner": "diwe"}, {"learner": "dela"}, "learner = diwe (now dela)"),
        ({"learner": "diwe"}, {"learner": "diwe", "buffer_size": 500}, "buffer_size = 1000 (now 500)"),
        ({"learner": "dela"}, {"learner": "dela", "dela_budget": 50}, "dela_budget = 200 (now 50)"),
        ({"learner": "blend"}, {"learner": "blend", "seed": 2}, "seed = 1 (now 2)"),
    ],
)
def test_a_changed_setting_of_the_learner_is_named(before, after, named):
    with pytest.raises(StateError, match=re.escape(named)):
        Model.restore(trained_snapshot(LearnerConfig(**before)), LearnerConfig(**after))


def test_the_settings_of_other_learners_may_change():
    data = trained_snapshot(CONFIGS["diwe"])
    changed = Model.restore(data, LearnerConfig(learner="diwe", dela_budget=50))
    assert run_prequential(changed, LATER) == run_prequential(Model.restore(data, CONFIGS["diwe"]), LATER)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_any_value_in_any_array_is_refused_or_survived(config):
    snapshot = decode_snapshot(trained_snapshot(config), ModelSnapshot, {})
    outcomes = {
        restores_and_runs(msgspec.structs.replace(snapshot, learner=arrays), config)
        for arrays in with_extreme_values(snapshot.learner)
    }
    assert outcomes == {True, False}


def test_an_array_that_is_missing_or_has_another_size_or_type_is_refused(config):
    snapshot = decode_snapshot(trained_snapshot(config), ModelSnapshot, {})
    assert restores_and_runs(snapshot, config)
    for damage, arrays in with_wrong_layouts(snapshot.learner):
        assert not restores_and_runs(msgspec.structs.replace(snapshot, learner=arrays), config), damage


def test_classes_and_columns_that_do_not_fit_the_arrays_are_refused(config):
    snapshot = decode_snapshot(trained_snapshot(config), ModelSnapshot, {})
    fewer_columns = msgspec.structs.replace(snapshot.encoder, columns=snapshot.encoder.columns[:-1])
    for change in ({"classes": ["a"]}, {"classes": snapshot.classes * 2}, {"version": -1}, {"encoder": fewer_columns}):
        assert not restores_and_runs(msgspec.structs.replace(snapshot, **change), config)
