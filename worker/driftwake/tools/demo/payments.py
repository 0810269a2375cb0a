"""Generated card payments, with one change for each cause of drift."""

from collections import deque
from random import Random
from typing import NamedTuple

from driftwake.records import Cause, Feature, Features, Label

LABEL_DELAY = 300
"""The payments that come between one and its label."""
CHANGES: dict[Cause, str] = {
    "label_changed": "payments in games shops become fraud",
    "stopped_arriving": "the large fraud at night stops",
    "input_changed": "the app begins to send amounts in cents",
}
"""What changes at the start of each phase but the first, by the cause that is to be reported."""
PHASES = 1 + len(CHANGES)


class _Profile(NamedTuple):
    """A kind of payment: its class, its typical amount and hour, and its weight among the others."""

    label: str
    amount: float
    hour: float
    weight: int


_LASTING = _Profile("ok", 25, 13, 3), _Profile("ok", 300, 13, 3), _Profile("ok", 25, 4, 3), _Profile("fraud", 90, 21, 2)
_NIGHT_FRAUD = _Profile("fraud", 300, 4, 1)
_SHOPS = "food", "clothes", "travel", "games"
_CHANNELS = "card", "card", "web", "web", "app"


class Payments:
    """A generator of payments and their delayed labels. Each phase adds a change, and the phases repeat."""

    def __init__(self, phase_length: int, prefix: str, key: bytes | None = None) -> None:
        """Ids begin with `prefix`. Each is its own key, unless one `key` is given for all."""
        self._phase_length, self._prefix, self._key = phase_length, prefix, key
        self._random = Random(1)
        self._unlabelled: deque[Label] = deque()
        self.count = 0

    def next(self, timestamp: int) -> tuple[Feature, str, Label | None]:
        """A payment, its true class, and the label of an earlier one if that is due."""
        features, label = self._draw(list(CHANGES)[: self.count // self._phase_length % PHASES])
        id = f"{self._prefix}{self.count}"
        key = self._key or id.encode()
        self.count += 1
        self._unlabelled.append(Label(id, label, key, 0, timestamp))
        due = self._unlabelled.popleft() if len(self._unlabelled) > LABEL_DELAY else None
        return Feature(id, features, key, 0, timestamp), label, due

    def _draw(self, changes: list[Cause]) -> tuple[Features, str]:
        random = self._random
        profiles = _LASTING if "stopped_arriving" in changes else (*_LASTING, _NIGHT_FRAUD)
        [profile] = random.choices(profiles, [one.weight for one in profiles])
        shop, channel = random.choice(_SHOPS), random.choice(_CHANNELS)
        amount = round(profile.amount * random.lognormvariate(0, 0.3), 2)
        if "input_changed" in changes and channel == "app":
            amount = float(round(100 * amount))
        hour = round(min(max(random.gauss(profile.hour, 1.3), 0.0), 23.9), 1)
        label = "fraud" if "label_changed" in changes and shop == "games" else profile.label
        return {"amount": amount, "hour": hour, "shop": shop, "channel": channel}, label
