"""The demo's payments, which have a change of each cause, with the score of a fixed model of the user's."""

from dataclasses import replace
from functools import cache

from driftwake.pipeline.task import Task
from driftwake.tools.demo.consumer import PHASE_LENGTH
from driftwake.tools.demo.payments import PHASES, Payments
from tests.pipeline.streams import config, drain, feed, numbered


def scored_payments():
    """Each payment, its true class, and the label that is due with it. Payment t is at time t."""
    payments = Payments(PHASE_LENGTH, "payment-")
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
