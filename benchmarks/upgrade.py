"""An upgrade from the first release under live traffic, on Apache Kafka: python -m benchmarks.upgrade --against PYTHON.

Any check that fails ends it with a traceback and the workers' logs.
"""

import argparse
import json
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from benchmarks.data import print_table
from benchmarks.release_process import Release
from benchmarks.upgrade_checks import HEADER, check_outputs, stored_formats
from benchmarks.upgrade_traffic import Traffic
from driftwake.learning.config import LearnerName
from tests import brokers

PARTITIONS, WORKERS = 6, 3
REFUSAL = "The stored state has format 2, and this release reads format 1"
_TIMEOUT = 900
"""Seconds, which allow for a busy machine."""


class Upgrade(ExitStack):
    """One deployment's traffic and numbered workers. As a context manager, it ends all that it started."""

    def __init__(self, bootstrap: str, old: Release, new: Release, learner: str) -> None:
        super().__init__()
        self.bootstrap, self.name, self.old, self.new = bootstrap, brokers.unique_name("upgrade"), old, new
        self.where = ["--bootstrap-servers", bootstrap, "--name", self.name]
        # Small enough to be full at the upgrade.
        self.settings = {"learner": learner, "format": "json", "outcomes": True, "buffer_size": 300, "flag_window": 300}
        self.workers: dict[int, brokers.WorkerProcess] = {}
        self._inputs = f"{self.name}.features", f"{self.name}.labels"
        brokers.create_topics(bootstrap, *self._inputs, partitions=PARTITIONS)
        self.traffic = self.enter_context(closing(Traffic(bootstrap, self.name)))

    def start(self, release: Release, *numbers: int) -> None:
        """Start workers, and wait until every worker has partitions and every partition commits."""
        for number in numbers:
            self.workers[number] = self._launch(release, number)
        self._wait(self._is_balanced, "every worker to have its share of the partitions")
        ends = brokers.end_offsets(self.bootstrap, self._inputs[0])
        self._wait(lambda: all(self._committed(0).get(one, 0) > end for one, end in ends.items()), "commits")

    def stop(self, *numbers: int) -> None:
        """SIGTERM, and a clean exit."""
        stopping = [self.workers.pop(number) for number in numbers]
        for worker in stopping:
            worker.process.terminate()
        for worker in stopping:
            assert worker.wait(_TIMEOUT) == 0, worker.log

    def replace(self, number: int) -> None:
        self.stop(number)
        self.start(self.new, number)

    def migrated(self) -> list[int]:
        """The partitions whose state has format 2."""
        return [one for one, formats in stored_formats(self.bootstrap, self.name).items() if formats[-1] == 2]

    def expect_refusal(self, worker: brokers.WorkerProcess) -> None:
        assert worker.wait(_TIMEOUT) == 1 and REFUSAL in worker.log and "Traceback" not in worker.log, worker.log

    def try_the_old_release(self) -> None:
        """With all workers stopped and input waiting: it refuses, and writes to no topic and no offset."""
        before = self._everything_stored()
        self.expect_refusal(self._launch(self.old, 0))
        for command in ["inspect"], ["reset", "--model-only", "--yes"]:
            done = self.old.attempt(*command, *self.where)
            assert done.returncode == 1 and REFUSAL in " ".join(done.stderr.split()), done
        assert self._everything_stored() == before, "the old release has changed something"

    def finish(self) -> None:
        """End the traffic, and stop the workers when they have committed all of it."""
        self.traffic.stop()
        self.traffic.send_last_labels()
        ends = [brokers.end_offsets(self.bootstrap, topic) for topic in self._inputs]
        self._wait(lambda: [self._committed(0), self._committed(1)] == ends, "all input to be committed")
        self.stop(*self.workers)

    def _launch(self, release: Release, number: int) -> brokers.WorkerProcess:
        own = {"program": release.command, "env": release.variables, "instance_id": f"worker-{number}"}
        return self.enter_context(brokers.WorkerProcess(self.bootstrap, self.name, **own, **self.settings))

    def _everything_stored(self) -> list[object]:
        """The changelog's records, aborted ones too, the outputs' ends and the group's offsets."""
        state = brokers.read_topic(self.bootstrap, f"{self.name}.state", "read_uncommitted")
        written = "state", "predictions", "outcomes", "drift-flags", "drift-events", "dead-letter"
        return [
            [(one.partition(), one.offset(), one.key(), one.value()) for one in state],
            [brokers.end_offsets(self.bootstrap, f"{self.name}.{suffix}") for suffix in written],
            [self._committed(0), self._committed(1)],
        ]

    def _is_balanced(self) -> bool:
        shares = [
            next((line["partitions"] for line in reversed(worker.events) if line["event"] == "partitions assigned"), [])
            for worker in self.workers.values()
        ]
        return all(shares) and sorted(one for share in shares for one in share) == list(range(PARTITIONS))

    def _committed(self, side: int) -> dict[int, int]:
        return brokers.committed_offsets(self.bootstrap, self.name, self._inputs[side])

    def _wait(self, condition: Callable[[], bool], what: str) -> None:
        def met() -> bool:
            for number, worker in self.workers.items():
                assert worker.running, f"worker {number} has exited:\n{worker.log}"
            return condition()

        brokers.wait_until(met, what, _TIMEOUT, interval=0.5)


def rolling(upgrade: Upgrade) -> None:
    """As docs/upgrading.md says: one at a time, the last first. Then the old release is tried on the new state."""
    for number in reversed(range(WORKERS)):
        upgrade.replace(number)
        assert upgrade.migrated() == list(range(number * PARTITIONS // WORKERS, PARTITIONS))
    upgrade.stop(*upgrade.workers)
    upgrade.try_the_old_release()
    upgrade.start(upgrade.new, 0)


def interrupted(upgrade: Upgrade) -> None:
    """The first new worker is killed, so the partitions that it has migrated go to one old worker after the other."""
    upgrade.replace(WORKERS - 1)
    upgrade.workers.pop(WORKERS - 1).kill()
    for number in list(upgrade.workers):
        upgrade.expect_refusal(upgrade.workers.pop(number))
    assert len(upgrade.migrated()) == PARTITIONS // WORKERS
    upgrade.start(upgrade.new, *range(WORKERS))


def all_at_once(upgrade: Upgrade) -> None:
    """The other way of docs/upgrading.md."""
    upgrade.stop(*upgrade.workers)
    upgrade.start(upgrade.new, *range(WORKERS))


PROCEDURES = {"rolling": rolling, "interrupted": interrupted, "all-at-once": all_at_once}
RUNS = [*product(["rolling", "interrupted"], get_args(LearnerName)), ("all-at-once", "blend")]


def measure(upgrade: Upgrade, procedure: str, scratch: Path) -> list[object]:
    """One upgrade. Its control is the old release's replay of the same records in the same order."""
    upgrade.start(upgrade.old, *range(WORKERS))
    PROCEDURES[procedure](upgrade)
    upgrade.finish()
    recording, control = scratch / f"{upgrade.name}.avro", scratch / upgrade.name
    upgrade.new.run("record", recording, *upgrade.where, "--format", "json")
    upgrade.old.run("replay", recording, "--out", control, *brokers.flags_of(upgrade.settings))
    statuses = json.loads(upgrade.new.run("inspect", *upgrade.where, "--json"))["partitions"]
    return check_outputs(upgrade.bootstrap, upgrade.name, upgrade.traffic, statuses, control)


def compile_kernels(release: Release, learner: str, scratch: Path) -> None:
    """By a short replay, since workers that start together would each compile them."""
    table = scratch / "compile.csv"
    table.write_text("x,label\n0,no\n1,yes\n")
    release.run("replay", table, "--learner", learner)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, required=True, help="an interpreter that has the first release")
    parser.add_argument("--learners", nargs="+", choices=get_args(LearnerName), default=get_args(LearnerName))
    parser.add_argument("--procedures", nargs="+", choices=list(PROCEDURES), default=list(PROCEDURES))
    options = parser.parse_args()
    with TemporaryDirectory() as folder, brokers.any_kafka() as bootstrap:
        scratch = Path(folder)
        old, new = Release.installed(options.against, scratch), Release.of_checkout(scratch)
        if old.source_hash == new.source_hash:
            sys.exit(f"{options.against} imports this release, and not the first")

        def row(procedure: str, learner: str) -> list[object]:
            for release in old, new:
                compile_kernels(release, learner, scratch)
            with Upgrade(bootstrap, old, new, learner) as upgrade:
                return [procedure, learner, *measure(upgrade, procedure, scratch)]

        rows = (row(*run) for run in RUNS if run[0] in options.procedures and run[1] in options.learners)
        print_table(["procedure", "learner", *HEADER], rows)
    print("Every feature was predicted once, and every label was learned once.")


if __name__ == "__main__":
    main()
