"""Worker processes on live traffic and a real broker, and the faults that can be done to them."""

import shutil
import signal
import time
from collections import Counter
from contextlib import ExitStack, closing
from functools import partial
from itertools import count
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from threading import Event, Thread

from confluent_kafka import KafkaException, Producer

from driftwake.kafka.topics import STATE_SETTINGS
from driftwake.runtime.settings import WorkerSettings
from tests import brokers
from tests.runtime.faulty_worker import KILLS, faulty_worker
from tests.simulation import folders, oracle, streams
from tests.simulation.backends import RealBackend

PARTITIONS = 3
_FULL_RATE_SECONDS = 20
_QUICK = ["--kafka-properties=session.timeout.ms=3000", "--kafka-properties=transaction.timeout.ms=3000"]


class Chaos(ExitStack):
    """A chaos test's traffic and workers. As a context manager, it ends all that it started.

    `broker` is a `LocalKafka` that it may restart.
    """

    FAULTS = "sigkill", "sigterm", "sigstop", "broker_restart", "broker_kill", "scale_out", "scale_in", "compaction"
    FOLDER_FAULTS = *KILLS, "full_disk", "folder_deleted", "folder_cut", "folder_stale"
    """For workers that have a `state_dir`."""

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
        self._root, self._state_dirs = None, {}

    def begin(self, state_dir=False):
        """Starts the traffic and one worker. With `state_dir`, each worker takes the first folder that is free."""
        if state_dir:
            self._root = Path(self.enter_context(TemporaryDirectory(prefix="driftwake-chaos-")))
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
        self._kill_all()
        self._start_worker()

    def _kill_before_commit(self):
        self._run_faulty("kill_before_commit", -signal.SIGKILL)

    def _kill_before_write(self):
        self._run_faulty("kill_before_write", -signal.SIGKILL)

    def _kill_after_write(self):
        self._run_faulty("kill_after_write", -signal.SIGKILL)

    def _full_disk(self):
        assert "state_dir cannot be used" in self._run_faulty("full_disk", 1)

    def _folder_deleted(self):
        shutil.rmtree(self._folder_of_a_killed_worker())
        self._start_and_rebuild("missing")

    def _folder_cut(self):
        for file in folders.files(self._folder_of_a_killed_worker()):
            folders.harm(file, "halve", self.random)
        self._start_and_rebuild("damaged")

    def _folder_stale(self):
        copy = folders.contents(self._root / "0")
        self._wait_for_progress()
        self._kill_all()
        folders.put_back(self._root / "0", copy)
        self._start_worker()

    def _run_faulty(self, fault, code):
        """A worker with the fault takes all partitions and ends, and another follows it. Gives its log."""
        self._kill_all()
        worker = self._launch(partial(faulty_worker, fault))
        assert worker.wait() == code, worker.log
        self._start_worker()
        return worker.log

    def _folder_of_a_killed_worker(self):
        """The one that the next worker takes. It has stores, since its last worker ran alone."""
        if [self._state_dirs[worker].name for worker in self.workers] != ["0"]:
            self._kill_all()
            self._start_worker()
        self._wait(self._all_taken_over, "one worker to have all partitions")
        self._wait_for_progress()
        self._kill_all()
        return self._root / "0"

    def _start_and_rebuild(self, reason):
        self._start_worker()
        (worker,) = self.workers
        self._wait(lambda: any(line["event"] == folders.REBUILT for line in worker.events), "a rebuild")
        assert {line["reason"] for line in worker.events if line["event"] == folders.REBUILT} == {reason}

    def _kill_all(self):
        while self.workers:
            self.workers.pop().kill()

    def _any_worker(self):
        return self.workers.pop(self.random.randrange(len(self.workers)))

    def _start_worker(self):
        self.workers.append(worker := self._launch(brokers.WorkerProcess))
        worker.wait_for_log("partitions assigned")

    def _launch(self, process):
        settings = dict(self.settings)
        if self._root:
            taken = {folder for worker, folder in self._state_dirs.items() if worker.running}
            settings["state_dir"] = next(one for number in count() if (one := self._root / str(number)) not in taken)
        worker = self.enter_context(process(self.broker.bootstrap, self.name, *_QUICK, format="json", **settings))
        self._state_dirs[worker] = settings.get("state_dir")
        return worker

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
