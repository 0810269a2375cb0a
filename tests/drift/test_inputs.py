"""`input_changed`: the faults that it names, and the course of its episodes."""

import re

import numpy as np
import pytest

from driftwake.drift.inputs.summary import PREDICTIONS
from driftwake.drift.segments import rows_in
from tests.drift.input_traffic import ONSET, events, faulty, findings, names, records, renamed, shop, started

FAULTS = {
    "a unit": ("amount", lambda value: value * 100, 0.15, "amount is above"),
    "a smaller unit": ("amount", lambda value: value / 100, 0.15, "amount is below"),
    "null": ("amount", lambda value: None, 1, "amount is missing from 100% of records (0% before)"),
    "NaN": ("risk", lambda value: float("nan"), 0.15, "risk is missing from 1"),
    "quoted numbers": ("amount", str, 1, "amount holds text in place of a number"),
    "codes": ("channel", len, 1, "channel holds a number in place of text"),
    "a default": ("amount", lambda value: 20.0, 0.3, "amount is 20 in"),
    "a stuck feature": ("risk", lambda value: 0.25, 1, "risk is stuck on 0.25"),
    "a stuck category": ("channel", lambda value: "web", 1, "channel is stuck on 'web'"),
    "a rename": ("channel", renamed("app", "mobile"), 1, "% of records, and 'app' has vanished"),
    "a rare rename": ("channel", renamed("post", "mail"), 1, "% of records, and 'post' has vanished"),
    "a new category": ("channel", lambda value: "kiosk", 0.15, "channel has the new category 'kiosk'"),
    "upper case": ("channel", str.upper, 1, "% of records, and 'web' has vanished"),
    "another form of id": ("card", str.upper, 1, "nearly all values of card are new"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_lasting_fault_gives_one_episode_that_names_it_and_ends_as_the_new_norm(fault):
    name, change, share, phrase = FAULTS[fault]
    rows = [{name: row[name]} for row in shop(14_000)]
    start, end = events(faulty(rows, name, change, share=share))
    assert (start.kind, start.cause, names(start)) == ("started", "input_changed", [name])
    assert phrase in start.summary
    assert ONSET < int(start.trigger_id) < ONSET + 1000
    assert (end.kind, end.episode, end.summary) == ("ended", 1, f"now taken as usual: {start.summary}")


@pytest.mark.parametrize(("share", "is_fault"), [(1, True), (0.25, False)])
@pytest.mark.parametrize(("kind", "factor"), [("skewed", 0.01), ("skewed", 100), ("signed", 100), ("mostly zero", 100)])
def test_numbers_out_of_range_are_a_fault_if_the_whole_column_has_moved(kind, factor, share, is_fault):
    random = np.random.default_rng(0)
    scale = {"skewed": 1, "signed": random.choice([-1, 1], 4400), "mostly zero": random.random(4400) < 0.4}[kind]
    rows = records(amount=random.lognormal(3, 1.2, 4400) * scale)
    [finding] = findings(faulty(rows, "amount", lambda value: value * factor, share=share))
    assert finding.is_fault == is_fault


def test_a_fault_is_found_from_row_1400_on():
    [event] = started(faulty(shop()[:2400], "amount", lambda value: value * 100, start=1400, share=0.15))
    assert names(event) == ["amount"]


def test_a_field_that_has_another_name_is_missing_and_the_new_name_is_told():
    rows = shop()[:3000] + [{key.replace("amount", "total"): row[key] for key in row} for row in shop()[3000:]]
    [event] = started(rows)
    assert event.summary == "amount is missing from 100% of records (0% before); the column total is new"


@pytest.mark.parametrize("fault", ["a unit", "null", "a stuck feature", "a rename"])
def test_segments_and_examples_hold_the_faulty_records(fault):
    name, change, share, _ = FAULTS[fault]
    rows = faulty(shop(), name, change, share=share)
    [finding] = findings(rows)
    changed = {row for row in range(len(rows)) if rows[row] != shop()[row]}
    held = {row for segment in finding.segments for row in rows_in(segment, rows).tolist()}
    assert {int(id) for id in finding.event.example_ids} <= held <= changed
    assert finding.event.example_ids and len(held) > 0.85 * len(changed)
    assert abs(finding.onset - ONSET) < 200


@pytest.mark.parametrize("fault", ["a unit", "null", "a stuck feature", "a new category"])
def test_a_repaired_fault_ends_and_is_found_again(fault):
    name, change, share, phrase = FAULTS[fault]
    rows = faulty(faulty(shop(9000), name, change, stop=4825, share=share), name, change, start=8000, share=share)
    _, end, again = events(rows)
    assert end.summary.startswith("back to usual") and 4825 < int(end.trigger_id) < 6300
    assert again.episode == 2 and phrase in again.summary


@pytest.mark.parametrize(
    ("moving", "kinds"), [(0, ["started", "ended"]), (5000, ["started", "ended"]), (30_000, ["started"])]
)
def test_a_lasting_fault_ends_within_the_hour_only_if_time_stands_still(moving, kinds):
    rows = faulty(records(amount=np.random.default_rng(0).random(30_000)), "amount", lambda value: value * 100)
    timestamps = [1_700_000_000_000 + min(row, moving) for row in range(len(rows))]
    assert [event.kind for event in events(rows, timestamps=timestamps)] == kinds


def test_an_open_episode_hides_none_in_its_own_column_or_another():
    rows = faulty(shop(8000), "channel", str.upper)
    rows = faulty(rows, "amount", lambda value: value * 100, start=4500, share=0.15)
    rows = faulty(rows, "channel", lambda value: None, start=6000, share=0.3)
    found = [(event.kind, event.episode, names(event)) for event in events(rows)]
    assert found == [("started", 1, ["channel"]), ("started", 2, ["amount"]), ("started", 3, ["channel"])]


def test_faults_that_begin_together_share_an_episode():
    [event] = started(faulty(faulty(shop(), "amount", lambda value: None), "channel", renamed("app", "mobile")))
    assert names(event) == ["amount", "channel"]


def test_renaming_many_categories_at_once_is_one_episode():
    shares = 1 / np.arange(4, 64)
    rows = records(city=np.random.default_rng(0).choice([f"c{n}" for n in range(60)], 14_000, p=shares / shares.sum()))
    assert [event.kind for event in events(faulty(rows, "city", str.upper))] == ["started", "ended"]


def test_a_column_that_sticks_on_one_value_after_another_is_one_episode():
    rows = faulty(faulty(shop(), "risk", lambda value: 0.2), "risk", lambda value: 0.1, start=4400)
    assert len(started(rows)) == 1


@pytest.mark.parametrize(
    ("name", "change", "phrase"),
    [
        ("amount", lambda value: value * 3, "amount has shifted up"),
        ("channel", renamed("app", "web"), "channel is no longer 'app'"),
    ],
)
def test_a_shift_counts_only_after_a_week(name, change, phrase):
    rows = faulty(shop(7000), name, change, start=6000)
    assert not started(rows, timestamps=[1_700_000_000_000 + 60_000 * row for row in range(7000)])
    [event] = started(rows, timestamps=[1_700_000_000_000 + 120_000 * row for row in range(7000)])
    assert phrase in event.summary


def test_a_constant_that_varies_is_told():
    [event] = started(records(rate=np.append(np.full(16_000, 0.5), np.random.default_rng(0).random(1000))))
    assert event.summary == "rate was always 0.5, and now varies"


def test_a_stuck_score_concerns_every_record():
    scores = [row["risk"] if number < ONSET else 0.5 for number, row in enumerate(shop())]
    [finding] = findings(shop(), scores=scores)
    assert (finding.event.summary, names(finding.event), finding.segments) == ("score is stuck on 0.5", ["score"], [[]])


def predictions(change):
    chances = [row["risk"] if number < ONSET + 1000 else change(row["risk"]) for number, row in enumerate(shop())]
    return [{"yes": chance, "no": 1 - chance} for chance in chances]


def test_stuck_predictions_are_named():
    [event] = started(shop(), probabilities=predictions(lambda chance: 0.5))
    assert (event.summary, names(event)) == ("the predicted probability of 'yes' is stuck on 0.5", [PREDICTIONS])


def test_predictions_that_collapse_to_certainty_are_named():
    [event] = started(shop(), probabilities=predictions(lambda chance: 1.0))
    assert event.summary == "the predicted probability of 'yes' is stuck on 1"


def test_predictions_that_follow_a_fault_start_no_second_episode():
    probabilities = predictions(lambda chance: 0.5 if chance > 0.08 else chance)
    assert list(map(names, started(shop(), probabilities=probabilities))) == [[PREDICTIONS]]
    rows = faulty(shop(), "amount", lambda value: None)
    assert list(map(names, started(rows, probabilities=probabilities))) == [["amount"]]


def test_a_users_text_stays_on_one_short_line():
    name, text = "a\nb {0} %s", "\x1b[2J\n<b>" * 500
    [event] = started(faulty([{name: row["channel"]} for row in shop()], name, renamed("app", text)))
    assert names(event) == [name]
    assert event.summary.startswith("a\\nb {0} %s has the new category '\\x1b[2J\\n<b>")
    assert event.summary.isprintable() and len(event.summary) < 200


@pytest.mark.parametrize(("before", "after"), [(70, 0), (150, 0), (40, 40), (150, 150)])
def test_a_long_category_is_told_from_its_old_name_and_its_segment_holds_its_records(before, after):
    rows = faulty(shop(), "channel", renamed("app", "mobile"))
    rows = [{"channel": "x" * before + row["channel"] + "x" * after} for row in rows]
    [finding] = findings(rows)
    new, old = re.findall("'(.*?)'", finding.event.summary)
    assert new != old and (after or ("mobile" in new and "app" in old))
    [segment], everything = finding.segments, list(range(len(rows)))
    assert rows_in(segment, rows).tolist() == [row for row in everything if "mobile" in rows[row]["channel"]]
