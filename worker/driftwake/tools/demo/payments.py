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
SEED = 2


class _Category(NamedTuple):
    name: str
    terminals: int
    median_amount: float


class _Terminal(NamedTuple):
    id: str
    category: _Category


class Payment(NamedTuple):
    features: Features
    label: str


_CATEGORIES = (
    _Category("grocery", 12, 30),
    _Category("fuel", 8, 45),
    _Category("cafe", 8, 12),
    _Category("pharmacy", 4, 20),
    _Category("clothes", 5, 60),
    _Category("phones", 3, 90),
)
_TERMINALS = [
    _Terminal(f"T-{number:02}", category)
    for number, category in enumerate((one for one in _CATEGORIES for _ in range(one.terminals)), 1)
]
_SELLING_VALUABLES = [one for one in _TERMINALS if one.category.name in ("clothes", "phones")]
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
    terminal = random.choice(_SELLING_VALUABLES if is_large else _TERMINALS)
    amount = (_LARGE_AMOUNT if is_large else terminal.category.median_amount) * random.lognormvariate(0, 0.45)
    has_cause = terminal.id == BAD_TERMINAL if at_terminal else is_large
    is_fraud = random.random() < (_FRAUD_WITH_CAUSE if has_cause else _FRAUD_WITHOUT)
    values = f"C-{random.randrange(_CARDS):04}", terminal.id, terminal.category.name, round(amount, 2)
    return Payment(dict(zip(FEATURES, values, strict=True)), FRAUD if is_fraud else OK)
