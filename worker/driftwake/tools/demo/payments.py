"""Generated card payments with rare fraud, whose cause changes."""

from collections.abc import Iterator
from itertools import cycle
from random import Random
from typing import NamedTuple

from driftwake.records import Features

FRAUD, OK = "fraud", "ok"
FEATURES = "card", "terminal", "category", "amount"
BAD_TERMINAL = "T-14"
CAUSES = "large purchases with stolen cards", f"ordinary amounts at terminal {BAD_TERMINAL}"
"""Where most fraud is: in the first phase and in the second."""
SEED = 4


class Payment(NamedTuple):
    features: Features
    label: str


_MEDIAN_AMOUNTS = {"food": 25, "books": 20, "toys": 30, "home": 45, "clothes": 60, "phones": 90}
"""By the category of the goods, which every terminal sells."""
_CATEGORIES, _VALUABLES = list(_MEDIAN_AMOUNTS), ["clothes", "phones"]
_TERMINALS = [f"T-{number:02}" for number in range(1, 41)]
_CARDS = 3000
_LARGE_SHARE, _LARGE_AMOUNT = 0.025, 700
_FRAUD_WITH_CAUSE, _FRAUD_WITHOUT = 0.85, 0.001
"""The chances of fraud. No model can be right about all of it."""


def payments(phase_length: int, seed: int) -> Iterator[Payment]:
    """Payments without end. The `CAUSES` take turns, each for `phase_length` of them."""
    random = Random(seed)
    for at_terminal in cycle((False, True)):
        for _ in range(phase_length):
            yield _draw(random, at_terminal)


def _draw(random: Random, at_terminal: bool) -> Payment:
    is_large = not at_terminal and random.random() < _LARGE_SHARE
    terminal, category = random.choice(_TERMINALS), random.choice(_VALUABLES if is_large else _CATEGORIES)
    amount = (_LARGE_AMOUNT if is_large else _MEDIAN_AMOUNTS[category]) * random.lognormvariate(0, 0.45)
    has_cause = terminal == BAD_TERMINAL if at_terminal else is_large
    is_fraud = random.random() < (_FRAUD_WITH_CAUSE if has_cause else _FRAUD_WITHOUT)
    values = f"C-{random.randrange(_CARDS):04}", terminal, category, round(amount, 2)
    return Payment(dict(zip(FEATURES, values, strict=True)), FRAUD if is_fraud else OK)
