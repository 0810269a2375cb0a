"""Deterministic simulation: a group of workers on the simulated broker, with injected faults."""

from collections import Counter
from random import Random
from typing import NamedTuple

from confluent_kafka import KafkaError

from driftwake.kafka.errors import DuplicateInstance
from tests.simulation import streams
from tests.simulation.backends import SimulatedBackend
from tests.simulation.broker.process import Crash
from tests.simulation.shared_group import SharedGroup
from tests.simulation.worker_group import WorkerGroup

WORKERS = "a", "b", "c"
FAULTS = (
    "crash",
    "abortable",
    "fatal",
    "lost_request",
    "lost_answer",
    "lost_producer",
    "zombie",
    "duplicate_id",
    "disconnected",
)
CALLS = "any", "produce", "flush", "send_offsets", "commit", "begin_transaction", "committed", "offsets", "read_state"
CHANGES = "nothing", "join", "leave", "compact", "slow_input"
SHARED_CHANGES = *CHANGES, "grow", "retention", "slow_internal_topic", "trickle"
_ZOMBIE_ITERATIONS = 50


class Fault(NamedTuple):
    """A fault for the worker that is next about to make `call`, after `skip` such calls have passed."""

    kind: str
    call: str
    skip: int
    seconds: float


class Step(NamedTuple):
    """One step of a scenario: the group or the broker changes, a fault is armed, input comes, and time passes."""

    change: str
    fault: Fault | None
    seconds: float


class Scenario(NamedTuple):
    """All that decides one run of the simulation."""

    seed: int
    partitions: int
    mode: str
    learner: str
    complete: bool
    """Whether all input is there before a worker starts."""
    steps: list[Step]


class Simulation(WorkerGroup):
    """A worker group that runs a scenario."""

    def __init__(self, scenario):
        settings = streams.MODES[scenario.mode]
        super().__init__(SimulatedBackend(scenario.seed), scenario.partitions, learner=scenario.learner, **settings)
        self.broker, self.scenario, self.random = self.backend.broker, scenario, Random(scenario.seed)
        self.injected = Counter()
        self.zombie_iterations = 0
        """How often a worker ran its loop after another had taken its instance id."""
        self._armed = []
        self._running, self._duplicated = set(), set()
        self._unsent = streams.stream(self.random, 60 * len(scenario.steps) + 100, scenario.partitions)
        self._share = len(self._unsent) // (len(scenario.steps) + 1)

    def run(self):
        """Runs the scenario to its end, lets the workers finish with no more faults, and checks the output."""
        scenario = self.scenario
        self._send_some(len(self._unsent) if scenario.complete else self._share)
        self.start("a")
        for step in scenario.steps:
            getattr(self, f"_{step.change}")()
            self._armed += [step.fault] if step.fault else []
            self._send_some(self._share)
            self.idle(step.seconds)
        self._armed = []
        self._send_some(len(self._unsent))
        self.idle(max(process.disconnected_until for process in self.clients.values()) - self.broker.now)
        return self.check(complete=scenario.complete)

    def start(self, name="a"):
        worker = super().start(name, queue_size=self.random.choice([20, 100_000]))
        self.clients[name].before_call = self._before_call
        # A slow worker is still in the middle of its input when the faults come.
        self.clients[name].record_seconds = self.random.choice([0.0, 0.002])
        return worker

    def run_once(self):
        names = [name for name in self.workers if self.clients[name] not in self._running]
        if not names:
            self.broker.advance(0.1)
        for name in self.random.sample(names, len(names)):
            if name in self.workers:
                self._run_action(name, self.workers[name].run_once, repeats=_ZOMBIE_ITERATIONS)

    def _run_action(self, name, action, *, repeats):
        """Runs a worker's action. If its id is taken meanwhile, the zombie repeats the action up to `repeats` times."""
        process = self.clients[name]
        self._running.add(process)
        try:
            action()
        except (Crash, DuplicateInstance) as end:
            assert process.dead or name in self._duplicated, f"{end!r}, though no other worker had its id"
            process.dead = True
            if self.clients[name] is process:
                self.workers.pop(name, None)
                if not self.workers or self.random.random() < 0.6:
                    self.start(name)
        finally:
            self._running.remove(process)
        if self.clients[name] is not process:
            self._run_until_fenced(process, action, repeats)

    def _run_until_fenced(self, process, action, repeats):
        """A worker whose id was taken goes on until it notices."""
        for _ in range(repeats):
            if process.dead:
                break
            self.zombie_iterations += 1
            try:
                action()
            except (Crash, DuplicateInstance):
                break
        process.dead = True

    def _send_some(self, count):
        records, self._unsent = self._unsent[:count], self._unsent[count:]
        self._produce(records)

    def _produce(self, records):
        self.send(records)

    def _before_call(self, process, call):
        for position, fault in enumerate(self._armed):
            if fault.call in ("any", call):
                if fault.skip:
                    self._armed[position] = fault._replace(skip=fault.skip - 1)
                else:
                    del self._armed[position]
                    self.injected[fault.kind] += 1
                    return self._inject(process, fault)

    def _inject(self, process, fault):
        producers = process.producers[-1:]
        match fault.kind:
            case "crash":
                process.dead = True
            case "abortable":
                for producer in producers:
                    producer.fail_abortably(KafkaError.NOT_ENOUGH_REPLICAS)
            case "fatal":
                for producer in producers:
                    producer.fail_fatally(KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER)
            case "lost_request" | "lost_answer" | "lost_producer":
                for producer in producers:
                    producer.lose_commit = fault.kind.removeprefix("lost_")
            case "disconnected":
                process.disconnected_until = self.broker.now + fault.seconds
            case "zombie" | "duplicate_id":
                # The others run inside this call, so it wakes exactly where it fell asleep.
                process.frozen = True
                if fault.kind == "duplicate_id" and self.clients[process.instance_id] is process:
                    self._duplicated.add(process.instance_id)
                    self.start(process.instance_id)
                elif len(self.workers) == 1:
                    self._join()
                self._send_some(self._share // 2)
                self.idle(fault.seconds)
                process.frozen = False

    def _nothing(self):
        pass

    def _join(self):
        busy = {process.instance_id for process in self._running}
        if absent := [name for name in WORKERS if name not in self.workers and name not in busy]:
            self.start(self.random.choice(absent))

    def _leave(self):
        name = self.random.choice(list(self.workers))
        worker = self.workers[name]
        self._run_action(name, lambda: worker.run(lambda: True), repeats=0)
        if self.workers.get(name) is worker:
            del self.workers[name]
        if not self.workers:
            self._join()

    def _compact(self):
        # Tombstones outlive any restore, by `delete.retention.ms`.
        read = {tp for process in self.clients.values() for reader in process.readers for tp in reader.cursors}
        for kind in "state", "checkpoint":
            for log in self.broker.topics.get(self.topics.topic(kind), ()):
                log.compact(self.random, tombstones=log.topic_partition not in read)

    def _slow_input(self):
        side = self.random.randrange(2)
        tp = self.topics.inputs[side], self.random.randrange(self.counts[side])
        self.broker.slow_until[tp] = self.broker.now + self.random.choice([0.5, 5])


class SharedSimulation(Simulation, SharedGroup):
    """The same for the shared topology. Records go to any partition, and the replicas are compared after each step."""

    def idle(self, seconds):
        super().idle(seconds)
        self.look_at_replicas()

    def _produce(self, records):
        self.scatter(records)

    def _grow(self):
        """The new partition has records for a while before the group notices it."""
        side = self.random.randrange(2)
        self.grow(side, self.counts[side] + 1)
        self._send_some(self._share // 2)
        self.idle(self.random.choice([0.3, 5]))
        self.broker.group.rebalance()

    def _retention(self):
        self.delete_updates()
        tp = self.topics.topic("repartition"), 0
        self.broker.log(tp).truncate(self.broker.group.offsets.get(tp, (0, None))[0])

    def _slow_internal_topic(self):
        tp = self.topics.topic(self.random.choice(["repartition", "examples", "checkpoint"])), 0
        self.broker.slow_until[tp] = self.broker.now + self.random.choice([0.5, 5])

    def _trickle(self):
        """Live traffic, which the sources predict themselves."""
        for _ in range(self._share // 8):
            self._send_some(8)
            super().idle(0.05)
