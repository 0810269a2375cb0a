"""Failures that are shown to the user in one message, with no traceback."""

__all__ = ["BadStreamError", "DriftwakeError", "StateError", "UsageError"]


class DriftwakeError(Exception):
    """A failure at run time. The message names the cause and the fix."""

    exit_code = 1


class UsageError(DriftwakeError):
    """Bad usage, settings or input file."""

    exit_code = 2


class StateError(DriftwakeError):
    """Stored state that is damaged, or that does not fit the settings or the topics."""


class BadStreamError(DriftwakeError):
    """An input that is wrong as a whole, so that going on would only fill the dead letters."""


RESET = "`driftwake reset` drops the state and starts again, predicting anew from start_from"
RESET_MODEL = "`driftwake reset --model-only` drops the model and keeps the waiting records"


def damaged(cause: str, remedy: str) -> StateError:
    """The error for corrupt stored state. `remedy` is what to do if there is no copy."""
    return StateError(f"The stored state is damaged: {cause}. Restore the state topic from a copy, or {remedy}.")


def other_topology(stored: str) -> StateError:
    """The error for state that was stored with the topology `stored`, which is not the one that is set."""
    return StateError(
        f"The stored state is of the {stored} topology, and one topology cannot open the other's state. "
        f"Go back to --topology {stored}, or run under another --name, or {RESET}."
    )
