"""`driftwake.testing.Driver`."""

import numpy as np
import pytest

from driftwake.errors import UsageError
from driftwake.testing import Driver


def test_a_corrected_label_is_the_one_learned():
    driver = Driver(learner="diwe", learn_at="timeout", label_timeout="1d", outcomes=True)
    driver.send_feature("ticket", {"words": 40})
    driver.send_label("ticket", "billing")
    driver.restart()
    driver.send_label("ticket", "outage")
    driver.advance_time("2d")
    driver.send_feature("next", {"words": 40})
    assert [(outcome.id, outcome.label) for outcome in driver.outcomes] == [("ticket", "outage")]
    assert driver.predictions[-1].probabilities == pytest.approx({"outage": 1.0})


def test_a_sampled_run_learns_the_same_ids_after_any_restart():
    def learned(restart_every):
        driver = Driver(learner="diwe", partitions=2, join_sample=0.3, outcomes=True)
        for number in range(310):
            if number < 300:
                driver.send_feature(number, {"x": number % 5})
            if number >= 10:
                driver.send_label(number - 10, "ab"[number % 2])
            if number % restart_every == 0:
                driver.restart()
        assert (len(driver.predictions), driver.dead_letters) == (300, [])
        return [outcome.id for outcome in driver.outcomes]

    assert learned(1000) == learned(7) == learned(50)
    assert 60 < len(learned(1000)) < 120


def test_clicks_need_no_label_field(tmp_path):
    (config := tmp_path / "clicks.toml").write_text(
        'format = "json"\nlabel_value = "click"\ndefault_label = "none"\nlabel_timeout = "30m"\noutcomes = true\n'
    )
    driver = Driver(config=config, learner="diwe")
    for id in "ab":
        driver.send("features", b'{"features": {"slot": 1}}', key=id)
    driver.send("labels", b'{"page": "/"}', key="b", timestamp=1000)
    driver.advance_time("1h")
    driver.send("labels", b"{}", key="a")
    assert [(one.id, one.label, one.delay) for one in driver.outcomes] == [("a", "none", None), ("b", "click", 1000)]
    assert driver.status().counts.labels_after_default == 1
    assert "label_after_default" in [notice.code for notice in driver.notices]


def test_bad_bytes_become_a_dead_letter():
    driver = Driver(learner="diwe", format="json")
    driver.send("features", b"{", key="a")
    assert [(letter.reason, letter.value) for letter in driver.dead_letters] == [("undecodable", b"{")]


def test_a_wrong_topic_is_refused():
    with pytest.raises(ValueError, match="'features' or 'labels'"):
        Driver(learner="diwe").send("orders", b"")


def test_a_wrong_argument_is_named_and_takes_no_offset():
    driver = Driver(learner="diwe")
    with pytest.raises(TypeError, match="timestamp must be whole milliseconds since 1970, not float"):
        driver.send_feature("a", {"x": 1}, timestamp=1.5)
    with pytest.raises(ValueError, match="cannot hold the timestamp -5"):
        driver.send_feature("a", {"x": 1}, timestamp=-5)
    with pytest.raises(TypeError, match="key must be text or bytes, not int"):
        driver.send_feature(7, {"x": 1}, key=7)
    with pytest.raises(TypeError, match="value must be bytes, not dict"):
        driver.send("features", {"x": 1})
    with pytest.raises(ValueError, match="partition must be from 0 to 0, not 3"):
        driver.status(3)
    driver.send_feature("a", {"x": 1}, timestamp=np.int64(7))
    driver.restart()
    assert [(one.offset, one.timestamp) for one in driver.predictions] == [(0, 7)]


def test_numpy_scalars_are_sent_as_plain_values():
    driver = Driver(learner="diwe", outcomes=True)
    driver.send_feature(np.int64(7), {"x": np.float64(0.5), "new": np.True_})
    driver.send_label(7, np.int64(1))
    assert [(one.id, one.features, one.label) for one in driver.outcomes] == [("7", {"x": 0.5, "new": True}, "1")]


def test_a_score_is_no_feature_and_a_bad_one_costs_no_prediction():
    driver = Driver(learner="diwe", format="json", score_field="features.p", positive_class="yes", outcomes=True)
    driver.send_feature("a", {"x": 1, "p": np.float32(0.25)})
    assert driver.notices == []
    driver.send_feature("b", {"x": 1, "p": 85})
    driver.send("features", b'{"features": {"x": 1}}', key="c")
    driver.advance_time("8d")
    assert [one.id for one in driver.predictions] == ["a", "b", "c"]
    assert [one.features for one in driver.outcomes] == [{"x": 1}] * 3
    assert [notice.code for notice in driver.notices] == ["score_invalid", "score_missing"]


def test_a_score_needs_its_class():
    with pytest.raises(UsageError, match="score_field needs positive_class"):
        Driver(learner="diwe", score_field="p")
