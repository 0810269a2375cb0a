"""`driftwake init`."""

import re
import shlex
import tomllib
from contextlib import suppress
from dataclasses import fields, make_dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators

from driftwake.commands.options import command
from driftwake.commands.terminal import confirm, counted, say
from driftwake.config import Config
from driftwake.errors import UsageError
from driftwake.files.warm_start import WarmStart
from driftwake.kafka.connection import ConnectionConfig
from driftwake.ops.config import LogConfig
from driftwake.ops.logs import configure_logs
from driftwake.runtime.settings import WorkerSettings
from driftwake.runtime.warm_start import SAMPLE_RECORDS
from driftwake.settings import SECTIONS, SETTINGS, Settings
from driftwake.tools.check.diagnosis import diagnose
from driftwake.tools.check.findings import Finding
from driftwake.tools.init.inference import propose
from driftwake.tools.init.proposal import Hint, Proposal, Values
from driftwake.tools.init.settings_file import MARK, render, spell

_AllSections: Any = make_dataclass("_AllSections", [(section.__name__, section) for section in SECTIONS])
_HEADINGS = {title: list(section.model_fields) for section, title in SECTIONS.items()}
_SAMPLED = "Connection", "Topics", "Topology", "Formats and mapping", "Join", "Decision"
_ONLY_COPIED = [name for title, names in _HEADINGS.items() if title not in _SAMPLED for name in names]
_PROPERTIES = "kafka_properties"
_SECRET_PROPERTY = re.compile(r"(sasl|ssl|https)[._](?!mechanisms?$|endpoint\.ident|.*\.location$)|.*(password|secret)")
"""All of a login's properties, but for those that are known to hold no secret."""


@command(unlisted=_ONLY_COPIED)
def init(
    file: Path = Path("driftwake.toml"),
    /,
    *,
    sample: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 50_000,
    yes: bool = False,
    sections: _AllSections,
) -> int:
    """Sample the input topics, and write a settings file for them. Kafka is only read.

    Any setting that you give is kept, and guides the rest. The exit code is 1 if `check` fails with the file.

    Args:
        file: The settings file to write.
        sample: The records to read of each input, spread from the oldest to the newest.
        yes: Overwrite the file without asking.
    """
    proposal = Proposal(_given([getattr(sections, one.name) for one in fields(sections)]))
    if proposal.is_open("log_level"):  # Not as the command's default, which would count as given.
        configure_logs(proposal.load(LogConfig, log_level="error"))
    written, secrets = _without_secrets(proposal.given)
    replaces = _confirm_overwriting(file, secrets, yes)
    connection = proposal.load(ConnectionConfig)
    decoding = propose(proposal, connection, sample)
    shown = replace(proposal, given=written, hints=[*proposal.hints, *map(_about_secret, secrets.items())])
    findings = _check(render(shown, _HEADINGS, []), secrets, decoding, min(sample, SAMPLE_RECORDS))
    try:
        with file.open("w" if replaces else "x", encoding="utf-8") as output:
            output.write(render(shown, _HEADINGS, findings))
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from None
    _show(file, shown, findings, secrets)
    return int(_fails(findings))


def _fails(findings: list[Finding]) -> bool:
    return any(finding.level == "failure" for finding in findings)


def _given(sections: list[Config]) -> Values:
    """The settings that the user gave, as a file would spell them."""
    given: dict[str, Any] = {}
    for section in sections:
        given |= section.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        for name in section.model_fields_set:
            if SETTINGS[name].secret:
                given[name] = getattr(section, name).get_secret_value()
            elif name == _PROPERTIES:
                given[name] = {key: value.get_secret_value() for key, value in getattr(section, name).items()}
    return given


def _without_secrets(given: Values) -> tuple[Values, Values]:
    """The settings that may be written, and the rest."""
    secrets = {name: value for name, value in given.items() if SETTINGS[name].secret}
    written = {name: value for name, value in given.items() if name not in (*secrets, _PROPERTIES)}
    for name, value in given.get(_PROPERTIES, {}).items():
        (secrets if _SECRET_PROPERTY.match(name) else written).setdefault(_PROPERTIES, {})[name] = value
    return written, secrets


def _about_secret(secret: tuple[str, Any]) -> Hint:
    name, value = secret
    if name == _PROPERTIES:
        return Hint(name, None, f"Not written, as possible secrets: {', '.join(value)}. Set {SETTINGS[name].variable}.")
    return Hint(name, None, f"{name} is a secret, and is not written. Set {SETTINGS[name].variable}, or {name}_file.")


def _confirm_overwriting(file: Path, secrets: Values, yes: bool) -> bool:
    """Whether there is a file to replace. Raises if it may not be, or cannot be written."""
    if not file.parent.is_dir():
        raise UsageError(f"cannot write {file}: there is no folder {file.parent}")
    if not file.exists():
        return False
    if not file.is_file():
        raise UsageError(f"cannot write {file}: it is not a regular file")
    held: Values = {}
    with suppress(ValueError):
        held = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    if lost := [name for name in held if name in secrets]:
        raise UsageError(f"{file} holds {lost[0]}, and init writes no secret, so it would be lost. Name another file")
    if not yes:
        say(f"{file} exists, and will be replaced.")
        confirm(f"{file} is as it was")
    return True


def _check(text: str, secrets: Values, decoding: list[Finding], sample: int) -> list[Finding]:
    """What `check` finds amiss with the file's text. The larger sample has the last word on `decoding`."""
    values = tomllib.loads(text)
    properties = values.get(_PROPERTIES, {}) | secrets.get(_PROPERTIES, {})
    settings = Settings.given({**values, **secrets, _PROPERTIES: properties})
    worker, warm_start = settings.compose(WorkerSettings), settings.compose(WarmStart)
    findings = diagnose(settings.load(ConnectionConfig), worker, sample, warm_start).findings
    amiss = [finding for finding in decoding if finding.level != "ok"]
    repeated = {finding.subject for finding in amiss}
    return amiss + [
        one for one in findings if one.level == "failure" or (one.level != "ok" and one.subject not in repeated)
    ]


def _show(file: Path, proposal: Proposal, findings: list[Finding], secrets: Values) -> None:
    for line in spell(proposal.chosen):
        say(line)
    for doubt in proposal.doubts:
        say()
        say((f"{MARK} of {doubt.setting}", "bold yellow"), f": {doubt.message}")
        for alternative in doubt.alternatives:
            say(f"  or {'; '.join(spell(alternative))}")
    if findings or secrets:
        say()
    for finding in findings:
        say(
            (f"Check's {finding.level}", "yellow" if finding.level == "warning" else "bold red"), f": {finding.message}"
        )
    for secret in secrets.items():
        say(_about_secret(secret).message)
    marked = f", with {counted(len(proposal.doubts), 'point')} marked {MARK}" if proposal.doubts else ""
    step = "Mend the failure, then: driftwake check" if _fails(findings) else "Read it, then: driftwake run"
    say()
    say(f"Wrote {file}{marked}. {step} --config {shlex.quote(str(file))}")
