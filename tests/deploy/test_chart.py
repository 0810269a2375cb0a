"""The Helm chart."""

import re
import tomllib

import kubernetes_validate
import pytest
import yaml

from driftwake.formats.config import FormatConfig
from driftwake.kafka.connection import ConnectionConfig
from driftwake.pipeline.config import JoinConfig, TopologyConfig
from driftwake.settings import Settings
from tests.deploy.tools import CHART, FULL, ROOT, attempt, pod_of, render, succeed

BUILT_IN = {"ConfigMap", "Service", "StatefulSet", "PodDisruptionBudget"}
OF_THE_OPERATOR = {"ServiceMonitor", "PrometheusRule"}
BOTH = pytest.mark.parametrize("values", [{}, FULL], ids=["default", "full"])


@BOTH
def test_chart_passes_strict_lint(values):
    assert "0 chart(s) failed" in succeed("helm", "lint", "--strict", CHART, "--values=-", input=yaml.dump(values))


@BOTH
def test_manifests_fit_the_schemas_of_kubernetes(values):
    manifests = render(values)
    assert manifests.keys() == BUILT_IN | (OF_THE_OPERATOR if values else set())
    for kind in BUILT_IN:
        kubernetes_validate.validate(manifests[kind], kubernetes_validate.latest_version(), strict=True)


def test_probes_and_metrics_are_served_on_both_address_families():
    assert tomllib.loads(render({})["ConfigMap"]["data"]["settings.toml"])["http_host"] == "::"


def test_full_values_set_every_value():
    assert FULL.keys() == yaml.safe_load((CHART / "values.yaml").read_text()).keys()


@BOTH
def test_pod_is_restricted(values):
    pod = pod_of(render(values))["spec"]
    (container,) = pod["containers"]
    assert (
        pod["securityContext"].items() >= {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}.items()
    )
    wanted = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
    assert container["securityContext"].items() >= wanted.items()
    assert pod["automountServiceAccountToken"] is False
    assert "USER {runAsUser}:{runAsGroup}".format(**pod["securityContext"]) in (ROOT / "docker/Dockerfile").read_text()


def test_selectors_find_their_objects_whatever_labels_are_added():
    manifests = render(FULL | {"podLabels": {"app.kubernetes.io/name": "other", "team": "ml"}})
    labels = pod_of(manifests)["metadata"]["labels"].items()
    assert ("team", "ml") in labels
    assert manifests["Service"]["spec"]["selector"].items() <= labels
    for kind in "StatefulSet", "PodDisruptionBudget":
        assert manifests[kind]["spec"]["selector"]["matchLabels"].items() <= labels
    monitor = manifests["ServiceMonitor"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= manifests["Service"]["metadata"]["labels"].items()
    assert monitor["metadata"]["labels"]["release"] == "prometheus"


def test_settings_keep_their_values_on_the_way_through_yaml_and_toml():
    settings = tomllib.loads(render(FULL)["ConfigMap"]["data"]["settings.toml"])
    loaded = Settings.given({name: value for name, value in settings.items() if not name.startswith(("tls", "sasl"))})
    assert loaded.load(JoinConfig) == JoinConfig(label_timeout="2h", max_pending=25_000_000, stop_on_bad_stream=False)
    assert loaded.load(FormatConfig).exclude == ('note "a\\b"', "débit.*")
    wanted = {"linger.ms": "5", "message.max.bytes": "10000000", "check.crcs": "true"}
    assert loaded.load(ConnectionConfig).properties("producer").items() >= wanted.items()


def test_topology_reaches_the_worker():
    settings = tomllib.loads(render({"settings": {"topology": "shared"}})["ConfigMap"]["data"]["settings.toml"])
    assert Settings.given(settings).load(TopologyConfig).shared


def test_pods_restart_when_settings_or_files_change_but_not_on_scaling():
    default = pod_of(render())
    assert pod_of(render({"settings": {"label_timeout": "1h"}})) != default
    assert pod_of(render({"files": {"order.avsc": "{}"}})) != default
    assert pod_of(render({"replicas": 4})) == default


def test_awkward_release_names_give_distinct_valid_names():
    names = {render(release=name)["Service"]["metadata"]["name"] for name in ("7.driftwake", "a" * 53, "a" * 52 + "b")}
    assert len(names) == 3
    assert all(len(name) <= 52 and name[0].isalpha() and "." not in name for name in names)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"replica": 2}, "replica"),
        ({"kafka": {"sasl": {"mechanism": "SCRAM"}}}, "SCRAM-SHA-512"),
        ({"kafka": {"sasl": {"mechanism": "PLAIN", "username": "me"}}}, "needs kafka.sasl.passwordSecret"),
        ({"kafka": {"sasl": {"mechanism": "OAUTHBEARER"}}}, "needs settings.sasl_oauth_token_url"),
        ({"kafka": {"sasl": {"mechanism": "AWS_MSK_IAM", "username": "me"}}}, "takes no kafka.sasl.username"),
        ({"settings": {"sasl_oauth_client_secret": "tops3cret"}}, "would show in a ConfigMap"),
        ({"settings": {"schema_registry_token": "tops3cret"}}, "would show in a ConfigMap"),
        ({"settings": {"sasl_password": "tops3cret"}}, "DRIFTWAKE_SASL_PASSWORD from a Secret"),
        ({"settings": {"kafka_properties": {"sasl.password": "tops3cret"}}}, "would show in a ConfigMap"),
        ({"settings": {"kafka_properties": {"sasl": {"password": "tops3cret"}}}}, "kafka_properties"),
        ({"settings": {"instance_id": "all"}}, "set by the chart"),
        ({"settings": {"http_port": 80}}, "set by the chart"),
        ({"settings": {"default_label": False}}, "default_label"),
        ({"settings": {"topology": "global"}}, "partitioned"),
        ({"persistence": {"enabled": True, "size": "10GB"}}, "size"),
        ({"persistence": {"enabled": True}, "settings": {"state_dir": "/data"}}, "state_dir is set by the chart"),
        ({"persistence": {"enabled": True}, "extraVolumes": [{"name": "state"}]}, "another name"),
        ({"settings": {"state_dir": "/data"}}, "/data is on no writable volume: set persistence.enabled=true"),
        ({"extraEnv": [{"name": "DRIFTWAKE_STATE_DIR", "value": "/data"}]}, "no writable volume"),
        ({"settings": {"state_dir": "/data2"}, "extraVolumeMounts": [{"mountPath": "/data"}]}, "no writable volume"),
        (
            {"settings": {"state_dir": "/data"}, "extraVolumeMounts": [{"mountPath": "/data", "readOnly": True}]},
            "no writable volume",
        ),
        ({"terminationGracePeriodSeconds": 5}, "terminationGracePeriodSeconds"),
        ({"alerts": {"enabled": True, "disabled": ["DriftwakeDwn"]}}, "no such alert: DriftwakeDwn"),
    ],
)
def test_bad_values_are_refused_before_anything_is_installed(values, expected):
    done = attempt("helm", "template", CHART, "--values=-", input=yaml.dump(values))
    assert done.returncode != 0
    assert expected in done.stderr
    assert "tops3cret" not in done.stdout + done.stderr


def test_chart_installs_this_release():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert pod_of(render())["spec"]["containers"][0]["image"] == f"driftwake:{version}"


def test_example_in_the_docs_gives_the_pod_that_they_name():
    page = (ROOT / "docs/deploy.md").read_text(encoding="utf-8")
    manifests = render(yaml.safe_load(re.search("```yaml\n(.*?)```", page, re.DOTALL)[1]))
    assert f"kubectl exec {manifests['StatefulSet']['metadata']['name']}-0 " in page
    assert manifests.keys() == BUILT_IN | OF_THE_OPERATOR
