"""The settings that shape a worker's output, as its start log gives them and as they are stored with a task."""

import json
from collections.abc import Mapping
from typing import Any

import structlog

from driftwake.config import Config
from driftwake.formats.config import RecordConfig
from driftwake.kafka.config import INTERNAL_KINDS, KINDS, TopicConfig
from driftwake.ops.monitor import Monitor
from driftwake.runtime.settings import WorkerSettings

log = structlog.get_logger()

SETTINGS_KEY = "settings"
"""In a manifest's metadata: `chosen_settings`, as JSON. In a source's: their checksums."""
_ALWAYS_LOGGED = "topology", "learner", "positive_class", "threshold", "label_timeout", "default_label", "format"
_MAX_SHOWN = 300


def shaping_settings(settings: WorkerSettings) -> dict[str, Any]:
    """The settings on which all workers of a deployment must agree, as JSON values. None of them is a secret."""
    sections = [one for one in vars(settings.task).values() if isinstance(one, Config)]
    values = {name: value for one in sections for name, value in one.model_dump(mode="json").items()}
    values |= settings.formats.model_dump(mode="json", include=set(RecordConfig.model_fields))
    # The folder of a schema may differ from host to host.
    for name in "feature_schema", "label_schema":
        values[name] = (path := getattr(settings.formats, name)) and path.name
    return values | {f"{kind}_topic": topic for kind, topic in settings.used_topics.items()}


def chosen_settings(settings: WorkerSettings) -> dict[str, Any]:
    """Those of `shaping_settings` that are not at their defaults.

    So a release that adds a setting agrees with the one before it.
    """
    defaults = _defaults(settings)
    return {name: value for name, value in shaping_settings(settings).items() if value != defaults[name]}


def stored_settings(metadata: Mapping[str, str]) -> dict[str, Any] | None:
    """The `chosen_settings` of the worker that last committed a manifest. None if that was an earlier release."""
    return json.loads(metadata[SETTINGS_KEY]) if SETTINGS_KEY in metadata else None


def log_settings(settings: WorkerSettings) -> None:
    """Log the main settings, and every other one that shapes the output and is not at its default."""
    shown = {*_ALWAYS_LOGGED, *chosen_settings(settings)}
    values = {name: value for name, value in shaping_settings(settings).items() if name in shown}
    log.info("settings that shape predictions; the others are at their defaults", **values)


def compare_settings(settings: WorkerSettings, metadata: Mapping[str, str], monitor: Monitor, partition: int) -> bool:
    """Whether the settings in a task's metadata differ from the worker's. If so, it logs how and sets the metric.

    New state has none to compare, and neither has that of an earlier release.
    """
    if (chosen := stored_settings(metadata)) is None:
        return False
    defaults = _defaults(settings)
    stored, own = defaults | chosen, defaults | chosen_settings(settings)
    changes = [
        f"{name} from {_text(stored[name])} to {_text(own.get(name))}"
        for name in sorted(stored)
        if stored[name] != own.get(name)
    ]
    if changes:
        log.warning(
            "this worker's settings differ from the stored ones; if it was meant as a trial, stop it and give it a "
            "name of its own",
            name=settings.topics.group,
            partition=partition,
            changes="; ".join(changes),
        )
        monitor.stored_settings_differ(len(changes))
    return bool(changes)


def adopt_settings(settings: WorkerSettings, metadata: dict[str, str], monitor: Monitor, partition: int) -> bool:
    """`compare_settings`, for a task that this worker is to run, whose next commit then stores the worker's own.

    If they differ, the task must commit even while idle, or the other workers would go on seeing the old ones.
    """
    differ = compare_settings(settings, metadata, monitor, partition)
    metadata[SETTINGS_KEY] = json.dumps(chosen_settings(settings), sort_keys=True)
    return differ


def _defaults(settings: WorkerSettings) -> dict[str, Any]:
    topics = TopicConfig(name=settings.topics.group)
    unused = {f"{kind}_topic": topics.topic(kind) for kind in (*KINDS, *INTERNAL_KINDS)}
    return shaping_settings(WorkerSettings(topics)) | unused


def _text(value: object) -> str:
    text = "unset" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_SHOWN else text[:_MAX_SHOWN] + "..."
