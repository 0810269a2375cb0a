"""The dead letters of one re-drive, in a temporary SQLite file, so that their number does not bound it."""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

from driftwake.kafka.messages import headers_of
from driftwake.kafka.protocols import Message
from driftwake.pipeline.redrive.messages import letter_id
from driftwake.records import Rejection, Side

_SCHEMA = """
pragma journal_mode = off;
pragma synchronous = off;
create table letter (
    id integer unique, task, side, partition, offset, reason, detail, key, value, timestamp, written_at, truncated, run
);
create index letter_position on letter (side, partition, offset);
create table fate (id integer primary key, fate, cause);
create table decoded (id integer unique, task, side, record_id, other_id, time, feature, record);
create index decoded_id on decoded (record_id, time);
create index decoded_other_id on decoded (other_id) where other_id is not null;
create index decoded_feature on decoded (feature) where feature is not null;
create table unreadable_label (task, mark, primary key (task, mark)) without rowid;
create table ledger (task, key, value, primary key (task, key));
"""
_WORD = re.compile(rb"[\w.-]+")
_SEARCHED_BYTES = 4096


def words(content: bytes) -> list[bytes]:
    """What could be an id in a record that cannot be read.

    >>> words(b'{"of": "p-17", "at')
    [b'of', b'p-17', b'at']
    """
    return _WORD.findall(content[:_SEARCHED_BYTES])


class Fate(StrEnum):
    """What a re-drive does with a dead letter."""

    SENT = "sent"
    REDRIVEN = "redriven"
    """An earlier re-drive has had it processed."""
    QUEUED = "queued"
    """An earlier re-drive has sent it, and no worker has taken it yet."""
    FAILS = "fails"
    ORPHAN = "orphan"
    """A label whose feature is not re-driven."""
    SKIPPED = "skipped"
    """It now reads as no feature or label, such as a change event that is filtered out."""
    EARLIER = "earlier"
    """It is from before a reset."""


class DeadLetter(NamedTuple):
    """A row of the table `letter`."""

    id: int
    task: int
    side: int
    partition: int
    offset: int
    reason: str
    detail: str
    key: bytes | None
    value: bytes | None
    timestamp: int
    """The record's. For a letter that lacks it, `written_at`."""
    written_at: int
    truncated: bool
    run: str | None
    """None in a letter of a release that named no run."""


def parse_letter(message: Message, deployment: str, inputs: tuple[str, str], shared: bool) -> DeadLetter | None:
    """None for a record that is no dead letter of this deployment and its inputs."""
    headers = {name: value.decode(errors="replace") for name, value in headers_of(message) if value is not None}
    try:
        side, partition, offset = (
            Side(inputs.index(headers["topic"])),
            int(headers["partition"]),
            int(headers["offset"]),
        )
        written_at = message.timestamp()[1]
        timestamp, reason = int(headers.get("timestamp", written_at)), headers["reason"]
    except (KeyError, ValueError):
        return None
    if headers.get("deployment", deployment) != deployment or min(partition, offset) < 0:
        return None
    if max(partition, offset, abs(timestamp)) >= 2**63:
        return None
    detail, key, value = headers.get("detail", ""), message.key(), message.value()
    id = letter_id(Rejection(side, reason, detail, key, value, offset), partition)
    place = 0 if shared else partition, int(side), partition, offset
    times = timestamp, written_at
    return DeadLetter(id, *place, reason, detail, key, value, *times, "truncated" in headers, headers.get("run"))


class Letters:
    """The tables. SQLite unlinks its file as it opens it, so no record stays on disk, even after a SIGKILL."""

    def __init__(self) -> None:
        self.database = sqlite3.connect("")
        self.database.executescript(_SCHEMA)

    def close(self) -> None:
        self.database.close()

    def add(self, letter: DeadLetter) -> None:
        """A letter that was written twice is kept once."""
        self.database.execute(f"insert or ignore into letter values ({', '.join('?' * len(letter))})", letter)

    def decide(self, ids: Iterable[int], fate: Fate, cause: str = "") -> None:
        """Give letters their fate, unless they have one."""
        self.database.executemany("insert or ignore into fate values (?, ?, ?)", ((id, fate, cause) for id in ids))

    def undecided(self, side: Side, partition: int) -> Iterator[DeadLetter]:
        """The letters of an input partition that have no fate yet, in order of offset."""
        query = (
            "select * from letter where side = ? and partition = ? and id not in (select id from fate) order by offset"
        )
        return map(DeadLetter._make, self.database.execute(query, (int(side), partition)))

    def partitions(self) -> list[tuple[Side, int]]:
        """The input partitions that have letters."""
        rows = self.database.execute("select distinct side, partition from letter order by 1, 2")
        return [(Side(side), partition) for side, partition in rows]

    def tally(self) -> list[tuple[Side, str, Fate, int, str]]:
        """For each side, reason and fate: the number of letters, and the cause of one of them."""
        rows = self.database.execute(
            "select side, reason, fate, count(*), max(cause) from letter join fate using (id) group by 1, 2, 3"
        )
        return [(Side(side), reason, Fate(fate), count, cause) for side, reason, fate, count, cause in rows]
