"""What is said of a warm start's classes and columns beside a stream's, and when that is fatal."""

from collections import Counter

import pytest

from driftwake.files.renaming import Renaming
from driftwake.files.stream_profile import StreamProfile
from driftwake.files.warm_comparison import Comparison
from driftwake.pipeline.config import TaskConfig
from driftwake.settings import Settings

CHARGEBACKS = {"default_label": "ok", "positive_class": "fraud"}
SILENT, WARNING, FATAL = [], [False], [True]


def compare(warm, stream, classes=None, columns=None, **settings):
    task = Settings.given(settings).compose(TaskConfig)
    return Comparison(warm, stream, task, Renaming(classes or {}, columns or {})).mismatches()


def labelled(classes):
    """The class None stands for rows with no label."""
    return StreamProfile(Counter({name: count for name, count in classes.items() if name}), classes.get(None, 0))


def with_columns(names, rows=1000, strings="", **rare):
    numbers = Counter(dict.fromkeys(names.split(), rows) | rare)
    return StreamProfile(rows=rows, numbers=numbers, strings=Counter(dict.fromkeys(strings.split(), rows)))


@pytest.mark.parametrize(
    ("warm", "stream", "settings", "verdict"),
    [
        ({"ok": 990, "fraud": 10}, {"ok": 500, "fraud": 90}, {}, SILENT),
        ({"ok": 9990, "fraud": 10}, {"ok": 500}, {}, SILENT),  # too rare to expect in the sample
        ({"ok": 900, "fraud": 100}, {"ok": 500}, {}, WARNING),
        ({"ok": 900}, {"ok": 500, "fraud": 5}, {"positive_class": "fraud"}, WARNING),
        ({"a": 500, "b": 400, "old": 100}, {"a": 500, "b": 400, "new": 100}, {}, WARNING),
        ({"no": 990, "yes": 10}, {"ok": 500, "fraud": 5}, {}, FATAL),
        ({"no": 990, "yes": 10}, {"ok": 3}, {}, WARNING),
        ({"no": 990, "yes": 10}, {}, {}, SILENT),
        ({"no": 990, "yes": 10}, {}, {"positive_class": "fraud"}, WARNING),
        ({"no": 990, "yes": 10}, {}, CHARGEBACKS, FATAL),
        ({"ok": 990, "Fraud": 10}, {"ok": 500, "fraud": 5}, {}, FATAL),
        ({"0": 990, "-1": 10}, {"0": 500, "1": 5}, {}, WARNING),
        ({"ok": 990, "chargeback": 10}, {"ok": 500, "fraud": 5}, {"positive_class": "fraud"}, FATAL),
        ({"ok": 990, "fraud": 10}, {"fraud": 50}, CHARGEBACKS, SILENT),
        ({None: 990, "fraud": 10}, {"fraud": 50}, CHARGEBACKS, SILENT),
        ({None: 990}, {}, CHARGEBACKS, WARNING),
        ({"fraud": 10}, {"fraud": 50}, CHARGEBACKS, WARNING),
        ({"no": 990, "fraud": 10}, {"fraud": 50}, CHARGEBACKS, FATAL),
        ({"no": 990, "fraud": 10}, {}, CHARGEBACKS, WARNING),
        ({"\xe9": 50, "b": 50}, {"e\u0301": 50, "b": 50}, {}, SILENT),
    ],
)
def test_classes_are_fatal_only_where_rarity_cannot_explain_them(warm, stream, settings, verdict):
    assert [one.fatal for one in compare(labelled(warm), labelled(stream), **settings)] == verdict


@pytest.mark.parametrize(
    ("warm", "stream", "verdict"),
    [
        (with_columns("a b"), with_columns("b a"), SILENT),
        (with_columns("a b", coupon=2), with_columns("a b", note=1), SILENT),
        (with_columns("a b c d e"), with_columns("a"), WARNING),
        (with_columns("a"), with_columns("a b c d e"), WARNING),
        (with_columns("a b amt"), with_columns("a b amount"), WARNING),
        (with_columns("a amt hr"), with_columns("a amount hour"), FATAL),
        (with_columns("a amt hr"), with_columns("a amount hour", rows=3), WARNING),
        (with_columns("a b"), StreamProfile(), SILENT),
        (with_columns("a zip"), with_columns("a", strings="zip"), WARNING),
    ],
)
def test_columns_are_fatal_only_where_most_of_both_sides_differ(warm, stream, verdict):
    assert [one.fatal for one in compare(warm, stream)] == verdict


@pytest.mark.parametrize("stream, settings", [({"fraud": 50}, CHARGEBACKS), ({"fraud": 5, "ok": 500}, {})])
def test_classes_with_unlike_names_are_paired_by_how_common_they_are(stream, settings):
    [found] = compare(labelled({"yes": 10, "no": 990}), labelled(stream), **settings)
    assert 'warm_start_classes = ["no=ok", "yes=fraud"]' in found.message


def test_a_class_is_paired_with_the_default_though_some_rows_got_that():
    [found] = compare(labelled({"yes": 10, "no": 990, None: 3}), labelled({"fraud": 50}), **CHARGEBACKS)
    assert 'warm_start_classes = ["no=ok", "yes=fraud"]' in found.message


def test_a_column_is_paired_with_a_nested_one_that_holds_its_name():
    [found] = compare(with_columns("hour card"), with_columns("card.token payment.hour"))
    assert 'warm_start_columns = ["hour=payment.hour", "card=card.token"]' in found.message


def test_columns_are_paired_by_the_nearest_names_and_the_advice_keeps_what_is_mapped_already():
    warm, stream = with_columns("Amt terminal_no hour weather"), with_columns("payment.amount terminal hour card")
    [found] = compare(warm, stream, columns={"h": "hour", "term": "terminal_no"})
    assert 'warm_start_columns = ["h=hour", "term=terminal", "Amt=payment.amount"]' in found.message
    assert "'weather'" in found.message
    assert "'card'" in found.message
