"""What can happen to the files in `state_dir`, and the check of a database against its changelog."""

import shutil
from contextlib import suppress

from driftwake.pipeline.learn import MODEL_STORES
from driftwake.state.changelog import ARCHIVE_KEYS, store_of
from driftwake.state.disk import index_key
from driftwake.state.folder import JOIN_STORES
from driftwake.state.store import decode_keyed
from tests.simulation.oracle import Mismatch

HARMS = "empty", "halve", "scramble", "delete"
REBUILT = "the store in state_dir is rebuilt from the changelog"


def harm(file, how, random):
    """In place, so that a process which has the file open sees it."""
    if how == "delete":
        file.unlink()
        return
    size = file.stat().st_size
    with file.open("r+b") as opened:
        if how == "scramble":
            opened.write(random.randbytes(size))
        else:
            opened.truncate(size // 2 if how == "halve" else 0)


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def contents(folder):
    """Each file's bytes at one moment, which is what a SIGKILL leaves. The databases may be open, and compacting."""
    previous = None
    while True:
        with suppress(FileNotFoundError):
            found = {file.relative_to(folder): file.read_bytes() for file in files(folder)}
            if found == previous:
                return found
            previous = found


def put_back(folder, copy):
    """Makes a folder that is not in use hold these `contents`."""
    shutil.rmtree(folder, ignore_errors=True)
    for name, content in copy.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def compare_database(database, entries, shared):
    """Raises `Mismatch` unless it holds just the changelog's `entries`, none of them long, and their index by id."""
    entries = {key: value for key, value in entries.items() if not key.startswith(ARCHIVE_KEYS)}
    expected = {key: value for key, value in entries.items() if not (shared and store_of(key) in MODEL_STORES)}
    for key, value in entries.items():
        if (store := store_of(key)) in JOIN_STORES:
            expected[b"index of " + index_key(store, decode_keyed(value).id)] = key
    found = dict(database.records.scan()) | dict(database.other.scan())
    found |= {b"index of " + key: value for key, value in database.index.scan() if key != b"checkpoint-1"}
    if differing := {key for key, _ in found.items() ^ expected.items()}:
        raise Mismatch(f"{database.path} differs from the changelog in {len(differing)} keys, first {min(differing)}")
