"""`alert_rate`: the threshold on made-up scores, and in a task."""

import numpy as np
import pytest
from pydantic import ValidationError

from driftwake.pipeline.alert_rate import LEAST_MEMORY, STEP, AlertBudget
from driftwake.pipeline.config import DecisionConfig
from driftwake.pipeline.task import Task
from driftwake.probabilities import NO_PROBABILITIES, Probabilities, probability_of
from tests.pipeline.streams import config, drain, drifting, feed, store

ROWS = 30_000
NOISE = np.random.default_rng(0).normal(size=ROWS)
STEPS = np.arange(ROWS)
LOG_ODDS = {
    "steady": NOISE - 5,
    "rising": NOISE - 10 + 12 * STEPS / ROWS,
    "falling": NOISE + 2 - 12 * STEPS / ROWS,
    "a cycle": NOISE - 5 + 2 * np.sin(STEPS / 200),
    "a jump up": NOISE - 5 + 8 * (STEPS > ROWS // 2),
    "a jump down": NOISE + 3 - 8 * (STEPS > ROWS // 2),
    "all equal": np.zeros(ROWS),
    "nearly all 0": np.where(NOISE > 3, 0, -np.inf),
    "all 1": np.full(ROWS, np.inf),
}


def alerts_of(log_odds, rate, timestamps=STEPS * 60_000):
    scores = 1 / (1 + np.exp(-log_odds))
    return scores >= np.array(AlertBudget(rate=rate).take(list(map(str, STEPS)), scores, timestamps.tolist()))


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.6])
@pytest.mark.parametrize("scores", LOG_ODDS)
def test_the_share_is_kept_whatever_the_scores_do(scores, rate):
    assert alerts_of(LOG_ODDS[scores], rate).mean() == pytest.approx(rate, rel=0.2)


def test_the_alerts_are_the_highest_scores():
    alerts, noise = alerts_of(LOG_ODDS["steady"], 0.01)[3000:], NOISE[3000:]
    assert noise[alerts].min() > np.quantile(noise, 0.975)
    assert alerts[noise > np.quantile(noise, 0.997)].all()


def test_a_sudden_rise_of_all_scores_gives_a_bounded_burst():
    assert alerts_of(LOG_ODDS["a jump up"], 0.01)[ROWS // 2 :][:2000].sum() <= 20 + LEAST_MEMORY + STEP


def test_scores_that_keep_rising_never_take_more_than_a_bounded_excess():
    excess = np.cumsum(alerts_of(-18 + STEPS / 150, 0.01)[:5000] - 0.01)
    assert 0 < excess[-1] <= excess.max() <= LEAST_MEMORY + STEP


@pytest.mark.parametrize("stray", [0, -(10**12), 10**12])
def test_with_many_alerts_a_day_the_hours_of_high_scores_get_more_and_each_day_its_share(stray):
    days = STEPS * 15 / ROWS
    timestamps = (days * 86_400_000).astype(int) + 10**12 + stray * (STEPS % 320 == 31)
    alerts = alerts_of(NOISE - 5 + np.sin(days * 2 * np.pi), 0.2, timestamps).reshape(15, 2, -1)[10:]
    assert alerts[:, 0].mean() > 3 * alerts[:, 1].mean()
    assert alerts.mean(axis=(1, 2)) == pytest.approx(0.2, rel=0.2)


def budget(rate=0.1, positive_class="fraud", of=None):
    of = of or AlertBudget()
    of.configure(DecisionConfig(positive_class=positive_class, alert_rate=rate))
    return of


def take_uniform(budget):
    scores = np.random.default_rng(0).random(50 * STEP)
    budget.take(list(map(str, scores)), scores, [0] * len(scores))
    return budget


def test_predictions_without_the_class_are_not_counted():
    counted = budget()
    counted.take(
        ["a"] * 100, probability_of([NO_PROBABILITIES, Probabilities.of({"ok": 1.0})] * 50, "fraud", np.nan), [0] * 100
    )
    assert counted == budget()


def test_another_rate_applies_at_once_and_another_class_starts_again():
    assert budget(0.5, of=take_uniform(budget())).cutoff.threshold == pytest.approx(0.5, abs=0.1)
    assert budget(0.1, "odd", of=take_uniform(budget())) == budget(0.1, "odd")
    assert budget(None, of=take_uniform(budget())) == budget(None)


def test_a_task_gives_the_same_thresholds_in_any_batches_and_across_restarts():
    records, settings = drifting(600), config(positive_class="up", alert_rate=0.2)
    feed(whole := Task(settings, 0, 1), records)
    expected = drain(whole).predictions.records()
    task, entries, found = Task(settings, 0, 1), {}, []
    for start in range(0, len(records), 170):
        feed(task, records[start : start + 170])
        found += drain(task, limit=23).predictions.records()
        task = Task.restore(settings, 0, 1, dict(store(entries, task.changes())))
    assert found == expected
    assert len({one.threshold for one in found}) > 1
    assert [one.label == "up" for one in found] == [one.probabilities.get("up", -1) >= one.threshold for one in found]
    assert sum(one.label == "up" for one in found) == pytest.approx(120, rel=0.2)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"alert_rate": 0.01}, "alert_rate needs positive_class"),
        ({"alert_rate": 0.01, "threshold": 0.5, "positive_class": "a"}, "both set"),
        ({"alert_rate": 1, "positive_class": "a"}, "less than 1"),
    ],
)
def test_a_bad_setting_is_refused(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        DecisionConfig(**settings)
