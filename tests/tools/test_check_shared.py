"""`driftwake check --topology shared`."""

import re

import pytest

from driftwake.errors import BadStreamError
from driftwake.kafka.connection import ConnectionConfig
from driftwake.kafka.internal_topics import INTERNAL_TOPICS
from driftwake.pipeline.config import JoinConfig
from driftwake.records import Feature, Label
from driftwake.runtime.sample import Sample
from driftwake.runtime.settings import WorkerSettings
from driftwake.settings import Settings
from driftwake.tools.admin import Deployment
from driftwake.tools.check.own_topics import check_own_topics
from driftwake.tools.check.pairing import check_pairing
from driftwake.tools.check.times import check_times
from tests.brokers import create_topics
from tests.tools.checking import features, labels, problems

SHARED = "--topology", "shared"
UNEQUAL = {"partitions": 5, "label_partitions": 2}
HOUR = 3_600_000


def test_any_counts_and_keys_pass_and_the_join_is_sized_as_one(check):
    """300 labels are few for five models. Of one feature a second, every other waits 1,000 s and the rest 10 s."""
    other_keys = labels(range(0, 600, 2), lambda n: n % 4, key=lambda n: f"c{n}")
    found = check(features(), other_keys, *SHARED, "--label-timeout", "1000s", "--max-pending", 200, **UNEQUAL)
    assert found.keys() == {"store"}
    waiting = int(re.search(r"about (\d+) will wait in the one join", found["store"])[1])
    assert waiting == pytest.approx((1000 + 10) / 2, rel=0.03)


def test_ids_that_never_match_fail_and_one_id_in_several_partitions_warns():
    sample = Sample([5, 2], shared=True, sizes=[21, 20])
    sample.features = [(n % 5, Feature(str(min(n, 19)), {}, None, n, n)) for n in range(21)]
    sample.labels = [(0, Label(f"o-{n}", "a", None, n, n)) for n in range(20)]
    spread, pairing = check_pairing(sample)
    assert spread.level == "warning" and re.match("1 of 20 sampled ids .* such as '19' in 0 and 4", spread.message)
    assert pairing.level == "failure" and "label_id_field" in pairing.message


def test_a_run_of_bad_records_is_found_before_and_after_a_worker_has_stopped_at_them(deployment, check):
    bad = [{"value": {"other": n}, "partition": 4} for n in range(25)]
    assert "bad_stream" in check(bad, [], *SHARED, **UNEQUAL, code=1)
    with pytest.raises(BadStreamError):
        deployment.catch_up(format="json", topology="shared")
    assert "bad_stream" in problems(deployment, *SHARED, code=1)


@pytest.mark.parametrize(
    ("ahead", "paired", "level", "told"),
    [
        (0, True, "ok", "typically stamped 10s after their feature"),
        (-5 * HOUR, True, "warning", "100 of 100 sampled labels are typically stamped 5h before their feature"),
        (9 * HOUR, True, "warning", "stamped 9h after their feature"),
        (0, False, "ok", "newest sampled label is stamped 10s after"),
        (-5 * HOUR, False, "warning", "newest sampled label is stamped 5h before"),
    ],
)
def test_the_inputs_clocks_are_compared_by_pairs_or_else_by_their_newest_records(ahead, paired, level, told):
    times = range(1_700_000_000_000, 1_700_000_100_000, 1000)
    sample = Sample([3, 2], shared=True)
    sample.features = [(0, Feature(str(time), {}, None, 0, time)) for time in times]
    sample.labels = [(0, Label(str(time * paired), "a", None, 0, time + 10_000 + ahead)) for time in times]
    (clocks,) = [one for one in check_times(sample, JoinConfig(label_timeout="2h")) if one.subject == "clocks"]
    assert clocks.level == level and told in clocks.message


def check_topics(deployment, **configs):
    """Creates these internal topics with one partition, and gives what is not in order."""
    for kind, config in configs.items():
        create_topics(deployment.kafka, deployment.topic(kind), config=config)
    settings = Settings.given({"name": deployment.name, "topology": "shared"}).compose(WorkerSettings)
    with Deployment(ConnectionConfig(bootstrap_servers=deployment.kafka), settings.topics) as tool:
        return [one for one in check_own_topics(tool, settings, 1) if one.level != "ok"]


def test_internal_topics_that_would_lose_records_fail(deployment):
    create_topics(deployment.kafka, deployment.topic("checkpoint"), partitions=2)
    right = INTERNAL_TOPICS["repartition"].settings
    examples, checkpoint = check_topics(deployment, repartition=right, examples={"cleanup.policy": "compact"})
    assert [(one.level, one.subject) for one in (examples, checkpoint)] == [
        ("failure", "examples"),
        ("failure", "checkpoint"),
    ]
    assert "Set it to delete" in examples.message and "compact alone" in checkpoint.message


def test_retention_that_has_no_bound_or_could_delete_unread_batches_warns(deployment):
    by_age = {"retention.ms": HOUR}
    found = check_topics(deployment, repartition=by_age | {"retention.bytes": 2**20}, examples=by_age)
    assert [(one.level, one.subject, re.search(r"has (no bound|retention\.\w+)", one.message)[1]) for one in found] == [
        ("warning", "repartition", "retention.bytes"),
        ("warning", "repartition", "retention.ms"),
        ("warning", "examples", "no bound"),
    ]
