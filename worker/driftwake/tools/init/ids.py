"""Finds the id: the source in each input whose values the other has too."""

from math import log10
from typing import NamedTuple, TypeAlias

from driftwake.files.names import words
from driftwake.formats.config import KEY, WHOLE_RECORD, FormatConfig, in_value
from driftwake.records import Side
from driftwake.tools.init.columns import Table
from driftwake.tools.init.proposal import Proposal, Values, quoted
from driftwake.tools.init.vocabulary import ID_WORDS, stems

Pairs: TypeAlias = dict[int, int]
"""For each row of the labels whose feature was sampled, that feature's row."""

SETTINGS = "feature_id_field", "label_id_field"
_ENOUGH_PAIRS = 10
_UNIQUE = 0.9
_CLOSE = 1.5
"""A candidate within so many points of the best is an alternative."""


class Ids(NamedTuple):
    """A source of ids for each input. The labels' is None if they have none."""

    feature: str
    label: str | None
    pairs: Pairs


class _Candidate(NamedTuple):
    """A column of one input."""

    source: str
    values: set[str]
    uniqueness: float
    is_counter: bool
    """Whether it numbers its own topic's records. Two counters overlap though they are unrelated."""


def choose_ids(proposal: Proposal, features: Table, labels: Table) -> Ids:
    """Rank each pair of columns with common values, by how well they name one instance."""
    config = proposal.load(FormatConfig)
    ours, theirs = (_candidates(table, config.id_field_of(table.topic.side)) for table in (features, labels))
    common = [(one, other, hits) for one in ours for other in theirs if (hits := len(one.values & other.values))]
    if not (common := [pair for pair in common if pair[0].uniqueness > 0.5 or (pair[0] is ours[0] and len(ours) == 1)]):
        return _by_name(proposal, features, labels, ours, theirs)
    topic = stems(features.topic.name)
    ranked = sorted(((_points(*pair, topic), *pair[:2]) for pair in common), key=lambda one: -one[0])
    (points, feature, label), *rest = ranked
    pairs = _pairs(features, labels, feature.source, label.source)
    others = [
        _settings(features, labels, one.source, other.source)
        for their_points, one, other in rest[:10]
        if _differ(pairs, _pairs(features, labels, one.source, other.source))
        if their_points > points - _CLOSE or len(pairs) < _ENOUGH_PAIRS
    ]
    proposal.choose(SETTINGS[0], features.setting(feature.source), f"Such as {quoted(sorted(feature.values)[:1])}.")
    matched = f"{len(pairs):,} of {len(labels.rows):,} sampled labels have the id of a sampled feature"
    proposal.choose(SETTINGS[1], labels.setting(label.source), f"{matched}.")
    if doubt := _doubt(feature, label, len(pairs), bool(others), labels.topic.size < features.topic.size / 2):
        proposal.doubt(SETTINGS[proposal.is_open(SETTINGS[1])], f"{matched}, but {doubt}.", others)
    return Ids(feature.source, label.source, pairs)


def omit_default_ids(proposal: Proposal, tables: list[Table]) -> None:
    """Leave unset what the default reads anyway, since records of Driftwake's own shape are then decoded faster."""
    # With label_value, a label's id from "@key" spares reading its value, which may be in no known format.
    for setting, table in zip(SETTINGS, tables[:1] if "label_value" in proposal.values else tables, strict=False):
        default = "id" if "id" in table.columns else KEY
        if proposal.chosen.get(setting) == default and not any(row.content.envelopes for row in table.rows):
            del proposal.chosen[setting]
            proposal.hint(setting, default, "Unset, the id is `id`, else the key.")


def _candidates(table: Table, given: str | None) -> list[_Candidate]:
    share = 0.9 if table.topic.side == Side.FEATURES else 0.5
    sources = [table.add_given(given)] if given else [one for one in table.present(share) if _may_be_id(table, one)]
    candidates = []
    for source in sources:
        values = set(table.texts(source).values())
        numbers = {int(text) for text in values if text.isdecimal() and len(text) < 20}
        is_counter = sum(number + 1 in numbers for number in numbers) > 0.7 * len(values)
        candidates.append(_Candidate(source, values, len(values) / max(len(table.columns[source]), 1), is_counter))
    return candidates


def _may_be_id(table: Table, source: str) -> bool:
    values = table.columns[source].values()
    is_whole = not any(isinstance(one, bool) or (isinstance(one, float) and not one.is_integer()) for one in values)
    return is_whole and source != WHOLE_RECORD


def _points(feature: _Candidate, label: _Candidate, hits: int, topic: set[str]) -> float:
    """Ten times the pairs are worth a point. An id is unique among the features, and is often named for them."""
    points = log10(hits) + 6 * feature.uniqueness + (feature.uniqueness == 1) - 2 * label.is_counter
    points += 2 * min(label.uniqueness, 0.5) + sum(map(_naming, (feature.source, label.source)))
    about = (topic | stems(feature.source)) - ID_WORDS
    return points + (_naming(label.source) > 0 and not about.isdisjoint(stems(label.source)))


def _naming(source: str) -> float:
    """A field comes before a key of the same values, since it is then no feature."""
    if ID_WORDS.isdisjoint(words(source)[-1:]):
        return 0
    return 1 if in_value(source) else 0.9


def _pairs(features: Table, labels: Table, feature: str, label: str) -> Pairs:
    rows = {id: row for row, id in reversed(features.texts(feature).items())}
    return {row: rows[id] for row, id in labels.texts(label).items() if id in rows}


def _differ(pairs: Pairs, others: Pairs) -> bool:
    return len(others.items() - pairs.items()) > 0.05 * len(others)


def _doubt(feature: _Candidate, label: _Candidate, pairs: int, has_rivals: bool, are_few: bool) -> str | None:
    if feature.uniqueness < _UNIQUE:
        return f"{1 - feature.uniqueness:.0%} of the features repeat an id, and each replaces the one that waits"
    if has_rivals:
        return "other fields have values in common too, and pair the records differently"
    if label.is_counter and are_few:
        return "the labels' ids count up without gaps, as if they numbered the labels themselves"
    if pairs < _ENOUGH_PAIRS:
        return "so few may match by chance"
    return None if _naming(feature.source) or _naming(label.source) else "neither field is named like an id"


def _settings(features: Table, labels: Table, feature: str, label: str) -> Values:
    return dict(zip(SETTINGS, (features.setting(feature), labels.setting(label)), strict=True))


def _by_name(
    proposal: Proposal, features: Table, labels: Table, ours: list[_Candidate], theirs: list[_Candidate]
) -> Ids:
    """A guess, for inputs whose samples have no id in common."""
    topic = stems(features.topic.name)
    ours = sorted(ours, key=lambda one: -6 * one.uniqueness - _naming(one.source))
    feature = ours[0] if ours else _Candidate(KEY, set(), 0, False)
    theirs.sort(key=lambda one: -_points(feature, one, 1, topic))
    proposal.choose(SETTINGS[0], features.setting(feature.source))
    if not theirs:
        cause = "has no record with a key or a field that could be an id" if labels.rows else "holds no labels yet"
        alternatives = [{SETTINGS[1]: source} for source in dict.fromkeys([feature.source, KEY])]
        proposal.doubt(SETTINGS[1], f"{labels.topic.name} {cause}. Unset, it is `id`, else the key.", alternatives)
        return Ids(feature.source, None, {})
    proposal.choose(SETTINGS[1], labels.setting(theirs[0].source))
    examples = [quoted(sorted(one.values)[:1]) or "none" for one in (feature, theirs[0])]
    remedy = "" if features.topic.is_whole and labels.topic.is_whole else " A larger --sample may find some."
    proposal.doubt(
        SETTINGS[proposal.is_open(SETTINGS[1])],
        f"No sampled label has the id of a sampled feature, so the ids go by their names. Features have ids such as "
        f"{examples[0]}, and labels such as {examples[1]}. They must be equal as text.{remedy}",
        [{SETTINGS[1]: one.source} for one in theirs[1:] if _naming(one.source)]
        + [{SETTINGS[0]: one.source} for one in ours[1:] if _naming(one.source)],
    )
    return Ids(feature.source, theirs[0].source, {})
