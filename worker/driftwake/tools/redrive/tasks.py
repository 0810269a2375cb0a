"""What a re-drive needs of the tasks' committed state: their manifests and their ledgers."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from driftwake.errors import RESET, StateError
from driftwake.pipeline.join_state import JOIN, JoinState
from driftwake.pipeline.redrive.ledger import LEDGER_STORE, REDRIVE, LedgerSegment
from driftwake.runtime.redrive import RUN_KEY
from driftwake.state.changelog import ChangelogTable, store_of, unpack
from driftwake.state.manifest import MANIFEST_KEY, Manifest, read_manifest
from driftwake.tools.admin import Deployment
from driftwake.tools.changelog_reader import read_records
from driftwake.tools.inspect import changelog_ranges
from driftwake.tools.redrive.letters import Letters


class StoredTasks:
    """The tasks as they were committed at construction, once `read` has been called."""

    def __init__(self, deployment: Deployment, letters: Letters) -> None:
        self._deployment, self._database = deployment, letters.database
        self._ranges = changelog_ranges(deployment)
        self._tables = defaultdict[int, ChangelogTable](ChangelogTable)
        self.manifests: dict[int, Manifest] = {}
        self.joins: dict[int, JoinState] = {}

    @property
    def shared(self) -> bool:
        return any(one.topology == "shared" for one in self.manifests.values())

    def run(self, task: int) -> str | None:
        """None if the task has no state."""
        return self.manifests[task].metadata.get(RUN_KEY, "") if task in self.manifests else None

    def position(self, task: int, topic_id: str) -> int:
        """The task's next offset in the re-drive topic of this id."""
        position = self.manifests[task].section(REDRIVE)
        return position.offset if position.topic_id == topic_id else 0

    def read(self, advance: Callable[[int], None]) -> None:
        for task, key, value in read_records(self._deployment, self._ranges, advance):
            if key.startswith(MANIFEST_KEY):
                self._tables[task].apply(key, value)
            elif store_of(key) == LEDGER_STORE:
                self._database.execute("insert or replace into ledger values (?, ?, ?)", (task, key, value))
        self.manifests = {task: _manifest(task, table) for task, table in self._tables.items() if table.entries}
        self.joins = {task: manifest.section(JOIN) for task, manifest in self.manifests.items()}

    def read_on(self) -> None:
        """Read what the workers have committed since."""
        now = changelog_ranges(self._deployment)
        self._ranges = {tp: range(self._ranges.get(tp, range(0)).stop, one.stop) for tp, one in now.items()}
        self.read(lambda _: None)

    def redriven(self) -> Iterator[int]:
        """The ids in the ledgers."""
        for (value,) in self._database.execute("select value from ledger where value is not null"):
            yield from unpack(value, LedgerSegment, RESET).letter_ids.tolist()


def _manifest(task: int, table: ChangelogTable) -> Manifest:
    try:
        return read_manifest(table.entries)
    except StateError as error:
        raise StateError(f"Partition {task}: {error}") from None
