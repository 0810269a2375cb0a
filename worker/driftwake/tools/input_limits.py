"""Whether an input topic's settings let it keep all the records that `publish` is about to send.

Kafka deletes and compacts whole segments. It dates one by its newest record, and starts another when a batch is
`segment.ms` later than its first, or would take it past `segment.bytes`. A batch is never split.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from driftwake.durations import DAY, HOUR, in_words
from driftwake.records import NO_TIME, Headers
from driftwake.tools.input_producer import BATCH_BYTES, BATCH_RECORDS

_FOREVER = 1000 * 365 * DAY
"""Brokers write "no limit" as -1, or as the largest integer."""
_AGE_LIMITS = "message.timestamp.before.max.ms", "message.timestamp.difference.max.ms"
_BATCH_OVERHEAD, _RECORD_OVERHEAD, _HEADER_OVERHEAD = 1000, 20, 6
"""The most bytes that each takes beyond its contents."""


@dataclass
class Load:
    """What is to be sent to one topic, as far as the topic's limits concern it. Ages are in milliseconds."""

    now: int
    count_keys: bool
    records: int = 0
    age: int = 0
    """Of the oldest record."""
    newest_ages: dict[int, int] = field(default_factory=dict)
    """Of each partition's newest record."""
    partition_bytes: Counter[int] = field(default_factory=Counter)
    keyless: int = 0
    repeated_keys: int = 0
    _keys: set[int] = field(default_factory=set)

    def add(
        self, partition: int, key: bytes | None, value: bytes | None, timestamp: int, headers: Headers | None
    ) -> None:
        self.records += 1
        if timestamp != NO_TIME:
            age = self.now - timestamp
            self.age, self.newest_ages[partition] = max(self.age, age), min(self.newest_ages.get(partition, age), age)
        self.partition_bytes[partition] += len(key or b"") + len(value or b"") + _RECORD_OVERHEAD
        for name, data in headers or ():
            self.partition_bytes[partition] += len(name.encode()) + len(data or b"") + _HEADER_OVERHEAD
        if key is None:
            self.keyless += 1
        elif self.count_keys:
            self.repeated_keys += (hashed := hash((partition, key))) in self._keys
            self._keys.add(hashed)

    @property
    def size(self) -> int:
        """The bytes of the partition that gets most, before compression."""
        return max(self.partition_bytes.values(), default=0)

    def fits_one_batch(self, batch_bytes: int) -> bool:
        return self.records < BATCH_RECORDS and self.partition_bytes.total() + _BATCH_OVERHEAD <= batch_bytes


class InputLimits:
    """The settings by which a topic deletes or refuses records. `settings` is None if they cannot be read.

    Where a method takes `one_batch`, it says that each partition gets all its records in a single batch.
    """

    def __init__(self, topic: str, settings: Mapping[str, str] | None) -> None:
        self._topic, self._readable, self._settings = topic, settings is not None, settings or {}
        policy = self._settings.get("cleanup.policy", "delete").lower()
        self.compacted = "compact" in policy
        self._restamps = self._settings.get("message.timestamp.type") == "LogAppendTime"
        self._retention = self._limit("retention.ms") if "delete" in policy else None
        self._size = self._limit("retention.bytes") if "delete" in policy else None
        self._ages = {name: age for name in _AGE_LIMITS if not self._restamps and (age := self._limit(name))}
        self.batch_bytes = min(self._limit(name) or BATCH_BYTES for name in ("max.message.bytes", "segment.bytes"))
        """The largest batch that the topic takes."""

    @property
    def keeps_everything(self) -> bool:
        limited = self.compacted or self._ages or self._retention is not None or self._size is not None
        return self._readable and not limited

    def losses(self, load: Load, one_batch: bool) -> Iterator[str]:
        """Each reason for which some of the load may be gone before a worker can read it, with the way to mend it."""
        topic, age, one_segment = self._topic, self._age(load), self._one_segment(load, one_batch)
        old = f"the oldest record would be {in_words(age)} old (if that surprises you, look for a mistaken time)"
        if self._retention is not None and self._segment_age(load, one_segment) >= self._retention:
            yield f"{topic} has retention.ms={self._retention}, and {old}, so Kafka would delete it. Raise that setting"
        for name, limit in self._ages.items():
            if age >= limit:
                yield f"{topic} has {name}={limit}, and {old}, so Kafka would refuse it. Raise that setting"
        if self._size is not None and load.size > self._size and not one_segment:
            yield (
                f"{topic} has retention.bytes={self._size}, and a partition would get {load.size:,} bytes before "
                "compression, so Kafka may delete the first. Raise that setting"
            )
        if self.compacted and load.keyless:
            yield f"{topic} is compacted, and so refuses {load.keyless:,} records with no key. Change cleanup.policy"
        if load.repeated_keys and self._time_to_compaction(load, one_batch) < HOUR:
            yield (
                f"{topic} is compacted, so Kafka would delete {load.repeated_keys:,} records whose key comes again. "
                "Change cleanup.policy"
            )

    def risks(self, load: Load, one_batch: bool) -> Iterator[str]:
        """What the user should know of a load that has no `losses`."""
        topic, age = self._topic, self._age(load)
        if not self._readable:
            yield (
                f"without the right DescribeConfigs on {topic}, it cannot be seen whether it keeps all records; "
                f"the oldest is {in_words(age)} old, and Kafka deletes by that age"
            )
        if load.records and self._retention is not None and self._retention - age < DAY:
            left = self._retention - self._segment_age(load, self._one_segment(load, one_batch))
            yield (
                f"{topic} has retention.ms={self._retention}, and the oldest record is {in_words(age)} old; Kafka may "
                f"delete it with its segment in {in_words(left)}, so start the worker before then"
            )
        if self._size is not None and load.size > self._size:
            yield f"{topic} gets more than its retention.bytes={self._size}, so start the worker before more is sent"
        if load.repeated_keys:
            yield f"{topic} is compacted, so start the worker before Kafka deletes the records whose key comes again"

    def _age(self, load: Load) -> int:
        return 0 if self._restamps else load.age

    def _segment_age(self, load: Load, one_segment: bool) -> int:
        """The greatest age that Kafka may give to a segment of the load."""
        return min(self._age(load), max(load.newest_ages.values(), default=0)) if one_segment else self._age(load)

    def _segment_ms(self) -> int:
        """The span of time that a segment is sure to cover. 0 if the brokers do not tell."""
        span = int(self._settings.get("segment.ms", 0))
        if self.compacted:
            span = min(span, self._limit("max.compaction.lag.ms") or span)
        return span - int(self._settings.get("segment.jitter.ms", 0))

    def _one_segment(self, load: Load, one_batch: bool) -> bool:
        fits = self._age(load) < self._segment_ms() and load.size < int(self._settings.get("segment.bytes", 0))
        return one_batch or fits

    def _time_to_compaction(self, load: Load, one_batch: bool) -> int:
        """The segment that is being written is not compacted, nor is one that is younger than the topic's lag."""
        open_for = self._segment_ms() if self._one_segment(load, one_batch) else 0
        return max(open_for, int(self._settings.get("min.compaction.lag.ms", 0))) - self._segment_age(load, one_batch)

    def _limit(self, name: str) -> int | None:
        value = int(self._settings.get(name, -1))
        return value if 0 <= value < _FOREVER else None
