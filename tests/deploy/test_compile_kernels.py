"""docker/compile_kernels.py, run as the image's build runs it."""

import json
import os
import subprocess
import sys
from typing import get_args

from driftwake.learning.config import LearnerName
from tests.deploy.tools import ROOT

LEARNERS = get_args(LearnerName)

# Runs a script or a module as __main__. Then prints the kernels that it ran, and those of them that it compiled.
REPORT_KERNELS = """
import gc, json, runpy, sys

del sys.argv[0]
try:
    (runpy.run_path if sys.argv[0].endswith(".py") else runpy.run_module)(sys.argv[0], run_name="__main__")
except SystemExit as error:
    assert not error.code, error.code
kernels = [one for one in gc.get_objects() if type(one).__name__ == "Kernel"]
kernels = [one for one in kernels if one.py_func.__module__.startswith("driftwake.")]
def names(wanted):
    return [f"{one.py_func.__module__}.{one.__name__}{types}" for one in kernels for types in wanted(one)]
print(json.dumps([names(lambda one: one.signatures), names(lambda one: one.stats.cache_misses)]))
"""


def kernels_of(folder, *command):
    """The kernels, with their argument types, that a new process ran; and those that it did not find in the cache."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DRIFTWAKE_")}
    arguments = [sys.executable, "-c", REPORT_KERNELS, *map(str, command)]
    output = subprocess.check_output(arguments, cwd=folder, env=environment, text=True)
    used, compiled = json.loads(output.splitlines()[-1])
    return set(used), set(compiled)


def test_no_learner_needs_compiling_after_the_script_has_run_with_or_without_a_warm_start(tmp_path):
    rows = (f"{row * 37 % 101 / 10},{'abc'[row % 3]},{'yes' if row * 37 % 101 > 50 else 'no'}" for row in range(300))
    (tmp_path / "table.csv").write_text("\n".join(["x,shop,label", *rows]))

    prepared, _ = kernels_of(tmp_path, ROOT / "docker/compile_kernels.py")
    replay = "driftwake", "replay", "table.csv", "--learner", ",".join(LEARNERS)
    cold, compiled_cold = kernels_of(tmp_path, *replay)
    warm, compiled_warm = kernels_of(tmp_path, *replay, "--warm-start", "table.csv")

    assert len(cold) > len(LEARNERS)
    assert any(".diwe.paper." in kernel for kernel in warm - cold)
    assert not compiled_cold | compiled_warm
    # The cache is shared with other tests, which may have filled it. So the script itself must have run each kernel.
    assert cold | warm <= prepared
