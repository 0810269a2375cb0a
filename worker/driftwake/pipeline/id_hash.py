"""Choices by a hash of a record's id, which every worker makes alike."""

from hashlib import blake2b


def draw(id: str, purpose: bytes = b"") -> float:
    """A number from 0 up to 1. Those for different purposes are independent."""
    return int.from_bytes(blake2b(id.encode(), digest_size=6, person=purpose).digest()) / 2**48


def is_sampled(id: str, share: float) -> bool:
    """Whether an id is in the `join_sample` of this share. A smaller sample is part of a larger one."""
    return draw(id) < share
