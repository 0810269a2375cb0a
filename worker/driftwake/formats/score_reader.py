"""Reads the user's own model's score, and warns of scores that are missing or are no probabilities."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import isnan
from typing import TypeAlias

import structlog

from driftwake.formats.selection import plain_value
from driftwake.pipeline.output import Notice

Warn: TypeAlias = Callable[[Notice], None]

SCORE_ADVICE = "Give the probability of positive_class, not a percentage, a logit or a class"
_MAX_SHOWN = 40


def log_notice(notice: Notice) -> None:
    structlog.get_logger().warning(notice.message, code=notice.code)


class ScoreReader:
    """Turns what records hold at `score_field` into probabilities. Anything else is None, and rejects no record.

    It gives each warning when it first holds, and again whenever its count has grown tenfold.
    """

    def __init__(self, source: str, warn: Warn) -> None:
        self._source, self._warn = source, warn
        self._warned_at: Counter[str] = Counter()
        self._first_invalid = ""
        self.records = self.missing = self.invalid = 0

    def __call__(self, found: object) -> float | None:
        """The probability in a field's value. Text is parsed, since a header holds nothing else."""
        self.records += 1
        if isinstance(found, str | bytes):
            with suppress(ValueError):
                found = float(found) if found else None
        if isinstance(found, float | int) and not isinstance(found, bool) and 0 <= found <= 1:
            return float(found)
        # NaN is how a data frame writes an empty cell.
        if found is None or (isinstance(found, float) and isnan(found)):
            self.missing += 1
            if self._should_warn("score_missing", self.missing):
                self._warn(self._missing_notice())
        else:
            self.invalid += 1
            self._first_invalid = self._first_invalid or _describe(found)
            if self._should_warn("score_invalid", self.invalid):
                self._warn(self._invalid_notice())
        return None

    def problems(self) -> Iterator[Notice]:
        """The warnings that hold for the records so far."""
        if self.missing:
            yield self._missing_notice()
        if self.invalid:
            yield self._invalid_notice()

    def _should_warn(self, code: str, count: int) -> bool:
        if count < 10 * self._warned_at[code]:
            return False
        self._warned_at[code] = count
        return True

    def _missing_notice(self) -> Notice:
        return Notice(
            "score_missing",
            f"In {self.missing:,} of {self.records:,} feature records there is no score at {self._source!r}, in the "
            "record or among its features, so your model is not watched on those. If they should have one, check "
            "score_field.",
        )

    def _invalid_notice(self) -> Notice:
        return Notice(
            "score_invalid",
            f"In {self.invalid:,} of {self.records:,} feature records the score at {self._source!r} is not a number "
            f"from 0 to 1, and counts as missing. The first is {self._first_invalid}. {SCORE_ADVICE}.",
        )


def _describe(found: object) -> str:
    if isinstance(found, dict | list):
        return "an object" if isinstance(found, dict) else "a list"
    if isinstance(found, str | bytes):
        return repr(found[:_MAX_SHOWN])
    return repr(found if isinstance(found, float) else plain_value(found))
