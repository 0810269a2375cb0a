"""The first bytes that tell a file's kind: to unpack it, or to name a wrong one in an error."""

import gzip
from pathlib import Path
from typing import BinaryIO, cast

AVRO_MAGIC = b"Obj\x01"
MODEL_MAGIC = b"driftwake model\n"
_GZIP_MAGIC = b"\x1f\x8b"
PICKLE, LFS_POINTER = "a pickle", "a Git LFS pointer"

_SIGNATURES = {_GZIP_MAGIC: "a gzip file", b"PK\x03\x04": "a zip file", b"version https://git-lfs": LFS_POINTER}
_SIGNATURES |= {bytes([0x80, protocol]): PICKLE for protocol in range(2, 6)}


def kind_of(head: bytes) -> str | None:
    """What a file that begins so is, if that is known."""
    return next((kind for signature, kind in _SIGNATURES.items() if head.startswith(signature)), None)


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC


def open_unpacked(path: Path) -> BinaryIO:
    """The file's bytes, without any gzip."""
    return cast(BinaryIO, gzip.open(path)) if is_gzipped(path) else path.open("rb")
