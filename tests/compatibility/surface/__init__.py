"""Driftwake's public surface, as sets of one-line facts that are gathered from outside, as a user would see them.

released.json has those of the first release, and each later release's file has what it added. Each fact stands alone,
so that an addition to the surface changes no fact that was there before.
"""

import json
from collections import defaultdict
from pathlib import Path

from tests.compatibility.surface.command_line import commands, settings
from tests.compatibility.surface.deployment import DEPLOYMENT_PARTS, documented_metrics, of_deployment
from tests.compatibility.surface.python_api import python_names
from tests.compatibility.surface.records import avro_schemas, reason_codes, replay_files

__all__ = ["DEPLOYMENT_PARTS", "WITHOUT_BROKER", "of_deployment", "released"]

WITHOUT_BROKER = {
    "commands": lambda _: commands(),
    "settings": lambda _: settings(),
    "documented metrics": lambda _: documented_metrics(),
    "python": lambda _: python_names(),
    "avro": lambda _: avro_schemas(),
    "reasons": lambda _: reason_codes(),
    "replay": replay_files,
}
"""For each part, a function from a scratch folder to its facts."""


def released():
    """For each part, the facts of all releases."""
    parts = defaultdict(set)
    for file in Path(__file__).parent.glob("released*.json"):
        for part, facts in json.loads(file.read_bytes()).items():
            parts[part].update(facts)
    return parts
