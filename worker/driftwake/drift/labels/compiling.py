"""Compiles the label detector's kernels ahead of time. In a stream they first run after a thousand examples."""

import numpy as np

from driftwake.drift.instances import InstanceRef
from driftwake.drift.labels import coverage, outcomes, transition
from driftwake.drift.labels.baseline import Baseline
from driftwake.drift.labels.reference import Reference
from driftwake.drift.labels.window import ExampleWindow, LabelledBatch


def compile_label_kernels() -> None:
    """Call each kernel that Python calls, on a window of one example."""
    window, usable, rows, terms = ExampleWindow(), np.ones(1, np.bool_), np.zeros(1, np.intp), np.empty((3, 1))
    window.append(LabelledBatch([InstanceRef("", "", None, 0)], [{"x": 0.0}], [None], [-1]))
    baseline = Baseline(window, *Reference.fit(window, 0, usable, ~usable, [], None), [])
    proba, labels = baseline.current.proba, baseline.labels
    outcomes.likeliest_events(proba, labels, usable)
    outcomes.fill_terms(proba, labels, usable, 0, 2.0, terms)
    outcomes.sample_of(proba, labels, rows, 0).fit()
    baseline.scanner.search(baseline.codes, terms)
    coverage.partly_seen(baseline.codes, baseline.codes)
    matrix = transition.fit_transition(proba, labels, rows)
    transition.apply_transition(proba, rows, matrix)
    transition.likelihood_ratios(proba, labels, matrix)
