"""The label guard: floods and silences, the cycles that are neither, and `skip_suspect_labels`."""

from math import sin, tau
from random import Random

import pytest

from driftwake.pipeline.task import Task
from driftwake.records import GUARD_CAUSES
from driftwake.state.manifest import drop_model
from tests.pipeline.label_feeds import START, Row, feed_of, flooded, guarded, records_of, silenced
from tests.pipeline.streams import DAY, HOUR, config, drain, feed, published, store

FLOOD = [("started", "label_flood", "fraud"), ("ended", "label_flood", "fraud")]
SILENCE = [("started", "label_silence", None), ("ended", "label_silence", None)]
CLEAN = feed_of(14)
ALL_LABELS = feed_of(14, others="ok")
BAD_DAY = 6 * DAY, 7 * DAY


def wrongly_learned(result, truth):
    return [number for number, label in result.learned.items() if label != (truth[number].label or "ok")]


def test_a_flood_is_named_before_it_is_learned_and_its_end_gives_its_span():
    result = guarded(flooded(CLEAN, *BAD_DAY))
    assert result.kinds == FLOOD
    assert 0 < result.hours(0) - 6 * 24 < 4
    start, end = result.events
    assert "labels 'fraud' came in" in start.summary
    assert START + 5 * DAY < end.first_timestamp <= START + 6 * DAY + 10 * 60_000
    assert START + 7 * DAY - 10 * 60_000 <= end.last_timestamp < START + 8 * DAY
    assert len(wrongly_learned(result, CLEAN)) > 400


@pytest.mark.parametrize("delay", [60_000, HOUR, DAY])
def test_with_the_setting_no_label_of_a_flood_is_learned_and_later_ones_are(delay):
    result = guarded(flooded(CLEAN, *BAD_DAY, delay), skip_suspect_labels=True)
    assert wrongly_learned(result, CLEAN) == []
    later = [number for number, row in enumerate(CLEAN) if 8 * DAY < row.time < 11 * DAY]
    assert result.learned.keys() >= set(later)


def test_labels_that_are_learned_on_arrival_are_skipped_from_the_alarm_on():
    result = guarded(flooded(ALL_LABELS, *BAD_DAY), default_label=None, skip_suspect_labels=True)
    assert result.kinds == FLOOD
    assert 0 < len(wrongly_learned(result, ALL_LABELS)) < 50
    assert len(ALL_LABELS) - 1 in result.learned


def test_a_flood_that_goes_on_becomes_the_usual_rate():
    result = guarded(flooded(CLEAN, 6 * DAY, 14 * DAY), skip_suspect_labels=True)
    assert result.kinds == FLOOD
    assert "now the usual rate" in result.events[1].summary
    assert all(number in result.learned for number, row in enumerate(CLEAN) if 10 * DAY < row.time < 11 * DAY)


def test_a_second_flood_is_named_too():
    assert guarded(flooded(flooded(CLEAN, *BAD_DAY), 11 * DAY, 11 * DAY + 8 * HOUR)).kinds == FLOOD * 2


@pytest.mark.parametrize("error", [-365 * DAY, 365 * DAY])
def test_one_stray_timestamp_does_not_stretch_a_flood(error):
    rows = flooded(CLEAN, *BAD_DAY)
    stray = next(row for row in rows if row.time > 6 * DAY + 20 * 60_000)
    end = guarded(rows, lambda row: row.label_time + error * (row is stray)).events[1]
    assert START + 5 * DAY < end.first_timestamp < end.last_timestamp < START + 8 * DAY


def test_a_flood_is_skipped_by_when_it_came_whatever_its_labels_are_stamped_with():
    false = [5 * DAY < row.time < 6 * DAY for row in CLEAN]
    rows = [
        Row(row.time, "fraud", 6 * DAY + (6 * DAY - row.time) // 1000) if is_false else row
        for row, is_false in zip(CLEAN, false, strict=True)
    ]
    result = guarded(rows, lambda row: row.time + HOUR, skip_suspect_labels=True)
    assert wrongly_learned(result, CLEAN) == []
    assert all(number in result.learned for number, row in enumerate(CLEAN) if row.time < 4 * DAY)


def test_a_pause_of_the_traffic_does_not_let_a_flood_that_has_ended_be_learned():
    rows = [row for row in CLEAN if not 7 * DAY < row.time < 10 * DAY]
    result = guarded(flooded(rows, 5 * DAY + 12 * HOUR, 6 * DAY), skip_suspect_labels=True)
    assert result.kinds == FLOOD
    assert wrongly_learned(result, rows) == []


def test_the_rate_of_a_flood_that_became_usual_falls_again_when_it_stops():
    rows = flooded(flooded(feed_of(26, 300), 4 * DAY, 8 * DAY), 24 * DAY, 24 * DAY + 12 * HOUR)
    assert guarded(rows).kinds == FLOOD * 2


def test_a_new_class_at_a_steady_rate_is_no_flood():
    rows = [row._replace(label="refund") if row.time > 7 * DAY and row.time % 10 == 0 else row for row in ALL_LABELS]
    assert guarded(rows, default_label=None).events == []


def test_a_new_class_that_takes_the_place_of_the_others_is_a_flood():
    rows = [row._replace(label="null") if 7 * DAY < row.time < 8 * DAY else row for row in ALL_LABELS]
    result = guarded(rows, skip_suspect_labels=True)
    assert ("started", "label_flood", "null") in result.kinds
    assert wrongly_learned(result, ALL_LABELS) == []


@pytest.mark.parametrize("odd", ["a quick first label", "a label stamped ahead"])
def test_one_odd_label_does_not_make_a_long_gap_usual(odd):
    clean = [Row(0, "fraud", HOUR)] * (odd == "a quick first label") + feed_of(17, arrival=lambda time: time + 4 * DAY)
    stray = next(row for row in clean if row.label and row.time > 4 * DAY) if "ahead" in odd else None
    rows = silenced(clean, 12 * DAY, 30 * DAY)
    result = guarded(rows, lambda row: row.label_time + 3 * DAY * (row is stray), label_timeout="5d")
    assert result.kinds == SILENCE[:1]
    assert 0 < result.hours(0) - 12 * 24 < 24


@pytest.mark.parametrize("samples", [(0.2, 1), (1, 0.1)])
def test_a_change_of_join_sample_is_neither_a_flood_nor_a_silence(samples):
    records, entries, events = records_of(feed_of(8, 500, 0.4)), {}, []
    for sample, part in zip(samples, (records[:2800], records[2800:]), strict=True):
        settings = config(default_label="ok", label_timeout="2d", join_sample=sample)
        feed(task := Task.restore(settings, 0, 1, dict(entries)) if entries else Task(settings, 0, 1), part)
        events += drain(task).events
        store(entries, task.changes())
    assert [one for one in events if one.cause in GUARD_CAUSES] == []


def test_a_silence_is_named_before_the_first_wrong_default_and_with_the_setting_none_is_learned():
    rows = silenced(CLEAN, 4 * DAY, 10 * DAY)
    result = guarded(rows)
    assert result.kinds == SILENCE
    assert 0 < result.hours(0) - 4 * 24 < 24
    assert len(wrongly_learned(result, CLEAN)) > 80
    skipped = guarded(rows, skip_suspect_labels=True)
    assert wrongly_learned(skipped, CLEAN) == []
    assert {round(CLEAN[number].time / DAY) for number in skipped.learned} == {0, 1, 2, 3, 4, 10, 11, 12}


def test_the_backlog_after_a_silence_is_no_flood():
    assert guarded(silenced(CLEAN, 4 * DAY, 8 * DAY, made_up=True), label_timeout="5d").kinds == SILENCE


def test_without_a_default_a_silence_skips_nothing():
    rows = silenced(CLEAN, 4 * DAY, 5 * DAY + 12 * HOUR, made_up=True)
    result = guarded(rows, default_label=None, skip_suspect_labels=True)
    assert result.kinds == SILENCE
    assert len(result.learned) == sum(row.label == "fraud" for row in rows)


def test_a_silence_of_the_positive_class_among_other_labels_is_named():
    result = guarded(silenced(ALL_LABELS, 6 * DAY, 8 * DAY), default_label=None, skip_suspect_labels=True)
    assert result.kinds == [("started", "label_silence", "fraud"), ("ended", "label_silence", "fraud")]
    assert not [number for number in result.learned if 7 * DAY < ALL_LABELS[number].time < 7.9 * DAY]


RANDOM = Random(0)
ARRIVALS = {
    "soon": lambda time: time + 20_000,
    "half a day later": lambda time: time + 12 * HOUR,
    "spread": lambda time: time + int(min(RANDOM.expovariate(1 / DAY), 4 * DAY)),
    "nightly": lambda time: (time // DAY + 1) * DAY + 2 * HOUR + RANDOM.randrange(300_000),
}
TRAFFIC = {
    "daily cycle": lambda time: 0.52 + 0.48 * sin(tau * time / DAY),
    "office hours": lambda time: 8 * HOUR < time % DAY < 18 * HOUR,
}


@pytest.mark.parametrize("traffic", TRAFFIC)
@pytest.mark.parametrize("arrival", ARRIVALS)
def test_cycles_and_batches_raise_no_alarm(arrival, traffic):
    RANDOM.seed(0)
    rows = feed_of(10, 1500, 0.2, ARRIVALS[arrival], TRAFFIC[traffic])
    assert guarded(rows, label_timeout="5d").events == []


def test_a_day_of_ten_times_the_traffic_is_no_flood():
    rows = feed_of(10, 5000, 0.2, ARRIVALS["half a day later"], lambda time: 1 if time // DAY == 6 else 0.1)
    assert guarded(rows).events == []


def test_only_the_first_weekend_without_labels_raises_an_alarm():
    rows = feed_of(23)
    for week in range(3):
        rows = silenced(rows, (7 * week + 5) * DAY, (7 * week + 7) * DAY, made_up=True)
    assert guarded(rows, label_timeout="4d").kinds == SILENCE


def test_labels_that_are_sent_again_are_no_flood():
    records = records_of(CLEAN[:3000])
    again = [one for one in records if hasattr(one, "label") and one.timestamp > START + 4 * DAY]
    feed(task := Task(config(default_label="ok", label_timeout="3d"), 0, 1), records + again * 3)
    assert [one for one in drain(task).events if one.cause == "label_flood"] == []


FAULTY = silenced(flooded(feed_of(12, 200, 0.1), 3 * DAY, 4 * DAY), 6 * DAY, 9 * DAY)


def test_a_task_gives_the_same_in_any_batches_and_across_restarts():
    records = records_of(FAULTY)
    settings = config(positive_class="fraud", default_label="ok", label_timeout="1d", skip_suspect_labels=True)
    feed(whole := Task(settings, 0, 1), records)
    expected = drain(whole)
    task, entries, found = Task(settings, 0, 1), {}, None
    for start in range(0, len(records), 331):
        feed(task, records[start : start + 331])
        found = drain(task, limit=37, into=found)
        task = Task.restore(settings, 0, 1, dict(store(entries, task.changes())))
    assert published(found) == published(expected)
    guard = [(one.kind, one.cause, one.label) for one in found.events if one.cause.startswith(("label_f", "label_s"))]
    assert guard == FLOOD + SILENCE
    status = task.status()
    counts = status.counts
    assert counts.labels == counts.learned + counts.labels_withdrawn + status.waiting_labels
    assert counts.predicted == counts.learned + counts.defaulted + counts.expired + status.waiting_features


def test_the_setting_serves_for_what_waits_when_it_is_switched_on_after_the_alarm():
    rows = flooded(CLEAN, *BAD_DAY)[:5000]
    records, settings = records_of(rows), {"default_label": "ok", "label_timeout": "2d", "outcomes": True}
    cut = sum(one.timestamp < START + 6.5 * DAY for one in records)
    feed(task := Task(config(**settings), 0, 1), records[:cut])
    drain(task)
    assert "label_flood" in [one.cause for one in task.status().open_episodes]
    task = Task.restore(config(**settings, skip_suspect_labels=True), 0, 1, store({}, task.changes()))
    feed(task, records[cut:])
    learned = [rows[int(one.id)] == CLEAN[int(one.id)] for _, one in drain(task).outcomes if one.status == "learned"]
    assert learned and all(learned)
    assert task.status().counts.labels_withdrawn > 400


def test_records_with_no_time_raise_no_alarm():
    assert guarded([Row(-START - 1, "fraud", -START - 1)] * 200).events == []


def test_a_pause_or_a_burst_of_the_features_makes_no_silence_when_their_labels_are_due():
    times = [time for time in range(0, 4 * DAY, 60_000) if not 0 < time - 2 * DAY - 5 * HOUR < 25 * 60_000]
    times += [2 * DAY + 5 * HOUR + 25 * 60_000] * 40
    assert guarded([Row(time, "ok", time + DAY) for time in sorted(times)], default_label=None).events == []


@pytest.mark.parametrize("first_labels", [8, 9, 16, 40])
def test_a_start_with_many_labels_at_once_does_not_hide_a_later_flood(first_labels):
    rows = [Row(time, "fraud", HOUR) for time in range(first_labels)] + [row for row in CLEAN if row.time > 3 * HOUR]
    assert [kind for kind in guarded(flooded(rows, *BAD_DAY)).kinds if kind[1] == "label_flood"] == FLOOD


def test_an_open_episode_starts_again_after_a_reset_of_the_model_and_then_ends():
    records, settings = records_of(flooded(CLEAN, *BAD_DAY)[:5000]), config(default_label="ok", label_timeout="2d")
    cut = sum(one.timestamp < START + 6.5 * DAY for one in records)
    feed(task := Task(settings, 0, 1), records[:cut])
    drain(task)
    entries = store({}, task.changes())
    feed(task := Task.restore(settings, 0, 1, store(entries, drop_model(entries))), records[cut:])
    assert [one.cause for one in task.status().open_episodes] == ["label_flood"]
    events = [(one.kind, one.episode) for one in drain(task).events if one.cause == "label_flood"]
    assert events == [("started", 1), ("ended", 1)]
