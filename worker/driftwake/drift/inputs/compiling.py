"""Compiles the input detector's kernels, which a stream first reaches only after a whole window."""

from driftwake.drift.inputs.categories import CategoryBaseline, Novelty
from driftwake.drift.inputs.summarize import summarize_columns
from driftwake.drift.inputs.summary import WINDOW


def compile_input_kernels() -> None:
    """Load or compile them now."""
    (summary,) = summarize_columns([["text"] * WINDOW])
    CategoryBaseline().learn(summary, Novelty(1.0), ())
