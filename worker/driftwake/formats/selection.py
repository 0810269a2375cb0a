"""Feature selection: flattens a record's fields, filters them by name, and enforces the limits."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import chain, repeat
from math import isfinite
from typing import Annotated, Any

import structlog
from msgspec import Meta, Struct, ValidationError, convert, json

from driftwake.batches import to_dicts
from driftwake.formats.config import FormatConfig, alternatives
from driftwake.formats.connect_types import base64_decimal, variable_scale_decimal
from driftwake.formats.limits import MAX_FEATURE_BYTES, MAX_FEATURES, MAX_NAME_BYTES, BadRecord, Reason
from driftwake.records import Features, Value, as_text

_KEEP, _CATEGORY, _DECIMAL, _SKIP, _PRUNE = range(5)
_MAX_CACHED_NAMES = 2 * MAX_FEATURES
_MAX_REPORTED_NAMES = 20
_FEWEST_ROWS = 8
"""Fewer are quicker to flatten one at a time than by column."""

Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]


class _PlainRows(Struct, array_like=True):
    """Rows whose values need no `plain_value`. msgspec keeps its checks for a struct, and not for a bare type."""

    rows: list[dict[str, _Finite | Int64 | bool | str | None]]


class _PlainColumn(Struct, array_like=True):
    values: list[_Finite | Int64 | bool | str | None]


def covers(pattern: str, name: str) -> bool:
    """Whether a name in `include`, `exclude` or `categorical` applies to a flattened field.

    >>> covers("customer", "customer.age"), covers("*_id", "shop_id"), covers("customer", "customers")
    (True, True, False)
    """
    pattern = pattern.replace("[", "[[]")  # only * and ? are special: a column may be called "size [cm]"
    return fnmatchcase(name, pattern) or fnmatchcase(name, pattern + ".*")


def plain_value(value: object) -> Value:
    """A decoded value as a feature holds it. What is not finite is missing, as are raw bytes."""
    if isinstance(value, float):
        return value if isfinite(value) else None
    if isinstance(value, str) or value is True or value is False:
        return value
    if isinstance(value, int):
        if -(2**63) <= value < 2**63:
            return int(value)
        return float(value) if value.bit_length() < 1024 else None
    return None


def check_size(*groups: Features | None) -> None:
    """Rejects features and passed-through fields that would not fit in the records made from them."""
    if (size := len(json.encode(groups))) > MAX_FEATURE_BYTES:
        raise BadRecord(
            Reason.TOO_LARGE,
            f"the features take {size:,} bytes, over the limit of {MAX_FEATURE_BYTES:,}; exclude the long ones",
        )


class Selection:
    """Turns nested fields into flat features, by `include`, `exclude`, `categorical` and `decimals`.

    `reserved` names fields with another role, such as the id. Those, and any field that is called what the label is
    called, are features only if `include` names them in full. The user's own score never is one.
    """

    def __init__(self, config: FormatConfig, reserved: Iterable[str] = ()) -> None:
        self._config = config
        self._reserved = set(reserved)
        self._score_names = config.score_names
        self._label_names = {one.rpartition(".")[2].casefold() or "label" for one in alternatives(config.label_field)}
        self._scales = {name: int(scale) for name, _, scale in (one.rpartition(":") for one in config.decimals)}
        self._named = {*config.include, *config.categorical}
        self._rules: dict[str, int] = {}
        self.unchanged: set[str] = set()
        """Names seen so far that pass as they are. A flat record with no others needs no selecting."""
        self.withheld: set[str] = set()
        """Names seen so far that were left out for looking like the label, to prevent target leakage."""

    def __call__(self, fields: Mapping[str, Any]) -> Features:
        """The selected features. Raises `BadRecord` past the limits on their number and on their names."""
        features: Features = {}
        self._flatten(fields.items(), "", features)
        return features

    def select_all(self, rows: list[dict[str, Any]]) -> list[Features]:
        """The same as a call for each row. Rows of one shape are flattened by column, with one rule for each."""
        if self.unchanged.issuperset(chain.from_iterable(rows)) and max(map(len, rows)) <= MAX_FEATURES:
            with suppress(ValidationError):
                return convert([rows], _PlainRows).rows
        columns: dict[str, Sequence[Value]] = {}
        if len(rows) >= _FEWEST_ROWS and self._flatten_columns(rows, "", columns):
            return to_dicts(list(columns), columns.values(), len(rows))
        return list(map(self, rows))

    def is_category(self, name: str) -> bool:
        """Whether `categorical` covers this flattened name."""
        return any(covers(pattern, name) for pattern in self._config.categorical)

    def unmatched(self) -> list[tuple[str, str]]:
        """Each setting and pattern that covers none of the names seen so far."""
        seen = [*self._rules, *self._score_names]
        patterns = {setting: getattr(self._config, setting) for setting in ("include", "exclude", "categorical")}
        return [
            (setting, pattern)
            for setting, named in (patterns | {"decimals": self._scales}).items()
            for pattern in named
            if not any(covers(pattern, name) for name in seen)
        ]

    def _flatten(self, fields: Iterable[tuple[str, Any]], prefix: str, features: Features) -> None:
        rules = self._rules
        for field, value in fields:
            name = prefix + field
            rule = rules.get(name)
            if rule is None:
                rule = self._cache_rule(name)
            kind = type(value)
            if rule == _KEEP and (kind is str or (kind is float and isfinite(value))):
                features[name] = value
            elif rule == _PRUNE:
                continue
            elif kind is dict and ("scale" not in value or type(value := self._decimal_or_fields(name, value)) is dict):
                self._flatten(value.items(), name + ".", features)
            elif kind is list:
                self._flatten(((str(index), item) for index, item in enumerate(value)), name + ".", features)
            elif rule != _SKIP and kind is not bytes:
                features[name] = self._value(name, rule, value)
            if len(features) > MAX_FEATURES:
                raise BadRecord(
                    Reason.TOO_MANY_FEATURES,
                    f"the record has more than {MAX_FEATURES:,} features; choose some with include or exclude",
                )

    def _flatten_columns(self, rows: Sequence[Any], prefix: str, columns: dict[str, Sequence[Value]]) -> bool:
        """Add the features in a column of dicts or of lists. False unless they all have one shape."""
        if len(set(map(len, rows))) > 1:
            return False
        if type(rows[0]) is list:
            fields = tuple(map(str, range(len(rows[0]))))
        elif all(map((fields := tuple(rows[0])).__eq__, map(tuple, rows))) and not (prefix and "scale" in fields):
            rows = list(map(dict.values, rows))
        else:
            return False
        for field, column in zip(fields, zip(*rows, strict=True), strict=True):
            name = prefix + field
            rule = self._rules[name] if name in self._rules else self._cache_rule(name)
            if rule == _PRUNE or (kinds := set(map(type, column))) == {bytes}:
                continue
            if kinds in ({dict}, {list}):
                if not self._flatten_columns(column, name + ".", columns):
                    return False
            elif not kinds.isdisjoint((dict, list, bytes)):
                return False
            elif rule != _SKIP:
                columns[name] = column if kinds == {str} and rule != _DECIMAL else self._values(name, rule, column)
            if len(columns) > MAX_FEATURES:
                return False
        return True

    def _values(self, name: str, rule: int, column: Sequence[Any]) -> list[Value]:
        if rule == _KEEP:
            with suppress(ValidationError):
                return convert([column], _PlainColumn).values
        return list(map(self._value, repeat(name), repeat(rule), column))

    def _value(self, name: str, rule: int, value: Any) -> Value:
        if rule == _DECIMAL and type(value) is str:
            value = self._read_decimal(name, value)
        plain = plain_value(value)
        return as_text(value) if rule == _CATEGORY and plain is not None else plain

    def _decimal_or_fields(self, name: str, fields: dict[str, Any]) -> Any:
        """A word can be base64, so a setting that names the `value` of a `scale` and `value` keeps the two apart."""
        is_text = isinstance(fields.get("value"), str) and f"{name}.value" in self._named
        return fields if is_text else variable_scale_decimal(fields)

    def _read_decimal(self, name: str, text: str) -> int | float:
        scale = next(scale for pattern, scale in self._scales.items() if covers(pattern, name))
        try:
            return base64_decimal(text, scale)
        except BadRecord as bad:
            raise BadRecord(Reason(bad.reason), f"{bad.detail}, though decimals names {name!r}") from None

    def _cache_rule(self, name: str) -> int:
        rule = self._rule_for(name)
        if len(self._rules) < _MAX_CACHED_NAMES and len(name) <= MAX_NAME_BYTES:  # An excluded name may be longer.
            self._rules[name] = rule
            if rule == _KEEP:
                self.unchanged.add(name)
        return rule

    def _rule_for(self, name: str) -> int:
        config = self._config
        if name in self._score_names or any(covers(pattern, name) for pattern in config.exclude):
            return _PRUNE
        if len(name.encode()) > MAX_NAME_BYTES:
            raise BadRecord(Reason.TOO_LARGE, f"the name {name[:40]!r}... is longer than {MAX_NAME_BYTES:,} bytes")
        if name not in config.include:
            if name in self._reserved or (config.include and not any(covers(p, name) for p in config.include)):
                return _SKIP
            if not self._label_names.isdisjoint(name.casefold().split(".")):
                self._withhold(name)
                return _SKIP
        if self.is_category(name):
            return _CATEGORY
        return _DECIMAL if any(covers(pattern, name) for pattern in self._scales) else _KEEP

    def _withhold(self, name: str) -> None:
        if name not in self.withheld and len(self.withheld) < _MAX_REPORTED_NAMES:
            self.withheld.add(name)
            structlog.get_logger().warning(
                "A field is named like the label, so it is not a feature. To use it, name it in include beside '*'.",
                field=name,
            )
