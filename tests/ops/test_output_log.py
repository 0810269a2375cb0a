"""What a worker logs of episodes."""

import time

from msgspec import structs
from structlog.testing import capture_logs

from driftwake.ops.output_log import OutputLog
from driftwake.pipeline.output import Output
from driftwake.records import DriftEvent

FLOOD = DriftEvent("started", 0, 1, "a flood", 0, 0, 0, {}, [], None, None, [], "", 0, "label_flood")


def test_only_the_start_of_a_guard_episode_is_a_warning():
    others = [structs.replace(FLOOD, cause=cause) for cause in ("label_silence", "label_changed")]
    log = OutputLog(("features", "labels"), time.monotonic, skips_suspect_labels=False)
    with capture_logs() as lines:
        log.stage(3, Output(events=[FLOOD, *others, structs.replace(FLOOD, kind="ended")]))
        log.committed()
    assert [line["log_level"] for line in lines] == ["warning", "warning", "info", "info"]
    assert (lines[0]["partition"], lines[0]["summary"], lines[0]["skip_suspect_labels"]) == (3, "a flood", False)


def test_an_episode_of_an_aborted_transaction_is_logged_once():
    log = OutputLog(("features", "labels"), time.monotonic, skips_suspect_labels=True)
    with capture_logs() as lines:
        for end in log.dropped, log.committed:
            log.stage(0, Output(events=[FLOOD]))
            end()
        log.committed()
    assert len(lines) == 1
