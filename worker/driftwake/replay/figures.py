"""A summary's scores under their headings, and the sentences about them, for the terminal and the report."""

from collections.abc import Sequence

from driftwake.pipeline.comparison import BinaryScores
from driftwake.pipeline.expected_accuracy import BLIND_SPOT, CAVEATS
from driftwake.records import GUARD_CAUSES
from driftwake.replay.evaluation import Evaluation
from driftwake.replay.formatting import decimal, percent
from driftwake.replay.summary import Summary


def scores(summary: Summary) -> dict[str, str]:
    """The formatted metrics by which learners are compared, by their headings."""
    shown = {
        "accuracy": percent(summary.accuracy),
        "expected accuracy": percent(summary.expected_accuracy),
        "kappa": decimal(summary.kappa),
        "kappa-temporal": decimal(summary.kappa_temporal),
        "log loss": decimal(summary.log_loss),
        **ranking(summary, summary),
    }
    if (overall := summary.probability_scores.overall).target == "micro_average":
        shown["ROC AUC, micro average"] = decimal(overall.roc_auc)
        shown["average precision, micro average"] = decimal(overall.average_precision)
    if (name := summary.positive_class) is not None:
        positive = summary.classes.get(name)
        shown[f"precision of {name}"] = percent(positive.precision if positive else None)
        shown[f"recall of {name}"] = percent(positive.recall if positive else None)
    guarded = guard_episodes(summary)
    return shown | {
        "below_alpha flags": f"{summary.flags['below_alpha']:,}",
        "confirmed flags": f"{summary.flags['confirmed']:,}",
        "drift episodes": f"{summary.counts.episodes - guarded:,}",
        **({"label guard episodes": f"{guarded:,}"} if guarded else {}),
        "rows a second": f"{summary.rows_per_second:,.0f}",
    }


def guard_episodes(summary: Summary) -> int:
    """How many of the episodes are the label guard's, and not drift."""
    return sum(counts.episodes for cause, counts in summary.causes.items() if cause in GUARD_CAUSES)


def ranking(summary: Summary, span: Evaluation) -> dict[str, str]:
    """The formatted ROC AUC and average precision of a span of the replay, by headings that say what they are of."""
    name = summary.probability_scores.overall.positive_class
    of, own = (", macro average", span) if name is None else (f" of {name}", span.classes.get(name))
    return {
        f"ROC AUC{of}": decimal(own.roc_auc if own else None),
        f"average precision{of}": decimal(own.average_precision if own else None),
    }


def about_ranking(summary: Summary) -> list[str]:
    """Sentences on which class ROC AUC and average precision are of, and on what guessing would score."""
    overall = summary.probability_scores.overall
    if overall.target == "micro_average":
        return [
            "The macro average counts each class alike, and the micro average each example. "
            "For one class against the rest, give --positive-class."
        ]
    if not overall.positives:
        return []
    why = "the rarer of the two; --positive-class sets it" if overall.target == "rarer_class" else "as set"
    return [
        f"The positive class is {overall.positive_class!r} ({why}). It has {percent(overall.positive_rate)} of the "
        f"labels, so guessing has an average precision of {decimal(overall.positive_rate)} and a ROC AUC of 0.5."
    ]


def compared_scores(summaries: Sequence[Summary]) -> dict[str, dict[str, str]]:
    """The formatted scores of each learner and of the user's own model. Empty if no example had a score."""
    compared = {one.learner: one.comparison for one in summaries if one.comparison}
    models = {learner: comparison.driftwake for learner, comparison in compared.items()}
    if compared:
        models["your model"] = next(iter(compared.values())).user
    return {name: _binary_scores(scores) for name, scores in models.items()}


def _binary_scores(scores: BinaryScores) -> dict[str, str]:
    return {
        "accuracy": percent(scores.accuracy),
        "precision": percent(scores.precision),
        "recall": percent(scores.recall),
        "log loss": decimal(scores.log_loss),
        "ROC AUC": decimal(scores.roc_auc),
        "average precision": decimal(scores.average_precision),
    }


def about_expected_accuracy(summary: Summary) -> list[str]:
    """Sentences on what is expected of the predictions with no label, and on how far to trust that."""
    unlabelled, sentences = summary.unlabelled, []
    if unlabelled.predictions:
        sentences.append(
            f"Expected accuracy of the {unlabelled.predictions:,} prediction{'s' * (unlabelled.predictions != 1)} "
            f"of {summary.learner} with no label yet: {percent(unlabelled.expected_accuracy)}."
        )
        if reasons := [CAVEATS[caveat] for caveat in summary.expected_accuracy_caveats]:
            sentences.append(f"Do not trust that: {'; '.join(reasons)}.")
    return [*sentences, BLIND_SPOT] if sentences or summary.labelled else []
