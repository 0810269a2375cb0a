"""Unit tests of the alert rules, in promtool's notation."""

import yaml

from tests.deploy.tools import ALERTS, succeed


def scenario(minutes, series, firing, interval="1m"):
    """Exactly these alerts fire within so many minutes. A key of `series` is a metric, a comma and its labels."""
    given = []
    for key, values in series.items():
        metric, _, labels = key.partition(",")
        given.append({"series": f'{metric}{{job="driftwake",{labels}}}', "values": values.strip()})
    samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
    query = f'group by (alertname) (count_over_time(ALERTS{{alertstate="firing"}}[{minutes}m]))'
    check = {"expr": query, "eval_time": f"{minutes}m", "exp_samples": samples}
    return {"interval": interval, "input_series": given, "promql_expr_test": [check]}


def firing_at(series, hours, interval):
    """At each of these `hours`, exactly its alerts are firing."""
    checks = [
        {
            "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{hour}h",
            "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in names],
        }
        for hour, names in hours.items()
    ]
    return scenario(0, series, [], interval) | {"promql_expr_test": checks}


def check_scenarios(folder, scenarios, step, only=None):
    """Evaluates the rules, or `only` those of some names, at every `step`."""
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    group["rules"] = [rule for rule in group["rules"] if only is None or rule["alert"] in only]
    rules, file = folder / "rules.yaml", folder / "tests.yaml"
    rules.write_text(yaml.dump({"groups": [group]}))
    file.write_text(yaml.dump({"rule_files": [str(rules)], "evaluation_interval": step, "tests": scenarios}))
    assert "SUCCESS" in succeed("promtool", "test", "rules", file)
