"""The metadata of the group's offsets: an ownership token, and checksums of the settings of the committing worker."""

import json
from collections.abc import Mapping
from zlib import crc32

_SEPARATOR = " settings:"
LATE_START = "+start_from"
"""Ends the ownership token of a partition's task that did not begin at `earliest`."""


def checksums_of(settings: Mapping[str, object]) -> dict[str, str]:
    """A checksum of each JSON value. Values themselves might not fit into the 4 KB that a broker takes."""
    return {name: f"{crc32(json.dumps(value).encode()):08x}" for name, value in settings.items()}


def settings_suffix(checksums: Mapping[str, str]) -> str:
    """What follows the ownership token.

    >>> metadata = "shared" + settings_suffix({"seed": "0a", "threshold": "1b"})
    >>> token_in(metadata), checksums_in(metadata)
    ('shared', {'seed': '0a', 'threshold': '1b'})
    """
    return _SEPARATOR + ",".join(f"{name}={checksum}" for name, checksum in sorted(checksums.items()))


def token_in(metadata: str | None) -> str | None:
    """The ownership token in an offset's metadata."""
    return metadata and metadata.partition(_SEPARATOR)[0]


def checksums_in(metadata: str) -> dict[str, str] | None:
    """The checksums in an offset's metadata. None if an earlier release or a tool committed the offset."""
    _, found, listed = metadata.partition(_SEPARATOR)
    return dict(item.partition("=")[::2] for item in listed.split(",") if item) if found else None
