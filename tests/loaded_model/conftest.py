"""The fixtures of the loaded model's tests."""

from tests.commands.fixtures import cli

__all__ = ["cli"]
