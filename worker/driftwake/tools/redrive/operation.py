"""One re-drive, from reading the dead letters to the workers' taking them."""

import time
from collections import Counter
from collections.abc import Callable, Iterator

from driftwake.errors import DriftwakeError
from driftwake.formats.config import FormatConfig, RecordConfig
from driftwake.kafka.protocols import TopicPartitionKey
from driftwake.kafka.topics import EXPECTED_SECONDS, partition_count
from driftwake.pipeline.redrive.messages import RedriveRequest
from driftwake.records import LAST_DATE, Side
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.stored_settings import chosen_settings, stored_settings
from driftwake.tools.admin import Deployment
from driftwake.tools.record.commit_order import predicted_records
from driftwake.tools.redrive.letters import DeadLetter, Fate, Letters, parse_letter
from driftwake.tools.redrive.requests import Requests, pair_labels
from driftwake.tools.redrive.tasks import StoredTasks
from driftwake.tools.redrive.topic import RedriveTopic
from driftwake.tools.redrive.trial import Trial
from driftwake.tools.topic_schemas import topic_schemas

_STALLED_SECONDS = 30.0
_POLL_SECONDS = 0.3


class Redrive:
    """`scan` gives every dead letter its `Fate` and changes nothing. `send` writes those that pass. Close it after use.

    A task takes no letter twice, whatever is sent. So what `scan` finds of earlier re-drives only saves work.
    """

    def __init__(self, deployment: Deployment, settings: WorkerSettings) -> None:
        self._deployment, self._settings = deployment, settings
        self.topic, self.letters = RedriveTopic(deployment), Letters()
        self._tasks = StoredTasks(deployment, self.letters)
        # After the state's, so that they hold every letter that it counts. An open transaction hides later commits.
        name = deployment.topics.topic("dead_letter")
        if (partitions := partition_count(deployment.admin, name, EXPECTED_SECONDS)) is None:
            raise DriftwakeError(f"there is no dead-letter topic {name}. Check dead_letter_topic")
        self._ranges = deployment.offset_ranges([name], partitions, "end")
        self.foreign = 0
        """The records of the dead-letter topic that are of other deployments or inputs, or no dead letters."""
        self._earlier = Counter[tuple[Side, str]]()
        self._first_times: dict[TopicPartitionKey, int] = {}
        self._addressed: set[int] = set()
        """The tasks that have requests to take."""

    def close(self) -> None:
        self.letters.close()

    def scan(self, advance: Callable[[int], None]) -> None:
        letters, tasks = self.letters, self._tasks
        tasks.read(advance)
        self._read_letters(advance)
        letters.decide(tasks.redriven(), Fate.REDRIVEN)
        for task, request in self.topic.waiting(tasks):
            letters.decide(request.letter_ids(), Fate.QUEUED)
            self._addressed.add(task)
        self._exclude_predicted(self._settings.formats, advance)
        Trial(self._deployment, self._settings.formats, tasks, letters).run(advance)
        pair_labels(letters, self._settings.task.join)

    def tally(self) -> list[tuple[Side, str, Fate, int, str]]:
        """As `Letters.tally`, with those from before a reset."""
        earlier = [(side, reason, Fate.EARLIER, count, "") for (side, reason), count in self._earlier.items()]
        return [*self.letters.tally(), *earlier]

    def unsure(self) -> int:
        """How many of the features to be sent have no label here, and may have lost it."""
        return sum(map(self._requests().unsure, self._tasks.manifests))

    def unshared_settings(self) -> list[str]:
        """The settings for reading records in which the workers that ran last differ from this command."""
        own, names = chosen_settings(self._settings), set[str]()
        for manifest in self._tasks.manifests.values():
            if (stored := stored_settings(manifest.metadata)) is not None:
                names.update(name for name in RecordConfig.model_fields if stored.get(name) != own.get(name))
        return sorted(names)

    def send(self, advance: Callable[[int], None]) -> None:
        """Write the requests."""
        self.topic.write(self._all_requests(advance))

    def wait(self) -> bool | None:
        """Whether the workers have taken every request. None if none is running; False if they make no progress."""
        if (info := self.topic.describe()) is None:
            return False
        last, deadline = None, 0.0
        while True:
            self._tasks.read_on()
            running = self._addressed & self._tasks.manifests.keys()
            positions = [self._tasks.position(task, info.id) for task in sorted(running)]
            if positions and min(positions) >= self.topic.end:
                return True
            if not self._deployment.workers():
                return None
            if positions != last:
                last, deadline = positions, time.monotonic() + _STALLED_SECONDS
            elif time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)

    def _read_letters(self, advance: Callable[[int], None]) -> None:
        deployment, shared = self._deployment, self._tasks.shared
        for message in deployment.read(self._ranges):
            self._first_times.setdefault((message.topic(), message.partition()), message.timestamp()[1])
            if (letter := parse_letter(message, deployment.group, deployment.topics.inputs, shared)) is None:
                self.foreign += 1
            elif self._is_of_this_run(letter):
                self.letters.add(letter)
            else:
                self._earlier[Side(letter.side), letter.reason] += 1
            advance(1)

    def _is_of_this_run(self, letter: DeadLetter) -> bool:
        """For a letter that names no run, it is only known that this is possible."""
        if (letter.run or "") != self._tasks.run(letter.task):
            return False
        reached = self._tasks.manifests[letter.task].offsets[letter.side]
        return letter.run is not None or self._tasks.shared or letter.offset < (reached or 0)

    def _exclude_predicted(self, formats: FormatConfig, advance: Callable[[int], None]) -> None:
        """If a letter names no run, only a prediction of its record shows it to be from before a reset."""
        execute = self.letters.database.execute
        unnamed = "from letter where side = 0 and run is null"
        if execute(f"select 1 {unnamed} and id not in (select id from fate)").fetchone() is None:
            return
        fetch = topic_schemas(self._deployment, formats)
        for position in predicted_records(self._deployment, formats, fetch):
            if found := execute(f"select id {unnamed} and partition = ? and offset = ?", position).fetchall():
                self.letters.decide((id for (id,) in found), Fate.EARLIER)
            advance(1)

    def _requests(self) -> Requests:
        """A label's dead letter is younger than its feature's, but may lie in a partition that has lost more."""
        cut = [self._first_times.get(tp, LAST_DATE) for tp, offsets in self._ranges.items() if offsets.start]
        found = dict(self.letters.database.execute("select task, count(*) from letter where side = 1 group by 1"))
        counts = {task: join.counts for task, join in self._tasks.joins.items()}
        lacking = [
            task for task, one in counts.items() if found.get(task, 0) < one.labels_orphaned + one.labels_rejected
        ]
        return Requests(self.letters, dict.fromkeys(lacking, max(cut, default=0)))

    def _all_requests(self, advance: Callable[[int], None]) -> Iterator[tuple[int, RedriveRequest]]:
        requests, now = self._requests(), round(1000 * time.time())
        oldest = min(self._first_times.values(), default=0)
        for task, join in sorted(self._tasks.joins.items()):
            run, orphans = self._tasks.run(task) or "", join.counts.labels_orphaned
            for request in requests.of(task, RedriveRequest(run, orphans, written_at=now, oldest_letter=oldest)):
                self._addressed.add(task)
                yield task, request
                advance(len(request.letter_ids()))
