"""`driftwake check`."""

from typing import Annotated

import msgspec
from cyclopts import Parameter, validators

from driftwake.commands.options import command
from driftwake.commands.terminal import counted, say, show_table
from driftwake.files.warm_start import WarmStart
from driftwake.kafka.connection import ConnectionConfig
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.warm_start import SAMPLE_RECORDS
from driftwake.tools.check.diagnosis import diagnose
from driftwake.tools.check.findings import Diagnosis

_MARKS = {"ok": ("ok  ", "green"), "warning": ("warn", "yellow"), "failure": ("FAIL", "bold red")}
_SHOWN_FEATURES = 50


@command(log_level="error")
def check(
    *,
    sample: Annotated[int, Parameter(validator=validators.Number(gte=1))] = SAMPLE_RECORDS,
    json: bool = False,
    connection: ConnectionConfig,
    settings: WorkerSettings,
    warm_start: WarmStart,
) -> int:
    """Diagnose a set-up, with the worker's settings. Nothing is changed. The exit code is 1 if anything fails.

    Args:
        sample: The records to read of each input, half of them the oldest and half the newest.
        json: Print the findings and the features as JSON, and nothing else.
    """
    diagnosis = diagnose(connection, settings, sample, warm_start)
    if json:
        print(msgspec.json.format(msgspec.json.encode(diagnosis)).decode())
    else:
        _show(diagnosis)
    return 1 if diagnosis.failures else 0


def _show(diagnosis: Diagnosis) -> None:
    for finding in diagnosis.findings:
        say(_MARKS[finding.level], "  ", finding.message)
    if features := diagnosis.features:
        say()
        rows = [(one.name, one.learned_as, f"{one.missing:.0%}", str(one.columns), one.values) for one in features]
        show_table(("feature", "kind", "missing", "columns", "values"), rows[:_SHOWN_FEATURES])
        if len(rows) > _SHOWN_FEATURES:
            say(f"and {len(rows) - _SHOWN_FEATURES:,} more, which --json lists")
    warnings = sum(finding.level == "warning" for finding in diagnosis.findings)
    say()
    say(f"{counted(diagnosis.failures, 'failure')}, {counted(warnings, 'warning')}.")
