"""The fixtures of the tools' tests."""

from tests.commands.fixtures import cli, deployment
from tests.formats.registries import registry, registry_proxy
from tests.tools.checking import check

__all__ = ["check", "cli", "deployment", "registry", "registry_proxy"]
