"""A worker takes the first release's state into `state_dir`, and goes on from there with the folder or without."""

import json

from driftwake.files.recording import Recording
from driftwake.state.manifest import read_manifest
from driftwake.state.migrations import FORMAT_VERSION
from tests.compatibility.fixtures import STOP_AT, folder
from tests.compatibility.released import load
from tests.simulation import oracle, streams
from tests.simulation.conftest import backend
from tests.simulation.folder_group import FolderGroup

__all__ = ["backend"]


def test_the_state_goes_on_as_released_while_state_dir_is_turned_on_and_off(backend, tmp_path, request):
    then, records = load("diwe"), list(Recording(folder(1) / "recording.avro").raw())
    group = FolderGroup(backend, root=tmp_path, **streams.DEFAULTING)
    request.addfinalizer(group.close_volumes)
    stored = [streams.Record(None, 0, *entry, streams.START) for entry in then["entries"].items()]
    backend.append(group.topics.topic("state"), stored)
    group.send(records[:STOP_AT])

    rest, rebuilds = records[STOP_AT:], []
    for part, group.on_disk in enumerate([True, True, False, True]):
        group.send(rest[len(rest) * part // 4 : len(rest) * (part + 1) // 4])
        group.start(**{} if part else {"on_new_topic": "resume"})  # The fixture has no topic ids.
        group.run_until_committed()
        assert read_manifest(oracle.stored_entries(group.read("state"))[0]).stores_format == FORMAT_VERSION
        if group.on_disk:
            group.check_folder()
        rebuilds.append(group.rebuilds())
        group.kill()

    assert rebuilds == [{"missing": 1}, {}, {}, {}]
    for kind, fields in ("predictions", ["id", "model_version"]), ("outcomes", ["id", "status", "label", "features"]):
        now = [json.loads(message.value()) for message in group.read(kind)]
        assert [[one[name] for name in fields] for one in now] == [[one[name] for name in fields] for one in then[kind]]
