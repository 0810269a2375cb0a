"""The stacker (meta-learner): a softmax over log votes with one weight for each vote, learned by a Kalman filter.

It learns from the votes as they were at prediction time, which the prediction context keeps until the label arrives. A
context lists the likeliest classes of a prediction: the first as its number alone, and each further one as its number
and each log vote's difference from the first. Past `MAX_CANDIDATES` classes the last entry stands for all the rest, and
holds −1 − their entropy in place of a number.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.blend.base import Votes, add_outer, softmax, vector_matrix_product, zero_pad
from driftwake.learning.derived import NO_DELAY
from driftwake.learning.jit import inline_kernel, noalloc_kernel
from driftwake.learning.learner import DROPPED, NO_CONTEXT, PREDICT, Batch

MAX_CANDIDATES = 5
PRIOR_VARIANCE = 0.03
"""The initial variance of each weight."""
PROCESS_NOISE = 2e-6
"""Added to that variance at every example when labels are immediate, so that the weights follow a drift."""
DELAY_SCALE = 100.0
"""In examples. With labels d late, let s = 1 + d / this. The process noise is divided by s², since what the newest
labels say is old by then. An example counts as 1 / s ** `TEMPERING`, since the mistakes that all the waiting
predictions share are one piece of evidence and not many."""
TEMPERING = 0.55
LOWEST_WEIGHT = -0.5
"""Divided by s³. With late labels, negative weights fit what has passed, or predict the opposite of the truth."""
PULL = 0.002
"""The share of the way to the bounded weights that the filter's own go at each example, lest they stray far."""
DELAY_HORIZON = 1000.0
"""d is a moving mean. An example's own delay may depend on its class, and so must not set its weight."""
EARLY_EXAMPLES = 200.0
"""The nth example also inflates the covariance by 1 / (n + this), so that the votes' first and worst days fade."""
_RESOLUTION = 64.0
"""A context holds multiples of 1/64 below 32, which are exact in float16, so storing it changes no result."""


class Stacker(NamedTuple):
    """The Kalman filter's state: a weight for each vote, and their covariance. The field names are snapshot keys."""

    weights: NDArray[np.float64]
    covariance: NDArray[np.float64]
    multipliers: NDArray[np.float64]
    """The Lagrange multiplier of each weight's lower bound."""
    pace: NDArray[np.float64]
    """The examples that it has learned from, and their mean delay."""


class Workspace(NamedTuple):
    """The smoothing of each vote, and scratch arrays."""

    smoothing: NDArray[np.float64]
    log_smoothing: NDArray[np.float64]
    constrained: NDArray[np.float64]
    """The weights with their lower bound applied, which are those that predict."""
    log_votes: NDArray[np.float64]
    """Classes × votes."""
    taken: NDArray[np.bool_]
    """By class: whether it is already listed in the context."""
    parts: NDArray[np.float64]
    """By class: its share of those that are not listed."""
    diffs: NDArray[np.float64]
    """Candidates × votes: each log vote's difference from that of the likeliest class."""
    candidate_proba: NDArray[np.float64]
    mean: NDArray[np.float64]
    direction: NDArray[np.float64]


def new_stacker(initial_weights: NDArray[np.float64]) -> Stacker:
    """A stacker with these weights, one for each vote."""
    votes = len(initial_weights)
    return Stacker(initial_weights, PRIOR_VARIANCE * np.eye(votes), np.zeros(votes), np.zeros(2))


def with_more_votes(weights: NDArray[np.float64], covariance: NDArray[np.float64], votes: int) -> Stacker:
    """A stored stacker with further votes at the end, up to this many, which start at weight 0."""
    known, wider = len(weights), PRIOR_VARIANCE * np.eye(votes)
    wider[:known, :known] = covariance
    return Stacker(zero_pad(weights, votes), wider, np.zeros(votes), np.zeros(2))


def widen_context(context: NDArray[np.float16], known: int, votes: int) -> NDArray[np.float16]:
    """A context that was written with `known` votes, as if the further ones had abstained."""
    entries = context[1 : len(context) - (len(context) - 1) % (1 + known)].reshape(-1, 1 + known)
    return np.append(context[:1], zero_pad(entries, len(entries), 1 + votes))


def new_workspace(smoothing: NDArray[np.float64], classes: int) -> Workspace:
    """A workspace for one vote for each element of `smoothing`."""
    size = len(smoothing)
    return Workspace(
        smoothing,
        np.log(smoothing),
        np.zeros(size),
        np.zeros((classes, size)),
        np.zeros(classes, np.bool_),
        np.zeros(classes),
        np.zeros((MAX_CANDIDATES, size)),
        np.zeros(MAX_CANDIDATES),
        np.zeros(size),
        np.zeros(size),
    )


def context_size(votes: int, classes: int) -> int:
    """The length of a prediction context."""
    return 1 + (min(classes, MAX_CANDIDATES) - 1) * (1 + votes)


def renumber_context(context: NDArray[np.float32], votes: int, class_numbers: NDArray[np.intp]) -> NDArray[np.float32]:
    """A context with its classes numbered anew, and without the entries of retired ones. The likeliest must stay."""
    numbers = dict(enumerate(class_numbers.tolist()))
    renumbered = [numbers.get(best, DROPPED) for best in context[:1].tolist()]
    for start in range(1, len(context) - votes, 1 + votes):
        code, *diffs = context[start : start + 1 + votes].tolist()
        if code < 0 or numbers.get(code, DROPPED) != DROPPED:
            renumbered += [numbers.get(code, code), *diffs]
    return np.array(renumbered, np.float32)


@noalloc_kernel
def run(
    stacker: Stacker, workspace: Workspace, votes: Votes, batch: Batch, first: int, delays: NDArray[np.int64]
) -> None:
    """Run the batch's steps from `first` on, as many as `votes` covers. An example with no context is skipped."""
    _apply_multipliers(stacker, workspace.constrained)
    for step in range(votes.shape[1]):
        row = first + step
        if batch.labels[row] == PREDICT:
            _combine(stacker, workspace, votes, step, batch.probabilities[row])
            _write_context(workspace, batch.probabilities[row], batch.contexts[row])
        elif batch.context_rows[row] != NO_CONTEXT:
            _learn(stacker, workspace, batch.contexts[batch.context_rows[row]], batch.labels[row], delays[step])


@inline_kernel
def _combine(stacker: Stacker, workspace: Workspace, votes: Votes, step: int, proba: NDArray[np.float64]) -> None:
    """Write the stacked class probabilities of one step, and leave its log votes in the workspace."""
    log_votes = workspace.log_votes
    for vote in range(len(stacker.weights)):
        shares, smoothing, floor = votes[vote, step], workspace.smoothing[vote], workspace.log_smoothing[vote]
        for label in range(len(proba)):
            log_votes[label, vote] = np.log(shares[label] + smoothing) if shares[label] else floor
    for label in range(len(proba)):
        logit = 0.0
        for vote in range(len(stacker.weights)):
            logit += workspace.constrained[vote] * log_votes[label, vote]
        proba[label] = logit
    softmax(proba)


@inline_kernel
def _write_context(workspace: Workspace, proba: NDArray[np.float64], context: NDArray[np.float32]) -> None:
    """Write the prediction context of the step that was last combined."""
    size, log_votes = len(workspace.smoothing), workspace.log_votes
    for label in range(len(proba)):
        workspace.taken[label] = False
    best = _take_likeliest(proba, workspace.taken)
    context[0] = best
    for candidate in range(1, min(len(proba), MAX_CANDIDATES)):
        entry = context[1 + (candidate - 1) * (1 + size) :]
        if candidate == MAX_CANDIDATES - 1 and len(proba) > MAX_CANDIDATES:
            entry[0] = -1 - np.rint(_merge_remaining(workspace, proba) * _RESOLUTION) / _RESOLUTION
            candidate_logs = workspace.mean
        else:
            label = _take_likeliest(proba, workspace.taken)
            entry[0], candidate_logs = label, log_votes[label]
        for vote in range(size):
            entry[1 + vote] = np.rint((candidate_logs[vote] - log_votes[best, vote]) * _RESOLUTION) / _RESOLUTION


@inline_kernel
def _take_likeliest(proba: NDArray[np.float64], taken: NDArray[np.bool_]) -> int:
    """The likeliest class that is not yet taken. Marks it as taken."""
    best, highest = -1, 0.0
    for label in range(len(proba)):
        if (proba[label] > highest or best < 0) and not taken[label]:
            best, highest = label, proba[label]
    taken[best] = True
    return best


@inline_kernel
def _merge_remaining(workspace: Workspace, proba: NDArray[np.float64]) -> float:
    """Merge the classes not taken: write their mean log votes to `workspace.mean`, and return their entropy.

    Together those give their total probability.
    """
    total = entropy = 0.0
    for label in range(len(proba)):
        total += 0.0 if workspace.taken[label] else proba[label] + 1e-300
    for label in range(len(proba)):
        workspace.parts[label] = part = 0.0 if workspace.taken[label] else (proba[label] + 1e-300) / total
        entropy -= part * np.log(part) if part else 0.0
    vector_matrix_product(workspace.log_votes, workspace.parts, workspace.mean)
    return entropy


@inline_kernel
def _learn(stacker: Stacker, workspace: Workspace, context: NDArray[np.float32], label: int, delay: int) -> None:
    """One step of a Kalman filter on the weights, with the log loss taken as quadratic around them.

    A context of format 1 has NO_DELAY, and is learned as it was then: with no inflation and no lower bound.
    """
    size, diffs, candidate_proba = len(workspace.smoothing), workspace.diffs, workspace.candidate_proba
    mean, direction = workspace.mean, workspace.direction
    count, correct = 1, 0 if context[0] == label else -1
    candidate_proba[0] = 0.0
    for vote in range(size):
        diffs[0, vote] = 0.0
    for start in range(1, len(context), 1 + size):
        code = context[start]
        if np.isnan(code):
            break
        if code == label or (code < 0 and correct < 0):
            correct = count
        candidate_proba[count] = -1 - code if code < 0 else 0.0
        for vote in range(size):
            diffs[count, vote] = context[start + 1 + vote]
            candidate_proba[count] += stacker.weights[vote] * diffs[count, vote]
        count += 1
    if correct < 0 or count == 1:
        return

    if delay != NO_DELAY:
        stacker.pace[0] += 1
        stacker.pace[1] += (delay - stacker.pace[1]) / min(stacker.pace[0], DELAY_HORIZON)
    slowness = 1 + stacker.pace[1] / DELAY_SCALE
    importance = slowness**-TEMPERING
    softmax(candidate_proba[:count])
    vector_matrix_product(diffs, candidate_proba[:count], mean)
    for candidate in range(count):
        diff, variance = diffs[candidate], 0.0
        for vote in range(size):
            diff[vote] -= mean[vote]
        vector_matrix_product(stacker.covariance, diff, direction)
        for vote in range(size):
            variance += diff[vote] * direction[vote]
        probability = importance * candidate_proba[candidate]
        add_outer(stacker.covariance, direction, direction, -probability / (1 + probability * variance))
    vector_matrix_product(stacker.covariance, diffs[correct], direction)
    for vote in range(size):
        stacker.weights[vote] += importance * direction[vote]
    examples, square = stacker.pace[0], slowness * slowness
    _forget(stacker, direction, 1 / (examples + EARLY_EXAMPLES) if examples else 0.0, PROCESS_NOISE / square)
    _constrain(stacker, workspace.constrained, LOWEST_WEIGHT / (square * slowness) if examples else -np.inf)


@inline_kernel
def _constrain(stacker: Stacker, constrained: NDArray[np.float64], lowest: float) -> None:
    """Find the likeliest weights that are all at least `lowest`, by coordinate ascent from the last multipliers."""
    covariance, multipliers = stacker.covariance, stacker.multipliers
    _apply_multipliers(stacker, constrained)
    for _ in range(2):
        for vote in range(len(constrained)):
            step = max((lowest - constrained[vote]) / max(covariance[vote, vote], 1e-12), -multipliers[vote])
            multipliers[vote] += step
            for other in range(len(constrained) if step else 0):
                constrained[other] += step * covariance[vote, other]
    for vote in range(len(constrained)):
        stacker.weights[vote] += PULL * (constrained[vote] - stacker.weights[vote])
        multipliers[vote] *= 1 - PULL
    _apply_multipliers(stacker, constrained)  # as a restore does, to the last bit


@noalloc_kernel
def _apply_multipliers(stacker: Stacker, constrained: NDArray[np.float64]) -> None:
    vector_matrix_product(stacker.covariance, stacker.multipliers, constrained)
    for vote in range(len(constrained)):
        constrained[vote] += stacker.weights[vote]


@inline_kernel
def _forget(stacker: Stacker, factors: NDArray[np.float64], growth: float, noise: float) -> None:
    """Widen the weights' posterior, but none past its prior."""
    covariance, inflation = stacker.covariance, np.sqrt(1 + growth)
    for vote in range(len(factors)):
        factors[vote] = inflation if covariance[vote, vote] < PRIOR_VARIANCE else 1.0
    for vote in range(len(factors)):
        for other in range(len(factors)):
            covariance[vote, other] *= factors[vote] * factors[other]
        if covariance[vote, vote] < PRIOR_VARIANCE:
            covariance[vote, vote] += noise
