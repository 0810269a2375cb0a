"""Reads the fixtures that write_released.py wrote, and compares today's records with theirs."""

import gzip
from pathlib import Path

import msgspec
import pytest

FOLDER = Path(__file__).with_name("format-1")


def load(name):
    return msgspec.msgpack.decode(gzip.decompress((FOLDER / f"{name}.msgpack.gz").read_bytes()))


def assert_same(now, then, path="", tolerance=1e-6):
    """Fields may have been added since, and floats may be rounded differently, as they are on another platform."""
    if isinstance(now, msgspec.Struct):
        now = msgspec.structs.asdict(now)
    if isinstance(then, dict):
        for name, value in then.items():
            assert_same(now[name], value, f"{path}.{name}", tolerance)
    elif isinstance(then, list):
        for index, (one, other) in enumerate(zip(now, then, strict=False)):
            assert_same(one, other, f"{path}[{index}]", tolerance)
        assert len(now) == len(then), path
    elif isinstance(then, float):
        assert now == pytest.approx(then, rel=tolerance), path
    else:
        assert now == then, path


def assert_same_drift(flags, events, released_flags, released_events):
    """`below_alpha` flags are the release's. `confirmed` ones follow a stricter rule, but find the same changes."""
    below = [flag for flag in flags if flag.level == "below_alpha"]
    assert_same(below, [flag for flag in released_flags if flag["level"] == "below_alpha"], "flags")
    confirmed = {flag.id for flag in flags if flag.level == "confirmed"}
    released = {flag["id"] for flag in released_flags if flag["level"] == "confirmed"}
    assert len(confirmed & released) >= max(0.75 * len(confirmed), len(released) / 3)
    assert sorted((one.episode, one.kind) for one in events) == [
        (one["episode"], one["kind"]) for one in released_events
    ]


def assert_same_probabilities(now, then):
    assert len(now) == len(then)
    for row, before in zip(now, then, strict=True):
        assert row == pytest.approx(before, abs=1e-3)
