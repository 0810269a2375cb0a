"""Notices topics that are deleted, recreated or repartitioned under a running worker."""

import structlog

from driftwake.errors import RESET, DriftwakeError
from driftwake.kafka.config import INTERNAL_KINDS
from driftwake.kafka.protocols import NO_TOPIC_ID, Clients, TopicInfo
from driftwake.runtime.settings import WorkerSettings

log = structlog.get_logger()

_INTERVAL_SECONDS = 2.0
_DENIED_SECONDS = 120.0
"""How long not to ask again for a re-drive topic to which the worker has no right. The brokers log each denial."""
MISSING_SECONDS = 15.0
"""How long a topic or a partition must be missing to count as deleted. A restarted broker may not know it yet."""
_READ_KINDS = "features", "labels", "state", *INTERNAL_KINDS


class TopicMonitor:
    """Compares the topics' ids and partition counts with those seen before, at most every two seconds."""

    def __init__(self, settings: WorkerSettings, clients: Clients, partitions: int, ids: dict[str, str]) -> None:
        """`partitions` is the number of tasks. In the shared topology, the inputs may have any number.

        `ids` has the id of each topic seen so far. It is updated in place, so that it outlives a reconnect.
        """
        self._settings, self._clients, self._partitions = settings, clients, partitions
        self._ids = ids
        self._checked_at = float("-inf")
        self._missing_since: dict[str, float] = {}
        """The topics that every answer since that time has lacked, in whole or in part."""
        self._were_missing: set[str] = set()
        self.redrive: TopicInfo | None = None
        """The re-drive topic, if it exists and the worker may know."""
        self._redrive_at = float("-inf")

    @property
    def redrive_asked(self) -> bool:
        """Whether the brokers have answered for `redrive` yet."""
        return self._redrive_at > float("-inf")

    def inputs_replaced(self) -> bool:
        """Whether an input or the changelog may be another topic now, which a restore of the tasks decides.

        Raises for a change to the topics that no task can survive.
        """
        if self._clients.clock.monotonic() < self._checked_at + _INTERVAL_SECONDS:
            return False
        topics, replaced = self._settings.topics, False
        fixed = () if self._settings.shared else topics.inputs
        read = [topic for kind, topic in self._settings.used_topics.items() if kind in _READ_KINDS]
        answers = self._describe()
        self._missing_since = {name: since for name, since in self._missing_since.items() if name in answers}
        for name, info in answers.items():
            if info is None or (name in fixed and info.partitions != self._partitions):
                self._raise_if_lasting(name, info)
                continue
            self._missing_since.pop(name, None)
            if name in read:
                replaced |= self._may_be_replaced(name, info.id)
            elif info.id != NO_TOPIC_ID:
                if self._ids.get(name, info.id) != info.id:
                    log.warning(
                        "an output has a new id; unless it was moved, it was deleted with its records", topic=name
                    )
                self._ids[name] = info.id
        self._checked_at = self._clients.clock.monotonic()
        return replaced

    def _describe(self) -> dict[str, TopicInfo | None]:
        """The topics in use. The same request looks for the re-drive topic, which costs no other."""
        names, redrive = list(self._settings.used_topics.values()), self._settings.redrive_topic
        now = self._clients.clock.monotonic()
        if now < self._redrive_at:
            return self._clients.cluster.topics(names, 1.0)
        if redrive in names:
            self._redrive_at = float("inf")
            return self._describe()
        answers = self._clients.cluster.topics([*names, redrive], 1.0)
        if redrive in answers:
            self.redrive, self._redrive_at = answers.pop(redrive), now
        elif len(answers) == len(names) and self.redrive is None:
            self._redrive_at = now + _DENIED_SECONDS
        return answers

    def _raise_if_lasting(self, name: str, info: TopicInfo | None) -> None:
        now = self._clients.clock.monotonic()
        if info is None or info.partitions < self._partitions:
            if name not in self._missing_since:
                log.warning("a broker does not know all of a topic; it may be starting", topic=name)
            self._were_missing.add(name)
            if now < self._missing_since.setdefault(name, now) + MISSING_SECONDS:
                return
        if info is None:
            raise DriftwakeError(f"The topic {name} was deleted. Create it again, then start the worker.")
        raise DriftwakeError(
            f"{name} now has {info.partitions} partitions, not {self._partitions}, so keys no longer go where "
            f"their features wait and their model is. Give both inputs the same count, or set --topology shared, "
            f"under which they may grow; then {RESET}."
        )

    def _may_be_replaced(self, name: str, topic_id: str) -> bool:
        known, was_missing = self._ids.setdefault(name, topic_id), name in self._were_missing
        self._were_missing.discard(name)
        if topic_id == NO_TOPIC_ID:  # in a rolling upgrade, also from some brokers after others have given the id
            return was_missing
        if topic_id == known:
            return False
        if name == self._settings.topics.topic("state"):
            if known == NO_TOPIC_ID:
                self._ids[name] = topic_id
                return was_missing
            changelogs = [self._settings.changelog(one) for one in range(self._partitions)]
            if not (ends := self._clients.cluster.offsets(changelogs, "end", 1.0)):
                return False  # the next check asks again
            if not any(ends.values()):
                raise DriftwakeError(f"The state topic {name} was recreated. Restore it from a copy, or {RESET}.")
        log.info("a topic has a new id", topic=name, before=known, now=topic_id)
        self._ids[name] = topic_id
        return True
