"""The `label_timeout` that `init` proposes, from samples that hide long delays."""

from random import Random

import pytest

from driftwake.formats.config import FormatConfig
from driftwake.formats.decoding import Decoder
from driftwake.records import Side
from driftwake.tools.init.delays import estimate_delays
from driftwake.tools.init.topic_sample import decode
from tests.tools.init_topics import DAY, HOUR, START, at, chargebacks, doubted, iso, payments, proposed, topic


def uniform_delays(count, longest):
    """A label for each feature, as far as it has come when the last feature does."""
    random = Random(1)
    features = [{"key": str(n), "value": {"features": {}}, "timestamp": at(n)} for n in range(count)]
    labels = [
        one | {"value": {"label": 1}, "timestamp": one["timestamp"] + random.randrange(longest)} for one in features
    ]
    labels = sorted((one for one in labels if one["timestamp"] < at(count)), key=lambda one: one["timestamp"])
    return [topic(Side.FEATURES, "f", features), topic(Side.LABELS, "l", labels)]


def median_share(topics, longest):
    sample = decode(topics, Decoder(FormatConfig(format="json")))
    return estimate_delays(sample, topics[Side.LABELS]).quantile(0.5) / longest


def test_labels_that_are_still_to_come_do_not_shorten_the_estimate():
    """The plain median of these pairs is 0.35 of the longest delay."""
    assert median_share(uniform_delays(3000, 2400 * HOUR), 2400 * HOUR) == pytest.approx(0.5, abs=0.04)


def test_labels_that_retention_has_deleted_do_not_lengthen_the_estimate():
    topics = uniform_delays(3000, 2400 * HOUR)
    topics[Side.LABELS].windows[0][:-500] = []
    topics[Side.LABELS].size = 500
    assert median_share(topics, 2400 * HOUR) == pytest.approx(0.5, abs=0.06)


def test_windows_that_favour_short_delays_do_not_shorten_the_estimate():
    """The plain median of these pairs is 0.35 of the longest delay."""
    topics = uniform_delays(12_000, 400 * HOUR)
    spans = [range(at(start), at(start + 500)) for start in range(0, 12_000, 1500)]
    for one in topics:
        one.windows = [[message for message in one.messages if message.timestamp()[1] in span] for span in spans]
    assert median_share(topics, 400 * HOUR) == pytest.approx(0.5, abs=0.05)


def test_topics_that_are_short_against_the_delays_are_marked_with_longer_timeouts():
    numbers = [n for n in range(0, 600, 3) if n + n * 37 % 900 < 600]
    proposal = proposed(payments(), chargebacks(numbers, delay=lambda n: n * 37 % 900 * HOUR))
    doubt = doubted(proposal)["label_timeout"]
    assert "cannot be seen yet" in doubt.message and proposal.values["label_timeout"] == "30d"
    assert doubt.alternatives == [{"label_timeout": "60d"}, {"label_timeout": "120d"}]


def test_one_stray_label_does_not_hold_every_example_for_weeks():
    labels = chargebacks(range(0, 560, 3), delay=lambda n: 10 * DAY if n == 3 else HOUR)
    assert proposed(payments(), labels).values["label_timeout"] == "2h"


def test_times_of_a_bulk_load_leave_the_default_and_are_marked():
    features = [{"key": str(n), "value": {"x": n % 3}, "timestamp": START + n} for n in range(200)]
    proposal = proposed(features, [one | {"value": {"label": n % 2}} for n, one in enumerate(features)], names="fl")
    assert proposal.values["label_timeout"] == "7d" and "bulk load" in doubted(proposal)["label_timeout"].message


def test_start_from_is_mentioned_only_for_a_long_history():
    def hints(count):
        return [hint.setting for hint in proposed(payments(count), chargebacks(range(0, count - 30, 3))).hints]

    assert "start_from" in hints(600) and "start_from" not in hints(200)


def test_max_pending_is_raised_for_a_join_that_would_overflow():
    features = payments(more=lambda n: {"created_at": iso(START + n * 10_000)})
    assert "max_pending" not in proposed(features, chargebacks(), label_timeout="60d").values
    assert proposed(features, chargebacks(), label_timeout="200d").values["max_pending"] == 3_000_000


def verdicts(labels_of, count=1500):
    """`labels_of` gives the class and delay of each label of a payment, which is a fraud once in 150."""
    labels = [(at(n) + delay, n, name) for n in range(count) for name, delay in labels_of(n % 150 == 0)]
    values = [{"payment_id": f"p{n}", "at": iso(time), "label": name} for time, n, name in sorted(labels)]
    return [{"value": value} for value in values]


def test_a_rare_class_that_comes_late_sets_the_timeout():
    labels = verdicts(lambda fraud: [("fraud", DAY) if fraud else ("ok", HOUR // 12)])
    proposal = proposed(payments(1500), labels, names="fl")
    assert proposal.values["label_timeout"] == "2d" and "'fraud' takes up to" in proposal.reasons["label_timeout"]
    assert "only 10 of its pairs" in doubted(proposal)["label_timeout"].message


def test_a_rare_class_that_corrects_another_is_waited_for():
    labels = verdicts(lambda fraud: [("ok", HOUR // 12), *[("fraud", DAY)] * fraud])
    proposal = proposed(payments(1500), labels, names="fl")
    assert (proposal.values["learn_at"], proposal.values["label_timeout"]) == ("timeout", "2d")


def test_a_class_none_of_whose_features_was_sampled_is_marked():
    labels = verdicts(lambda fraud: [("fraud", DAY) if fraud else ("ok", HOUR)], 600)
    features = [one for n, one in enumerate(payments()) if n % 150]
    assert "No sampled label of 'fraud'" in doubted(proposed(features, labels, names="fl"))["label_timeout"].message
