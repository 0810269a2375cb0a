"""Waiting on a condition."""

import time


def wait_until(condition, what="the condition", timeout=90.0, interval=0.05):
    """The first true value of `condition()`. `what` names it in the failure, and may be a function."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what() if callable(what) else what}")
        time.sleep(interval)
    return value
