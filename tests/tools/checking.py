"""Records for `driftwake check`, and its findings."""

import json

import pytest

JSON = "--format", "json"


def features(count=600, fields=lambda n: {"x": n * 7 % 10}, id=str, **more):
    return [
        {"key": str(n), "value": {"id": id(n), "features": fields(n)}, "timestamp": 1000 * (n + 1), **more}
        for n in range(count)
    ]


def labels(ids=range(600), label=lambda n: n % 2, key=str, id=str):
    return [{"key": key(n), "value": {"id": id(n), "label": label(n)}, "timestamp": 1000 * (n + 11)} for n in ids]


@pytest.fixture
def check(deployment):
    """Fills the inputs, and gives what is not in order: the level and the message, by subject."""

    def fill_and_check(features, labels, *flags, partitions=2, label_partitions=None, code=0):
        deployment.create_inputs(partitions, label_partitions)
        deployment.send("features", features)
        deployment.send("labels", labels)
        return problems(deployment, *flags, code=code)

    return fill_and_check


def problems(deployment, *flags, code=0):
    findings = json.loads(deployment("check", "--json", *JSON, *flags, code=code).stdout)["findings"]
    return {one["subject"]: f"{one['level']}: {one['message']}" for one in findings if one["level"] != "ok"}
