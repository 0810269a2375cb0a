"""What a learner makes of features that hold strings: categories, ids or free text, and with how many columns."""

from collections import Counter
from typing import Literal

import numpy as np

from driftwake.learning.categories import find_strings
from driftwake.learning.config import LearnerConfig
from driftwake.learning.encoding import FeatureEncoder, preview
from driftwake.learning.example_encoder import LARGEST_BATCH, ExampleEncoder
from driftwake.learning.feature_table import FeatureTable
from driftwake.learning.text import Tokenizer
from driftwake.records import Features

StringKind = Literal["category", "id", "text"]

_TOKENIZED_VALUES = 500
"""About so many values of a feature tell whether it is text."""


class StringPreview:
    """How a new model of the chosen learner would read the strings of some records."""

    def __init__(self, records: list[Features], config: LearnerConfig) -> None:
        self._config = config
        self._encoder = _fit_without_ids(records) if config.learner == "blend" else None
        columns = self._encoder.columns if self._encoder else preview(records)
        self.columns = Counter(column.name for column in columns)
        """By feature, numeric ones too."""

    def kind(self, name: str, strings: list[str]) -> StringKind:
        """The kind of a feature with these values. A few values that repeat are categories, even if they are words."""
        if self._encoder is None:
            return "category"
        if name in self._config.text:
            return "text"
        is_id = self._encoder.is_id(name)
        if (is_id or 2 * len(set(strings)) > len(strings)) and self._is_mostly_text(name, strings):
            return "text"
        return "id" if is_id else "category"

    def _is_mostly_text(self, name: str, strings: list[str]) -> bool:
        records: list[Features] = [{name: value} for value in strings[:: 1 + len(strings) // _TOKENIZED_VALUES]]
        tokens = Tokenizer(self._config.text, self._config.not_text).tokenize(find_strings(FeatureTable.of(records)))
        return bool(2 * np.count_nonzero(np.diff(tokens.starts)) >= len(records))


def _fit_without_ids(records: list[Features]) -> FeatureEncoder:
    """The blend's encoder after these records. It tells ids from categories only at its reviews of examples."""
    encoder = ExampleEncoder(drop_ids=True)
    for start in range(0, len(records), LARGEST_BATCH):
        batch = records[start : start + LARGEST_BATCH]
        for _ in encoder.fit_transform(FeatureTable.of(batch), [""] * len(batch)):
            pass
    return encoder.features
