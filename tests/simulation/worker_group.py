"""Real workers that take turns in one thread, on either backend."""

from driftwake.kafka.config import WorkerConfig
from driftwake.ops.monitor import Monitor
from driftwake.records import Side
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.supervisor import new_worker
from tests.simulation import oracle, streams
from tests.simulation.backends import repeat


class WorkerGroup:
    """A deployment's topics and workers, driven one loop iteration at a time."""

    def __init__(self, backend, partitions=1, *, label_partitions=None, size_limits=None, **settings):
        """Creates the topics. `size_limits` maps a kind of topic to its largest record."""
        self.backend, self.topics, self.partitions = backend, backend.topics, partitions
        self.config = streams.task_config(**settings)
        self.workers, self.clients, self.monitors = {}, {}, {}
        self.counts = [partitions, label_partitions or partitions]
        limits = size_limits or {}
        plain = [name for kind, name in self.topics.topics.items() if kind not in (*limits, "labels")]
        backend.create(*plain, partitions=partitions)
        backend.create(self.topics.topic("labels"), partitions=self.counts[Side.LABELS])
        for kind, limit in limits.items():
            backend.create(self.topics.topic(kind), partitions=partitions, size_limit=limit)

    def start(self, name="a", *, timeouts=None, queue_size=100_000, **worker_settings):
        settings = WorkerSettings(self.topics, self.config, oracle.JSON, WorkerConfig(**worker_settings))
        self.clients[name], self.monitors[name] = self.backend.clients(name, timeouts, queue_size), Monitor()
        counts = dict(zip(self.topics.inputs, self.counts, strict=True))
        directory = self._directory_for(name)
        self.workers[name] = new_worker(settings, self.clients[name], self.monitors[name], counts, None, directory)
        return self.workers[name]

    def _directory_for(self, name):
        """The `state_dir` of a worker that is starting. Here all state is in memory."""
        return None

    def stop(self, name="a"):
        self.workers.pop(name).run(lambda: True)

    def close(self, name="a"):
        """Closes a worker as after an error: nothing more is committed."""
        self.workers.pop(name).close()

    def send(self, records):
        for side in Side:
            self.backend.append(self.topics.inputs[side], [record for record in records if record.side == side])

    def run_once(self):
        for worker in list(self.workers.values()):
            worker.run_once()

    def until(self, condition, what="the condition"):
        return repeat(self.backend, self.run_once, condition, what)

    def idle(self, seconds):
        end = self.backend.now() + seconds
        repeat(self.backend, self.run_once, lambda: self.backend.now() >= end, timeout=seconds + 60)

    def run_until_committed(self):
        """Runs until everything that the inputs hold is committed, by workers that the group still knows."""
        ends = [self.backend.ends(topic) for topic in self.topics.inputs]

        def done(active):
            return active.committed == tuple(end[active.partition] for end in ends) and active.task.idle

        def settled():
            active_tasks = [active for worker in self.workers.values() for active in worker.active_tasks.values()]
            whole = sorted(active.partition for active in active_tasks) == list(range(self.partitions))
            return whole and all(done(active) and not active.uncommitted for active in active_tasks)

        self.until(settled, "the workers to commit all input")

    def check(self, *, complete=False):
        """Runs until all is committed, compares the topics with the oracle, and gives each output's count."""
        self.run_until_committed()
        return oracle.check(self.backend.read, self.topics, self.config, self.partitions, complete=complete)

    def read(self, kind):
        return self.backend.read(self.topics.topic(kind))

    def status(self, partition=0):
        """A partition's status, from the changelog."""
        return oracle.stored_status(self.read("state"), partition)
