"""For tests that run a command in their own process."""

import logging
import os
import signal

import pytest
import structlog


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    """Neither the developer's variables reach a test, nor a command's logs and signal handlers the next one."""
    for name in [name for name in os.environ if name.startswith("DRIFTWAKE_") and "_TEST_" not in name]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    yield
    structlog.reset_defaults()
