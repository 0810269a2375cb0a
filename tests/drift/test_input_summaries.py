"""The summaries of a window's columns."""

from math import inf, nan

import numpy as np

from driftwake.drift.inputs.summarize import summarize_columns
from driftwake.drift.inputs.summary import LARGEST, QUANTILES, WINDOW


def test_a_summary_describes_the_finite_numbers_and_the_texts_of_a_mixed_column():
    random = np.random.default_rng(0)
    choices = [-inf, inf, nan, None, "a", "7", True, -0.0, 0, 2, 2.5, 1e200, 1e300]
    columns = [[choices[at] for at in random.integers(first, len(choices), WINDOW)] for first in (0, 3, 6)]
    for values, summary in zip(columns, summarize_columns(columns), strict=True):
        texts = np.array([one for one in values if isinstance(one, str)])
        numbers = np.array([min(one, LARGEST) for one in values if isinstance(one, int | float) and abs(one) < inf])
        distinct, counts = np.unique(numbers, return_counts=True)
        assert (summary.numbers, summary.texts) == (len(numbers), len(texts))
        assert (summary.mode, summary.mode_count) == (distinct[counts.argmax()], counts.max())
        assert summary.distinct == len(distinct) + len(set(texts))
        assert summary.changes == (numbers[1:] != numbers[:-1]).sum() + (texts[1:] != texts[:-1]).sum()
        levels = (np.arange(QUANTILES) + 0.5) / QUANTILES
        assert summary.quantiles == np.sort(numbers)[(levels * len(numbers)).astype(int)].tolist()
