"""The `driftwake` command as a child process."""

import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.brokers.waiting import wait_until

COMMAND = [sys.executable, "-m", "driftwake"]


@functools.cache
def compile_once(learner):
    """Fills the kernel cache, so that child processes load what they would each have compiled."""
    from driftwake.drift.config import FlagConfig
    from driftwake.formats.avro_batch import compile_avro_kernel
    from driftwake.learning.config import LearnerConfig
    from driftwake.pipeline.task import compile_kernels

    compile_kernels(LearnerConfig(learner=learner), FlagConfig())
    compile_avro_kernel()


def driftwake(*arguments, env=None, input="", timeout=240):
    """Runs a command to its end; the result has `returncode`, `stdout` and `stderr`."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, env=_environment(env), input=input, capture_output=True, text=True, timeout=timeout)


def _environment(extra):
    """Without the developer's own settings, which would change what is tested."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith("DRIFTWAKE_")}
    return kept | (extra or {})


def flags_of(settings):
    """The settings as a command's flags."""
    flags = []
    for key, value in settings.items():
        flag = key.replace("_", "-")
        flags.append(f"--{flag}" if value is True else f"--no-{flag}" if value is False else f"--{flag}={value}")
    return flags


class WorkerProcess:
    """`driftwake run`, started at once. Keywords become flags: `label_timeout="1s"`, `until_caught_up=True`.

    As a context manager, it kills the worker if it still runs, and prints its log if the block failed. `program` is
    the command line of another release.
    """

    def __init__(self, bootstrap, name, *arguments, learner="diwe", env=None, program=None, **settings):
        compile_once(learner)
        command = [*(program or COMMAND)]
        command += ["run", "--bootstrap-servers", bootstrap, "--name", name, "--learner", learner]
        command += flags_of(settings)
        self._folder = tempfile.TemporaryDirectory(prefix="driftwake-worker-")
        self._log = Path(self._folder.name, "worker.log")
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, *map(str, arguments)],
                env=_environment(env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    @property
    def running(self):
        return self.process.poll() is None

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    @property
    def events(self):
        """The log's complete JSON lines."""
        return [json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith("{")]

    def wait_for_log(self, text, count=1, timeout=90):
        def logged():
            running = self.running
            if self.log.count(text) >= count:
                return True
            assert running, f"the worker exited with code {self.process.returncode}:\n{self.log}"

        wait_until(logged, lambda: f"{text!r} in the log:\n{self.log}", timeout)

    def wait(self, timeout=120):
        """The exit code."""
        wait_until(lambda: not self.running, lambda: f"the worker to exit:\n{self.log}", timeout)
        return self.process.returncode

    def terminate(self):
        """SIGTERM; returns the exit code."""
        self.process.terminate()
        return self.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.kill()
        if failure:
            print(f"--- worker {self.process.pid} ---\n{self.log}")
        self._folder.cleanup()
