"""A release of Driftwake, run as a child process that can import no other."""

import hashlib
import os
import subprocess
import sys
from functools import cached_property
from pathlib import Path
from typing import Self

_CHECKOUT = Path(__file__).resolve().parents[1] / "worker"


class Release:
    """An interpreter, and the environment variables under which it imports one release."""

    def __init__(self, python: Path, import_path: str, scratch: Path) -> None:
        # -P keeps the working directory off the import path. The link is not resolved: that would leave its venv.
        self._python = [str(python.absolute()), "-P"]
        self.command = [*self._python, "-m", "driftwake"]
        self.variables = {
            "PYTHONPATH": import_path,
            # Both get cached bytecode, however they were installed, or one would be timed compiling its imports.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(scratch / "bytecode"),
        }

    @classmethod
    def of_checkout(cls, scratch: Path) -> Self:
        return cls(Path(sys.executable), str(_CHECKOUT), scratch)

    @classmethod
    def installed(cls, python: Path, scratch: Path) -> Self:
        if not python.is_file():
            sys.exit(f"there is no interpreter at {python}")
        return cls(python, "", scratch)

    @cached_property
    def package(self) -> Path:
        """The folder from which it imports `driftwake`."""
        printed = self._output([*self._python, "-c", "import driftwake; print(driftwake.__file__)"])
        return Path(printed.strip()).resolve().parent

    @cached_property
    def source_hash(self) -> str:
        """Tells releases apart even where they have one version number."""
        return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(self.package.rglob("*.py")))).hexdigest()

    def run(self, *arguments: object) -> str:
        """The standard output of a `driftwake` command. A failure ends the benchmark."""
        return self._output([*self.command, *map(str, arguments)])

    def attempt(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        """A `driftwake` command that may fail."""
        return self._completed([*self.command, *map(str, arguments)])

    def _completed(self, command: list[str]) -> subprocess.CompletedProcess[str]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("DRIFTWAKE_")}
        return subprocess.run(command, env=inherited | self.variables, capture_output=True, text=True)

    def _output(self, command: list[str]) -> str:
        if (done := self._completed(command)).returncode:
            sys.exit(f"{' '.join(command)} exited with {done.returncode}:\n{done.stderr}")
        return done.stdout
