"""What `driftwake demo` prints of the worker's predictions, outcomes and drift events."""

import shutil
import textwrap
from collections import Counter
from collections.abc import Sequence

from driftwake.commands.terminal import say
from driftwake.records import Outcome, Prediction
from driftwake.tools.demo.consumer import WINDOW_DAYS, Window
from driftwake.tools.demo.payments import CAUSES, FRAUD
from driftwake.tools.demo.scenario import ALERT_RATE, DAYS, DAYS_BEFORE_CHANGE, PAYMENTS_A_DAY, TIMEOUT_DAYS

_NARROWEST, _WIDEST = 60, 100
_ALERTS_SHOWN, _REASONS_COUNTED = 2, 3
_INDENT = " " * 7
_ROW = "{:>5}  {:>6}  {:>9}  {:>6}  {}"


class Narrator:
    """Prints a row for each window, with its last alerts and its episodes."""

    def __init__(self) -> None:
        self._width = min(max(shutil.get_terminal_size().columns, _NARROWEST), _WIDEST)
        self._windows: list[Window] = []

    def introduce(self, broker: str) -> None:
        self._paragraph(
            f"{DAYS} days of generated card payments go through the real worker, on {broker}. "
            f"About 2% are fraud, at first {CAUSES[0]}. The only labels are chargebacks: "
            f"a payment that gets none in {TIMEOUT_DAYS} days is learned as ok. "
            f"The team can review {ALERT_RATE * PAYMENTS_A_DAY:.0f} of {PAYMENTS_A_DAY} payments a day, "
            f"so alert_rate is {ALERT_RATE}."
        )
        say()
        self._paragraph("Under each row: its last alerts, and what their reasons add to the log-odds.")

    def show(self, window: Window) -> None:
        if not self._windows:
            say()
            say((_ROW.format("days", "alerts", "precision", "recall", "alerts by first reason"), "bold"))
        self._windows.append(window)
        if window.first_day == DAYS_BEFORE_CHANGE + 1:
            self._note(f"the fraud moves to {CAUSES[1]}", "yellow")
        days, alerts = f"{window.first_day}-{window.first_day + WINDOW_DAYS - 1}", _alerts([window])
        has_model = any(one.label is not None for one in window.predictions)
        reasons = ", ".join(f"{name} {count}" for name, count in _first_reasons(alerts)[:_REASONS_COUNTED])
        quality = _quality(window.outcomes)
        say(_ROW.format(days, len(alerts), *quality, reasons if has_model else "nothing is learned yet").rstrip())
        for alert in alerts[-_ALERTS_SHOWN:]:
            self._show_alert(alert)
        for event in window.events:
            self._note(f"episode {event.episode} {event.kind}, {event.cause}: {event.summary}", "magenta")

    def summarize(self) -> None:
        windows = self._windows
        before, after = windows[DAYS_BEFORE_CHANGE // WINDOW_DAYS - 1], windows[-1]
        precision, recall = _quality([outcome for one in windows for outcome in one.outcomes])
        say()
        self._paragraph(
            f"{len(_alerts(windows)):,} of {sum(len(one.predictions) for one in windows):,} payments were alerts, with "
            f"a precision of {precision} and a recall of {recall}. Those of the last {TIMEOUT_DAYS} days still wait "
            f"for chargebacks. The commonest first reason was {_commonest_reason(before)} before the change, and is "
            f"{_commonest_reason(after)} now."
        )

    def _show_alert(self, alert: Prediction) -> None:
        """One line, with as many of its reasons as fit."""
        values = alert.passthrough or {}
        line = f"{_INDENT}{alert.id:<7}  score {alert.probabilities[FRAUD]:#.2g}  threshold {alert.threshold:#.2g} "
        for place, reason in enumerate(alert.reasons or []):
            value = values[f"features.{reason.name}"]
            shown = f"{value:.2f}" if isinstance(value, float) else value
            told = f"{',' if place else ''} {reason.name} = {shown} ({reason.contribution:+.1f})"
            if place and len(line + told) > self._width:
                break
            line += told
        say((line if alert.reasons else f"{line} no reason", "cyan"))

    def _note(self, text: str, style: str) -> None:
        for line in textwrap.wrap(text, self._width, initial_indent="    >> ", subsequent_indent=_INDENT):
            say((line, style))

    def _paragraph(self, text: str) -> None:
        for line in textwrap.wrap(text, self._width, break_long_words=False, break_on_hyphens=False):
            say(line)


def _alerts(windows: Sequence[Window]) -> list[Prediction]:
    return [one for window in windows for one in window.predictions if one.label == FRAUD]


def _first_reasons(alerts: Sequence[Prediction]) -> list[tuple[str, int]]:
    """How many alerts have each feature as their strongest reason, the commonest first."""
    return Counter(alert.reasons[0].name if alert.reasons else "none" for alert in alerts).most_common()


def _commonest_reason(window: Window) -> str:
    return next((name for name, _ in _first_reasons(_alerts([window]))), "none")


def _quality(outcomes: Sequence[Outcome]) -> tuple[str, str]:
    """Precision and recall."""
    caught = sum(one.prediction == one.label == FRAUD for one in outcomes)
    alerts, frauds = sum(one.prediction == FRAUD for one in outcomes), sum(one.label == FRAUD for one in outcomes)
    return f"{caught / alerts:.0%}" if alerts else "-", f"{caught / frauds:.0%}" if frauds else "-"
