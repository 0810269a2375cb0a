"""What one input record may hold, and the reasons for which one is rejected.

The sizes are chosen so that whatever is made from an accepted record (its prediction, its outcome and its entry in
the state) fits in the 1 MB that a broker takes by default.
"""

from enum import StrEnum

MAX_RECORD_BYTES = 2 * 1024 * 1024
MAX_KEY_BYTES = 16 * 1024
MAX_ID_BYTES = 1024
MAX_LABEL_BYTES = 256
MAX_ESCAPED_LABEL_BYTES = 384
"""In JSON a control character takes six bytes, and every prediction names every class."""
MAX_FEATURES = 10_000
MAX_NAME_BYTES = 1024
MAX_FEATURE_BYTES = 512 * 1024
"""Of a record's chosen features and passed-through fields together, written as JSON."""
MAX_TIME_BYTES = 64
MAX_DECIMAL_BYTES = 64
MAX_NESTING = 32
MAX_VALUES = 250_000
"""In a whole record, chosen or not."""
MAX_DEAD_LETTER_BYTES = 900 * 1024
"""A dead letter keeps this much of the original value."""


class Reason(StrEnum):
    """The `reason` header of a dead letter. Users alert on these codes, so they never change."""

    UNDECODABLE = "undecodable"
    WRONG_FRAMING = "wrong_framing"
    UNKNOWN_SCHEMA = "unknown_schema"
    MISSING_ID = "missing_id"
    BAD_ID = "bad_id"
    MISSING_LABEL = "missing_label"
    BAD_LABEL = "bad_label"
    MISSING_FEATURES = "missing_features"
    BAD_TIME = "bad_time"
    TOO_LARGE = "too_large"
    TOO_MANY_FEATURES = "too_many_features"
    TOO_DEEP = "too_deep"


class BadRecord(Exception):
    """One record cannot be used. It becomes a `Rejection`, and the stream goes on."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason.value
        self.detail = detail


def too_deep() -> BadRecord:
    """The error for a record that is nested past MAX_NESTING."""
    return BadRecord(Reason.TOO_DEEP, f"the record is nested more than {MAX_NESTING} levels deep")


def too_many_values() -> BadRecord:
    """The error for a record with more than MAX_VALUES values."""
    return BadRecord(Reason.TOO_LARGE, f"the record holds more than about {MAX_VALUES:,} values")
