"""Real workers of the shared topology that take turns in one thread, on either backend."""

from random import Random

from driftwake.kafka.config import INTERNAL_KINDS
from driftwake.kafka.internal_topics import INTERNAL_TOPICS
from driftwake.records import Side
from tests.simulation import shared_oracle
from tests.simulation.worker_group import WorkerGroup


class SharedGroup(WorkerGroup):
    """A `WorkerGroup` whose labels have another number of partitions than its features."""

    def __init__(self, backend, partitions=3, *, label_partitions=2, **settings):
        super().__init__(backend, partitions, label_partitions=label_partitions, topology="shared", **settings)
        for kind in INTERNAL_KINDS:
            backend.create(self.topics.topic(kind), partitions=INTERNAL_TOPICS[kind].partitions)
        self.replicas = set()
        """The position and the digest of each follower's replica, whenever it was looked at."""
        self._deleted_updates, self._routing = [], Random(0)

    def scatter(self, records):
        """Sends each record to any partition of its input."""
        self.send([one._replace(partition=self._routing.randrange(self.counts[one.side])) for one in records])

    def grow(self, side, partitions):
        self.backend.grow(self.topics.inputs[side], partitions)
        self.counts[side] = partitions

    def delete_updates(self):
        """As retention does, for all that the examples topic holds. The oracle still gets to read them."""
        topic = self.topics.topic("examples")
        if updates := self.backend.read(topic):
            self._deleted_updates += updates
            self.backend.truncate(topic, 0, updates[-1].offset() + 1)

    def look_at_replicas(self):
        for worker in self.workers.values():
            if follower := worker.assignment.follower:
                self.replicas.add((follower.replica.position, follower.replica.digest()))

    @property
    def owner(self):
        """The name of the worker that runs the shared task, if one does."""
        return next((name for name, worker in self.workers.items() if worker.assignment.task), None)

    def run_until_committed(self):
        """Runs until the join has taken and committed all input, and every worker's model knows it."""
        ends = {(side, one): end for side in Side for one, end in self.backend.ends(self.topics.inputs[side]).items()}

        def done(assignment):
            replica, task = assignment.replica, assignment.task
            if replica is None or replica.overdue or (task and (task.uncommitted or not task.task.idle)):
                return False
            return all(replica.taken(source).offset == end for source, end in ends.items())

        def settled():
            assignments = [worker.assignment for worker in self.workers.values()]
            return self.owner and all(map(done, assignments)) and len({one.replica.number for one in assignments}) == 1

        self.until(settled, "the workers to commit all input")

    def check(self, *, complete=False, in_time_order=True):
        self.run_until_committed()
        self.look_at_replicas()

        def read(topic):
            return self._deleted_updates * (topic == self.topics.topic("examples")) + self.backend.read(topic)

        return shared_oracle.check(read, self.topics, self.config, in_time_order=in_time_order, replicas=self.replicas)
