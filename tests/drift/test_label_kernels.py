"""The kernels of the label detector, each against a plain computation of the same thing."""

from itertools import combinations_with_replacement, product
from math import log
from zlib import crc32

import numpy as np
import pytest

from driftwake.drift.instances import InstanceRef
from driftwake.drift.labels import forest
from driftwake.drift.labels.bins import MISSING, OTHER, Binner, FeatureBins
from driftwake.drift.labels.scan import Scanner
from driftwake.drift.labels.window import MAX_FEATURES, ExampleWindow, LabelledBatch


def window_of(records, batch_size=1000):
    window, size = ExampleWindow(), len(records)
    batch = LabelledBatch([InstanceRef(str(n), "a", None, 0) for n in range(size)], records, [None] * size, [-1] * size)
    for start in range(0, size, batch_size):
        window.append(batch.slice(start, start + batch_size))
    return window


def leaf_of(trees, tree, codes):
    node = 0
    while child := trees.children[tree, node]:
        node = child + (int(trees.masks[tree, node]) >> int(codes[trees.features[tree, node]]) & 1)
    return trees.proba[tree, node]


@pytest.mark.parametrize(("noise", "is_full"), [(0, True), (2, False)])
def test_bit_vectors_predict_as_a_walk_down_the_trees_that_did_not_train_on_the_row(noise, is_full):
    random = np.random.default_rng(0)
    codes = random.integers(0, 64, (12_000, 3), np.uint8)
    labels = (codes.sum(axis=1) // 24 + random.integers(0, 1 + noise, len(codes))).astype(np.int16) % 3
    rows = np.arange(len(codes) if is_full else 1500)
    trees = forest.fit(codes, np.array([False, False, not is_full]), labels, 4, rows, 7)
    assert (np.count_nonzero(trees.children, axis=1).max() == forest.MAX_NODES // 2) == is_full
    proba = forest.Predictor(trees, 3).predict(codes[:300], 7)
    for row, predicted in enumerate(proba):
        out_of_bag = (forest._first_tree(7 + row) + np.arange(5, forest.N_TREES)) % forest.N_TREES
        assert predicted == pytest.approx(np.mean([leaf_of(trees, one, codes[row]) for one in out_of_bag], 0), abs=1e-6)


def test_the_binner_agrees_with_a_sorted_search_and_tells_what_is_novel():
    edges, texts = np.arange(34.0), sorted(map(str, range(62)), key=lambda text: crc32(text.encode()))
    numbers = [*np.arange(-2, 36, 0.5).tolist(), None]
    window = window_of([{"number": number, "text": str(n) if n else None} for n, number in enumerate(numbers)])
    bins = [FeatureBins(0, edges.tolist(), low=-1.0, high=34.0, ever_missing=False), FeatureBins(1, categories=texts)]
    codes, known = Binner(bins).apply(window, 0)
    assert codes[:, 0].tolist() == [*(edges.searchsorted(numbers[:-1], "right") + 1), MISSING]
    assert codes[:, 1].tolist() == [MISSING] + [texts.index(str(n)) + 1 if n < 62 else OTHER for n in range(1, 77)]
    assert known.tolist() == [number is not None and -1 <= number <= 34 for number in numbers]


def terms_of(weights):
    return np.array([weights, weights - weights.mean(), np.full(len(weights), weights.var())])


@pytest.mark.parametrize("width", [2, 37])
def test_the_scan_finds_the_box_and_onset_that_an_exhaustive_search_does(width):
    random, onset = np.random.default_rng(width), 200
    codes = random.integers(1, 6, (600, width), np.uint8)
    number, category = codes[:, 0], codes[:, -1]
    changed = np.isin(number, [2, 3]) & np.isin(category, [1, 4]) & (np.arange(600) >= onset)
    weights = np.where(changed, 2.0, -0.5) + random.normal(0, 0.3, 600)
    scores = {}
    intervals = combinations_with_replacement(range(1, 6), 2)
    for (low, high), mask in product(intervals, range(2, 64, 2)):
        inside = (number >= low) & (number <= high) & (mask >> category & 1 == 1)
        penalty = 1.5 * ((low > 1) + (high < 5)) + mask.bit_count() * log(6) + 2 * log(width)
        scores[(2 << high) - (1 << low), mask] = (weights * inside)[::-1].cumsum().max() - penalty
    masks = max(scores, key=scores.get)
    found = Scanner(np.arange(width) == width - 1, np.full(width, 5)).search(codes, terms_of(weights))
    assert sorted(one[:2] for one in found.box) == [(-1, -1), (0, masks[0]), (width - 1, masks[1])]
    assert found.score == pytest.approx(scores[masks])
    assert found.rows[found.rows >= found.onset].tolist() == np.flatnonzero(changed).tolist()


def test_with_no_features_the_scan_finds_an_onset_in_the_whole_stream():
    weights = np.repeat([-1.0, 1.0], [30, 20])
    found = Scanner(np.zeros(0, np.bool_), np.zeros(0, np.int64)).search(np.zeros((50, 0), np.uint8), terms_of(weights))
    assert (found.score, found.onset, len(found.rows)) == (20, 30, 50)


@pytest.mark.parametrize("names", [20, 300])
def test_the_window_is_the_same_whatever_the_batches(names):
    random, values = np.random.default_rng(0), [None, float("nan"), float("inf"), 1.5, 2, True, "a", "b", "long" * 60]
    records = [{f"x{n}": values[random.integers(9)] for n in random.integers(0, names, 8)} for _ in range(120)]
    whole = window_of(records)
    assert len(whole.features) == min(2 * names, MAX_FEATURES)
    assert sorted(whole.categories) == ["a", "b"]
    for size in 1, 7:
        assert window_of(records, size).state() == whole.state()
