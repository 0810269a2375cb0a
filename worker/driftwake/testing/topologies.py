"""The tasks of each topology as the test driver runs them: one record at a time, with no broker."""

from collections.abc import Iterator

from driftwake.batches import InputBatch, RoutedBatch
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.input_start import InputStart
from driftwake.pipeline.learn import Start
from driftwake.pipeline.output import Output
from driftwake.pipeline.shared.local import LocalTopology
from driftwake.pipeline.shared.task import SharedTask
from driftwake.pipeline.status import TaskStatus
from driftwake.pipeline.task import Task
from driftwake.records import Input
from driftwake.state.changelog import ChangelogTable, Entries
from driftwake.state.directory import StateDirectory
from driftwake.state.folder import StoreFolder

_COMMIT_RECORDS = 500


class _StoredState:
    """What a task has committed: a changelog in memory or, with a directory, its folder alone."""

    def __init__(self, directory: StateDirectory | None, partition: int) -> None:
        self._changelog, self._records = ChangelogTable(), 0
        self.folder = None if directory is None else StoreFolder(directory.open(partition))

    def count_record(self, task: Task | SharedTask) -> None:
        """Commit now and then, as a worker does: only that moves waiting records to a folder."""
        self._records += 1
        if self._records % _COMMIT_RECORDS == 0:
            self._commit(task)

    def restore(self, task: Task | SharedTask) -> Entries:
        """Commit the task's changes, and give the entries to restore it from."""
        self._commit(task)
        return dict(self._changelog.entries) if self.folder is None else self.folder.entries()

    def _commit(self, task: Task | SharedTask) -> None:
        changes = task.changes()
        task.committed()
        if self.folder is None:
            for key, value in changes:
                self._changelog.apply(key, value)


class PartitionedTasks:
    """A task for each partition."""

    def __init__(
        self, config: TaskConfig, partitions: int, start: Start | None, directory: StateDirectory | None
    ) -> None:
        self._config, self._start = config, start
        self._stored = [_StoredState(directory, number) for number in range(partitions)]
        self._tasks = [
            Task(config, number, partitions, start=start, folder=stored.folder)
            for number, stored in enumerate(self._stored)
        ]

    def send(self, partition: int, record: Input) -> Iterator[Output]:
        self._tasks[partition].offer_ordered(InputBatch.of([record]))
        yield from self._drain(self._tasks[partition])
        self._stored[partition].count_record(self._tasks[partition])

    def advance_time(self, to: int) -> Iterator[Output]:
        for task in self._tasks:
            task.advance_time(to)
            yield from self._drain(task)

    def restart(self) -> None:
        for number, (task, stored) in enumerate(zip(self._tasks, self._stored, strict=True)):
            if entries := stored.restore(task):
                self._tasks[number] = Task.restore(
                    self._config, number, len(self._tasks), entries, start=self._start, folder=stored.folder
                )

    def status(self, partition: int) -> TaskStatus:
        if partition not in range(len(self._tasks)):
            raise ValueError(f"partition must be from 0 to {len(self._tasks) - 1}, not {partition}")
        return self._tasks[partition].status()

    def input_start(self, partition: int) -> InputStart:
        return self._tasks[partition].input_start

    def _drain(self, task: Task) -> Iterator[Output]:
        while not task.idle:
            yield task.process()


class SharedTasks:
    """The sources of all partitions, and the shared task."""

    def __init__(
        self, config: TaskConfig, partitions: int, start: Start | None, directory: StateDirectory | None
    ) -> None:
        self._config, self._start = config, start
        self._stored = _StoredState(directory, 0)
        task = SharedTask(config, start=start, folder=self._stored.folder)
        self._topology = LocalTopology(task, partitions, config.join)

    def send(self, partition: int, record: Input) -> Iterator[Output]:
        yield from (step.output for step in self._topology.offer(RoutedBatch.of([(partition, record)])))
        yield from self._drain()
        self._stored.count_record(self._topology.task)

    def advance_time(self, to: int) -> Iterator[Output]:
        self._topology.task.advance_time(to)
        return self._drain()

    def restart(self) -> None:
        entries = self._stored.restore(self._topology.task)
        self._topology.task = SharedTask.restore(self._config, entries, start=self._start, folder=self._stored.folder)

    def status(self, partition: int) -> TaskStatus:
        if partition != 0:
            raise ValueError(f"the shared topology has one status, for all partitions; leave out partition {partition}")
        return self._topology.task.status()

    def input_start(self, partition: int) -> InputStart:
        return self._topology.task.input_start

    def _drain(self) -> Iterator[Output]:
        return (step.output for step in self._topology.flush())
