"""Replaces a file as a whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from driftwake.errors import UsageError


@contextmanager
def folder_beside(path: Path) -> Iterator[Path]:
    """A temporary folder on the file system of `path`. An OSError in the block becomes a UsageError that names it."""
    try:
        with TemporaryDirectory(prefix=".driftwake-", dir=path.resolve().parent) as folder:
            yield Path(folder)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A new file that replaces `path` if the block succeeds. It keeps that file's mode, and a link to it stays one."""
    with folder_beside(path) as folder:
        with (staged := folder / "new").open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            staged.chmod(path.stat().st_mode)
        staged.replace(path.resolve())
