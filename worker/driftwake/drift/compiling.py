"""Compiles the kernels of the `confirmed` level and of the input detector that a few examples do not reach."""

from driftwake.drift.by_reference import by_reference
from driftwake.drift.inputs.categories import CategoryBaseline, Novelty
from driftwake.drift.inputs.summarize import summarize_columns
from driftwake.drift.inputs.summary import WINDOW
from driftwake.drift.labels.compiling import compile_label_kernels
from driftwake.drift.regions.metric import measure_instance, new_metric
from driftwake.drift.regions.thresholds import log_p_value
from driftwake.drift.regions.windows import new_windows
from driftwake.drift.reorder import ReorderBuffer


def compile_detector_kernels() -> None:
    """Load or compile them now."""
    compile_label_kernels()
    (summary,) = summarize_columns([["text"] * WINDOW])
    CategoryBaseline().learn(summary, Novelty(1.0), ())
    metric = new_metric(new_windows(1, 0, 1), [])
    measure_instance(by_reference(metric.blocks), 0, 0, 0, 0, 0, metric.quantized[0])
    log_p_value(2.0, 1.0, 1.0)
    ReorderBuffer().release([1, 0], [None, None], 0, lambda _: ([], [], [], []))
