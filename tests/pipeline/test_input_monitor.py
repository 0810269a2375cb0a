"""The input monitor: batching, restores, odd values and the size of its state, and its episodes in a task."""

from random import Random

import pytest

from driftwake.errors import StateError
from driftwake.pipeline.input_monitor import InputMonitor
from driftwake.probabilities import NO_PROBABILITIES, Probabilities
from driftwake.testing import Driver
from tests.drift.input_traffic import batch, faulty, names, renamed, shop
from tests.pipeline.stages import new_stores, restored_stores
from tests.pipeline.streams import store

ODD = [float("nan"), float("inf"), -1e308, 5e-324, -0.0, 2**63 - 1, -(2**63), True, "", None]
SOURCES = [
    lambda random: None,
    lambda random: random.random(),
    lambda random: random.random() * 1e200,
    lambda random: 1.5,
    lambda random: random.choice("abc"),
    lambda random: random.choice("abX"),
    lambda random: str(random.random()),
    lambda random: "long " * 40 + random.choice("ab"),
    lambda random: random.choice(ODD),
]


def monitor_of(stores):
    return InputMonitor(0, stores, None, None)


def run(monitor, rows, start=0, stop=None):
    """The findings of these rows, with rows counted from the stream's first."""
    rows = rows[start:stop]
    found = monitor.run(batch(rows, start), [NO_PROBABILITIES] * len(rows), start)
    return [finding._replace(row=finding.row + start) for finding in found]


def erratic(random, rows):
    """Records whose columns change their kind of values now and then. A None is left out."""
    columns = {name: [] for name in "abc"}
    for values in columns.values():
        while len(values) < rows:
            sources = random.choices(SOURCES, k=2)
            chosen = random.choices(sources, [1, random.choice([0, 0, 0.2, 1])], k=random.choice([700, 2500, 9000]))
            values += [source(random) for source in chosen]
    return [{name: one[row] for name, one in columns.items() if one[row] is not None} for row in range(rows)]


def snapshot(stores):
    return {key: value for key, value in stores.flush(compact=True) if value}[b"inputs/000000000000"]


@pytest.mark.parametrize("seed", range(6))
def test_batches_and_restores_change_no_finding_and_no_state_whatever_the_values(seed):
    random, whole = Random(seed), new_stores()
    rows = erratic(random, 14_000)
    expected = run(monitor_of(whole), rows)
    stores, entries, found, start = new_stores(), {}, [], 0
    monitor = monitor_of(stores)
    while start < len(rows):
        store(entries, stores.flush(compact=random.random() < 0.2))
        if random.random() < 0.4:
            monitor = monitor_of(stores := restored_stores(entries))
        found += run(monitor, rows, start, start := start + random.choice([1, 37, 200, 1111]))
    assert found == expected != []
    assert snapshot(stores) == snapshot(whole)


def test_state_stops_growing_with_endless_categories_and_names():
    rows = [{"session": f"s{row // 4}", f"field {row // 150}": row % 7} for row in range(40_000)]
    stores = new_stores()
    monitor, sizes = monitor_of(stores), []
    for start in range(0, 40_000, 10_000):
        run(monitor, rows, start, start + 10_000)
        sizes.append(len(snapshot(stores)))
    assert sizes[-1] < 1.2 * sizes[0]


def test_thousands_of_columns_take_no_more_state_than_hundreds():
    def size(width):
        stores = new_stores()
        run(monitor_of(stores), [dict.fromkeys(map(str, range(width)), 1.0)] * 200)
        return len(snapshot(stores))

    assert size(3000) < 1.05 * size(600)


def test_clearing_survives_a_restore_and_episode_numbers_go_on():
    rows, stores, entries = faulty(shop(), "amount", lambda value: None), new_stores(), {}
    monitor = monitor_of(stores)
    assert [finding.number for finding in run(monitor, rows, 0, 5050)] == [1]
    store(entries, stores.flush())
    monitor.clear()
    restored = monitor_of(restored_stores(store(entries, stores.flush())))
    assert [(finding.number, finding.event.kind) for finding in run(restored, rows)] == [(2, "started")]


def test_a_snapshot_that_cannot_be_read_is_a_state_error(monkeypatch):
    monkeypatch.setattr(InputMonitor, "_snapshot", lambda self: b"damaged")
    monitor_of(stores := new_stores())
    with pytest.raises(StateError, match="input detector"):
        monitor_of(restored_stores(store({}, stores.flush())))


def test_a_task_names_a_fault_before_any_label_and_marks_its_predictions():
    rows, driver = faulty(shop()[:2800], "channel", renamed("app", "mobile"), start=2000), Driver(learner="diwe")
    for number, row in enumerate(rows):
        driver.send_feature(number, row)
        if number == 2250:
            driver.restart()
    [event] = driver.events
    assert (event.cause, names(event)) == ("input_changed", ["channel"])
    marked = [number for number, prediction in enumerate(driver.predictions) if prediction.episode == event.episode]
    assert marked == [row for row in range(int(event.trigger_id) + 1, 2800) if rows[row]["channel"] == "mobile"] != []


def events_around_a_restart(before, after, stuck=None):
    """`before` and `after` are a `score_field` and a `positive_class`. The `stuck` output breaks before the restart."""
    rows, stores, found = shop(9000), new_stores(), []
    sound = [row["risk"] for row in rows]
    broken = sound[:3000] + [0.5] * 6000
    scores, chances = (broken if stuck == name else sound for name in ("score", "predictions"))
    probabilities = [Probabilities.of({"yes": chance, "no": 1 - chance}) for chance in chances]
    for (score_field, positive_class), part in (before, slice(0, 4500)), (after, slice(4500, None)):
        features = batch(rows[part], part.start, scores[part] if score_field else None)
        found += InputMonitor(0, stores, score_field, positive_class).run(features, probabilities[part], part.start)
        stores = restored_stores(store({}, stores.flush(compact=True)))
    return [finding.event for finding in found if finding.event]


@pytest.mark.parametrize(("before", "after"), [("s", None), ("s", "t"), (None, "s")])
def test_another_score_field_is_no_change_of_input(before, after):
    assert events_around_a_restart((before, "yes"), (after, "yes")) == []


@pytest.mark.parametrize(
    ("stuck", "after"),
    [("score", (None, "yes")), ("score", ("t", "yes")), ("score", ("s", "no")), ("predictions", ("s", "no"))],
)
def test_the_episode_of_an_output_ends_when_a_setting_replaces_it(stuck, after):
    start, end = events_around_a_restart(("s", "yes"), after, stuck)
    assert (end.kind, end.trigger_id) == ("ended", "4599")
    assert end.summary == f"no longer watched, after a change of settings: {start.summary}"
