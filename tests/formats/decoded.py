"""One record through a decoder."""

import json

from driftwake.formats.config import FormatConfig
from driftwake.formats.decoding import Decoder
from driftwake.records import Rejection, Side
from tests.formats.registries import avro

KAFKA_TIME = 1234


def decode(side, value, *, key=None, headers=None, schema=None, **settings):
    """`value` is bytes, or a document to be written as JSON or, with a `schema`, as plain Avro."""
    if schema is None:
        decoder = Decoder(FormatConfig(**{"format": "json", **settings}))
    else:
        decoder = Decoder(FormatConfig(**settings), plain_schemas={side: json.dumps(schema)})
    if not isinstance(value, bytes):
        value = json.dumps(value).encode() if schema is None else avro(schema, value)
    return decoder.decode(side, key, value, headers, 7, KAFKA_TIME)


def feature(value, **how):
    return decode(Side.FEATURES, value, **how)


def label(value, **how):
    return decode(Side.LABELS, value, **how)


def reason(record):
    assert isinstance(record, Rejection), record
    return record.reason


def record_of(name="Row", /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": name, "type": kind} for name, kind in fields.items()]}
