"""A task's stores in either form, with a changelog in memory that stands for Kafka."""

from driftwake.runtime.state_reader import FolderReader, MemoryReader
from driftwake.state.database import Database, remove_folder
from driftwake.state.folder import StoreFolder
from driftwake.state.manifest import Manifest
from driftwake.state.registry import StoreRegistry
from tests.pipeline.streams import store as fold


class MemoryForm:
    def __init__(self, _path):
        self.log = []
        """Every committed record. Its position is its offset."""

    @property
    def entries(self):
        return fold({}, self.log)

    def commit(self, records):
        self.log += records

    def read(self):
        """The entries and the folder that a worker's restore gives."""
        reader = self._reader()
        for offset, record in list(enumerate(self.log))[reader.start or 0 :]:
            reader.add(*record, offset)
        return reader.finish()

    def registry(self, logged=True):
        entries, folder = self.read()
        if entries:
            return StoreRegistry.restore(entries, folder=folder)
        return StoreRegistry(Manifest(0, 1), logged=logged, folder=folder)

    def lose_folder(self):
        pass

    def empty(self):
        """As new, which on disk is far quicker than another database."""
        self.log = []

    def close(self):
        pass

    def _reader(self):
        return MemoryReader()


class DiskForm(MemoryForm):
    def __init__(self, path):
        super().__init__(path)
        self.database = Database(path)

    def lose_folder(self):
        self.close()
        remove_folder(self.database.path)
        self.database = Database(self.database.path)

    def empty(self):
        super().empty()
        tables = {name: getattr(self.database, name) for name in ("records", "index", "other")}
        self.database.write(**{name: [(key, None) for key, _ in table.scan()] for name, table in tables.items()})

    def close(self):
        self.database.close()

    def _reader(self):
        def discard(cause):
            raise AssertionError(f"the folder was found stale: {cause}")

        return FolderReader(StoreFolder(self.database), len(self.log), discard)
