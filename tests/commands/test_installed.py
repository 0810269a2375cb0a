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

from tests.commands.sites import write_table
from tests.commands.story import assert_tells_the_story

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("DRIFTWAKE_", "PYTHONP"))}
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


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_demo_and_replay_run_outside_the_checkout(way, source, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    python, program = tmp_path / "env/bin/python", tmp_path / "env/bin/driftwake"
    # A path in a .pth file lends its packages, and not the .pth files by which it would lead to the checkout.
    (next(tmp_path.glob("env/lib/*/site-packages")) / "lent.pth").write_text(sysconfig.get_path("purelib"))
    if way == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=source)
        wanted = next(tmp_path.glob("*.whl"))
    else:
        wanted = f"git+{source.as_uri()}"
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--ignore-installed"
    run(python, "-m", "pip", "install", *offline, wanted, cwd=tmp_path)
    shutil.rmtree(source)

    where = "from driftwake.formats.schemas import FOLDER; print(FOLDER)"
    assert Path(run(python, "-c", where, cwd=tmp_path).strip()).is_relative_to(tmp_path.resolve() / "env")
    assert_tells_the_story(run(program, "demo", cwd=tmp_path))
    table = write_table(tmp_path / "t.csv")
    summary = json.loads(run(program, "replay", table, "--learner", "diwe", "--json", "--out", "out", cwd=tmp_path))
    assert summary["rows"] == 600 and summary["accuracy"] > 0.6
    assert (tmp_path / "out" / "report.html").stat().st_size
