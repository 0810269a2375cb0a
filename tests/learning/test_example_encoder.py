"""`ExampleEncoder`: a batch is encoded as its examples would be one at a time."""

from math import inf, nan

import numpy as np
import pytest
from numpy.testing import assert_equal

from driftwake.learning.encoding import BUCKETS, NAMED_CATEGORIES, FeatureEncoder
from driftwake.learning.example_encoder import ExampleEncoder
from driftwake.learning.feature_table import FeatureTable
from tests.learning.helpers import linear_stream, messy_stream, training_batch


def odd_stream(rows):
    """Examples that begin with no features, and then have extreme values and more categories than are named."""
    random, values = np.random.default_rng(0), [None, nan, inf, 1e300, -(2**63), True, "text", 0.5]
    examples = [({}, "a"), ({"x": None}, "a")]
    for row in range(rows):
        features = {name: values[random.integers(len(values))] for name in ("x", f"n{row // 90}")}
        examples.append((features | {"city": f"city {random.integers(100)}"}, "abc"[row * 3 // rows]))
    assert len(encode_one_at_a_time(examples)[0][-1][2]) > NAMED_CATEGORIES + BUCKETS
    return examples


def encode_one_at_a_time(examples):
    """For each example its row, its class number, and the columns and classes known by then; and the final state."""
    encoder, classes, encoded = FeatureEncoder(), [], []
    for features, label in examples:
        encoder.admit(table := FeatureTable.of([features]))
        if label not in classes:
            classes = [*classes, label]
        encoded.append((encoder.transform(table)[0], classes.index(label), list(encoder.columns), classes))
    return encoded, encoder.state()


def encode_in_batches(examples, size):
    """The same as `encode_one_at_a_time`, read from the segments of `fit_transform`."""
    encoder, known, encoded = ExampleEncoder(), ([], []), []
    for start in range(0, len(examples), size):
        batch = training_batch(examples[start : start + size])
        for segment in encoder.fit_transform(FeatureTable.of(batch.features), batch.labels):
            assert (start + segment.start, segment.stop - segment.start) == (len(encoded), len(segment.rows))
            assert segment.rows.flags.c_contiguous
            assert segment.grown != known
            known = segment.grown or known
            encoded += [(row, label, *known) for row, label in zip(segment.rows, segment.labels, strict=True)]
    return encoded, encoder.features.state()


@pytest.mark.parametrize("stream", [linear_stream, messy_stream, odd_stream])
@pytest.mark.parametrize("size", [1, 2, 37, 1000])
def test_fit_transform_equals_encoding_one_example_at_a_time(stream, size):
    examples = stream(300)
    (encoded, state), (expected, expected_state) = encode_in_batches(examples, size), encode_one_at_a_time(examples)
    assert [one[1:] for one in encoded] == [one[1:] for one in expected]
    assert_equal([one[0] for one in encoded], [one[0] for one in expected])
    assert state == expected_state


def test_an_empty_batch_is_one_empty_segment():
    [segment] = ExampleEncoder().fit_transform(FeatureTable.of([]), [])
    assert (segment.start, segment.stop, len(segment.rows), segment.grown) == (0, 0, 0, None)


def test_a_copy_goes_on_without_changing_the_original():
    batch, original = training_batch(messy_stream(300)), ExampleEncoder()
    list(original.fit_transform(FeatureTable.of(batch.features[:100]), batch.labels[:100]))
    copy, before = original.copy(), (original.features.state(), list(original.classes))
    list(copy.fit_transform(FeatureTable.of(batch.features[100:]), batch.labels[100:]))
    assert (original.features.state(), original.classes) == before
    assert copy.features.state() == encode_one_at_a_time(messy_stream(300))[1]
