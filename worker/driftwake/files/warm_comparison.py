"""Compares a warm start's classes and columns with a stream's, and says how to map those that differ."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import NamedTuple

from driftwake.files.renaming import Renaming
from driftwake.files.stream_profile import StreamProfile
from driftwake.pipeline.config import TaskConfig
from driftwake.records import class_spelling

_ENOUGH_RECORDS = 20
"""A smaller sample gives warnings only."""
_EXPECTED = 5
"""A name is missed if, at its rate on one side, the other would have had it so often: by chance, under 1 in 100."""
_NAMES_SHOWN = 8
_NAMES_PAIRED = 100
_LEAST_LIKENESS = 0.6
_NO_RENAMING = "A model file keeps its names. Export one that has learned the stream's, or start from its examples"


class Mismatch(NamedTuple):
    """One way in which a warm start differs from the stream."""

    subject: str
    message: str
    fatal: bool = False
    """Whether the model would be of no use on the stream."""


@dataclass(frozen=True)
class Comparison:
    """A warm start, a sample of the stream and the settings. `renaming` is None where names cannot be changed."""

    warm: StreamProfile
    stream: StreamProfile
    task: TaskConfig
    renaming: Renaming | None

    def mismatches(self) -> list[Mismatch]:
        return [*self._classes(), *self._columns(), *self._kinds()]

    def _classes(self) -> Iterator[Mismatch]:
        default, named = self.task.join.default_label, self.task.named_classes
        warm, live = _respelled(self.warm.classes, named), _respelled(self.stream.classes, named)
        if default is not None and self.warm.unlabelled:
            warm[default] += self.warm.unlabelled
        # Under default_label, only the other classes come as labels.
        sent, received = _without(warm, default), _without(live, default)
        extra = [name for name, _ in warm.most_common() if name not in live and name not in named]
        lacking = [name for name in dict.fromkeys([*dict(live.most_common()), *named]) if name not in warm]
        pairs = _nearest(extra, lacking)
        fatal = bool(extra) and self._other_classes(warm, live, extra, pairs)
        if not lacking:
            extra = _missed(extra, sent, sent.total(), received.total())
        if not (extra or lacking):
            return
        said = []
        if extra:
            where = "no setting names" + f" and none of {live.total():,} sampled labels has" * bool(live)
            said.append(f"The warm start has {_listed('class', extra)}, which {where}.")
        if lacking:
            said.append(f"The stream has {_listed('class', lacking)}, of which the warm start has no example.")
        if extra:
            said.append(self._advice("classes", _completed(pairs, extra, lacking, default)))
        yield Mismatch("classes", " ".join(said), fatal)

    def _other_classes(
        self, warm: Counter[str], live: Counter[str], extra: list[str], pairs: Mapping[str, str]
    ) -> bool:
        """Whether the two sides name their classes differently, beyond what a rare class explains."""
        default, positive = self.task.join.default_label, self.task.decision.positive_class
        sent, received = _without(warm, default), _without(live, default)
        if received.total() < _ENOUGH_RECORDS:
            return default is not None and positive not in (None, *warm) and not sent.keys() & received.keys()
        if len(warm) == 2 and positive in live and positive not in warm:
            return True
        if default is not None and 2 * sum(warm[name] for name in extra) > warm.total():
            return True
        if any(_plain(old) == _plain(new) for old, new in pairs.items()):
            return True
        return _mostly_apart(sent, received)

    def _columns(self) -> Iterator[Mismatch]:
        warm, live = self.warm.columns, self.stream.columns
        extra = [name for name, _ in warm.most_common() if name not in live]
        lacking = [name for name, _ in live.most_common() if name not in warm]
        enough = self.stream.rows >= _ENOUGH_RECORDS
        if enough or not (extra and lacking):
            extra = _missed(extra, warm, self.warm.rows, self.stream.rows)
            lacking = _missed(lacking, live, self.stream.rows, self.warm.rows)
        said = []
        if extra:
            where = f"none of {self.stream.rows:,} sampled features has"
            said.append(f"The warm start has {_listed('column', extra)}, which {where}.")
        if lacking:
            said.append(f"The stream has {_listed('column', lacking)}, of which the warm start teaches nothing.")
        if extra and (lacking or self.renaming):
            pairs = _nearest(extra, lacking)
            said += [self._advice("columns", pairs)] if lacking else []
            if self.renaming and (unpaired := [name for name in extra if name not in pairs]):
                said.append(f"If live records never have {_listed('column', unpaired)}, set exclude.")
        if said:
            fatal = enough and bool(extra and lacking) and _mostly_apart(warm, live)
            yield Mismatch("columns", " ".join(said), fatal)

    def _kinds(self) -> Iterator[Mismatch]:
        warm, live = self.warm, self.stream
        for numbers, strings, wording in (
            (warm, live, "numbers in the warm start and strings in the stream"),
            (live, warm, "strings in the warm start and numbers in the stream"),
        ):
            only_numbers = (name for name in numbers.numbers if name not in numbers.strings)
            if names := [name for name in only_numbers if name in strings.strings and name not in strings.numbers]:
                advice = "If they are categories, name them in categorical. Otherwise write numbers in both."
                message = f"The values of {_listed('column', names)} are {wording}, so the model takes them for two."
                yield Mismatch("kinds", f"{message} {advice}")

    def _advice(self, what: str, pairs: Mapping[str, str]) -> str:
        """The setting that maps `pairs` too, as a line of a settings file."""
        if self.renaming is None:
            return f"{_NO_RENAMING}."
        if not pairs:
            return f"If the stream has other names for them, give those in warm_start_{what}, each as OLD=NEW."
        given = self.renaming.classes if what == "classes" else self.renaming.columns
        mapped = {old: pairs.get(new, new) for old, new in given.items()}
        mapped |= {old: new for old, new in pairs.items() if old not in given.values()}
        value = json.dumps([f"{old}={new}" for old, new in mapped.items() if old != new], ensure_ascii=False)
        return f"If these are the same, set warm_start_{what} = {value}."


def _respelled(classes: Counter[str], named: list[str]) -> Counter[str]:
    spelled: Counter[str] = Counter()
    for name, count in classes.items():
        spelled[class_spelling(name, named)] += count
    return spelled


def _without(counts: Counter[str], left_out: str | None) -> Counter[str]:
    return Counter({name: count for name, count in counts.items() if name != left_out})


def _missed(names: list[str], counts: Counter[str], among: int, other_side: int) -> list[str]:
    """Those that are too common, `among` so many records, to be absent by chance from the other side's."""
    return [name for name in names if counts[name] * other_side >= _EXPECTED * among]


def _mostly_apart(one: Counter[str], other: Counter[str]) -> bool:
    """Whether over half of each side's values have a name that the other lacks."""
    return all(
        2 * sum(count for name, count in own.items() if name not in theirs) > own.total()
        for own, theirs in ((one, other), (other, one))
    )


def _nearest(olds: list[str], news: list[str]) -> dict[str, str]:
    """Pairs of like names, the likest first, with no name in two."""
    olds, news = olds[:_NAMES_PAIRED], news[:_NAMES_PAIRED]
    scored = sorted(((_likeness(old, new), old, new) for old in olds for new in news), key=lambda one: -one[0])
    pairs: dict[str, str] = {}
    for likeness, old, new in scored:
        if likeness >= _LEAST_LIKENESS and old not in pairs and new not in pairs.values():
            pairs[old] = new
    return {old: pairs[old] for old in olds if old in pairs}


def _completed(pairs: dict[str, str], olds: list[str], news: list[str], default: str | None) -> dict[str, str]:
    """With up to two more classes paired by rank, as yes and fraud are. Both lists have the commonest first."""
    olds, news = [old for old in olds if old not in pairs], [new for new in news if new not in pairs.values()]
    if default is not None and len(olds) > len(news := [new for new in news if new != default]):
        news.insert(0, default)
    return dict(zip(olds, news, strict=True)) | pairs if len(olds) == len(news) <= 2 else pairs


def _likeness(one: str, other: str) -> float:
    """From 0 to 1. A nested name is also like its last part, and a name is like a longer one that holds it.

    >>> _likeness("Amount", "payment.amount") > _likeness("amt", "payment.amount") > 0.6 > _likeness("amt", "card")
    True
    """
    whole, last = (_plain(one), _plain(other)), (_plain(one.rpartition(".")[2]), _plain(other.rpartition(".")[2]))
    shorter, longer = sorted(whole, key=len)
    held = _LEAST_LIKENESS if len(shorter) >= 3 and shorter in longer else 0
    return max(SequenceMatcher(None, *whole).ratio(), 0.99 * SequenceMatcher(None, *last).ratio(), held)


def _plain(name: str) -> str:
    """A name without its letter case and the marks between its words."""
    return re.sub(r"(?<=[^\W\d])[\s_-]+(?=\w)", "", name.strip().casefold())


def _listed(noun: str, names: Iterable[str]) -> str:
    """
    >>> _listed("class", ["a"]), _listed("column", ["a", "b", "c"])
    ("the class 'a'", "the columns 'a', 'b' and 'c'")
    """
    shown = [repr(name[:80]) for name in names]
    if len(shown) == 1:
        return f"the {noun} {shown[0]}"
    if len(shown) > _NAMES_SHOWN:
        shown[_NAMES_SHOWN:] = [f"{len(shown) - _NAMES_SHOWN:,} more"]
    return f"the {noun}{'es' if noun.endswith('s') else 's'} {', '.join(shown[:-1])} and {shown[-1]}"
