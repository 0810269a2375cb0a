"""Giving a warm start's classes and columns the names that the stream has."""

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from msgspec import structs

from driftwake.batches import InputBatch
from driftwake.errors import UsageError
from driftwake.records import Features, class_spelling


class Renaming:
    """The new names by the old, and the old ones that the file has been seen to have."""

    def __init__(self, classes: Mapping[str, str], columns: Mapping[str, str]) -> None:
        self.classes = {class_spelling(old, ()): new for old, new in classes.items()}
        self.columns = columns
        self.seen_classes: set[str] = set()
        self.seen_columns: set[str] = set()

    def of_class(self, label: str) -> str:
        self.seen_classes.add(composed := class_spelling(label, ()))
        return self.classes.get(composed, label)

    def of_classes(self, batch: InputBatch) -> InputBatch:
        if not self.classes:
            return batch
        labels = structs.replace(batch.labels, labels=list(map(self.of_class, batch.labels.labels)))
        return structs.replace(batch, labels=labels)

    def of_features(self, features: Features) -> Features:
        if not self.columns:
            return features
        self.seen_columns.update(features)
        return dict(zip(renamed_columns(features, self.columns), features.values(), strict=True))

    def unused(self) -> Iterator[str]:
        """A warning for each old name that the file lacks. Ask once it has been read."""
        for setting, names, seen in (
            ("warm_start_classes", self.classes, self.seen_classes),
            ("warm_start_columns", self.columns, self.seen_columns),
        ):
            for old, new in names.items():
                if old not in seen:
                    near = difflib.get_close_matches(old, seen, n=1)
                    hint = f" Did you mean {near[0]!r}?" if near else ""
                    hint = f" It has {new!r}, and the file's name goes first." if new in seen else hint
                    yield f"{setting} names {old!r}, which the file does not have.{hint}"


def renamed_columns(names: Iterable[str], new_names: Mapping[str, str]) -> list[str]:
    """The names after renaming. Raises UsageError if two become one."""
    renamed = [new_names.get(name, name) for name in names]
    if len(set(renamed)) < len(renamed):
        for name, count in Counter(filter(None, renamed)).items():
            if count > 1:
                raise UsageError(f"warm_start_columns leaves two columns named {name!r}; give one of them another name")
    return renamed
