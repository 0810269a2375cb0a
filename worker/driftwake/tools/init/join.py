"""Proposes the join's settings: a `label_timeout` that fits the labels' delays, and room for what then waits."""

from math import ceil, floor, log10

from driftwake.config import format_duration, parse_duration
from driftwake.durations import DAY, HOUR, MINUTE
from driftwake.pipeline.config import JoinConfig
from driftwake.records import NO_TIME, Side
from driftwake.runtime.sample import Sample
from driftwake.tools.check.join_load import estimate_load
from driftwake.tools.check.times import about
from driftwake.tools.init.delays import Delays
from driftwake.tools.init.proposal import Proposal, quoted

_TIMEOUT = "label_timeout"
_ROUND = "1m 2m 5m 10m 15m 30m 1h 2h 3h 6h 12h 1d 2d 3d 5d 7d 10d 14d 21d 30d 45d 60d 90d 120d 180d"
_ENOUGH_PAIRS = 30
_LONG_HISTORY = 14 * DAY
_MANY_RECORDS = 1_000_000


def choose_timeout(proposal: Proposal, delays: Delays | None) -> None:
    """A held example is learned only at its timeout, so that is short. Otherwise a long one costs only memory."""
    join = proposal.load(JoinConfig)
    if delays is None:
        proposal.choose(_TIMEOUT, format_duration(join.label_timeout))
        proposal.doubt(_TIMEOUT, "The sample shows no label's delay, so this is the default. Set how late one may be.")
        return
    half, most = delays.quantile(0.5), delays.quantile(0.99)
    # A rare class may lie wholly in the slowest 1% of all labels.
    name, slowest = max(delays.by_class().items(), key=lambda one: one[1].quantile(0.99))
    longest = slowest.quantile(0.99)
    timeout = _timeout_for(longest, join)
    is_slower = timeout > _timeout_for(most, join)
    slower = f" The class {quoted([name])} takes up to {_said(longest)}." * is_slower
    seen = f"By {len(delays.delays):,} sampled pairs, half of the labels come within {_said(half)}"
    cost = " The model learns each example so long after its feature." * join.holds
    reason = f"{seen}, and 99% within {_said(most)}.{slower}{cost}"
    if delays.horizon < MINUTE:
        timeout = join.label_timeout
        doubt = f"The topics span only {_said(delays.horizon)}, as after a bulk load, so this is the default."
    elif 2 * longest > delays.horizon:
        doubt = f"The topics span only {_said(delays.horizon)}, so labels that take longer cannot be seen yet."
    elif len(delays.delays) < _ENOUGH_PAIRS:
        doubt = "So few pairs may miss the slowest labels."
    elif delays.unpaired:
        doubt = f"No sampled label of {quoted(delays.unpaired)} has its feature in the sample, so it may take longer."
    elif is_slower and len(slowest.delays) < _ENOUGH_PAIRS:
        doubt = f"It is set by the class {quoted([name])}, and the sample has only {len(slowest.delays)} of its pairs."
    else:
        doubt = None
    proposal.choose(_TIMEOUT, format_duration(timeout), reason)
    if doubt:
        late = "is learned as default_label" if join.default_label else "is not learned"
        longer = [{_TIMEOUT: format_duration(_round_up(times * timeout))} for times in (2, 4)]
        proposal.doubt(_TIMEOUT, f"{doubt} An example whose label comes after the timeout {late}.", longer)


def _timeout_for(delay: int, join: JoinConfig) -> int:
    return _round_up(1.1 * delay if join.holds else max(2 * delay, HOUR))


def _said(milliseconds: int) -> str:
    return about(milliseconds) if milliseconds > 0 else "no time"


def _round_up(milliseconds: float) -> int:
    fitting = (one for one in map(parse_duration, _ROUND.split()) if one >= milliseconds)
    return next(fitting, min(ceil(milliseconds / (90 * DAY)), 4000) * 90 * DAY)


def size_join(proposal: Proposal, sample: Sample) -> None:
    """Raise `max_pending` if it would turn examples away, and mention `start_from` if the inputs go far back."""
    join = proposal.load(JoinConfig)
    times = [one.timestamp for _, one in sample.features if one.timestamp != NO_TIME]
    span = max(times, default=0) - min(times, default=0)
    if span >= HOUR and (load := estimate_load(sample, join)):
        waiting = load.features / (1 if proposal.values.get("topology") == "shared" else sample.tasks)
        if waiting > 0.8 * join.max_pending:
            step = 10 ** floor(log10(1.5 * waiting))
            reason = f"About {waiting:,.0f} features will wait in one join."
            proposal.choose("max_pending", ceil(1.5 * waiting / step) * step, reason)
            proposal.hint("state_dir", "state", "Keeps the waiting features on disk. Unset, they are in memory.")
    if span > max(_LONG_HISTORY, 2 * join.label_timeout) or sample.sizes[Side.FEATURES] > _MANY_RECORDS:
        proposal.hint(
            "start_from",
            "latest",
            f"The features go back {_said(span)}, with about {sample.sizes[Side.FEATURES]:,} records. A new deployment "
            "predicts and learns them all, unless this is latest, committed, or a time such as 2025-03-01 or 30d.",
        )
