"""The alerts, the dashboard and the docs agree with the metrics."""

import json
import re
from dataclasses import replace

import pytest
import yaml
from msgspec import structs
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from driftwake.ops.metrics import Metrics
from driftwake.ops.monitor import STORED_SETTINGS_SECONDS, Monitor
from driftwake.pipeline.task import Task
from driftwake.records import ALL_CAUSES, Side
from tests.deploy.rule_tests import check_scenarios, scenario
from tests.deploy.test_rare_class_rules import AGAINST_THE_PAST
from tests.deploy.tools import ALERTS, FULL, ROOT, render, succeed
from tests.pipeline.streams import DAY, config, drain, feature, feed, label, numbered

RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
PANELS = json.loads((ROOT / "docker/grafana/dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]

# In promtool's notation, a sample a minute for 26 hours: `0+60x1560` rises by one a second.
FLAT, RISING = "0x1560", "0+60x1560"
HEALTHY = {
    "up": "1x1560",
    "driftwake_ready": "1x1560",
    'driftwake_records_in_total,side="features"': RISING,
    'driftwake_records_in_total,side="labels"': RISING,
    "driftwake_lag_records": "50x1560",
    "driftwake_stream_time_stalled_records": "0 3 2000 2000 0x1556",
    "driftwake_aborts_total": "0x20 1x1540",
    "driftwake_rebalances_total": "1+1x10 11x1550",
    "driftwake_registry_failures_total": "0x20 1x1540",
    'driftwake_settings_differ,against="stored"': FLAT,
    'driftwake_settings_differ,against="workers"': "0x20 1 1 0x1538",
    "driftwake_input_gaps_total": FLAT,
    'driftwake_dead_letters_total,reason="undecodable"': "0+0.1x1560",
    "driftwake_orphan_labels_total": "0+1x1560",
    'driftwake_examples_total,outcome="evicted"': FLAT,
    "driftwake_join_memory_bytes": "390000000x1560",
    "driftwake_join_memory_limit_bytes": "500000000x1560",
    "driftwake_accuracy_ratio": "0.9x1560",
    'driftwake_baseline_accuracy_ratio,baseline="majority"': "0.9x1560",
    **{f'driftwake_started_episodes_total,cause="{cause}"': FLAT for cause in ALL_CAUSES},
    **{f'driftwake_open_episodes,cause="{cause}"': FLAT for cause in ALL_CAUSES},
}
TASK, REPLICA = (f'driftwake_replica_position,instance="{name}"' for name in ("task", "replica"))
HEALTHY_SHARED = {
    TASK: "100+60x1560",
    REPLICA: "90+60x1560",
    "driftwake_repartition_lag_records": "10x1560",
    "driftwake_awaited_partitions": "0x20 1 1 0x1538",
}
STORES = {f'driftwake_state_disk_bytes,partition="{partition}"': "4000000000x60" for partition in (0, 1)}
FREE = "driftwake_state_disk_free_bytes"
STANDING = {TASK: "100x60", REPLICA: "100x60"}
RECENT_AUC, RECENT_EXAMPLES = (f'driftwake_{name},span="recent"' for name in ("roc_auc", "scored_examples"))
THRESHOLD = {
    "driftwake_alert_threshold": "0.05x100",
    "driftwake_accuracy_ratio": "0.8x100",
    RECENT_AUC: "0.8x100",
    RECENT_EXAMPLES: "9000x100",
    'driftwake_positive_ratio,span="recent"': "0.01x100",
}
EPISODES = "started_episodes_total", "open_episodes"
FAULTS = {
    "DriftwakeDown": (8, {"up": FLAT}),
    "DriftwakeNotReady": (30, {"driftwake_ready": "0 0 0 1 " * 10}),
    "DriftwakeNoFeatures": (40, {'driftwake_records_in_total,side="features"': "0+60x20 1200x30"}),
    "DriftwakeFallingBehind": (45, {"driftwake_lag_records": "0+100x60"}),
    "DriftwakeStreamTimeStopped": (55, {"driftwake_stream_time_stalled_records": RISING}),
    "DriftwakePartitionAwaited": (15, HEALTHY_SHARED | STANDING | {"driftwake_awaited_partitions": "1x60"}),
    "DriftwakeSharedTaskStalled": (15, HEALTHY_SHARED | STANDING),
    "DriftwakeReplicaBehind": (20, HEALTHY_SHARED | {REPLICA: "90+30x60"}),
    "DriftwakeAborting": (20, {"driftwake_aborts_total": "0+1x60"}),
    "DriftwakeRebalancing": (40, {"driftwake_rebalances_total": "0+1x60"}),
    "DriftwakeSettingsDiffer": (20, {'driftwake_settings_differ,against="workers"': "0x10 1x50"}),
    "DriftwakeRegistryUnreachable": (10, {"driftwake_registry_failures_total": RISING}),
    "DriftwakeInputLost": (10, {"driftwake_input_gaps_total": "1x60"}),
    "DriftwakeDeadLetters": (30, {'driftwake_dead_letters_total,reason="undecodable"': "0+6x60"}),
    "DriftwakeOrphanLabels": (30, {"driftwake_orphan_labels_total": "0+30x60"}),
    "DriftwakeNoLabels": (
        1500,
        {'driftwake_records_in_total,side="labels"': FLAT, "driftwake_orphan_labels_total": FLAT},
    ),
    "DriftwakeJoinFull": (30, {'driftwake_examples_total,outcome="evicted"': RISING}),
    "DriftwakeJoinMemoryHigh": (20, {"driftwake_join_memory_bytes": "390000000+2000000x30"}),
    "DriftwakeStateDiskFilling": (20, STORES | {FREE: "2100000000-20000000x30"}),
    "DriftwakeBelowBaseline": (70, {"driftwake_accuracy_ratio": "0.8x100"}),
    "DriftwakeLabelFlood": (11, {f'driftwake_{name},cause="label_flood"': "0x10 1" for name in EPISODES}),
    "DriftwakeLabelSilence": (11, {f'driftwake_{name},cause="label_silence"': "0x10 1" for name in EPISODES}),
    "DriftwakeDrift": (20, {'driftwake_started_episodes_total,cause="input_changed"': "0x10 1x50"}),
    "DriftwakeLabelChanged": (20, {'driftwake_open_episodes,cause="label_changed"': "0x10 1x50"}),
    "DriftwakeStoppedArriving": (20, {'driftwake_open_episodes,cause="stopped_arriving"': "0x10 1x50"}),
    "DriftwakeInputChanged": (20, {'driftwake_open_episodes,cause="input_changed"': "0x10 2x50"}),
}


def test_each_fault_fires_its_alert_alone_and_a_healthy_worker_none(tmp_path):
    assert list(FAULTS) == [rule["alert"] for rule in RULES if rule["alert"] not in AGAINST_THE_PAST]
    cases = [(minutes, changes, [name]) for name, (minutes, changes) in FAULTS.items()]
    cases += [(90, {}, []), (1500, {}, []), (60, {"driftwake_lag_records": "900000-1000x100"}, [])]
    idle = STANDING | {"driftwake_repartition_lag_records": FLAT}
    cases += [(60, HEALTHY_SHARED, []), (60, HEALTHY_SHARED | idle, [])]
    compacting = STORES | {FREE: "2100000000x10 1000000000x2 2100000000x20"}
    cases += [(30, compacting, []), (10, {FREE: "100000000x10"}, ["DriftwakeStateDiskFilling"])]
    changed = {'driftwake_settings_differ,against="stored"': f"0x2 1x{int(STORED_SETTINGS_SECONDS) // 60 - 1} 0x20"}
    cases += [(30, changed, ["DriftwakeSettingsDiffer"])]
    cases += [(70, THRESHOLD, []), (70, THRESHOLD | {RECENT_AUC: "0.45x100"}, ["DriftwakeBelowBaseline"])]
    cases += [(70, THRESHOLD | {RECENT_AUC: "0.45x100", RECENT_EXAMPLES: "2000x100"}, [])]
    rare = {'driftwake_baseline_accuracy_ratio,baseline="majority"': "0.99x100"}
    for worse in {"driftwake_alert_threshold": "0.5x100"}, rare | {"driftwake_accuracy_ratio": "0.5x100"}:
        cases += [(70, THRESHOLD | worse, ["DriftwakeBelowBaseline"])]
    cases += [(70, THRESHOLD | rare, [])]
    for name, cause in ("DriftwakeLabelFlood", "label_flood"), ("DriftwakeLabelSilence", "label_silence"):
        started, is_open = (f'driftwake_{metric},cause="{cause}"' for metric in EPISODES)
        cases += [(3, {started: "0x2 1"}, [name]), (1, {started: "1 1", is_open: "1 1"}, [name])]
    for step in "1m", "1h":  # A day in steps of a minute would be slow.
        chosen = [case for case in cases if (case[0] > 100) == (step == "1h")]
        check_scenarios(
            tmp_path, [scenario(minutes, HEALTHY | own, firing) for minutes, own, firing in chosen], step, FAULTS
        )


def test_rules_of_the_chart_are_valid_and_watch_only_their_release(tmp_path):
    manifests = render(FULL)
    (tmp_path / "rules.yaml").write_text(yaml.dump(spec := manifests["PrometheusRule"]["spec"]))
    assert f"{len(RULES) - 1} rules found" in succeed("promtool", "check", "rules", tmp_path / "rules.yaml")
    ours = f'{{namespace="ml", job="{manifests["Service"]["metadata"]["name"]}"'
    for rule in spec["groups"][0]["rules"]:
        assert rule["expr"].count(ours) == len(re.findall(r"\b(?:up|ALERTS|driftwake_\w+)\b", rule["expr"]))
        assert rule["annotations"]["runbook_url"] == f"https://wiki.example.com/runbook#{rule['alert'].lower()}"


def test_queries_of_the_dashboard_are_valid(tmp_path):
    rules = [
        {"record": f"q{n}", "expr": re.sub(r"\$__rate_interval|\$window", "1m", query)}
        for n, query in enumerate(QUERIES)
    ]
    (tmp_path / "rules.yaml").write_text(yaml.dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(QUERIES)} rules found" in succeed("promtool", "check", "rules", tmp_path / "rules.yaml")


@pytest.fixture(scope="module")
def exposed():
    """The samples of a worker that has done a little of everything."""
    labelled = [one for id in ("yes", "no") for one in (structs.replace(feature(id, 0), score=0.9), label(id, 1, id))]
    task = Task(replace(config(positive_class="yes", threshold=0.5), score_field="score"), 0, 1)
    feed(task, numbered([*labelled, label("z", 2), *(feature(id, DAY) for id in "cde")]))
    output = drain(task)
    monitor = Monitor()
    monitor.running(task.status())
    monitor.processed(output)
    monitor.lag(0, Side.FEATURES, 0)
    monitor.unjoined(0, Side.FEATURES, 0)
    monitor.replica(0, 0)
    monitor.awaited(0)
    monitor.disk({0: 1}, 1)
    families = text_string_to_metric_families(generate_latest(monitor.registry).decode())
    return [sample for family in families for sample in family.samples]


def test_every_metric_and_label_value_that_is_asked_for_exists(exposed):
    for query in [*QUERIES, *(rule["expr"] for rule in RULES)]:
        selectors = re.findall(r"(\w+)\{(.*?)\}", query)
        assert selectors
        for metric, matchers in selectors:
            # Prometheus makes `up` and `ALERTS`, and there are figures of the process only on Linux.
            if metric in ("up", "ALERTS", "process_cpu_seconds_total", "process_resident_memory_bytes"):
                continue
            found = {pair for sample in exposed if sample.name == metric for pair in [(), *sample.labels.items()]}
            assert found, f"{metric} does not exist"
            for name, values in re.findall(r'(\w+)[!=]+~?"(.*?)"', matchers):
                assert name in ("job", "namespace") or {(name, value) for value in values.split("|")} <= found


def test_every_alert_has_its_entry_in_the_runbook():
    entries = re.findall(r"^### (Driftwake\w+)$", (ROOT / "docs/runbook.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert entries == [rule["alert"] for rule in RULES]


def test_table_in_the_docs_lists_every_metric():
    rows = []
    for metric in vars(Metrics(CollectorRegistry())).values():
        (family,) = metric.describe()
        name = family.name + ("_total" if family.type == "counter" else "")
        labels = ", ".join(f"`{name}`" for name in metric._labelnames)
        rows.append(f"| `{name}` | {family.type} | {labels} | {family.documentation} |")
    page = (ROOT / "docs/metrics.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| `driftwake_.*$", page, re.MULTILINE) == rows
