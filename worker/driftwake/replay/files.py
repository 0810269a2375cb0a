"""The files that a replay writes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from heapq import merge
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import msgspec

from driftwake.errors import UsageError
from driftwake.formats.json_records import json_records
from driftwake.pipeline.output import Output
from driftwake.records import Rejection

_encode_lines = msgspec.json.Encoder().encode_lines


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A folder whose files move into `out` at the end, so that a replay that fails leaves earlier results whole."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        staging = TemporaryDirectory(prefix=".replay-", dir=out)
    except OSError as error:
        cause = "it is a file, and --out takes a folder" if out.is_file() else error.strerror
        raise UsageError(f"cannot write to {out}: {cause}") from None
    with staging as folder:
        yield Path(folder)
        for file in [file for file in Path(folder).rglob("*") if file.is_file()]:
            target = out / file.relative_to(folder)
            target.parent.mkdir(exist_ok=True)
            file.replace(target)


class RecordFiles:
    """One JSON Lines file for each topic that a worker would write."""

    def __init__(self, folder: Path, outcomes: bool) -> None:
        folder.mkdir(exist_ok=True)
        names = ["predictions", "flags", "events", "rejected", *["outcomes"] * outcomes]
        with ExitStack() as opened:
            self._files = {name: opened.enter_context((folder / f"{name}.jsonl").open("wb")) for name in names}
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def write(self, by_partition: Mapping[int, Output]) -> None:
        outputs = by_partition.values()
        self._interleave("predictions", [json_records(output.predictions) for output in outputs])
        self._interleave("flags", [output.flags.records() for output in outputs])
        self._interleave("events", [output.events for output in outputs])
        self._interleave("outcomes", [json_records(output.outcomes) for output in outputs])
        for partition, output in by_partition.items():
            self._files["rejected"].write(_encode_lines([_dead_letter(one, partition) for one in output.rejections]))

    def _interleave(self, name: str, parts: Sequence[Sequence[object]]) -> None:
        """By time, which for a table is the order of its rows. Each partition keeps its own order."""
        parts = [part for part in parts if part]
        if parts:
            records = parts[0] if len(parts) == 1 else merge(*parts, key=attrgetter("timestamp"))
            self._files[name].write(_encode_lines(records))


def _dead_letter(rejection: Rejection, partition: int) -> dict[str, object]:
    key, value = (
        None if data is None else data.decode(errors="backslashreplace") for data in (rejection.key, rejection.value)
    )
    return {
        "reason": rejection.reason,
        "detail": rejection.detail,
        "input": rejection.side.name.lower(),
        "partition": partition if rejection.partition is None else rejection.partition,
        "offset": rejection.offset,
        "label_offset": rejection.label_offset,
        "key": key,
        "value": value,
    }
