"""helm and promtool, from the PATH or from where `.ci/run` puts them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm" / "driftwake"
ALERTS = CHART / "files" / "alerts.yaml"
FULL = yaml.safe_load(Path(__file__).with_name("full-values.yaml").read_text(encoding="utf-8"))

_FETCHED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "driftwake-tests", "tools")
_PATH = os.pathsep.join([*os.get_exec_path(), str(_FETCHED / "conda/bin"), str(_FETCHED / "prometheus/usr/bin")])


def attempt(tool, *arguments, input=""):
    if (program := shutil.which(tool, path=_PATH)) is None:
        missing = pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip
        missing(f"this test needs {tool}: install it, or run .ci/run once")
    return subprocess.run([program, *map(str, arguments)], input=input, capture_output=True, encoding="utf-8")


def succeed(tool, *arguments, input=""):
    done = attempt(tool, *arguments, input=input)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def render(values=None, release="orders", chart=CHART):
    """The chart's manifests, by kind."""
    text = succeed("helm", "template", release, chart, "--namespace=ml", "--values=-", input=yaml.dump(values or {}))
    return {manifest["kind"]: manifest for manifest in yaml.safe_load_all(text) if manifest}


def pod_of(manifests):
    return manifests["StatefulSet"]["spec"]["template"]
