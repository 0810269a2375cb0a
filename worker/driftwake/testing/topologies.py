"""The tasks of each topology as the test driver runs them: one record at a time, with a changelog in memory."""

from collections.abc import Iterator

from driftwake.batches import InputBatch, RoutedBatch
from driftwake.pipeline.config import TaskConfig
from driftwake.pipeline.learn import Start
from driftwake.pipeline.output import Output
from driftwake.pipeline.shared.local import LocalTopology
from driftwake.pipeline.shared.task import SharedTask
from driftwake.pipeline.status import TaskStatus
from driftwake.pipeline.task import Task
from driftwake.records import Input
from driftwake.state.changelog import ChangelogTable, Entries


class PartitionedTasks:
    """A task for each partition."""

    def __init__(self, config: TaskConfig, partitions: int, start: Start | None) -> None:
        self._config, self._start = config, start
        self._tasks = [Task(config, number, partitions, start=start) for number in range(partitions)]
        self._changelogs = [ChangelogTable() for _ in self._tasks]

    def send(self, partition: int, record: Input) -> Iterator[Output]:
        self._tasks[partition].offer_ordered(InputBatch.of([record]))
        return self._drain(self._tasks[partition])

    def advance_time(self, to: int) -> Iterator[Output]:
        for task in self._tasks:
            task.advance_time(to)
            yield from self._drain(task)

    def restart(self) -> None:
        for number, (task, changelog) in enumerate(zip(self._tasks, self._changelogs, strict=True)):
            if entries := _stored(task, changelog):
                self._tasks[number] = Task.restore(self._config, number, len(self._tasks), entries, start=self._start)

    def status(self, partition: int) -> TaskStatus:
        if partition not in range(len(self._tasks)):
            raise ValueError(f"partition must be from 0 to {len(self._tasks) - 1}, not {partition}")
        return self._tasks[partition].status()

    def _drain(self, task: Task) -> Iterator[Output]:
        while not task.idle:
            yield task.process()


class SharedTasks:
    """The sources of all partitions, and the shared task."""

    def __init__(self, config: TaskConfig, partitions: int, start: Start | None) -> None:
        self._config, self._start = config, start
        self._topology = LocalTopology(SharedTask(config, start=start), partitions, config.join)
        self._changelog = ChangelogTable()

    def send(self, partition: int, record: Input) -> Iterator[Output]:
        yield from (step.output for step in self._topology.offer(RoutedBatch.of([(partition, record)])))
        yield from self._drain()

    def advance_time(self, to: int) -> Iterator[Output]:
        self._topology.task.advance_time(to)
        return self._drain()

    def restart(self) -> None:
        entries = _stored(self._topology.task, self._changelog)
        self._topology.task = SharedTask.restore(self._config, entries, start=self._start)

    def status(self, partition: int) -> TaskStatus:
        if partition != 0:
            raise ValueError(f"the shared topology has one status, for all partitions; leave out partition {partition}")
        return self._topology.task.status()

    def _drain(self) -> Iterator[Output]:
        return (step.output for step in self._topology.flush())


def _stored(task: Task | SharedTask, changelog: ChangelogTable) -> Entries:
    """Commit the task's changes, and give a copy of what its changelog then holds."""
    for key, value in task.changes():
        changelog.apply(key, value)
    return dict(changelog.entries)
