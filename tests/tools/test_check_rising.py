"""Which numbers `driftwake check` says only rise."""

from math import pi, sin

import pytest

from driftwake.records import Feature
from driftwake.runtime.sample import Sample
from driftwake.tools.check.features import rising_features

MIDNIGHT, HOUR, DAY = 1_740_787_200_000, 3_600_000, 86_400_000
COUNT = 2000


def rising(name, value, span, stamped=True):
    """`value` takes the record's number and its time since midnight. Unless `stamped`, they were sent all at once."""
    times = [HOUR + span * n // COUNT + n * 7919 % (span // COUNT) for n in range(COUNT)]
    features = [
        (0, Feature(str(n), {name: value(n, time)}, None, n, MIDNIGHT + (time if stamped else n)))
        for n, time in enumerate(times)
    ]
    return rising_features(Sample([1, 1], features=features)) == [name]


CYCLES = {
    "hour of day": (lambda n, time: round(time % DAY / HOUR, 2), DAY),
    "minute of day": (lambda n, time: time % DAY // 60_000, DAY),
    "second of day, in another zone": (lambda n, time: (time + 2 * HOUR) % DAY // 1000, DAY),
    "share of the week": (lambda n, time: time % (7 * DAY) / (7 * DAY), 7 * DAY),
    "day of year": (lambda n, time: time // DAY % 365, 365 * DAY),
}


@pytest.mark.parametrize("cycles", [0.4, 1.5, 6])
@pytest.mark.parametrize("kind", CYCLES)
def test_a_cyclic_number_does_not_only_rise_whatever_its_name_and_the_part_of_its_cycle_that_is_seen(kind, cycles):
    value, period = CYCLES[kind]
    assert not rising("x", value, int(cycles * period))


def test_nor_does_a_sine_on_its_way_up():
    assert not rising("x", lambda n, time: sin(2 * pi * time / DAY), 4 * HOUR)


@pytest.mark.parametrize("name", ["secondOfDay", "ms_since_midnight", "tod"])
def test_without_event_times_a_large_cyclic_number_is_known_by_its_name(name):
    assert not rising(name, lambda n, time: time // 1000, 9 * HOUR, stamped=False)


@pytest.mark.parametrize(
    ("name", "value", "span"),
    [
        ("row", lambda n, time: n, 9 * HOUR),
        ("sequence", lambda n, time: 0 if n % 97 == 50 else 10**6 + 3 * n, 9 * HOUR),
        ("hour_started", lambda n, time: MIDNIGHT + time, 9 * HOUR),
        ("uptime", lambda n, time: (time - 12_345) // 1000, 9 * HOUR),
        ("year", lambda n, time: 25 + time / (365 * DAY), 800 * DAY),
    ],
)
def test_counters_and_times_only_rise(name, value, span):
    assert rising(name, value, span)
