"""The episode log: one numbering for all detectors, and one episode for a change that several of them find."""

import pytest
from msgspec.structs import replace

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
        (finding("input_changed", "x"), finding("stopped_arriving", "x", onset=4000), False),
        (finding("input_changed", "x"), finding("stopped_arriving", "y"), True),
    ],
)
def test_a_second_report_of_one_change_is_dropped_with_its_end(first, second, is_published):
    log = EpisodeLog()
    log.admit("one", first)
    end = finding(second.event.cause, "x", kind="ended")
    assert [log.admit("other", one) is not None for one in (second, end)] == [is_published] * 2
    assert [one.episode for one in log.open_episodes()] == [1]
    assert log.dropped == []


def test_a_record_in_two_segments_belongs_to_the_change_of_label():
    log = EpisodeLog()
    log.admit("labels", finding("label_changed", "shop"))
    log.admit("inputs", finding("input_changed", "amount"))
    narrower = [Condition("shop", ("A",))]
    log.admit("labels", Finding(0, 1, None, [narrower], 1000, 1500))
    assert log.segments() == [(1, narrower), (2, [Condition("amount", missing=True)])]


def replayed(*findings):
    """A detector's own log after its journal, and what it admitted."""
    log = EpisodeLog()
    return log, [log.admit(source, one) for source, one in findings]


def at(time, one):
    return one._replace(event=replace(one.event, timestamp=time))


def test_a_journal_that_gives_the_same_episodes_again_publishes_nothing():
    inner, found = replayed(("labels", finding("label_changed", "x")), ("regions", finding("stopped_arriving", "y")))
    log = EpisodeLog()
    log.admit("inputs", finding("input_changed", "y"))
    assert [log.admit("examples", one) is None for one in found] == [False, True]
    log.admit("inputs", finding("input_changed", "y", kind="ended"))
    log.ended.clear()
    assert log.reconcile("examples", inner, found, 0) == []


def test_a_journal_that_gives_other_episodes_ends_the_lost_and_starts_the_new_once():
    log = EpisodeLog()
    log.admit("examples", at(5, finding("label_changed", "x")))
    inner, found = replayed(("labels", at(6, finding("label_changed", "y"))))
    events = log.reconcile("examples", inner, found, 3)
    assert [(one.kind, one.episode) for one in events] == [("ended", 1), ("started", 2)]
    assert log.reconcile("examples", inner, found, 3) == []
    assert log.admit("examples", finding("label_changed", "y", kind="ended")).event.episode == 2


@pytest.mark.parametrize(("published", "stored", "expected"), [(1, 0, []), (7, 0, [8]), (7, 1, [])])
def test_an_episode_keeps_its_number_from_format_1_only_if_it_is_known_to_be_the_last(published, stored, expected):
    inner, found = replayed(("regions", finding("stopped_arriving", "x")))
    log = EpisodeLog()
    log.continue_from("examples", inner, published, stored)
    assert [one.episode for one in log.reconcile("examples", inner, found, 0)] == expected
    assert [one.episode for one in log.open_episodes()] == ([1] if published == 1 else expected)
