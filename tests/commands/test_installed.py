"""The package as users get it: outside the checkout, from a wheel and from a git URL.

Its dependencies are those of the environment that runs the tests, so nothing is downloaded.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.commands.demo_assertions import assert_shows_alerts_and_a_named_episode
from tests.commands.deployment import write_table

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("DRIFTWAKE_", "PYTHONP"))}
    environment["NUMBA_CACHE_DIR"] = str(cwd / "kernels")
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A repository of its own, so that work which is not committed yet is tested too."""
    folder = tmp_path / "source"
    for name in "worker", "schemas":
        shutil.copytree(ROOT / name, folder / name)
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, folder)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"
    for words in ["init"], ["add", "."], ["commit", "--no-verify", "--message", "Test"]:
        run(*git, *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """One place for both ways, so that only the first is a first run, which compiles."""
    return tmp_path_factory.mktemp("home")


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_demo_and_replay_run_outside_the_checkout(way, source, home):
    run(sys.executable, "-m", "venv", "--without-pip", "--clear", "env", cwd=home)
    python, program = home / "env/bin/python", home / "env/bin/driftwake"
    # A path in a .pth file lends its packages, and not the .pth files by which it would lead to the checkout.
    (next(home.glob("env/lib/*/site-packages")) / "lent.pth").write_text(sysconfig.get_path("purelib"))
    if way == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", home, cwd=source)
        wanted = next(home.glob("*.whl"))
    else:
        wanted = f"git+{source.as_uri()}"
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--ignore-installed"
    run(python, "-m", "pip", "install", *offline, wanted, cwd=home)
    shutil.rmtree(source)

    where = "from driftwake.formats.schemas import FOLDER; print(FOLDER)"
    assert Path(run(python, "-c", where, cwd=home).strip()).is_relative_to(home.resolve() / "env")
    assert_shows_alerts_and_a_named_episode(run(program, "demo", cwd=home))
    table = write_table(home / "t.csv")
    summary = json.loads(run(program, "replay", table, "--learner", "diwe", "--json", "--out", "out", cwd=home))
    assert summary["rows"] == 600 and summary["accuracy"] > 0.6
    assert (home / "out" / "report.html").stat().st_size
