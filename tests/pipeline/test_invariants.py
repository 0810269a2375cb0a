"""Properties that hold for any records, in every mode of the join."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from driftwake.pipeline.output import Output
from driftwake.pipeline.task import Task
from driftwake.records import NO_TIME, Feature, Label, Rejection, Side, Tombstone
from tests.pipeline.streams import FAR, config, drain, feature, feed, label, numbered, published, side_of, store

modes = st.fixed_dictionaries(
    {
        "label_timeout": st.sampled_from([0, 5, 30]),
        "early_label_timeout": st.sampled_from([0, 4, 50]),
        "max_pending": st.sampled_from([1, 3, 100]),
        "join_sample": st.sampled_from([1.0, 1.0, 0.5]),
        "learn_at": st.sampled_from([None, "timeout"]),
        "default_label": st.sampled_from([None, None, "no"]),
    }
)


@st.composite
def streams(draw):
    records, now = [], 0
    for _ in range(draw(st.integers(1, 60))):
        now += draw(st.sampled_from([0, 1, 1, 2, 3, 40]))
        time = draw(st.sampled_from([now] * 8 + [max(0, now - 20), FAR, NO_TIME]))
        id, side = draw(st.integers(0, 7)), draw(st.sampled_from(Side))
        usable = [feature(id, time, float(now % 7)), label(id, time, ["yes", "no"][now % 2])]
        unusable = [Tombstone(side, 0), Rejection(side, "undecodable", "?", None, b"?", 0)]
        records.append(draw(st.sampled_from(usable * 6 + unusable)))
    return numbered(records)


def run_whole(task_config, records):
    task = Task(task_config, 0, 1, durable=False)
    feed(task, records)
    return task, drain(task)


@settings(derandomize=True, max_examples=250, deadline=None)
@given(modes, streams())
def test_each_feature_and_each_label_is_accounted_for_exactly_once(mode, records):
    task, output = run_whole(config(outcomes=True, stop_on_bad_stream=False, **mode), records)
    status = task.status()
    counts = status.counts
    sent = [[r.offset for r in records if side_of(r) == side and not isinstance(r, Tombstone)] for side in Side]
    dead = [[r.offset for r in output.rejections if r.side == side] for side in Side]
    assert sorted([prediction.offset for _, prediction in output.predictions] + dead[0]) == sent[0]

    left = Counter(outcome.status for _, outcome in output.outcomes)
    assert len({outcome.offset for _, outcome in output.outcomes}) == left.total()
    assert left == Counter({status_name: getattr(counts, status_name) for status_name in left})
    features = sum(isinstance(record, Feature) for record in records)
    assert features == left.total() + counts.unsampled + counts.not_admitted + status.waiting_features

    assert len(set(dead[1])) == len(dead[1]) == counts.labels_rejected + counts.labels_orphaned
    named = counts.labels_superseded + counts.labels_unsampled + counts.labels_not_admitted
    named += counts.labels_before_start + counts.labels_withdrawn
    assert len(sent[1]) == left["learned"] + len(dead[1]) + named + counts.labels_after_default + status.waiting_labels
    assert status.model_version == status.scores.labelled == left["learned"] + left["defaulted"]
    given_labels = {(record.id, record.label) for record in records if isinstance(record, Label)}
    assert {(o.id, o.label) for _, o in output.outcomes if o.status == "learned"} <= given_labels


@settings(derandomize=True, max_examples=120, deadline=None)
@given(modes, streams(), st.data())
def test_batches_commits_and_restarts_change_nothing(mode, records, data):
    task_config = config(outcomes=True, stop_on_bad_stream=False, **mode)
    whole, expected = run_whole(task_config, records)
    task, entries, output = Task(task_config, 0, 1), {}, Output()
    while records:
        size = data.draw(st.integers(1, 9))
        feed(task, records[:size])
        records = records[size:]
        drain(task, data.draw(st.integers(1, 5)), into=output)
        then = data.draw(st.sampled_from(["go on", "commit", "restart", "clean restart"]))
        if then != "go on":
            store(entries, task.changes(snapshot=then == "clean restart"))
        if "restart" in then:
            task = Task.restore(task_config, 0, 1, dict(entries))
    assert (published(output), output.expected) == (published(expected), expected.expected)
    assert task.status().expected_accuracy == whole.status().expected_accuracy
    assert (task.status().counts, task.status().scores) == (whole.status().counts, whole.status().scores)
