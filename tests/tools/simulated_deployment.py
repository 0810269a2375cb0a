"""A mock of `Deployment` over the simulated broker, so that `record` can read what simulated workers have left."""

from concurrent.futures import Future
from types import SimpleNamespace

from confluent_kafka import TopicPartition

from driftwake.tools.admin import Deployment


class SimulatedDeployment(Deployment):
    def __init__(self, backend):
        self._broker, self.topics, self.group, self.admin = backend.broker, backend.topics, backend.topics.group, self

    def __exit__(self, *_):
        pass

    def describe_topics(self, topics, request_timeout):
        answers = {topic: Future() for topic in topics.topic_names}
        for topic, answer in answers.items():
            answer.set_result(SimpleNamespace(partitions=self._broker.topics[topic]))
        return answers

    def rights(self, topics):
        return dict.fromkeys(topics)

    def offset_ranges(self, topics, partitions, end="stable"):
        logs = [self._broker.log((topic, partition)) for topic in topics for partition in range(partitions)]
        return {log.topic_partition: range(log.start, getattr(log, end)) for log in logs}

    def offsets_at(self, ranges, timestamp):
        return {
            tp: next((one.offset() for one in self.read({tp: offsets}) if one.time >= timestamp), offsets.stop)
            for tp, offsets in ranges.items()
        }

    def group_offsets(self, topic_partitions):
        offsets = self._broker.group.offsets
        return [TopicPartition(*tp, *offsets[tp]) for tp in topic_partitions if tp in offsets]

    def read(self, ranges):
        return (one for tp in ranges for one in self._broker.log(tp).committed() if one.offset() in ranges[tp])
