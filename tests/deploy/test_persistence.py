"""The chart's volumes, and the upgrades to and from them."""

import re
import shutil
import tomllib
from itertools import combinations

import pytest
import yaml

from tests.deploy.tools import CHART, FULL, ROOT, pod_of, render

ON = {"persistence": {"enabled": True}}
# The fields of a StatefulSet's spec that Kubernetes 1.27 lets an update change.
MUTABLE = {
    "replicas",
    "ordinals",
    "template",
    "updateStrategy",
    "persistentVolumeClaimRetentionPolicy",
    "minReadySeconds",
}
SELECTOR = {"app.kubernetes.io/name": "driftwake", "app.kubernetes.io/instance": "orders"}
FIRST_RELEASE = {
    "metadata": {"name": "driftwake-orders"},
    "spec": {
        "serviceName": "driftwake-orders",
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": SELECTOR},
    },
}


def name_of(stateful_set):
    return stateful_set["metadata"]["name"]


def immutable(stateful_set):
    return {field: value for field, value in stateful_set["spec"].items() if field not in MUTABLE}


def edited_chart(folder, file, edit):
    chart = shutil.copytree(CHART, folder / "chart")
    content = yaml.safe_load((chart / file).read_text())
    edit(content)
    (chart / file).write_text(yaml.dump(content))
    return chart


def test_state_dir_is_a_claim_of_each_pod_that_its_group_can_write():
    manifests = render(FULL)
    spec, pod = manifests["StatefulSet"]["spec"], pod_of(manifests)["spec"]
    (claim,), (container,) = spec["volumeClaimTemplates"], pod["containers"]
    (state_dir,) = (variable["value"] for variable in container["env"] if variable["name"] == "DRIFTWAKE_STATE_DIR")
    assert {"name": claim["metadata"]["name"], "mountPath": state_dir} in container["volumeMounts"]
    assert pod["securityContext"]["fsGroup"] == pod["securityContext"]["runAsGroup"]
    assert claim["metadata"]["annotations"] == {"example.com/backup": "false"}
    assert (claim["spec"]["storageClassName"], claim["spec"]["resources"]) == (
        "fast",
        {"requests": {"storage": "50Gi"}},
    )
    assert spec["persistentVolumeClaimRetentionPolicy"] == {"whenDeleted": "Delete", "whenScaled": "Retain"}


def test_stateful_set_that_keeps_its_name_keeps_its_immutable_fields(tmp_path):
    newer = edited_chart(tmp_path, "Chart.yaml", lambda chart: chart.update(version="9.0.0", appVersion="9.0.0"))
    releases = [FIRST_RELEASE]
    for persistence in {}, {"enabled": True}:
        changed = FULL | {"persistence": persistence | {"whenDeleted": "Delete", "whenScaled": "Delete"}}
        releases += [render({"persistence": persistence})["StatefulSet"], render(changed, chart=newer)["StatefulSet"]]
    upgrades = [(old, new) for old, new in combinations(releases, 2) if name_of(old) == name_of(new)]
    assert len(upgrades) == 4
    for old, new in upgrades:
        assert immutable(old) == immutable(new)


def test_persistence_changes_nothing_that_the_old_pods_or_prometheus_rely_on():
    off, on = render(FULL | {"persistence": {"enabled": False}}), render(FULL)
    assert [kind for kind in off | on if off[kind] != on[kind]] == ["StatefulSet"]


def test_pods_with_and_without_volumes_never_share_an_instance_id():
    releases = "a" * 37, "a" * 38, "a" * 53, "a" * 52 + "b"
    names = {name_of(render(values, release)["StatefulSet"]) for release in releases for values in ({}, ON)}
    assert len(names) == 2 * len(releases)
    assert max(map(len, names)) == 52


def test_values_reused_from_a_release_without_persistence_get_its_defaults(tmp_path):
    reused = edited_chart(tmp_path, "values.yaml", lambda values: values.pop("persistence"))
    for values in {}, ON:
        assert render(values, chart=reused) == render(values)


@pytest.mark.parametrize("state_dir", ["/data", "/data/join/", "/tmp/join", "join"])
def test_state_dir_may_be_on_any_writable_volume(state_dir):
    manifests = render(FULL | {"persistence": {"enabled": False}, "settings": {"state_dir": state_dir}})
    assert tomllib.loads(manifests["ConfigMap"]["data"]["settings.toml"])["state_dir"] == state_dir


def test_commands_in_the_docs_name_the_stateful_set_and_its_claims():
    page, stateful_set = (ROOT / "docs/deploy.md").read_text(encoding="utf-8"), render(ON)["StatefulSet"]
    (claim,) = stateful_set["spec"]["volumeClaimTemplates"]
    assert re.findall(r"kubectl delete statefulset (\S+)", page) == [name_of(stateful_set)]
    assert re.findall(r"kubectl patch pvc (\S+)", page) == [f"{name_of(claim)}-{name_of(stateful_set)}-0"]
