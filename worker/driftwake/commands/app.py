"""The `driftwake` program: its commands, and how their failures are reported."""

import difflib
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter, UnknownCommandError, UnknownOptionError

from driftwake.errors import DriftwakeError, UsageError

_COMMANDS = {
    "demo": "Watch the worker raise alerts and name a drift, with no set-up.",
    "init": "Sample the input topics, and write a settings file for them.",
    "run": "Run the worker.",
    "replay": "Run the same tasks over a file, with no broker.",
    "publish": "Send a table or a recording to the input topics.",
    "record": "Save the input topics to a file.",
    "check": "Diagnose a set-up before anything is written.",
    "inspect": "Show stored state and scores.",
    "export": "Write the committed model to a file.",
    "redrive": "Have dead letters processed that now pass.",
    "rollback": "Return to a past snapshot of the model, and withdraw labels.",
    "reset": "Drop stored state.",
}
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and give its exit code."""
    try:
        code = _app()(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except UnknownCommandError as error:
        # Its own message would import every command.
        typed = (error.unused_tokens or [""])[0]
        near = difflib.get_close_matches(typed, _COMMANDS, n=1)
        hint = f"Did you mean {near[0]}?" if near else f"Begin with one of {', '.join(_COMMANDS)}"
        return _fail(UsageError(f"unknown command {typed!r}. {hint}"))
    except UnknownOptionError as error:
        return _fail(UsageError(_about_secret(error.token.keyword or error.token.value) or str(error)))
    except CycloptsError as error:
        return _fail(UsageError(str(error)))
    except DriftwakeError as error:
        return _fail(error)
    except KeyboardInterrupt:
        print("driftwake: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except OSError as error:
        return _fail(DriftwakeError(str(error)))
    return code if isinstance(code, int) else 0


def _app() -> App:
    app = App(
        name="driftwake",
        help="A Kafka worker that learns from late labels and says which instances drifted.",
        version=lambda: version("driftwake"),
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
    )
    for position, (name, summary) in enumerate(_COMMANDS.items()):
        app.command(f"driftwake.commands.{name}:{name}", help=summary, sort_key=position)
    return app


def _about_secret(option: str) -> str | None:
    from driftwake.settings import SETTINGS  # Late, as in `_fail`.

    for setting in SETTINGS.values():
        if setting.secret and setting.flag == option.partition("=")[0]:
            return f"a secret has no flag, since others can list it: set {setting.variable} or {setting.flag}-file"
    return None


def _fail(error: DriftwakeError) -> int:
    from driftwake.ops.logs import printable  # Late, so that --help does not wait for structlog and pydantic.

    print("driftwake:", "\n".join(printable(line) for line in str(error).split("\n")), file=sys.stderr)
    return error.exit_code
