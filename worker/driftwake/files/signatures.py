"""The first bytes by which a file of the wrong kind is named in an error."""

MODEL_MAGIC = b"driftwake model\n"
PICKLE, LFS_POINTER = "a pickle", "a Git LFS pointer"

_SIGNATURES = {b"\x1f\x8b": "a gzip file", b"PK\x03\x04": "a zip file", b"version https://git-lfs": LFS_POINTER}
_SIGNATURES |= {bytes([0x80, protocol]): PICKLE for protocol in range(2, 6)}


def kind_of(head: bytes) -> str | None:
    """What a file that begins so is, if that is known."""
    return next((kind for signature, kind in _SIGNATURES.items() if head.startswith(signature)), None)
