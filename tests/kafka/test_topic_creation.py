"""Creating topics under the rules of hosted services, on a mock of those rules in front of real Kafka."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from driftwake.errors import DriftwakeError
from driftwake.kafka import topics
from driftwake.kafka.config import TopicConfig
from driftwake.kafka.topics import STATE_SETTINGS, topic_settings
from driftwake.pipeline.config import TaskConfig, TopologyConfig
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.topics import ensure_topics
from driftwake.tools.check import own_topics
from driftwake.tools.check.own_topics import check_own_topics
from tests.brokers import admin_client, create_topics
from tests.kafka import hosted_mock
from tests.kafka.hosted_mock import HostedAdminMock

TUNING = STATE_SETTINGS.keys() - {"cleanup.policy"}


@pytest.fixture
def settings(kafka, name, monkeypatch):
    for module in topics, own_topics:
        monkeypatch.setattr(module, "EXPECTED_SECONDS", 1)
    create_topics(kafka, f"{name}.features", f"{name}.labels", partitions=2)
    return WorkerSettings(TopicConfig(name=name))


@pytest.fixture
def admin(kafka):
    with admin_client(kafka) as admin:
        yield admin


def failures_of_check(admin, settings):
    findings = check_own_topics(SimpleNamespace(admin=admin), settings, 2)
    return [one.message for one in findings if one.level == "failure"]


@pytest.mark.parametrize(
    ("rules", "left_out", "replicas"),
    [
        (hosted_mock.confluent_cloud, {"min.cleanable.dirty.ratio"}, -1),
        (hosted_mock.msk_serverless, TUNING, -1),
        (hosted_mock.redpanda_serverless, {"segment.ms"}, -1),
        (hosted_mock.without_default_replication, set(), 3),
        (hosted_mock.with_two_in_sync, set(), 3),
        (hosted_mock.with_two_brokers, set(), 2),
        (hosted_mock.policy_that_gives_no_reason, TUNING - {"segment.bytes"}, 3),
    ],
)
def test_the_state_topic_is_compacted_and_has_all_else_that_the_service_allows(
    admin, settings, rules, left_out, replicas
):
    hosted, state = HostedAdminMock(admin, rules), settings.topics.topic("state")
    assert failures_of_check(hosted, settings) == [] and not hosted.created
    assert ensure_topics(hosted, settings) == dict.fromkeys(settings.topics.inputs, 2)
    config, asked_replicas = hosted.created[state]
    config.pop("min.insync.replicas", None)
    assert (config, asked_replicas) == (
        {key: STATE_SETTINGS[key] for key in STATE_SETTINGS.keys() - left_out},
        replicas,
    )
    assert len(hosted.created) == 5
    assert topic_settings(admin, state)["cleanup.policy"] == "compact"
    assert failures_of_check(hosted, settings) == []


def test_brokers_that_are_down_do_not_cost_a_topic_its_replicas(admin, settings):
    hosted = HostedAdminMock(admin, hosted_mock.with_one_of_three_brokers_down)
    with pytest.raises(DriftwakeError, match="larger than available brokers"):
        ensure_topics(hosted, settings)
    assert not hosted.created


def test_compaction_is_never_given_up_and_nothing_else_is_prescribed(admin, settings):
    hosted = HostedAdminMock(admin, hosted_mock.without_compaction)
    (checked,) = failures_of_check(hosted, settings)
    with pytest.raises(DriftwakeError) as raised:
        ensure_topics(hosted, settings)
    for message in checked, str(raised.value):
        assert "cleanup.policy must be delete" in message and "must be compacted" in message
        assert not any(name in message for name in TUNING)
    assert settings.topics.topic("state") not in hosted.created


def test_check_warns_of_an_existing_topic_that_takes_only_small_records(kafka, admin, settings):
    create_topics(kafka, small := settings.topics.topic("dead_letter"), config={"max.message.bytes": 100_000})
    create_topics(kafka, settings.topics.topic("predictions"))
    findings = check_own_topics(SimpleNamespace(admin=admin), settings, 2)
    (message,) = [one.message for one in findings if one.level == "warning"]
    assert f"{small} has max.message.bytes=100000," in message


@pytest.mark.parametrize(
    ("rules", "warned"),
    [
        (hosted_mock.confluent_cloud, []),
        (hosted_mock.msk_serverless, []),
        (hosted_mock.with_a_week_at_most, ["repartition"]),
    ],
)
def test_check_warns_beforehand_if_a_service_refuses_an_internal_topics_retention(admin, settings, rules, warned):
    shared = replace(settings, task=TaskConfig(topology=TopologyConfig(topology="shared")))
    findings = list(check_own_topics(SimpleNamespace(admin=HostedAdminMock(admin, rules)), shared, 2))
    assert [one.subject for one in findings if one.level != "ok"] == warned
    assert all(topic in findings[-1].message for topic in list(shared.used_topics.values())[2:])
