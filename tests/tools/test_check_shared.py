"""`driftwake check --topology shared`."""

import re

import pytest

from driftwake.errors import BadStreamError
from driftwake.kafka.internal_topics import INTERNAL_TOPICS
from driftwake.pipeline.config import JoinConfig
from driftwake.records import Feature, Label
from driftwake.tools.check.sample import Sample
from driftwake.tools.check.times import check_times
from tests.brokers import create_topics
from tests.tools.checking import features, labels, problems

SHARED = "--topology", "shared"
UNEQUAL = {"partitions": 5, "label_partitions": 2}
HOUR = 3_600_000


def test_any_counts_and_keys_pass_and_the_join_is_sized_as_one(deployment, check):
    """300 labels are few for five models. Of one feature a second, every other waits 1,000 s and the rest 10 s."""
    other_keys = labels(range(0, 600, 2), lambda n: n % 4, key=lambda n: f"c{n}")
    assert check(features(), other_keys, *SHARED, **UNEQUAL) == {}
    store = problems(deployment, *SHARED, "--label-timeout", "1000s", "--max-pending", 200)["store"]
    waiting = int(re.search(r"about (\d+) will wait in the one join", store)[1])
    assert waiting == pytest.approx((1000 + 10) / 2, rel=0.03)


def test_ids_that_never_match_fail_and_one_id_in_several_partitions_warns(check):
    twice = [{"value": {"id": "7", "features": {"x": 1}}, "partition": partition} for partition in (1, 4)]
    found = check([*features(), *twice], labels(id=lambda n: f"o-{n}"), *SHARED, **UNEQUAL, code=1)
    assert found["pairing"].startswith("failure") and "label_id_field" in found["pairing"]
    assert re.match("warning: 1 of 600 sampled ids .* such as '7'", found["ids_across_partitions"])


def test_bad_records_add_up_over_partitions_and_are_found_after_a_worker_has_stopped_at_them(deployment, check):
    bad = [{"value": {"other": n}, "partition": n % 5} for n in range(25)]
    assert "bad_stream" not in check(bad, [], partitions=5, code=1)
    assert "bad_stream" in problems(deployment, *SHARED, code=1)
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


def test_internal_topics_that_would_lose_records_fail(deployment, check):
    create_topics(deployment.kafka, deployment.topic("examples"), config={"cleanup.policy": "compact"})
    create_topics(deployment.kafka, deployment.topic("checkpoint"), partitions=2)
    create_topics(deployment.kafka, deployment.topic("repartition"), config=INTERNAL_TOPICS["repartition"].settings)
    found = check(features(), labels(), *SHARED, code=1)
    assert found.keys() == {"examples", "checkpoint"}
    assert "Set it to delete" in found["examples"] and "compact alone" in found["checkpoint"]


def test_retention_that_has_no_bound_or_could_delete_unread_batches_warns(deployment):
    deployment.create_inputs()
    short = {"retention.ms": HOUR, "retention.bytes": 2**20}
    create_topics(deployment.kafka, deployment.topic("repartition"), config=short)
    create_topics(deployment.kafka, deployment.topic("examples"), config={"retention.ms": HOUR})
    shown = deployment("check", *SHARED).stdout.replace(deployment.name, "N")
    assert re.findall(r"^warn  (N\.\w+) has (no bound|retention\.\w+)", shown, re.MULTILINE) == [
        ("N.repartition", "retention.bytes"),
        ("N.repartition", "retention.ms"),
        ("N.examples", "no bound"),
    ]
