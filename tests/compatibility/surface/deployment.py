"""What a worker on a real broker shows: its topics' records, its HTTP routes, its metrics, and the tools' JSON."""

import json
import re
from contextlib import closing
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

from driftwake.testing import running_worker
from tests import brokers
from tests.compatibility.surface.python_api import instance_attributes
from tests.compatibility.surface.shared import CHECKOUT, FLAGS, RECORDING, key_paths, output_of

DEPLOYMENT_PARTS = ("topics", "routes", "metrics", "tools")
_ROUTES = ("/healthz", "/readyz", "/metrics")


def of_deployment(bootstrap):
    """The facts of each part, from one worker that takes the recording and a record too large to use."""
    name, port = brokers.unique_name("surface"), brokers.free_port()
    where = "--bootstrap-servers", bootstrap, "--name", name
    brokers.create_topics(bootstrap, f"{name}.features", f"{name}.labels")
    output_of("publish", RECORDING, *where, "--format", "json")
    brokers.produce(bootstrap, f"{name}.features", [{"key": b"k" * 20_000, "value": b"{}"}])
    checked = brokers.driftwake("check", *where, "--format", "json", "--json").stdout

    with brokers.WorkerProcess(bootstrap, name, *FLAGS, format="json", http_host="127.0.0.1", http_port=port) as worker:
        worker.wait_for_log("partition restored")
        brokers.wait_until(lambda: _has_caught_up(where), "the worker to catch up", timeout=120, interval=0.5)
        counts = _inspect(where)["partitions"][0]["counts"]
        brokers.wait_until(lambda: _has_reported(port, counts), "the metrics to show the last commit and the lag")
        routes = {f"GET {route}: {_get(port, route)[0]}" for route in _ROUTES}
        metrics = set(_metrics(_get(port, "/metrics")[1]))
        assert worker.terminate() == 0

    tools = {*key_paths(_inspect(where), "inspect"), *key_paths(json.loads(checked), "check")}
    with running_worker(bootstrap, brokers.unique_name("surface"), learner="diwe", outcomes=True) as running:
        tools.update(instance_attributes(running, "RunningWorker"), key_paths(running.topics, "RunningWorker().topics"))
        suffixes = {kind: topic.partition(".")[2] for kind, topic in running.topics.items()}
    topics = {f"{kind}: NAME.{suffix}" for kind, suffix in suffixes.items()}
    topics.update(_records(bootstrap, {kind: f"{name}.{suffix}" for kind, suffix in suffixes.items()}))
    return {"topics": topics, "routes": routes, "metrics": metrics, "tools": tools}


def documented_metrics():
    """From docs/metrics.md, which another test holds to the code. One worker does not show them all."""
    page, facts = (CHECKOUT / "docs" / "metrics.md").read_text(encoding="utf-8"), set()
    for name, kind, labels in re.findall(r"^\| `(driftwake_\w+)` \| (\w+) \| (.*?) \|", page, re.MULTILINE):
        facts |= {f"{name}: {kind}", *(f"{name}: label {label}" for label in re.findall(r"\w+", labels))}
    return facts


def _inspect(where):
    return json.loads(output_of("inspect", *where, "--json"))


def _has_caught_up(where):
    return [(one["feature_lag"], one["label_lag"]) for one in _inspect(where)["partitions"]] == [(0, 0)]


def _has_reported(port, counts):
    page = _get(port, "/metrics")[1]
    totals = [f'driftwake_records_in_total{{side="{side}"}} {counts[side]}.0' for side in ("features", "labels")]
    return all(text in page for text in [*totals, "driftwake_lag_records{"])


def _get(port, route):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", route)
        response = connection.getresponse()
        return response.status, response.read().decode()


def _metrics(page):
    for family in text_string_to_metric_families(page):
        if not family.name.startswith("driftwake_") or family.name.endswith("_created"):
            continue
        for sample in family.samples:
            yield f"{sample.name}: {family.type}"
            for label, value in sample.labels.items():
                yield f"{sample.name}: label {label}"
                if label not in ("partition", "le"):
                    yield f"{sample.name}: label {label}={value}"


def _records(bootstrap, topics):
    for kind in "predictions", "flags", "events", "outcomes":
        values = [json.loads(message.value()) for message in brokers.read_topic(bootstrap, topics[kind])]
        yield from key_paths(values, kind)
    for message in brokers.read_topic(bootstrap, topics["dead_letter"]):
        yield from (f"dead_letter: header {header}" for header, _ in message.headers())
