from tests.commands.fixtures import cli, deployment
from tests.formats.registries import registry

__all__ = ["cli", "deployment", "registry"]

collect_ignore = ["write_released.py"]  # It imports modules that only the released commit has.
