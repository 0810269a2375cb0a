"""What the demo must show."""

import re

EPISODES = [
    r"episode 1 started, label_changed: where .*shop = games.*, the rate of 'fraud' went from .* to 100%",
    r"episode 2 started, stopped_arriving: .*hour near .* stopped arriving as 'fraud'",
    r"episode 3 started, input_changed: amount ",
]


def assert_shows_drift_and_recovery(output):
    phases = output.split(">> change:")
    accuracy = [list(map(int, re.findall(r"[█#] +(\d+)%", phase))) for phase in phases]
    flags = [sum(map(int, re.findall(r"% +(\d+)$", phase, re.MULTILINE))) for phase in phases]
    started = [re.findall(r"episode \d+ started, .*", phase) for phase in phases]
    assert accuracy[1][0] <= 88 and all(phase[-1] >= 94 for phase in accuracy), output
    assert flags[0] < 25 and flags[1] > 200 and flags[2] > 50, output
    assert list(map(len, started)) == [0, 1, 1, 1], output
    assert all(re.match(wanted, line) for wanted, [line] in zip(EPISODES, started[1:], strict=True)), output
    assert "episode 1 ended" in output and "predictions named an open episode" in output, output
