"""`BlendClassifier` on data frames with free text and with ids."""

import pickle

import numpy as np
import pandas as pd
import pytest

from driftwake.estimators import BlendClassifier

WORDS = {
    "latin": ("refund", "parcel", "please check my {} number {}"),
    "cyrillic": ("возврат", "посылка", "проверьте мой {} номер {}"),
    "arabic": ("استرداد", "شحنة", "يرجى مراجعة {} رقم {}"),
    "chinese": ("退款", "包裹", "请查一下我的{}编号{}"),
}
DTYPES = ["object", "string", "category"]


def tickets(size=800):
    """No two texts are equal, a word in each tells its class, and a tenth are missing."""
    draw = np.random.default_rng(0)
    labels, scripts = draw.integers(2, size=size), draw.choice(list(WORDS), size)
    texts = [WORDS[one][2].format(WORDS[one][labels[n]], n) for n, one in enumerate(scripts)]
    frame = pd.DataFrame({"body": texts, "noise": draw.random(size)}).astype({"body": object})
    frame.loc[draw.random(size) < 0.1, "body"] = None
    return frame, labels, scripts


def visits(size=3000):
    """Each of 300 customers has one class, and a tenth of the ids are missing."""
    draw = np.random.default_rng(0)
    customers = draw.integers(300, size=size)
    ids = [f"{['c', 'к', 'ع', '客'][one % 4]}-{one}" for one in customers]
    frame = pd.DataFrame({"customer": ids, "noise": draw.random(size)}).astype({"customer": object})
    frame.loc[draw.random(size) < 0.1, "customer"] = None
    return frame, draw.integers(2, size=300)[customers]


def both():
    frame, labels = visits(1200)
    return frame.assign(body=tickets(1200)[0].body), labels


@pytest.mark.parametrize("dtype", DTYPES)
def test_text_is_learned_in_every_script(dtype):
    X, y, scripts = tickets()
    X = X.astype({"body": dtype})
    right = BlendClassifier().fit(X[:600], y[:600]).predict(X[600:]) == y[600:]
    for script in WORDS:
        assert right[X.body[600:].notna() & (scripts[600:] == script)].mean() > 0.95, script


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_id_with_many_values_is_learned(dtype):
    X, y = visits()
    X = X.astype({"customer": dtype})
    right = BlendClassifier().fit(X[:2500], y[:2500]).predict(X[2500:]) == y[2500:]
    assert right[X.customer[2500:].notna()].mean() > 0.95


@pytest.mark.parametrize(
    "not_text", ["body", ["body"], ("body",), pd.Index(["body"])], ids=lambda one: type(one).__name__
)
def test_not_text_takes_one_name_or_several(not_text):
    X, y, _ = tickets()
    estimator = BlendClassifier(not_text=not_text).fit(X[:300], y[:300]).partial_fit(X[300:600], y[300:600])
    assert estimator.score(X[600:], y[600:]) < 0.65


def test_numbers_in_a_column_named_in_text_are_read_as_strings():
    codes, y = [[10115, 20095, None, 80331][n % 4] for n in range(200)], np.arange(200) % 2
    numbers = pd.DataFrame({"code": codes}, dtype=float)
    strings = pd.DataFrame({"code": [code and str(code) for code in codes]})
    first, second = (BlendClassifier(text="code").fit(X, y).predict_proba(X) for X in (numbers, strings))
    assert np.array_equal(first, second)


@pytest.mark.parametrize("parameter", ["text", "not_text"])
@pytest.mark.parametrize("names", ["bdoy", ["body", "bdoy"]])
def test_a_name_that_is_no_column_is_refused(parameter, names):
    X, y, _ = tickets(20)
    with pytest.raises(ValueError, match=f"^{parameter} names 'bdoy', which is no column of X.*'body', 'noise'"):
        BlendClassifier(**{parameter: names}).fit(X, y)


def test_predicting_changes_nothing():
    X, y = both()
    asked, unasked = (BlendClassifier().fit(X[:800], y[:800]) for _ in range(2))
    assert np.array_equal(asked.predict_proba(X[800:]), asked.predict_proba(X[800:][::-1])[::-1])
    assert pickle.dumps(asked) == pickle.dumps(unasked)
    for estimator in asked, unasked:
        estimator.partial_fit(X[800:], y[800:])
    assert np.array_equal(asked.predict_proba(X), unasked.predict_proba(X))


def test_a_pickle_keeps_the_history_and_goes_on_alike():
    X, y = both()
    original = BlendClassifier(text="body", history_size=1000).fit(X[:800], y[:800])
    copy = pickle.loads(pickle.dumps(original))
    assert copy._model.history.dump() == original._model.history.dump()
    assert np.array_equal(copy.predict_proba(X), original.predict_proba(X))
    for estimator in copy, original:
        estimator.partial_fit(X[800:], y[800:])
    assert np.array_equal(copy.predict_proba(X), original.predict_proba(X))


def test_text_cannot_change_without_a_new_fit():
    X, y, _ = tickets(40)
    estimator = BlendClassifier().fit(X, y).set_params(text=["body"])
    with pytest.raises(ValueError, match="text changed since the model was built"):
        estimator.partial_fit(X, y)
