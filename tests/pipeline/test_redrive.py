"""What a task makes of re-driven dead letters."""

from copy import deepcopy
from itertools import count

import pytest

from driftwake.pipeline.redrive import intake, orphans
from driftwake.pipeline.redrive.messages import FeatureLetter, LabelLetter, RedriveRequest, letter_id
from driftwake.pipeline.task import Task
from driftwake.pipeline.withdrawal import TimeSpan
from driftwake.records import MAX_CLASSES, Rejection, Side
from driftwake.state.manifest import drop_model
from tests.pipeline.streams import DAY, HOUR, config, drain, feature, feed, label, numbered, outcomes, run, store

T0 = 1_700_000_000_000
HELD = {"default_label": "no", "label_timeout": 20 * HOUR}
NOW = T0 + 29 * HOUR
OLD, RECENT = T0 + HOUR, NOW - 2 * HOUR
"""Of a feature whose timeout has passed, and of one whose timeout has not."""
_ids = count(1)


def hours(start, stop):
    return [feature(f"h{hour}", T0 + hour * HOUR) for hour in range(start, stop)]


def task_after(*records, **settings):
    """A task at `NOW`, which has taken these among a feature for every hour, and its output."""
    return run(sorted([*hours(0, 30), *records], key=lambda one: one.timestamp), **HELD | settings)


def letter(one, *labels, lost=False):
    return FeatureLetter(next(_ids), one, [LabelLetter(next(_ids), its) for its in labels], lost)


def request(*features, labels=(), orphans_seen=0, **fields):
    return RedriveRequest("", orphans_seen, list(features), [LabelLetter(next(_ids), one) for one in labels], **fields)


def go_on(task, *records):
    """The output of these records and of another 25 hours."""
    feed(task, numbered([*records, *hours(30, 55)]))
    output = drain(task)
    assert_counts_add_up(task)
    return output


def fate(output, id="x"):
    return [one[1:] for one in outcomes(output) if one[0] == id]


def assert_counts_add_up(task):
    status = task.status()
    c = status.counts
    assert c.features == c.features_rejected + c.predicted
    left = c.learned + c.defaulted + c.expired + c.evicted + c.replaced + c.unsampled + c.not_admitted
    assert c.predicted == left + status.waiting_features
    unused = c.labels_rejected + c.labels_orphaned + c.labels_superseded + c.labels_unsampled + c.labels_not_admitted
    late = c.labels_after_default + c.labels_before_start + c.labels_withdrawn
    assert c.labels == c.learned + unused + late + status.waiting_labels


def test_a_feature_past_its_timeout_leaves_at_once_with_its_label_or_the_default():
    task, _ = task_after()
    output = task.redrive(request(letter(feature("x", OLD), label("x", OLD + HOUR)), letter(feature("y", OLD))))
    assert output.predictions.ids == ["x", "y"]
    assert outcomes(output) == [("x", "learned", "yes"), ("y", "defaulted", "no")]
    assert_counts_add_up(task)


def test_it_is_predicted_before_its_label_is_learned():
    task, _ = task_after(default_label=None)
    version = task.status().model_version
    output = task.redrive(request(letter(feature("x", OLD), label("x", OLD + HOUR))))
    assert (output.predictions.model_versions, task.status().model_version) == ([version], version + 1)


def test_it_moves_no_time_no_offset_and_no_sign_of_a_wrong_clock():
    task, _ = task_after()
    state = task._join.state
    fields = "stream_time", "offsets", "skewed_labels", "paired_at", "repeated_ids", "breaker"
    before = deepcopy([task.offsets, *(getattr(state, name) for name in fields)])
    old = [letter(feature(n, OLD + n), label(n, NOW + DAY)) for n in range(500)]
    output = task.redrive(request(*old, *(letter(feature(f"f{n}", NOW + 9 * DAY + n)) for n in range(500))))
    assert [task.offsets, *(getattr(state, name) for name in fields)] == before
    assert not (output.notices or output.events)


@pytest.mark.parametrize("when", ["sent with it", "orphaned after the scan", "waiting", "yet to come"])
def test_a_recent_feature_gets_its_label_and_not_the_default(when):
    its = {"orphaned after the scan": label("x", NOW - 3 * HOUR), "waiting": label("x", NOW)}.get(when)
    task, output = task_after(*filter(None, [its]))
    assert len(output.rejections) == (when == "orphaned after the scan")
    with_it = [label("x", NOW - HOUR)] * (when == "sent with it")
    assert fate(task.redrive(request(letter(feature("x", NOW - 4 * HOUR), *with_it)))) == []
    assert fate(go_on(task, *[label("x", NOW)] * (when == "yet to come"))) == [("learned", "yes")]


def test_an_orphan_that_is_both_sent_and_remembered_is_taken_once():
    task, output = task_after(its := label("x", OLD + HOUR))
    sent = LabelLetter(letter_id(output.rejections[0], 0), its)
    assert fate(task.redrive(request(FeatureLetter(0, feature("x", OLD), [sent])))) == [("learned", "yes")]
    assert task.status().counts.labels_redriven == 1


@pytest.mark.parametrize("time", [OLD, RECENT])
@pytest.mark.parametrize("cause", ["told", "too many orphans since", "dropped"])
def test_a_feature_whose_label_may_be_lost_expires(monkeypatch, time, cause):
    for module in intake, orphans:
        monkeypatch.setattr(module, "KEPT_ORPHANS", 2)
    others = [label(n, NOW - 3 * HOUR + 1) for n in range({"told": 0, "dropped": 1}.get(cause, 3))]
    for one in others:
        one.from_snapshot = cause == "dropped"
    task, _ = task_after(*others)
    output = task.redrive(request(letter(feature("x", time), lost=cause == "told")))
    assert fate(output) + fate(go_on(task)) == [("expired", None)]


def test_a_letter_is_taken_once_across_a_restore_and_a_reset_of_the_model_until_it_is_long_deleted():
    task, _ = task_after()
    sent = request(letter(feature("x", OLD), label("x", OLD)), labels=[label("h28", NOW)], written_at=NOW)
    assert (task.redrive(sent).work, task.redrive(sent).work) == (3, 0)
    entries = store({}, task.changes())
    task = Task.restore(config(**HELD), 0, 1, store(entries, drop_model(dict(entries))))
    task.redrive(request(oldest_letter=NOW + 30 * DAY))
    assert task.redrive(sent).work == 0
    task.redrive(request(oldest_letter=NOW + 31 * DAY))
    assert task.redrive(sent).work == 3


def test_a_mended_label_reaches_a_waiting_feature_unless_a_later_one_has():
    task, _ = task_after(label("h27", NOW, "corrected"))
    task.redrive(request(labels=[label("h26", NOW - HOUR), label("h27", NOW - HOUR)]))
    output = go_on(task)
    assert (fate(output, "h26"), fate(output, "h27")) == ([("learned", "yes")], [("learned", "corrected")])


def test_a_mended_label_whose_feature_has_left_is_counted_or_becomes_an_orphan():
    task, _ = task_after()
    task.redrive(request(labels=[label("h1", OLD), label("nobody", OLD)]))
    assert task.status().counts.labels_after_default == 1
    assert [(one.reason, one.value) for one in go_on(task).rejections] == [("orphan_label", b"label of nobody")]


@pytest.mark.parametrize(("label_time", "expected"), [(NOW, ("learned", "yes")), (OLD, ("defaulted", "no"))])
def test_a_later_feature_of_its_id_keeps_waiting_and_gets_only_a_label_that_can_be_its_own(label_time, expected):
    task, _ = task_after(feature("x", RECENT))
    output = task.redrive(request(letter(feature("x", OLD), label("x", label_time))))
    assert (output.predictions.ids, fate(output)) == (["x"], [("replaced", None)])
    assert fate(go_on(task)) == [expected]


@pytest.mark.parametrize("default_label", ["no", None])
def test_a_withdrawn_label_stays_withdrawn(default_label):
    task, _ = task_after(default_label=default_label)
    task._join.state.withdrawn.append(TimeSpan(OLD, OLD + 2 * HOUR))
    assert fate(task.redrive(request(letter(feature("x", OLD), label("x", OLD + HOUR))))) == [("expired", None)]
    assert task.status().counts.labels_withdrawn == 1


@pytest.mark.parametrize(
    "settings", [{"max_pending": 5}, {"max_pending": 5, "default_label": None}, {"join_sample": 0.5}]
)
def test_the_counts_add_up_in_a_full_or_a_sampled_join(settings):
    task, _ = task_after(**settings)
    letters = [letter(feature(n, time := [OLD, RECENT][n % 2]), *[label(n, time)] * (n % 3)) for n in range(60)]
    assert len(task.redrive(request(*letters)).predictions) == 60
    drain(task)
    assert task.status().waiting_features <= settings.get("max_pending", 60)
    assert not go_on(task).rejections


def test_re_driven_records_neither_trip_the_circuit_breaker_nor_make_up_for_rejections():
    task, _ = task_after(default_label=None)
    task._join.state.classes.update({f"class {n}": 5 for n in range(MAX_CLASSES)})
    bad = Rejection(Side.FEATURES, "undecodable", "", None, b"", 0)
    feed(task, [bad] * 150)
    drain(task)
    output = task.redrive(request(*(letter(feature(n, OLD), label(n, OLD)) for n in range(300))))
    assert len(output.rejections) == 300
    feed(task, [bad])
    drain(task)
    assert task._join.state.breaker.runs[Side.FEATURES] == 151
