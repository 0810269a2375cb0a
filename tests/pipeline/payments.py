"""Generated payments, which have a change of each cause, with the score of a fixed model of the user's."""

from collections import deque
from dataclasses import replace
from functools import cache
from random import Random
from typing import NamedTuple

from driftwake.pipeline.task import Task
from driftwake.records import Cause, Feature, Features, Label
from tests.pipeline.streams import config, drain, feed, numbered

LABEL_DELAY = 300
"""The payments that come between one and its label."""
CHANGES: dict[Cause, str] = {
    "label_changed": "payments in games shops become fraud",
    "stopped_arriving": "the large fraud at night stops",
    "input_changed": "the app begins to send amounts in cents",
}
"""What changes at the start of each phase but the first, by the cause that is to be reported."""
PHASES, PHASE_LENGTH = 1 + len(CHANGES), 2000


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
    """A generator of payments and their delayed labels. Each phase adds a change."""

    def __init__(self):
        self._random, self._unlabelled = Random(1), deque()

    def next(self, time):
        """The payment of this number and time, its true class, and the label of an earlier one if that is due."""
        features, label = self._draw(list(CHANGES)[: time // PHASE_LENGTH])
        id = f"payment-{time}"
        self._unlabelled.append(Label(id, label, id.encode(), 0, time))
        due = self._unlabelled.popleft() if len(self._unlabelled) > LABEL_DELAY else None
        return Feature(id, features, id.encode(), 0, time), label, due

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


def scored_payments():
    """Each payment, its true class, and the label that is due with it. Payment t is at time t."""
    payments = Payments()
    for time in range(PHASES * PHASE_LENGTH):
        payment, truth, due = payments.next(time)
        payment.score = round(min(payment.features["hour"] / 36, 1), 3)
        if due:
            due.timestamp = time
        yield payment, truth, due


@cache
def run_payments():
    """A task that has taken them all, and its output. Tests share these, so none may alter them."""
    task = Task(replace(config(positive_class="fraud"), score_field="risk"), 0, 1)
    feed(task, numbered([record for payment, _, due in scored_payments() for record in (payment, due) if record]))
    return task, drain(task)
