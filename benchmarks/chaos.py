"""Real faults on live traffic, then the output against a replay: python -m benchmarks.chaos. Needs Java and Maven."""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from benchmarks.data import print_table
from tests import brokers
from tests.brokers.local_cluster import MIN_IN_SYNC, REPLICAS
from tests.runtime.chaos import Chaos
from tests.runtime.cluster_chaos import ClusterChaos, SharedClusterChaos
from tests.runtime.shared_chaos import SharedChaos

RUNS = [("expiring", "blend"), ("default_label", "diwe"), ("full_store_held", "dela"), ("join_sample", "blend")]
KINDS = {"partitioned": {1: Chaos, 3: ClusterChaos}, "shared": {1: SharedChaos, 3: SharedClusterChaos}}


def check_against_the_replay_command(chaos: Chaos) -> None:
    """`Chaos.check` drives the task itself. This takes the user's way: `record`, then `replay`."""
    flags = brokers.flags_of(chaos.settings)
    with TemporaryDirectory() as folder:
        recording, where = (
            Path(folder, "inputs.avro"),
            ["--bootstrap-servers", chaos.broker.bootstrap, "--name", chaos.name],
        )
        for command in (
            ["record", recording, *where, "--topology", chaos.TOPOLOGY],
            ["replay", recording, "--out", folder, *flags],
        ):
            done = brokers.driftwake(*command, "--format", "json")
            assert done.returncode == 0, done.stderr
        for kind in "predictions", "flags":
            replayed = Path(folder, f"{kind}.jsonl").read_bytes().splitlines()
            published = [message.value() for message in chaos.backend.read(chaos.topics.topic(kind))]
            assert _tally(replayed) == _tally(published), f"the {kind} differ from those of replay"


def _tally(lines: list[bytes]) -> Counter[str]:
    return Counter(json.dumps(json.loads(line), sort_keys=True) for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brokers", type=int, choices=[1, 3], default=3)
    parser.add_argument("--topology", choices=list(KINDS), default="partitioned")
    parser.add_argument("--state-dir", action="store_true", help="give each worker a folder, and add its faults")
    parser.add_argument("--repeats", type=int, default=1, help="how often each run has each fault")
    parser.add_argument("--runs", type=int, choices=range(1, len(RUNS) + 1), default=len(RUNS), help="the first N only")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    kafka = brokers.LocalKafka if options.brokers == 1 else brokers.LocalCluster
    kind = KINDS[options.topology][options.brokers]
    random, total, done, leader_changes = Random(options.seed), Counter(), Counter(), Counter()

    def run(mode: str, learner: str) -> list[object]:
        faults = [*kind.FAULTS, *(kind.FOLDER_FAULTS if options.state_dir else ())] * options.repeats
        with kind(broker, mode, learner, random.randrange(2**32)) as chaos:
            chaos.begin(options.state_dir)
            for fault in random.sample(faults, len(faults)):
                print(f"{mode}: {fault}", file=sys.stderr)
                chaos.inject(fault)
            counts = chaos.check()
            check_against_the_replay_command(chaos)
            if isinstance(chaos, ClusterChaos):
                total["partitions"] += chaos.check_replication()
                unchanged = chaos.topics_with_no_leader_change()
                assert not unchanged, f"no leader changed in {unchanged}"
                leader_changes.update(chaos.leader_changes)
        done.update(chaos.done)
        total["records"] += sum(counts.values())
        return [mode, learner, len(faults), f"{counts['predictions']:,}", f"{sum(counts.values()):,}"]

    with kafka() as broker:
        rows = (run(*each) for each in RUNS[: options.runs])
        print_table(["join", "learner", "faults", "predictions", "records compared"], rows)
    print(f"{done.total()} faults, with none of {total['records']:,} records lost, repeated or different: {dict(done)}")
    if options.brokers > 1:
        print(f"{leader_changes.total()} changes of a partition's leader were seen: {dict(leader_changes)}")
        print(
            f"After each run, every partition in use had {REPLICAS} replicas in sync and "
            f"min.insync.replicas={MIN_IN_SYNC}, the internal ones too: {total['partitions']} checked."
        )


if __name__ == "__main__":
    main()
