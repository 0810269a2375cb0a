"""Asking a worker's server as Prometheus and the kubelet do."""

from contextlib import closing
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families


def get(port, path):
    """The status and the text."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def samples(text):
    """Name and label values -> value, without the prefix: `records_in_total/features`."""
    return {
        "/".join([sample.name.removeprefix("driftwake_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def port_of(worker):
    worker.wait_for_log("serving metrics and probes")
    return next(event["port"] for event in worker.events if "port" in event)
