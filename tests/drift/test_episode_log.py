"""The episode log: one numbering for all detectors, and one episode for a change that several of them find."""

import pytest

from driftwake.drift.episode_log import EpisodeLog
from driftwake.drift.findings import Finding
from driftwake.drift.segments import Condition
from driftwake.records import DriftEvent, RegionFeature


def finding(cause, name, onset=1000, number=1, kind="started", is_fault=False):
    """A finding that comes 100 records after its onset."""
    event = DriftEvent(kind, 0, number, name, 0, 0, 0, {}, [], None, None, [RegionFeature(name, "", 1.0)], "", 0, cause)
    return Finding(0, number, event, [[Condition(name, missing=True)]], onset, onset + 100, is_fault)


def test_episodes_of_all_detectors_share_one_numbering_and_end_by_it():
    log = EpisodeLog()
    log.admit("labels", finding("label_changed", "shop", number=7))
    log.admit("inputs", finding("input_changed", "amount", number=7))
    ended = log.admit("labels", finding("label_changed", "shop", number=7, kind="ended"))
    assert ended.event.episode == 1
    assert [(one.episode, one.cause) for one in log.open_episodes()] == [(2, "input_changed")]


@pytest.mark.parametrize(
    ("first", "second", "is_published"),
    [
        (finding("label_changed", "x"), finding("stopped_arriving", "x"), False),
        (finding("label_changed", "x"), finding("label_changed", "x"), False),
        (finding("label_changed", "x"), finding("stopped_arriving", "y"), True),
        (finding("label_changed", "x"), finding("stopped_arriving", "x", onset=2000), True),
        (finding("label_changed", "x"), finding("input_changed", "x"), True),
        (finding("label_changed", "x"), finding("input_changed", "(predictions)", onset=2000), False),
        (finding("label_changed", "x"), finding("input_changed", "(predictions)", onset=9000), True),
        (finding("stopped_arriving", "x"), finding("label_changed", "x"), True),
        (finding("stopped_arriving", "x"), finding("label_changed", "x")._replace(order=2000), False),
        (finding("label_changed", "x"), finding("label_changed", "x", onset=1800), False),
        (finding("label_changed", "x"), finding("label_changed", "x", onset=2800), True),
        (finding("stopped_arriving", "x"), finding("input_changed", "x"), False),
        (finding("stopped_arriving", "x"), finding("input_changed", "x", is_fault=True), True),
        (finding("input_changed", "x"), finding("stopped_arriving", "x"), False),
    ],
)
def test_a_second_report_of_one_change_is_dropped_with_its_end(first, second, is_published):
    log = EpisodeLog()
    log.admit("one", first)
    end = finding(second.event.cause, "x", kind="ended")
    assert [log.admit("other", one) is not None for one in (second, end)] == [is_published] * 2
    assert [one.episode for one in log.open_episodes()] == [1]


def test_a_record_in_two_segments_belongs_to_the_change_of_label():
    log = EpisodeLog()
    log.admit("labels", finding("label_changed", "shop"))
    log.admit("inputs", finding("input_changed", "amount"))
    narrower = [Condition("shop", ("A",))]
    log.admit("labels", Finding(0, 1, None, [narrower], 1000, 1500))
    assert log.segments() == [(1, narrower), (2, [Condition("amount", missing=True)])]
