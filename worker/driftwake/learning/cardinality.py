"""Tells the text features that have few distinct values from those that have many, such as ids and free text."""

from msgspec import Struct

_PATIENCE = 3
"""The reviews in a row that must contradict what a feature has long been."""


class Cardinality(Struct, array_like=True):
    """The evidence about one text feature."""

    credit: int = 0
    """Reviews that found few values add to it. Below 0 the feature counts as an id."""
    values: list[int] = []
    """The fingerprints of its recent values that had no column, up to one more than the limit."""

    @property
    def is_id(self) -> bool:
        """Whether it has too many values for a column each."""
        return self.credit < 0

    def note(self, fingerprint: int, limit: int) -> None:
        """Take in a value that has no column."""
        if len(self.values) <= limit and fingerprint not in self.values:
            self.values.append(fingerprint)

    def forget(self, fingerprint: int) -> None:
        """Leave out a value that has got a column."""
        if fingerprint in self.values:
            self.values.remove(fingerprint)

    def review(self, columns_in_use: int, limit: int) -> None:
        """Judge the values since the last review. Those of an id add up over reviews, so that a lull is no proof."""
        many = columns_in_use + len(self.values) > limit
        if many:
            self.credit = self.credit - 1 if self.credit > 0 else -_PATIENCE
        else:
            self.credit = min(self.credit + 1, _PATIENCE)
        if many or not self.is_id:
            self.values = []
