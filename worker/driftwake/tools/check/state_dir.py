"""Checks that a worker on this host could keep its stores in `state_dir`."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from rich.filesize import decimal

from driftwake.errors import DriftwakeError
from driftwake.state.directory import stores_on_disk
from driftwake.tools.check.findings import Finding, failure, ok


class DiskRoom(NamedTuple):
    """The bytes that a deployment's stores can take on this host."""

    free: int
    stores: int
    """Those that they take already."""


def check_state_dir(state_dir: Path, name: str) -> tuple[Finding, DiskRoom | None]:
    """Write a temporary file in the deployment's folder, or where that would be created. Nothing is left behind."""
    folder = state_dir.absolute() / name
    nearest = next(one for one in (folder, *folder.parents) if os.path.lexists(one))
    try:
        with TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(b"\0")
        room = DiskRoom(shutil.disk_usage(nearest).free, sum(stores_on_disk(state_dir, name).values()))
    except OSError as error:
        cause = (
            f"On this host, {folder} cannot be {'written' if nearest == folder else f'created in {nearest}'}: "
            f"{error.strerror}. Set state_dir to a folder that the worker's user may write"
        )
        return failure("state_dir", cause), None
    except DriftwakeError as error:
        return failure("state_dir", error), None
    held = f" The stores there take {decimal(room.stores)}." * bool(room.stores)
    return ok("state_dir", f"On this host, {folder} can be written, and has {decimal(room.free)} free.{held}"), room
