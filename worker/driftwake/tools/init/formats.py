"""Finds the format of each input's values and keys, by trying the worker's own readers."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from driftwake.errors import UsageError
from driftwake.formats.config import WHOLE_RECORD, Format, FormatConfig, KeyFormat
from driftwake.formats.framing import id_header
from driftwake.formats.keys import SIZES, KeyReader, is_binary, looks_framed
from driftwake.formats.limits import BadRecord
from driftwake.formats.parsing import FetchSchema, FramedParser, parse_json
from driftwake.formats.schemas import INPUT_SCHEMAS
from driftwake.formats.values import ValueReader
from driftwake.kafka.messages import headers_of
from driftwake.kafka.protocols import Message
from driftwake.records import Side
from driftwake.tools.init.proposal import Proposal
from driftwake.tools.init.topic_sample import TopicSample

_TRIED = 200
_NEWEST = 20
"""Of each partition."""
_DESCRIPTIONS = {"json": "JSON", "avro": "plain Avro", "registry": "framed for the Schema Registry"}


class Reading(NamedTuple):
    """A way to read an input's values."""

    format: Format
    parse: ValueReader
    bare: bool = False
    """Whether a value may be a line of text or a binary number."""


def choose_format(proposal: Proposal, topic: TopicSample, fetch: FetchSchema | None) -> Reading | None:
    """The reading that fits the newest records. None for labels whose values cannot be read, or have nothing."""
    prefix, messages = INPUT_SCHEMAS[topic.side], [one for one in topic.messages if one.value()]
    if not messages:
        return None
    newest, spread = _newest(messages), messages[:: 1 + len(messages) // _TRIED]
    if fetch is None and proposal.is_open(f"{prefix}_format", f"{prefix}_schema") and _share(newest, _is_framed) > 0.5:
        raise UsageError(f"the records of {topic.name} are framed for a Schema Registry: give --schema-registry-url")
    readings = list(_readings(proposal, topic, fetch))
    shares = [[_share(some, partial(_fits, one)) for some in (newest, spread)] for one in readings]
    # A newer producer's format counts first, and an earlier reading wins a tie.
    reading, (now, overall) = max(zip(readings, shares, strict=True), key=lambda one: (one[1][0] > 0.5, one[1][1]))
    if max(now, overall) <= 0.5:
        _report_unreadable(proposal, topic, reading, newest)
        return None
    setting = _record_format(proposal, topic, reading)
    others = {one.format for one, (_, share) in zip(readings, shares, strict=True) if share > 0.05} - {reading.format}
    if others and overall < 0.95:
        proposal.doubt(
            setting,
            f"Only {overall:.0%} of the sample of {topic.name} is {_DESCRIPTIONS[reading.format]}. The rest would be "
            "dead letters, and a long run of them stops the worker. If they are old, begin after them.",
            [{"start_from": "latest"}, *({f"{prefix}_format": other} for other in sorted(others))],
        )
    return reading


def _readings(proposal: Proposal, topic: TopicSample, fetch: FetchSchema | None) -> Iterator[Reading]:
    side, config, prefix = topic.side, proposal.load(FormatConfig), INPUT_SCHEMAS[topic.side]
    formats: list[Format] = ["json", "avro"] if fetch is None else ["registry", "json", "avro"]
    if not proposal.is_open(f"{prefix}_format", f"{prefix}_schema"):
        formats = [config.format_of(side) if config.schema_of(side) is None else "avro"]
    tried = [(format, False) for format in formats]
    if side == Side.LABELS and "json" in formats:
        tried.append(("json", True))
    for format, bare in tried:
        changes = {f"{prefix}_format": format, "label_field": WHOLE_RECORD if bare else "label"}
        yield Reading(format, ValueReader(config.model_copy(update=changes), side, topic.name, fetch, None), bare)


def _record_format(proposal: Proposal, topic: TopicSample, reading: Reading) -> str:
    """Propose the reading's format, and give the setting that holds it."""
    own = f"{INPUT_SCHEMAS[topic.side]}_format"
    reason = f"{topic.name} is {'bare labels' if reading.bare else _DESCRIPTIONS[reading.format]}."
    if topic.side == Side.FEATURES and proposal.is_open("format"):
        if reading.format != "avro" and not proposal.is_open("label_schema"):
            proposal.choose("label_format", "avro")
        proposal.choose("format", reading.format, f"{reason} The outputs get this format too.")
        return "format"
    if reading.format != proposal.values.get("format"):
        proposal.choose(own, reading.format, reason)
    return own


def _report_unreadable(proposal: Proposal, topic: TopicSample, reading: Reading, newest: list[Message]) -> None:
    """Raises for features. Labels can do without their values."""
    prefix = INPUT_SCHEMAS[topic.side]
    cause = next(filter(None, (_failure(reading, message) for message in reversed(newest))))
    message = f"most values of {topic.name} cannot be read (as {reading.format}: {cause})"
    remedy = "Plain Avro needs its schema in {}, and Protobuf is read only through a Schema Registry"
    if topic.side == Side.FEATURES:
        raise UsageError(f"{message}. {remedy.format('--feature-schema')}")
    proposal.doubt(
        "label_field",
        f"M{message[1:]}. {remedy.format('label_schema')}.",
        [{f"{prefix}_format": "avro", f"{prefix}_schema": "label.avsc"}],
    )


def _newest(messages: list[Message]) -> list[Message]:
    seen, newest = Counter[int](), []
    for message in reversed(messages):
        seen[message.partition()] += 1
        if seen[message.partition()] <= _NEWEST:
            newest.append(message)
    return newest[::-1]


def _share(items: list[Any], holds: Callable[[Any], bool]) -> float:
    return sum(map(holds, items)) / len(items)


def _is_framed(message: Message) -> bool:
    value = message.value() or b""
    return bool(id_header(headers_of(message))) or looks_framed(value)


def _fits(reading: Reading, message: Message) -> bool:
    return _failure(reading, message) is None


def _failure(reading: Reading, message: Message) -> str | None:
    try:
        parsed = reading.parse(message.value() or b"", headers_of(message))
    except BadRecord as bad:
        return bad.detail
    is_bare_json = reading.format == "json" and not isinstance(parsed, dict | list)
    return "the value is not an object" if is_bare_json and not reading.bare else None


def key_reader(proposal: Proposal, topic: TopicSample, fetch: FetchSchema | None) -> tuple[KeyFormat, KeyReader]:
    """The format of an input's keys, unless the user has set it, and their reader."""
    config = proposal.load(FormatConfig)
    framed = FramedParser(fetch, topic.name, "key") if fetch else None
    key_format = config.key_format_of(topic.side)
    if key_format == "auto":
        keyed = [message for message in topic.messages if message.key()]
        key_format = _key_format(keyed[:: 1 + len(keyed) // _TRIED], framed) if keyed else "auto"
    return key_format, KeyReader(key_format, config.key_setting_of(topic.side), framed)


def _key_format(messages: list[Message], framed: FramedParser | None) -> KeyFormat:
    keys = [message.key() or b"" for message in messages]
    with suppress(BadRecord):
        if framed and all(looks_framed(one.key() or b"") or id_header(headers_of(one), "key") for one in messages):
            for message in messages:
                framed(message.key() or b"", headers_of(message))
            return "registry"
    if any(map(is_binary, keys)):
        return next((name for name, size in SIZES.items() if set(map(len, keys)) == {size}), "auto")
    with suppress(BadRecord):
        if all(key.startswith((b"{", b'"')) and parse_json(key) is not None for key in keys):
            return "json"
    return "auto"
