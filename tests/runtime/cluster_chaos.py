"""Chaos on three brokers: the faults that move the leaders of partitions."""

from collections import Counter

from tests.brokers.local_cluster import MIN_IN_SYNC, OFFSETS_TOPIC, REPLICAS, TRANSACTIONS_TOPIC
from tests.runtime.chaos import Chaos
from tests.runtime.shared_chaos import SharedChaos


class ClusterChaos(Chaos):
    """`Chaos` whose `broker` is a `LocalCluster`.

    A broker that is stopped stays down until others lead its partitions and the workers commit without it.
    `leader_changes` counts those partitions and the ones that an election moved, by kind of topic. Kafka may have made
    more changes, as when all brokers were killed.
    """

    FAULTS = (
        *Chaos.FAULTS,
        "leader_kill",
        "group_coordinator_kill",
        "transaction_coordinator_kill",
        "preferred_election",
        "rolling_restart",
    )

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.leader_changes = Counter()
        self._kinds = {topic: str(kind) for kind, topic in self._used_topics().items()}
        self._kinds |= {OFFSETS_TOPIC: "group coordinator", TRANSACTIONS_TOPIC: "transaction coordinator"}

    def check_replication(self):
        """Asserts that every partition in use is in sync on three brokers and needs two, and gives their number."""
        partitions = self._wait_until_in_sync()
        for name, partition in partitions.items():
            assert len(partition.replicas) == REPLICAS, f"{name} has the replicas {partition.replicas}"
        topics = {topic for topic, _ in partitions}
        assert topics >= {*self.topics.inputs, self.topics.topic("state"), OFFSETS_TOPIC, TRANSACTIONS_TOPIC}, topics
        for topic, needed in self.broker.min_in_sync(topics).items():
            assert needed == MIN_IN_SYNC, f"{topic} has min.insync.replicas={needed}"
        return len(partitions)

    def topics_with_no_leader_change(self):
        """The topics in use that no counted change has touched."""
        return {topic for topic, _ in self._wait_until_in_sync() if not self.leader_changes[self._kinds[topic]]}

    def _broker_restart(self):
        self._restart(self._any_leader())

    def _broker_kill(self):
        """All three at once, so that Kafka is as unreachable as when a single broker is killed."""
        self.broker.kill()
        self.broker.start()

    def _leader_kill(self):
        self._restart(self._any_leader(self.topics.topic("state")), kill=True)

    # An internal topic has one partition here, so its leader is the coordinator of every worker.
    def _group_coordinator_kill(self):
        self._restart(self._any_leader(OFFSETS_TOPIC), kill=True)

    def _transaction_coordinator_kill(self):
        self._restart(self._any_leader(TRANSACTIONS_TOPIC), kill=True)

    def _preferred_election(self):
        """Leaders change while every broker stays up."""

        def displaced(partitions):
            return [name for name, partition in partitions.items() if partition.leader != partition.replicas[0]]

        def elected():
            if waiting := displaced(self._partitions()):
                self.broker.elect_preferred_leaders(waiting)
            return not waiting

        while not (moving := displaced(self._wait_until_in_sync())):
            self._broker_restart()
        self._wait(elected, "the preferred leaders")
        self._count_changes(moving)

    def _rolling_restart(self):
        for id in self.broker.nodes:
            self._restart(id)

    def _restart(self, id, *, kill=False):
        # As an operator does, so that a second broker never goes down before the first has caught up.
        led = [name for name, partition in self._wait_until_in_sync().items() if partition.leader == id]
        self.broker.nodes[id].stop(kill=kill)
        others = set(self.broker.nodes) - {id}

        def moved():
            partitions = self._partitions()
            return partitions.keys() >= set(led) and {each.leader for each in partitions.values()} <= others

        self._wait(moved, f"leaders other than {id}")
        self._count_changes(led)
        self._wait_for_progress()
        self.broker.nodes[id].start()

    def _any_leader(self, topic=None):
        partitions = self._wait_until_in_sync()
        return partitions[self.random.choice([name for name in sorted(partitions) if topic in (None, name[0])])].leader

    def _count_changes(self, partitions):
        self.leader_changes.update(self._kinds[topic] for topic, _ in partitions)

    def _partitions(self):
        return {name: partition for name, partition in self.broker.partitions().items() if name[0] in self._kinds}

    def _wait_until_in_sync(self):
        def in_sync():
            partitions = self._partitions()
            lagging = any(each.leader < 0 or set(each.isrs) != set(each.replicas) for each in partitions.values())
            return None if lagging else partitions

        return self._wait(in_sync, "every replica to be in sync")


class SharedClusterChaos(ClusterChaos, SharedChaos):
    """The same for the shared topology."""

    FAULTS = *ClusterChaos.FAULTS, "growth"
