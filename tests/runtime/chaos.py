"""Worker processes on live traffic and a real broker, and the faults that can be done to them."""

import time
from collections import Counter
from contextlib import ExitStack, closing
from itertools import count
from random import Random
from threading import Event, Thread

from confluent_kafka import KafkaException, Producer

from driftwake.kafka.topics import STATE_SETTINGS
from driftwake.runtime.settings import WorkerSettings
from tests import brokers
from tests.simulation import oracle, streams
from tests.simulation.backends import RealBackend

PARTITIONS = 3
_FULL_RATE_SECONDS = 20
_QUICK = ["--kafka-properties=session.timeout.ms=3000", "--kafka-properties=transaction.timeout.ms=3000"]


class Chaos(ExitStack):
    """A chaos test's traffic and workers. As a context manager, it ends all that it started.

    `broker` is a `LocalKafka` that it may restart.
    """

    FAULTS = "sigkill", "sigterm", "sigstop", "broker_restart", "broker_kill", "scale_out", "scale_in", "compaction"

    TOPOLOGY = "partitioned"

    def __init__(self, broker, mode, learner="diwe", seed=0):
        super().__init__()
        self.counts = [PARTITIONS, PARTITIONS]
        self._changelogs = {"state": PARTITIONS}
        """The compacted topics, each with the number of its partitions that hold a manifest."""
        self.broker, self.name, self.random = broker, brokers.unique_name("chaos"), Random(seed)
        self.settings = {"learner": learner, "topology": self.TOPOLOGY} | streams.SMALL_MODEL | streams.MODES[mode]
        self.backend = self.enter_context(closing(RealBackend(broker.bootstrap, self.name)))
        self.topics = self.backend.topics
        self.workers, self.done = [], Counter()
        self._stop_traffic, self._undelivered = Event(), []
        self._progress_at = self._producer = None
        self._traffic = Thread(target=self._send_traffic, args=[Random(seed)])

    def begin(self):
        """Starts the traffic and one worker."""
        brokers.compile_once(self.settings["learner"])
        for topic, partitions in zip(self.topics.inputs, self.counts, strict=True):
            self.backend.create(topic, partitions=partitions)
        eager = STATE_SETTINGS | {"segment.ms": 1000, "min.cleanable.dirty.ratio": 0.01}
        changelogs = map(self.topics.topic, self._changelogs)
        brokers.create_topics(self.broker.bootstrap, *changelogs, partitions=PARTITIONS, config=eager)
        self._progress_at = time.monotonic()
        self._traffic.start()
        self.callback(self._traffic.join)
        self.callback(self._stop_traffic.set)
        self._start_worker()
        self._wait_for_progress()

    def inject(self, fault):
        """Injects a fault, and returns once every partition commits again."""
        time.sleep(self.random.random() * 0.1)  # anywhere in a transaction
        getattr(self, f"_{fault}")()
        self.done[fault] += 1
        self._wait_for_progress()

    def check(self):
        """Ends the traffic and the workers, compares the topics with the oracle, and gives each output's count."""
        self._stop_traffic.set()
        self._traffic.join()
        assert not self._undelivered, self._undelivered[0]
        ends = [self.backend.ends(topic) for topic in self.topics.inputs]
        self._wait(lambda: [self.backend.committed(topic) for topic in self.topics.inputs] == ends, "all input")
        self._stop_workers()
        # What a killed worker left open hides the records behind it until the broker aborts it.
        cluster = self.backend.clients("observer").cluster
        written = [topic for topic in self._used_topics().values() if topic not in self.topics.inputs]
        topic_partitions = [(topic, one) for topic in written for one in self.backend.ends(topic)]
        self._wait(
            lambda: cluster.offsets(topic_partitions, "stable", 30) == cluster.offsets(topic_partitions, "end", 30),
            "transactions",
        )
        return self._compare(streams.task_config(**self.settings))

    def _used_topics(self):
        return WorkerSettings(self.topics, streams.task_config(**self.settings)).used_topics

    def _stop_workers(self):
        while self.workers:
            assert self.workers.pop().terminate() == 0

    def _compare(self, config):
        return oracle.check(self.backend.read, self.topics, config, PARTITIONS)

    def _partition_of(self, record):
        return record.partition

    def _sigkill(self):
        self._any_worker().kill()
        self._start_worker()

    def _sigterm(self):
        assert self._any_worker().terminate() == 0
        self._start_worker()

    def _sigstop(self):
        if len(self.workers) == 1:
            self._start_worker()
        suspended = self._any_worker()
        suspended.pause()
        self._wait(self._all_taken_over, "the others to take over")
        self._wait_for_progress()
        suspended.resume()
        self.workers.append(suspended)

    def _broker_restart(self):
        self.broker.restart()

    def _broker_kill(self):
        self.broker.restart(kill=True)

    def _scale_out(self):
        if len(self.workers) == 3:
            self._scale_in()
        while len(self.workers) < 3:
            self._start_worker()

    def _scale_in(self):
        """To one worker: the first leaves cleanly and the second is killed."""
        if len(self.workers) == 1:
            self._scale_out()
        assert self._any_worker().terminate() == 0
        if len(self.workers) > 1:
            self._any_worker().kill()

    def _compaction(self):
        """Every worker is killed, once the broker has removed manifests from the state that it held at the start."""

        def manifests():
            records = (one for kind in self._changelogs for one in self.backend.read(self.topics.topic(kind)))
            return {((one.topic(), one.partition()), one.offset()) for one in records if one.key() == b"head"}

        before, count = manifests(), sum(self._changelogs.values())
        self._wait(lambda: len({partition for partition, _ in before - manifests()}) == count, "the log cleaner")
        while self.workers:
            self.workers.pop().kill()
        self._start_worker()

    def _any_worker(self):
        return self.workers.pop(self.random.randrange(len(self.workers)))

    def _start_worker(self):
        worker = brokers.WorkerProcess(self.broker.bootstrap, self.name, *_QUICK, format="json", **self.settings)
        self.workers.append(self.enter_context(worker))
        worker.wait_for_log("partitions assigned")

    def _all_taken_over(self):
        owned = [
            [event["partitions"] for event in worker.events if event["event"] == "partitions assigned"][-1]
            for worker in self.workers
        ]
        return sum(map(len, owned)) == self.counts[0]

    def _wait_for_progress(self):
        features = self.topics.inputs[0]
        ends = self._wait(lambda: self.backend.ends(features), "the broker")

        def passed():
            committed = self.backend.committed(features)
            return all(committed.get(partition, 0) > end for partition, end in ends.items())

        self._wait(passed, "every partition to commit")
        self._progress_at = time.monotonic()

    def _wait(self, condition, what):
        def met():
            for worker in self.workers:
                assert worker.running, f"a worker has exited:\n{worker.log}"
            try:
                return condition()
            except KafkaException:  # the broker is still starting
                return False

        return brokers.wait_until(met, what, timeout=180, interval=0.3)

    def _send_traffic(self, random):
        producer = self._producer = Producer(
            {
                "bootstrap.servers": self.broker.bootstrap,
                "enable.idempotence": True,
                "reconnect.backoff.max.ms": 500,
                "log_level": 2,
                "on_delivery": lambda error, _: error and self._undelivered.append(error),
            }
        )
        for first in count(step=20):
            for record in streams.stream(random, 20, PARTITIONS, first=first):
                topic = self.topics.inputs[record.side]
                producer.produce(
                    topic, record.value, record.key, self._partition_of(record), timestamp=record.timestamp
                )
            producer.poll(0)
            # On a busy machine, the backlog of one fault would otherwise outgrow the workers.
            if self._stop_traffic.wait(0.1 if time.monotonic() - self._progress_at < _FULL_RATE_SECONDS else 1):
                break
        if producer.flush(120):
            self._undelivered.append("records were left in the producer's queue")
        producer.purge()
        producer.close()
