"""Chooses the object that holds the features, and those of its fields to leave out or to read otherwise."""

from collections.abc import Collection

from driftwake.files.names import words
from driftwake.formats.config import WHOLE_RECORD
from driftwake.learning.config import LearnerConfig
from driftwake.runtime.sample import Sample
from driftwake.tools.check.change_events import are_decimals
from driftwake.tools.check.features import (
    describe_features,
    is_number,
    leaking_features,
    rising_features,
    values_by_name,
)
from driftwake.tools.init.columns import Scalar, Table
from driftwake.tools.init.proposal import Proposal, quoted
from driftwake.tools.init.vocabulary import CODE_WORDS, ID_WORDS, PERSONAL_WORDS

_MIN_VALUES = 50


def choose_root(proposal: Proposal, features: Table) -> None:
    """Driftwake's own `features`, a CloudEvent's `data`, or else the whole record."""
    rows = [row.content.row for row in features.rows if isinstance(row.content.row, dict)]
    if 2 * sum(isinstance(row.get("features"), dict | list) for row in rows) > len(rows):
        proposal.choose("features_field", "features")
        own = set(map(str, proposal.values.values()))
        beside = [one for one in features.present(0.5, but=own) if not one.startswith(("features.", "@"))]
        if beside:
            message = f"Fields beside it are no features: {quoted(beside)}."
            proposal.doubt("features_field", message, [{"features_field": WHOLE_RECORD}])
    elif 2 * sum("specversion" in row and isinstance(row.get("data"), dict) for row in rows) > len(rows):
        proposal.choose("features_field", "data", "The records are CloudEvents.")
    else:
        proposal.choose("features_field", WHOLE_RECORD, "The whole record, but for its id and its time.")


def choose_features(proposal: Proposal, sample: Sample, times: Collection[str]) -> None:
    """Propose `exclude`, `categorical` and `decimals`. `times` are the paths in a record that hold times."""
    if not sample.features:
        return
    values = {name: found for name, found in values_by_name(sample).items() if found}
    decimals = [name for name, found in values.items() if _are(str, found) and are_decimals(set(map(str, found)))]
    if decimals:
        proposal.choose("decimals", [f"{_pattern(name)}:2" for name in decimals])
        message = "These look like decimals in base64, whose records do not say the scale. Two places are assumed."
        proposal.doubt("decimals", message)
    values = {name: found for name, found in values.items() if name not in decimals}
    excluded = _exclude(proposal, sample, values, times) if proposal.is_open("include", "exclude") else ()
    if codes := [name for name, found in values.items() if name not in excluded and _is_code(name, found)]:
        proposal.choose("categorical", list(map(_pattern, codes)), "Numbers that are named like codes.")


def _exclude(
    proposal: Proposal, sample: Sample, values: dict[str, list[Scalar]], times: Collection[str]
) -> Collection[str]:
    prefix = f"{proposal.values['features_field']}.".removeprefix("..")
    summaries = describe_features(sample, proposal.load(LearnerConfig, learner="blend"))
    free_text = {summary.name for summary in summaries if summary.learned_as.endswith("text")}
    useless = {
        "Times": [name for name in values if prefix + name in times],
        "Only rising": rising_features(sample),
        "Never repeated": [name for name, found in values.items() if name not in free_text and _is_unique(name, found)],
    }
    reasons: dict[str, str] = {}
    for reason, names in useless.items():
        reasons = dict.fromkeys(names, reason) | reasons
    sure = [name for name in values if name in reasons]
    unsure = {
        "In the sample these give the label away, so they are taken to be known only after it": leaking_features(
            sample
        ),
        "These look like personal data, which stored state would hold. Without them the model may know less": [
            name for name in values if _is_personal(name)
        ],
    }
    excluded = list(dict.fromkeys(sure + [name for names in unsure.values() for name in names]))
    if excluded:
        told = {reason: [name for name in sure if reasons[name] == reason] for reason in useless}
        because = " ".join(f"{reason}: {quoted(names)}." for reason, names in told.items() if names)
        proposal.choose("exclude", list(map(_pattern, excluded)), because)
    for message, names in unsure.items():
        if names := [name for name in names if name not in sure]:
            kept = [_pattern(name) for name in excluded if name not in names]
            proposal.doubt("exclude", f"{message}: {quoted(names)}.", [{"exclude": kept}])
    return excluded


def _pattern(name: str) -> str:
    """A pattern for this name. It has no way to escape `*`, which would cover other features."""
    return name.replace("*", "?")


def _are(kind: type, values: list[Scalar]) -> bool:
    return all(isinstance(value, kind) and not isinstance(value, bool) for value in values)


def _is_unique(name: str, values: list[Scalar]) -> bool:
    """Whether this is an id that teaches nothing. One that repeats at all has a history, as a customer's has."""
    if len(values) < _MIN_VALUES or len(set(values)) < 0.99 * len(values):
        return False
    if _are(str, values) and not all(is_number(str(value)) for value in values):
        return True
    return not ID_WORDS.isdisjoint(words(name)[-1:]) and not _are(float, values)


def _is_code(name: str, values: list[Scalar]) -> bool:
    is_whole = _are(int, values) or (_are(str, values) and all(str(value).isdecimal() for value in values))
    return is_whole and not CODE_WORDS.isdisjoint(words(name)[-1:])


def _is_personal(name: str) -> bool:
    own = words(name)
    endings = "".join(own[-1:]), "".join(own[-2:]), "".join(own[-2:-1]) * (own[-1:] in (("address",), ("number",)))
    return not PERSONAL_WORDS.isdisjoint(endings)
