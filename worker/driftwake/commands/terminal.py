"""Lines and tables on standard output, with the control codes and markup in users' text escaped."""

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from driftwake.errors import DriftwakeError, UsageError
from driftwake.ops.logs import printable

_UNWRAPPED = 10_000


def say(*parts: str | tuple[str, str]) -> None:
    """Print one line. A part may come with a style."""
    styled = [(part, "") if isinstance(part, str) else part for part in parts]
    Console().print(Text.assemble(*((printable(text), style) for text, style in styled)), soft_wrap=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, numbers: bool = False) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right" if numbers else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else _UNWRAPPED).print(table)


def confirm(otherwise: str) -> None:
    """Ask whether to go on, and raise unless the answer is yes. `otherwise` says what has then not happened."""
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer or not sys.stdin.isatty():
        print(file=sys.stderr)
    if not answer:
        raise UsageError(f"there was no answer, so {otherwise}. To go on without asking, give --yes")
    if answer.strip().lower() not in ("y", "yes"):
        raise DriftwakeError(otherwise)


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "label"), counted(1200, "label")
    ('1 label', '1,200 labels')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def counted_partitions(features: int, labels: int) -> str:
    """The inputs' numbers of partitions.

    >>> counted_partitions(1, 1), counted_partitions(7, 1)
    ('1 partition', '7 and 1 partitions')
    """
    return counted(features, "partition") if features == labels else f"{features:,} and {labels:,} partitions"
