"""Finding which tasks have a stored model, from the ends of their changelogs."""

from driftwake.errors import StateError
from driftwake.kafka.topic_reader import TopicReader
from driftwake.kafka.topics import partition_count
from driftwake.pipeline.learn import MODEL_STORE
from driftwake.state.changelog import Digest, Entries
from driftwake.state.manifest import MANIFEST_KEY, Manifest, read_manifest

_FIRST_OFFSETS = 16
_GROWTH = 8


def tasks_without_model(reader: TopicReader, tasks: int) -> list[int]:
    """Those of the first so many tasks whose last commit has no model, or that have no commit."""
    return [partition for partition, entries in enumerate(last_manifests(reader, tasks)) if not _has_model(entries)]


def last_manifests(reader: TopicReader, tasks: int) -> list[Entries]:
    """The records of each task's last manifest, which are none if it has no state.

    A commit ends with its manifest, so each is read from its end backwards, and seldom further than a few records.
    """
    topic = reader.topics.topic("state")
    unread = reader.offset_ranges([topic], min(tasks, partition_count(reader.admin, topic) or 0), "end")
    manifests: list[dict[bytes, bytes | None]] = [{} for _ in range(tasks)]
    size = _FIRST_OFFSETS
    while unread := {tp: offsets for tp, offsets in unread.items() if offsets and MANIFEST_KEY not in manifests[tp[1]]}:
        found = {
            (message.partition(), key): message.value()
            for message in reader.read({tp: offsets[-size:] for tp, offsets in unread.items()})
            if (key := message.key() or b"").startswith(MANIFEST_KEY)
        }
        for (partition, key), value in found.items():
            manifests[partition].setdefault(key, value)
        unread, size = {tp: offsets[:-size] for tp, offsets in unread.items()}, size * _GROWTH
    return [
        {key: value for key, value in parts.items() if value is not None} if parts.get(MANIFEST_KEY) is not None else {}
        for parts in manifests
    ]


def holds_model(manifest: Manifest) -> bool:
    """Whether a model is stored. In format 1, one that was dropped is still listed, with no records."""
    return manifest.stores.get(MODEL_STORE, Digest()).count > 0


def _has_model(entries: Entries) -> bool:
    try:
        return bool(entries) and holds_model(read_manifest(entries))
    except StateError:
        return True  # Its restore refuses it with the cause, and no warm start replaces it.
