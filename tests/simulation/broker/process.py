"""One worker's process as the broker sees it."""

from confluent_kafka import KafkaError, KafkaException

from driftwake.kafka.protocols import TopicInfo
from tests.simulation.broker.consumers import Consumer, RestoreConsumer
from tests.simulation.broker.producer import Producer


class Crash(BaseException):
    """SIGKILL. The process is dead before this is raised, so no `finally` of the worker reaches the broker."""


class Process:
    """The worker's `Clients`, `Cluster` and `Clock` in one. Faults are injected through `before_call`."""

    def __init__(self, broker, instance_id, *, queue_size=100_000, record_seconds=0.0):
        self.broker = broker
        self.instance_id = instance_id
        self.queue_size = queue_size
        self.record_seconds = record_seconds
        """What producing one record costs."""
        self.dead = self.frozen = False
        self.disconnected_until = 0.0
        self.before_call = lambda process, call: None
        self.producers, self.readers = [], []
        self.clock = self.cluster = self

    @property
    def connected(self):
        return self.broker.now >= self.disconnected_until

    @property
    def heartbeating(self):
        return self.connected and not self.dead and not self.frozen

    def call(self, name):
        """Every client method starts here."""
        if not self.dead:
            self.before_call(self, name)
        if self.dead:
            raise Crash

    def wait(self, condition, timeout):
        """Blocks until the broker can be reached and the condition holds, and tells whether that came in time."""
        deadline = self.broker.now + timeout
        while not (self.connected and condition()):
            if self.broker.now >= deadline:
                return False
            self.broker.advance(max(min(0.1, deadline - self.broker.now), 1e-6))
        self.broker.advance(0.0005)
        return True

    def reach(self, timeout, condition=lambda: True):
        if not self.wait(condition, timeout):
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "Timed out", retriable=True))

    def monotonic(self):
        return self.broker.now

    def sleep(self, seconds):
        self.call("sleep")
        self.broker.advance(seconds)

    def consumer(self):
        return Consumer(self)

    def restore_consumer(self):
        self.readers.append(RestoreConsumer(self))
        return self.readers[-1]

    def producer(self, on_failure):
        self.producers.append(Producer(self, on_failure))
        return self.producers[-1]

    def offsets(self, topic_partitions, kind, timeout):
        self.call("offsets")
        if not self.wait(lambda: True, timeout):
            return {}
        return {tp: getattr(log, kind) for tp in topic_partitions if (log := self.broker.log(tp))}

    def offsets_at(self, topic_partitions, timestamp, timeout):
        self.call("offsets")
        if not self.wait(lambda: True, timeout):
            return {}
        return {tp: log.offset_at(timestamp) for tp in topic_partitions if (log := self.broker.log(tp))}

    def reachable(self, topic, timeout):
        return self.connected or self.wait(lambda: True, timeout)

    def topics(self, names, timeout):
        self.call("topics")
        if not self.wait(lambda: True, timeout):
            return {}
        known = {name: TopicInfo(self.broker.topic_ids[name], len(logs)) for name, logs in self.broker.topics.items()}
        return {name: known.get(name) for name in names}
