"""The model's part that makes derived features from records, for a learner that reads them."""

from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.categories import find_strings, hash_categories
from driftwake.learning.config import LearnerConfig
from driftwake.learning.derived import NO_DELAY, Categories, Derived, Tokens
from driftwake.learning.envelope import is_sealed, unseal
from driftwake.learning.feature_table import FeatureTable, take_rows
from driftwake.learning.history.history import History, widened
from driftwake.learning.learner import Arrays, Batch, Learner
from driftwake.learning.text import Tokenizer
from driftwake.records import Features


@runtime_checkable
class DerivingLearner(Learner, Protocol):
    """A learner that also reads derived features. The model keeps a history for it, and gives its ids no columns."""

    def apply_derived(self, batch: Batch, derived: Derived) -> None:
        """`apply`, with the derived features of the batch's steps."""

    def widen_context(self, context: NDArray[np.float16]) -> NDArray[np.float16]:
        """The learner's numbers in a context of format 1, as they would be written today."""

    def format_1_state(self) -> Arrays:
        """The arrays of `state` that format 1 had."""

    def migrate(self, state: Arrays) -> Arrays:
        """A state of format 1, with the parts that it lacks as they are in this new learner."""


class _Hashed:
    """The categories and tokens of a table's records, from which those of any steps are taken."""

    def __init__(self, table: FeatureTable, tokenizer: Tokenizer) -> None:
        self.table = table
        if table.strings.values:
            strings = find_strings(table)
            self._categories, self._tokens = hash_categories(strings), tokenizer.tokenize(strings)
        else:
            self._categories, self._tokens, _, _ = Derived.empty(len(table))

    def categories(self, order: NDArray[np.intp]) -> Categories:
        starts, at = take_rows(self._categories.starts, order)
        return Categories(starts, self._categories.names[at], self._categories.keys[at])

    def tokens(self, order: NDArray[np.intp]) -> Tokens:
        starts, at = take_rows(self._tokens.starts, order)
        return Tokens(starts, self._tokens.hashes[at])


class Deriver:
    """The history and the tokenizer of a model."""

    def __init__(self, config: LearnerConfig, learner: DerivingLearner) -> None:
        self.learner = learner
        self.history = History(config.history_size)
        self._tokenizer = Tokenizer(config.text, config.not_text)
        self._hashed: _Hashed | None = None

    def derive(
        self, table: FeatureTable, order: NDArray[np.intp], labels: NDArray[np.int32], classes: list[str], count: bool
    ) -> Derived:
        """The derived features of some steps, with no history yet for the examples. The rest is as in `History.run`."""
        of_table = self._hash(table)
        categories = of_table.categories(order)
        history = self.history.run(table, order, categories, labels, classes, count)
        return Derived(categories, of_table.tokens(order), history, np.full(len(order), NO_DELAY, np.int64))

    def with_history(self, records: list[Features], history: NDArray[np.int16]) -> Derived:
        """The derived features of records whose history features are given."""
        strings, delays = find_strings(FeatureTable.of(records)), np.full(len(records), NO_DELAY, np.int64)
        return Derived(hash_categories(strings), self._tokenizer.tokenize(strings), history, delays)

    def count(
        self, table: FeatureTable, order: NDArray[np.intp], labels: NDArray[np.int32], classes: list[str]
    ) -> None:
        """Change the history as `derive` does when it counts."""
        categories = hash_categories(find_strings(table.take(order)))
        self.history.run(table, order, categories, labels, classes, count=True)

    def release(self) -> None:
        """Drop the last table's hashes, which are large for long texts."""
        self._hashed = None

    def _hash(self, table: FeatureTable) -> _Hashed:
        """The calls of the learner on one table share this."""
        hashed = self._hashed
        if hashed is None or hashed.table is not table:
            hashed = self._hashed = _Hashed(table, self._tokenizer)
        return hashed

    def recall(
        self, derived: Derived, steps: NDArray[np.intp], envelopes: list[bytes], versions: NDArray[np.int64]
    ) -> tuple[Derived, list[bytes]]:
        """Fill in the examples at `steps` from what has waited with them. Also returns their prediction contexts."""
        contexts, history, delays = unseal(envelopes, versions)
        derived = derived._replace(history=widened(derived.history, history.shape[1]))
        derived.history[steps, : history.shape[1]], derived.delays[steps] = history, delays
        for example in (delays == NO_DELAY).nonzero()[0].tolist():
            if contexts[example] and not is_sealed(envelopes[example]):
                contexts[example] = self._migrate(contexts[example])
        return derived, contexts

    def _migrate(self, context: bytes) -> bytes:
        if len(context) % 2:
            return b""
        numbers = np.frombuffer(context, "<f2")
        return np.append(numbers[:1], self.learner.widen_context(numbers[1:])).astype("<f2").tobytes()
