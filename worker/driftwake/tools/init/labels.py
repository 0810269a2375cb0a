"""Finds the label: a field, the bare value or, in a topic of positives only, the record's being there."""

from collections import Counter
from collections.abc import Collection

from driftwake.files.names import words
from driftwake.formats.config import KEY, KEY_FIELD, WHOLE_RECORD
from driftwake.formats.envelopes import ADDED_PREFIX
from driftwake.formats.limits import MAX_LABEL_BYTES
from driftwake.pipeline.circuit_breaker import labels_all_differ
from driftwake.tools.init.columns import Table
from driftwake.tools.init.ids import Pairs
from driftwake.tools.init.proposal import Proposal, Values, quoted
from driftwake.tools.init.vocabulary import ADVERSE_EVENTS, EVENTS, ID_WORDS, LABEL_WORDS, OUTCOME_WORDS, stems

_MAX_CLASSES = 1000
_ENOUGH_LABELS = 50
_OPPOSITES = {"true": "false", "1": "0", "yes": "no", "y": "n", "positive": "negative"}
_MOST = 0.5
"""Where a smaller share of the features has a label, the topic may well hold only positives."""


def choose_label(
    proposal: Proposal, features: Table, labels: Table, pairs: Pairs, taken: Collection[str | None]
) -> None:
    """Propose where the label is, and the classes that have a role. `taken` are the sources of ids and times."""
    given = proposal.given
    if "label_value" in given:
        _positives_only(proposal, labels, given["label_value"])
        return
    if not labels.rows:
        message = f"{labels.topic.name} holds no labels yet. Unset, each has its class in the field `label`."
        proposal.doubt("label_field", message, [{"label_field": WHOLE_RECORD}, _as_events(labels)])
        return
    if "label_field" in given:
        _classes(proposal, labels, labels.add_given(given["label_field"]), pairs)
        return
    fields = [one for one in labels.present(0.02, but=taken) if _may_be_label(labels, one)]
    copies = {one for one in fields if _is_copy(labels, one, features, pairs)}
    fields = [one for one in fields if _naming(one) == 2 or one not in copies]
    fields.sort(key=lambda one: (-_naming(one), -round(labels.presence(one), 1), _unlikeness(labels, one)))
    fields.sort(key=copies.__contains__)
    fields = [one for one in fields if _naming(one) or len(_counts(labels, one)) > 1]
    share = labels.topic.size / max(features.topic.size, 1)
    is_event = not EVENTS.isdisjoint(stems(labels.topic.name))
    are_few = share < _MOST or not proposal.is_open("default_label")
    seen = f"{labels.topic.name} has {100 * share:.2g} records to 100 features" if share < 1 else "labels are many"
    if fields and (_naming(fields[0]) >= (1 + is_event if are_few else 0)):
        few = seen if are_few and (is_event or _naming(fields[0]) < 2) else None
        _by_field(proposal, labels, fields, pairs, few, is_copy=fields[0] in copies)
        return
    value = given.get("positive_class") or _as_events(labels)["label_value"]
    proposal.choose("label_value", value, f"Every record means this: {seen}, and no field is named like a label.")
    _positives_only(proposal, labels, value)
    if fields or not are_few:
        unset = dict.fromkeys(("label_value", "default_label", "positive_class"))
        proposal.doubt(
            "label_value",
            f"{labels.topic.name} is taken to hold positives only. "
            + (f"But {quoted(fields)} could be a label." if fields else "But most features have a record there."),
            [{"label_field": labels.setting(one), **unset} for one in fields],
        )


def _counts(labels: Table, source: str) -> Counter[str]:
    return Counter(labels.texts(source).values())


def _unlikeness(labels: Table, source: str) -> tuple[bool, bool]:
    """Among fields that are named alike, a constant comes last and a boolean first."""
    counts = _counts(labels, source)
    return len(counts) == 1, counts.keys() != {"true", "false"}


def _may_be_label(labels: Table, source: str) -> bool:
    if source == KEY or source.startswith((KEY_FIELD, ADDED_PREFIX)):
        return False
    counts, column = _counts(labels, source), labels.columns[source]
    if words(source)[-1:] == ("label",):
        return True
    if source == WHOLE_RECORD:  # It may be a time or an id, which only says that something happened.
        return len(counts) < _ENOUGH_LABELS or not labels_all_differ(counts)
    # A row of a table may get its label by a later update. Any other record without one is a dead letter.
    if labels.presence(source) < 0.5 and None in labels.operations:
        return False
    return (
        len(counts) <= min(max(len(column) / 3, 2), _MAX_CLASSES)
        and ID_WORDS.isdisjoint(words(source)[-1:])
        and all(len(text.encode()) <= MAX_LABEL_BYTES for text in counts)
        and not any(isinstance(value, float) and not value.is_integer() for value in column.values())
    )


def _naming(source: str) -> int:
    """2 for a name that says that it is the label, and 1 for one that suggests it."""
    name = words(source.rpartition(".")[2])
    is_flag = set(name[-1:]) & EVENTS and set(name[:-1]) <= {"is", "was"}
    if source == WHOLE_RECORD or is_flag or not LABEL_WORDS.isdisjoint(name[-1:]):
        return 2
    return int(not OUTCOME_WORDS.isdisjoint(name))


def _is_copy(labels: Table, source: str, features: Table, pairs: Pairs) -> bool:
    """Whether a field only repeats one of the feature's, as a chargeback's currency does.

    Its commonest value is tried apart from the rest, since any two flags that are rarely set mostly agree.
    """
    column = labels.columns[source]
    paired = [(column[row], feature) for row, feature in pairs.items() if row in column]
    if not paired:
        return False
    [(usual, _)] = Counter(value for value, _ in paired).most_common(1)
    groups = [one for one in paired if one[0] == usual], [one for one in paired if one[0] != usual]
    tried = [group[:: 1 + len(group) // 100] for group in groups]
    return any(
        all(sum(value == other.get(feature) for value, feature in group) >= 0.98 * len(group) for group in tried)
        for other in features.columns.values()
    )


def _by_field(
    proposal: Proposal, labels: Table, fields: list[str], pairs: Pairs, few: str | None, *, is_copy: bool
) -> None:
    """`few` says how few the labels are, if that suggests that they are all positives."""
    source, counts = fields[0], _counts(labels, fields[0])
    proposal.choose("label_field", labels.setting(source), f"Sampled: {quoted(dict(counts.most_common()), 5)}.")
    _classes(proposal, labels, source, pairs)
    others: list[Values] = [{"label_field": labels.setting(one)} for one in fields[1:]]
    if is_copy:
        message = f"{quoted([source])} repeats a field of the features. Either it is no label, or they give it away."
        proposal.doubt("label_field", message, [*others, {"label_field": None, **_as_events(labels)}])
    elif few and len(counts) > 1:
        message = f"{few}, and the others are not learned. Is each record a positive, whatever this field says?"
        proposal.doubt("label_field", message, [{"label_field": None, **_as_events(labels)}, *others])
    elif others and _naming(source) < max(*(_naming(one) + 1 for one in fields[1:]), 2):
        proposal.doubt("label_field", f"Several fields of {labels.topic.name} could be the label.", others)


def _classes(proposal: Proposal, labels: Table, source: str, pairs: Pairs) -> None:
    counts = _counts(labels, source)
    if len(counts) == 1:
        _positives_only(proposal, labels, *counts)
        return
    if len(counts) == 2:
        rarer = min(sorted(counts), key=counts.__getitem__)
        positive = next((name for name in counts if name.lower() in _OPPOSITES), rarer)
        proposal.choose("positive_class", positive, "Its precision and recall are scored.")
        _hint_threshold(proposal)
    texts = labels.texts(source)
    labelled = {(feature, texts[row]) for row, feature in pairs.items() if row in texts}
    classes_of = Counter(feature for feature, _ in labelled)
    sizes = Counter(name for _, name in labelled)
    changed = Counter(name for feature, name in labelled if classes_of[feature] > 1)
    # By class, since every label of a rare one may be a correction.
    if any(count > 0.01 * sizes[name] for name, count in changed.items()) and "default_label" not in proposal.values:
        proposal.choose("learn_at", "timeout")
        proposal.doubt(
            "learn_at",
            f"{len(labelled) - len(classes_of):,} sampled labels change an earlier one. So each example is held to its "
            "timeout, and the last label counts. On arrival the first counts, and the rest are dead letters.",
            [{"learn_at": "arrival"}],
        )


def _as_events(labels: Table) -> Values:
    """The settings by which each record is a positive, with a class that is named for the topic."""
    names = [name for word in words(labels.topic.name) for name in stems(word) & EVENTS]
    positive = names[-1] if names else "positive"
    return {"label_value": positive, "default_label": _opposite(positive), "positive_class": positive}


def _opposite(positive: str) -> str:
    if positive.lower() in _OPPOSITES:
        return _OPPOSITES[positive.lower()]
    return "none" if ADVERSE_EVENTS.isdisjoint(stems(positive)) and positive != "none" else "ok"


def _positives_only(proposal: Proposal, labels: Table, positive: str) -> None:
    proposal.choose("positive_class", positive)
    _hint_threshold(proposal)
    if proposal.given.get("learn_at") == "arrival":
        return
    proposal.choose("default_label", _opposite(positive), "The class of a feature that gets no label in time.")
    if "label_value" not in proposal.values and len(labels.rows) < _ENOUGH_LABELS:
        message = f"All {len(labels.rows):,} sampled labels are {quoted([positive])}, but so few may be by chance."
        proposal.doubt("default_label", message, [{"default_label": None}])


def _hint_threshold(proposal: Proposal) -> None:
    reason = "Predict positive_class from this probability on. Unset, a rare class is hardly ever predicted."
    proposal.hint("threshold", 0.1, reason)
    proposal.hint("alert_rate", 0.01, "In place of threshold: the share of predictions that your team can review.")
