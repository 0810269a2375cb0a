"""Logs what an operator should know of a task's output: its warnings, its episodes and its dead letters."""

from collections.abc import Callable

import structlog

from driftwake.ops.dead_letter_log import DeadLetterLog
from driftwake.pipeline.output import Output
from driftwake.records import GUARD_CAUSES, DriftEvent

log = structlog.get_logger()


class OutputLog:
    """Episodes and dead letters wait for their commit, so that work which is done again is not logged twice."""

    def __init__(self, topics: tuple[str, str], clock: Callable[[], float], skips_suspect_labels: bool) -> None:
        """`topics` are the inputs, indexed by `Side`."""
        self.dead_letters = DeadLetterLog(topics, clock)
        self._skips_suspect_labels = skips_suspect_labels
        self._staged: list[tuple[int, DriftEvent]] = []

    def stage(self, partition: int, output: Output) -> None:
        """Take what a task has sent in the open transaction."""
        self.dead_letters.stage(partition, output.rejections)
        self._staged += [(partition, event) for event in output.events]
        for notice in output.notices:
            log.warning(notice.message, code=notice.code, partition=partition)

    def committed(self) -> None:
        self.dead_letters.committed()
        for partition, event in self._staged:
            told = {"partition": partition, "episode": event.episode, "cause": event.cause, "summary": event.summary}
            if event.kind == "started" and event.cause in GUARD_CAUSES:
                log.warning("drift episode started", **told, skip_suspect_labels=self._skips_suspect_labels)
            else:
                log.info(f"drift episode {event.kind}", **told)
        self._staged = []

    def dropped(self) -> None:
        self.dead_letters.dropped()
        self._staged = []
