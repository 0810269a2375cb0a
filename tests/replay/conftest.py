import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from driftwake.commands.app import main


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str
    out: Path

    @property
    def summary(self):
        assert self.code == 0, self.stderr
        return json.loads((self.out / "summary.json").read_text("utf-8"))

    @property
    def report(self):
        return (self.out / "report.html").read_text("utf-8")

    def records(self, name):
        assert self.code == 0, self.stderr
        return [json.loads(line) for line in (self.out / f"{name}.jsonl").read_bytes().splitlines()]


@pytest.fixture
def replay(tmp_path, capsys):
    """Runs the command on a path, or on text that it saves first. Each run has a folder of its own."""
    runs = iter(range(1000))

    def replay(table, *flags, learner="diwe", out=None):
        out = out or tmp_path / f"out-{next(runs)}"
        if isinstance(table, str):
            (tmp_path / "table.csv").write_text(table, "utf-8")
            table = tmp_path / "table.csv"
        chosen = ["--learner", learner] if learner else []
        code = main(["replay", str(table), "--out", str(out), *chosen, *map(str, flags)])
        return Result(code, *capsys.readouterr(), out)

    return replay
