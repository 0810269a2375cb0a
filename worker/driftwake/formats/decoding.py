"""Deserialization: from Kafka records to the input of a task."""

from itertools import compress, repeat
from typing import Any

from driftwake.batches import FEATURE, LABEL, UNUSABLE, InputBatch, column_of
from driftwake.errors import DriftwakeError
from driftwake.formats.batch_mapping import BatchMapping
from driftwake.formats.change_filter import ChangeFilter
from driftwake.formats.config import HEADER, FormatConfig, alternatives, in_value
from driftwake.formats.envelopes import Content, open_all, open_envelopes
from driftwake.formats.keys import KeyReader
from driftwake.formats.limits import (
    MAX_DEAD_LETTER_BYTES,
    MAX_KEY_BYTES,
    MAX_RECORD_BYTES,
    BadRecord,
    Reason,
)
from driftwake.formats.look_ahead import look_ahead
from driftwake.formats.own_json import OwnJson
from driftwake.formats.parsing import FetchSchema, FramedParser
from driftwake.formats.raw_batch import RawBatch, has_added_header, longest
from driftwake.formats.registry import Registry, RegistryUnavailable
from driftwake.formats.registry_errors import SchemaWithheld
from driftwake.formats.score_reader import ScoreReader, Warn, log_notice
from driftwake.formats.values import ValueReader
from driftwake.records import Headers, Input, Rejection, Side, SkippedChange, Tombstone

__all__ = ["Decoder", "RawBatch", "RegistryUnavailable"]

UNFORESEEN = "reading the record raised"
"""Starts the detail of a rejection for which there is no check."""
_RUN_RECORDS = 500
"""How many records are decoded together. One that is bad has those of its run decoded one at a time."""
_RUN_BYTES = 128 * 1024
"""All of a run is held parsed at once, which can take a hundred times its bytes."""


class Decoder:
    """Reads the inputs' records by the settings of format and mapping.

    `topics` are the inputs' names, by which the registry tells whose schema an id means.
    `fetch` and `plain_schemas` take the place of the registry and of schema files, for a recording. `warn` takes the
    warnings about scores and change events.
    """

    def __init__(
        self,
        config: FormatConfig,
        topics: tuple[str, str] | None = None,
        *,
        fetch: FetchSchema | None = None,
        plain_schemas: dict[Side, str] | None = None,
        warn: Warn = log_notice,
    ) -> None:
        self.scores = ScoreReader(config.score_field, warn) if config.score_field else None
        if fetch is None and config.uses_registry:
            fetch = Registry(config).fetch
        self._fetch = fetch
        self._values, keys = [], []
        for side, topic in zip(Side, topics or (None, None), strict=True):
            self._values.append(ValueReader(config, side, topic, fetch, (plain_schemas or {}).get(side)))
            framed = FramedParser(fetch, topic, "key") if fetch else None
            keys.append(KeyReader(config.key_format_of(side), config.key_setting_of(side), framed))
        self._mapping = BatchMapping(config, self.scores, keys)
        self.changes = ChangeFilter(config, warn)
        self.selection = self._mapping.selection
        self._own_json = OwnJson(config, self.selection, self.scores)
        # Where the record itself is the label and the key says whose, the value may be in any format or none.
        self._reads_label_values = config.label_value is None or any(
            map(in_value, alternatives(config.label_id_field or "id") + alternatives(config.label_time_field))
        )
        sources = [config.feature_id_field, config.feature_time_field, *config.passthrough, config.score_field]
        sources += [config.label_id_field, config.label_time_field, config.label_field]
        self.needs_headers = (
            fetch is not None
            or any(source.startswith(HEADER) for one in sources for source in alternatives(one))
            # A flattened change event may have its operation in a header.
            or not all(self._own_json.reads[side] or self._values[side].is_own_avro for side in Side)
            or config.label_value is not None
            or "label_operations" in config.model_fields_set
        )
        """Whether `decode` reads its `headers`. If not, pass None and save fetching them."""

    def decode_batch(self, side: Side, raw: RawBatch) -> tuple[InputBatch, RegistryUnavailable | None]:
        """Decode records of one side. If the registry fails, the batch ends there and the failure comes with it."""
        if not self.needs_headers:
            raw = raw._replace(headers=[None] * len(raw.keys))
        batches, failure = [], None
        for run in raw.runs(_RUN_RECORDS, _RUN_BYTES):
            if (batch := self._own_json.decode_all(side, run) or self._decode_by_column(side, run)) is None:
                batch, failure = self._decode_each(side, run, raw)
            batches.append(batch)
            if failure:
                break
        return InputBatch.concat(batches), failure

    def _decode_by_column(self, side: Side, raw: RawBatch) -> InputBatch | None:
        """The same as `decode` gives. None, with nothing counted, if a record is bad or has to be parsed alone."""
        is_large = longest(raw.values) > MAX_DEAD_LETTER_BYTES or longest(raw.keys) > MAX_KEY_BYTES
        if is_large or (side and not self._reads_label_values):
            return None
        has_value = [value is not None for value in raw.values]
        parsed = raw if all(has_value) else raw.where(has_value)
        try:
            if (contents := self._open_all(side, parsed)) is None:
                return None
            unusable: list[Tombstone | None] = [None] * len(contents)
            has_changes = any(column_of(contents, "operation"))
            used, used_contents = parsed, contents
            if has_changes or any(column_of(contents, "envelopes")):
                unusable = list(map(self._unusable, repeat(side), contents, parsed.offsets))
                is_used = [one is None for one in unusable]
                used, used_contents = parsed.where(is_used), list(compress(contents, is_used))
            mapping = self._mapping.labels if side else self._mapping.features
            batch = InputBatch.of_one_side(mapping(used_contents, used)) if used_contents else InputBatch.empty()
        except Exception:  # `decode` finds the record, and knows what to do about its error.
            return None
        if has_changes:
            for content, one in zip(contents, unusable, strict=True):
                self._count_change(side, content, one)
            for features in compress(batch.features.features, column_of(used_contents, "operation")):
                self.changes.warn_of_decimals(features)
        if len(batch) < len(raw.keys):
            rest = iter(unusable)
            in_order = [
                next(rest) if has else Tombstone(side, at) for has, at in zip(has_value, raw.offsets, strict=True)
            ]
            kinds = [(LABEL if side else FEATURE) if one is None else UNUSABLE for one in in_order]
            return InputBatch(kinds, batch.features, batch.labels, list(filter(None, in_order)))
        return batch

    def _open_all(self, side: Side, raw: RawBatch) -> list[Content] | None:
        """The contents of records that all have a value, unless they have to be parsed one at a time."""
        values: list[Any] = raw.values
        headers = raw.headers
        if not any(map(has_added_header, filter(None, headers))):
            headers = [None] * len(values)
        documents = self._values[side].parse_all(values, headers)
        return None if documents is None else open_all(documents, headers)

    def _decode_each(self, side: Side, run: RawBatch, raw: RawBatch) -> tuple[InputBatch, RegistryUnavailable | None]:
        """Decode a `run` of the records in `raw`."""
        records: list[Input] = []
        try:
            for row in zip(*run, strict=True):
                try:
                    records.append(self.decode(side, *row))
                except SchemaWithheld as withheld:
                    others = zip(raw.keys, raw.values, raw.headers, strict=True)
                    if not (self._fetch and look_ahead(self._fetch, withheld.subject, others)):
                        raise
                    records.append(self.decode(side, *row))
        except RegistryUnavailable as failure:
            return InputBatch.of(records), failure
        return InputBatch.of(records), None

    def decode(
        self, side: Side, key: bytes | None, value: bytes | None, headers: Headers | None, offset: int, timestamp: int
    ) -> Input:
        """Decode one record. Bad data gives a `Rejection`. Only `RegistryUnavailable` is raised: try again later."""
        if value is None:
            return Tombstone(side, offset)
        if not self.needs_headers:
            headers = None  # as in the worker, which does not fetch them
        if (record := self._own_json.decode(side, key, value, headers, offset, timestamp)) is not None:
            return record
        try:
            return self._decode_any(side, key, value, headers, offset, timestamp)
        except BadRecord as bad:
            return Rejection(side, bad.reason, bad.detail, key, value, offset)
        except (DriftwakeError, MemoryError):
            raise
        except Exception as error:  # The same record would raise it again at every restart.
            return Rejection(side, Reason.UNDECODABLE.value, f"{UNFORESEEN} {error!r:.200}", key, value, offset)

    def _decode_any(
        self, side: Side, key: bytes | None, value: bytes, headers: Headers | None, offset: int, timestamp: int
    ) -> Input:
        if len(value) > MAX_RECORD_BYTES or (key and len(key) > MAX_KEY_BYTES):
            raise _too_large(key, value)
        values = self._values[side]
        if side and not self._reads_label_values:
            content = values.peek(value, headers)
        else:
            content = open_envelopes(values(value, headers), headers)
        unusable = self._unusable(side, content, offset)
        self._count_change(side, content, unusable)
        if unusable is not None:
            return unusable
        if side:
            return self._mapping.label(content, key, value, headers, offset, timestamp)
        feature = self._mapping.feature(content, key, headers, offset, timestamp)
        if content.operation is not None:
            self.changes.warn_of_decimals(feature.features)
        return feature

    def _unusable(self, side: Side, content: Content, offset: int) -> Tombstone | None:
        """What stands for a parsed record that is neither a feature nor a label."""
        if content.operation is not None:
            kind = self.changes.why_skipped(side, content)
            return SkippedChange(side, offset, kind) if kind else None
        # Older releases of Connect write a tombstone as an empty envelope.
        return Tombstone(side, offset) if content.envelopes and content.row is None else None

    def _count_change(self, side: Side, content: Content, unusable: Tombstone | None) -> None:
        if content.operation is not None:
            self.changes.count(side, content, unusable.kind if isinstance(unusable, SkippedChange) else None)


def _too_large(key: bytes | None, value: bytes) -> BadRecord:
    in_key = len(key or b"") > MAX_KEY_BYTES
    part, size, limit = ("key", len(key or b""), MAX_KEY_BYTES) if in_key else ("value", len(value), MAX_RECORD_BYTES)
    return BadRecord(Reason.TOO_LARGE, f"the {part} has {size:,} bytes; the limit is {limit:,}")
