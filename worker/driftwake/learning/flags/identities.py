"""Who the watched instances are. Compiled code knows each only by a number."""

from typing import TypeAlias

from msgspec import Struct

from driftwake.records import DriftFlag


class Identity(Struct, array_like=True, gc=False):
    id: str
    label: str
    key: bytes | None
    timestamp: int


Raised: TypeAlias = list[tuple[int, tuple[bytes | None, DriftFlag]]]
"""Flags with their keys, each after the number of its trigger in the batch."""
