"""`driftwake` with one fault: python faulty_worker.py FAULT run ... With no arguments, it serves `forked_workers`."""

import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from importlib import import_module
from unittest.mock import patch

from driftwake.commands.app import main
from driftwake.drift.config import FlagConfig
from driftwake.kafka.transactions import TransactionalProducer
from driftwake.learning.config import LearnerConfig
from driftwake.pipeline.task import compile_kernels
from driftwake.state.folder import StoreFolder

KILLS = "kill_before_commit", "kill_before_write", "kill_after_write"
_WAITING = b"feature/"
_MOST_SECONDS = 180


def faulty_worker(fault, *arguments, **settings):
    """A `WorkerProcess` with the fault."""
    from tests.brokers import processes

    with patch.object(processes, "COMMAND", [sys.executable, __file__, fault]):
        return processes.WorkerProcess(*arguments, **settings)


@contextmanager
def forked_workers():
    """Gives `run(fault, log, *arguments)`, which runs a command in a new process and returns its exit code.

    All are forked from one process, which saves each its seconds of imports.
    """
    from tests.brokers import processes

    processes.compile_once("diwe")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__], env=processes._environment(None), **pipes) as server:

        def run(*request):
            print(json.dumps(list(map(str, request))), file=server.stdin, flush=True)
            return int(server.stdout.readline())

        yield run


def _serve():
    import_module("driftwake.commands.run")
    compile_kernels(LearnerConfig(learner="diwe"), FlagConfig())
    for line in sys.stdin:
        fault, log, *arguments = json.loads(line)
        if not (child := os.fork()):
            signal.alarm(_MOST_SECONDS)
            for stream in 1, 2:
                os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
            os._exit(_run(fault, *arguments))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def _run(fault, *arguments):
    _FAULTS[fault]()
    return main(list(arguments))


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def _changes_the_join(records):
    return any((key or b"").startswith(_WAITING) for key, *_ in records)


def _kill_before_commit():
    """Once the brokers have the changelog's records."""
    send = TransactionalProducer.send

    def send_and_die(self, topic, records, partition=-1):
        send(self, topic, records := list(records), partition)
        if topic.endswith(".state") and _changes_the_join(records):
            self._flush(self._producer)
            _die()

    TransactionalProducer.send = send_and_die


def _kill_at_the_write(after):
    commit = StoreFolder.commit

    def commit_and_die(self, records, *rest):
        if after or not _changes_the_join(records):
            commit(self, records, *rest)
        if _changes_the_join(records):
            _die()

    StoreFolder.commit = commit_and_die


def _limit(kind, size):
    resource.setrlimit(kind, (size, resource.getrlimit(kind)[1]))


def _full_disk():
    """At the first write of the join, the write-ahead log can grow by only a part of it."""
    commit = StoreFolder.commit

    def commit_to_a_full_disk(self, records, *rest):
        if _changes_the_join(records):
            _limit(resource.RLIMIT_FSIZE, max(self.database.path.glob("*.log")).stat().st_size + 100)
        try:
            commit(self, records, *rest)
        finally:  # The worker's own log is a file too.
            _limit(resource.RLIMIT_FSIZE, before)

    before = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    StoreFolder.commit = commit_to_a_full_disk


_FAULTS = {
    "none": lambda: None,
    "kill_before_commit": _kill_before_commit,
    "kill_before_write": lambda: _kill_at_the_write(after=False),
    "kill_after_write": lambda: _kill_at_the_write(after=True),
    "full_disk": _full_disk,
    "little_memory": lambda: _limit(resource.RLIMIT_RSS, 20_000),
}

if __name__ == "__main__":
    if len(sys.argv) > 1:
        sys.exit(_run(*sys.argv[1:]))
    _serve()
