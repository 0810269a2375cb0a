"""The counters of alerts add up over workers to what was committed, through aborts, rebalances and restarts."""

import json
from collections import Counter
from random import Random

import pytest
from prometheus_client import generate_latest

from driftwake.pipeline.alert_quality import Confusion
from tests.ops.scrapes import samples
from tests.simulation import streams
from tests.simulation.backends import SimulatedBackend
from tests.simulation.shared_group import SharedGroup
from tests.simulation.worker_group import WorkerGroup

RESULTS = dict(zip([(True, True), (True, False), (False, True), (False, False)], Confusion._fields, strict=True))


def scrape(monitor):
    return samples(generate_latest(monitor.registry).decode())


def published(group):
    """What the counters should be, by the predictions and the outcomes that a reader sees."""
    predictions, outcomes = (
        [json.loads(one.value()) for one in group.read(kind)] for kind in ("predictions", "outcomes")
    )
    results = (RESULTS[one["prediction"] == "yes", one["label"] == "yes"] for one in outcomes if one["label"])
    alerts = sum(one["label"] == "yes" for one in predictions)
    return {"alerts_total": alerts} | Counter(f"alert_results_total/{result}" for result in results)


@pytest.mark.parametrize("topology", [WorkerGroup, SharedGroup], ids=["partitioned", "shared"])
def test_every_alert_and_result_is_counted_once(topology):
    group = topology(SimulatedBackend(), 2, label_partitions=2, **streams.MODES["default_label"])
    parts = (streams.stream(Random(first), 120, 2, first=first) for first in range(0, 480, 120))

    def cut_off_once_it_has_predicted(process, call):
        if call == "flush" and group.backend.ends("sim.predictions") != before:
            process.disconnected_until, process.before_call = group.backend.now() + 12, lambda *_: None

    group.start("a")
    group.send(next(parts))
    group.run_until_committed()
    before, group.clients["a"].before_call = group.backend.ends("sim.predictions"), cut_off_once_it_has_predicted
    group.send(next(parts))
    group.idle(40)
    group.start("b")
    group.idle(5)
    group.send(next(parts))
    group.run_until_committed()
    group.stop("a")
    monitors = [group.monitors["a"], group.monitors["b"]]
    group.start("a")
    group.idle(5)
    group.send(next(parts))
    group.run_until_committed()
    group.idle(3)

    scrapes, wanted = [scrape(one) for one in (*monitors, group.monitors["a"])], published(group)
    assert scrapes[0]["aborts_total"] and all(one["alerts_total"] for one in scrapes)
    assert len(wanted) == 5 and {name: sum(one[name] for one in scrapes) for name in wanted} == wanted
    tasks = range(1 if topology is SharedGroup else 2)
    assert sum(group.status(task).alerts.overall.alerts.count for task in tasks) == wanted["alerts_total"]
    thresholds = {name: value for one in scrapes for name, value in one.items() if name.startswith("alert_threshold")}
    assert thresholds == {f"alert_threshold/{task}": group.status(task).threshold for task in tasks}
