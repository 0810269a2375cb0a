"""Gives a command a flag for each of its settings, and hands it the loaded configs."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Annotated, Any

from confluent_kafka import KafkaException
from cyclopts import Group, Parameter

from driftwake.config import Config, parse_time
from driftwake.errors import UsageError
from driftwake.kafka.connection import to_user_error
from driftwake.ops.config import LogConfig
from driftwake.ops.logs import configure_logs
from driftwake.settings import SECTIONS, SETTINGS, Setting, Settings

Command = Callable[..., int | None]

_OPTIONS = Group("Options", sort_key=0)
_GROUPS = {section: Group(title, sort_key=position) for position, (section, title) in enumerate(SECTIONS.items(), 1)}
_FILE = Parameter(
    group=_OPTIONS,
    env_var="DRIFTWAKE_CONFIG",
    metavar="PATH",
    help="A TOML file of settings. Flags win over DRIFTWAKE_* variables, and those over the file.",
)


def command(*, unlisted: Collection[str] = (), **defaults: object) -> Callable[[Command], Command]:
    """Replace each parameter that is a `Config`, or a dataclass of them, by flags.

    Args:
        unlisted: Settings that the command accepts and does not use, which its help leaves out.
        defaults: The command's own defaults for settings.
    """

    def decorate(function: Command) -> Command:
        parameters = inspect.signature(function).parameters
        configs = {name: one.annotation for name, one in parameters.items() if any(_sections(one.annotation))}
        own = [_grouped(one) for name, one in parameters.items() if name not in configs]
        sections = {LogConfig, *(section for kind in configs.values() for section in _sections(kind))}
        taken = {one.name for one in own}
        flags = [
            _flag(setting, defaults, show=setting.name not in unlisted)
            for setting in SETTINGS.values()
            if setting.section in sections and setting.name not in taken and not setting.secret
        ]

        @functools.wraps(function)
        def load_and_run(*arguments: object, config: str | None = None, **options: object) -> int | None:
            given = {flag.name: options.pop(flag.name) for flag in flags if flag.name in options}
            settings = Settings.of_command(given, Path(config) if config else None, defaults)
            configure_logs(settings.load(LogConfig))
            loaded = {name: settings.compose(kind) for name, kind in configs.items()}
            try:
                return function(*arguments, **options, **loaded)
            except KafkaException as failure:
                raise to_user_error(failure.args[0]) from None

        signature = inspect.Signature([*own, _keyword("config", Annotated[str | None, _FILE]), *flags])
        load_and_run.__signature__ = signature  # type: ignore[attr-defined]
        load_and_run.__annotations__ = {name: one.annotation for name, one in signature.parameters.items()}
        del load_and_run.__wrapped__
        return load_and_run

    return decorate


def _sections(kind: Any) -> Iterator[type[Config]]:
    if dataclasses.is_dataclass(kind):
        for field in dataclasses.fields(kind):
            yield from _sections(field.type)
    elif isinstance(kind, type) and issubclass(kind, Config):
        yield kind


def _grouped(own: inspect.Parameter) -> inspect.Parameter:
    if own.kind is own.POSITIONAL_ONLY:
        return own
    return own.replace(annotation=Annotated[own.annotation, Parameter(group=_OPTIONS)])


def _flag(setting: Setting, defaults: dict[str, object], show: bool) -> inspect.Parameter:
    """A flag that takes plain text, so that it is checked, and refused, just as a variable or a file's key is."""
    default = defaults.get(setting.name, setting.default)
    notes = [f"[choices: {', '.join(setting.choices)}]"] if setting.choices else []
    if default is not None and default != "false":
        notes.append(f"[default: {default}]")
    elif setting.field.is_required():
        notes.append("[required]")
    parameter = Parameter(
        name=setting.flag,
        group=_GROUPS[setting.section],
        help=" ".join([setting.help, *notes]),
        metavar=setting.kind.upper() if setting.kind != "switch" else None,
        negative=f"--no-{setting.flag[2:]}" if setting.kind == "switch" else (),
        show=show,
        show_default=False,
        json_list=False,
    )
    kind = {"switch": bool, "list": list[str], "name=value": list[str]}.get(setting.kind, str)
    return _keyword(setting.name, Annotated[kind | None, parameter])


def _keyword(name: str, annotation: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def time_flag(text: str | None, flag: str) -> int | None:
    """The time that a command's flag gives, in milliseconds since 1970."""
    try:
        return None if text is None else parse_time(text)
    except ValueError as error:
        raise UsageError(f"bad value {text!r} for {flag}: {error}") from None
