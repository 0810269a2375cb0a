"""Chaos on the shared topology, whose inputs differ in their partitions and grow."""

import time
from zlib import crc32

from driftwake.pipeline.join_state import JOIN
from driftwake.pipeline.shared.state import SHARED
from driftwake.records import Side
from driftwake.state.manifest import read_manifest
from tests.runtime.chaos import Chaos
from tests.simulation import oracle, shared_oracle


class SharedChaos(Chaos):
    """`Chaos` that ends with three workers, whose models must be the same bit for bit."""

    FAULTS = *Chaos.FAULTS, "growth"
    TOPOLOGY = "shared"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.counts[Side.LABELS] = 2
        self._changelogs = {"state": 1, "checkpoint": 1}
        self._replicas = []

    def _partition_of(self, record):
        return crc32(record.value or b"") % self.counts[record.side]

    def _growth(self):
        for side, topic in zip(Side, self.topics.inputs, strict=True):
            self.backend.grow(topic, self.counts[side] + 1)
            self._wait(lambda topic=topic, side=side: self._producer_knows(topic, self.counts[side] + 1), "metadata")
            self.counts[side] += 1

    def _producer_knows(self, topic, partitions):
        return len(self._producer.list_topics(topic, 10).topics[topic].partitions) == partitions

    def _wait_for_progress(self):
        """Until the join has passed the inputs' ends as well."""
        super()._wait_for_progress()
        self._wait_for_the_join()
        self._progress_at = time.monotonic()

    def _wait_for_the_join(self, at_rest=False):
        ends = self._wait(lambda: [self.backend.ends(topic) for topic in self.topics.inputs], "the broker")

        def passed():
            manifest = read_manifest(oracle.stored_entries(self.backend.read(self.topics.topic("state")))[0])
            taken = {one.source: one.taken.offset for one in manifest.section(SHARED).sources}
            reached = all(taken.get((side, one), 0) >= end for side in Side for one, end in ends[side].items())
            return reached and not (at_rest and manifest.section(JOIN).overdue)

        self._wait(passed, "the join")

    def _stop_workers(self):
        while len(self.workers) < 3:
            self._start_worker()
        self._wait_for_the_join(at_rest=True)
        self._wait(lambda: self._all_taken_over() and all(map(_is_restored, self.workers)), "the restores")
        time.sleep(2)  # for the last steps to reach the replicas
        workers, self.workers = self.workers, []
        for worker in workers:
            worker.process.terminate()
        for worker in workers:
            assert worker.wait() == 0
            self._replicas += [(one["position"], one["digest"]) for one in worker.events if "digest" in one]
        assert len(self._replicas) == 3, self._replicas
        assert len(set(self._replicas)) == 1, self._replicas

    def _compare(self, config):
        return shared_oracle.check(self.backend.read, self.topics, config, replicas=self._replicas)


def _is_restored(worker):
    steps = [one["event"] for one in worker.events if one["event"] in ("partitions assigned", "partition restored")]
    return steps[-1] == "partition restored"
