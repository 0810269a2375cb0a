"""Avro that is read or written a batch at a time equals what fastavro gives for each record."""

import json
from itertools import count
from random import Random

import numpy as np
import pytest
from msgspec.structs import astuple

from driftwake.formats import avro_batch
from driftwake.formats.avro import AvroReader
from driftwake.formats.avro_writer import AvroWriter
from driftwake.formats.config import FormatConfig
from driftwake.formats.decoding import Decoder, RawBatch
from driftwake.formats.limits import BadRecord
from driftwake.formats.schemas import own_schema
from driftwake.records import DriftFlag, Outcome, Prediction, Reason, Side
from tests.formats.decoded import record_of
from tests.formats.registries import avro

LONGS = [0, 1, -1, 63, 64, -65, 128, 8192, 2**31, 2**56, 2**62, 2**63 - 1, -(2**63)]
DOUBLES = [0.0, -0.0, 1.5, -3e38, 5e-324, float("nan"), float("inf")]
TEXTS = ["", "a", "b", "\0", "é€😀", "x" * 31, "x" * 32, "long" * 40]
LEAVES = [
    ("boolean", [True, False]),
    ("int", LONGS[:8]),
    ("long", LONGS),
    ("float", DOUBLES),
    ("double", DOUBLES),
    ("string", TEXTS),
    ("bytes", [b"", b"\xff\0"]),
    ({"type": "enum", "symbols": ["a", "b", "c"]}, "abc"),
    ({"type": "fixed", "size": 3}, [b"abc"]),
    ({"type": "fixed", "size": 16, "logicalType": "uuid"}, [bytes(range(16))]),
    ({"type": "int", "logicalType": "date"}, LONGS[:8]),
    ({"type": "long", "logicalType": "timestamp-micros"}, LONGS),
    ({"type": "long", "connect.name": "io.debezium.time.NanoTimestamp"}, LONGS),
    ({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}, [b"", b"\x07\xe7"]),
    ({"type": "bytes", "logicalType": "big-decimal"}, [b"\x04\x07\xe7\x04"]),
    (record_of("VariableScaleDecimal", scale="int", value="bytes"), [{"scale": 2, "value": b"\x07\xe7"}]),
]


def random_type(random, names, depth=0):
    """A schema, and a function that draws the bytes of a datum."""
    kind = random.choice(["record", "array", "map", "union", *["leaf"] * 3 * depth])
    if kind == "leaf":
        schema, values = random.choice(LEAVES)
        if isinstance(schema, dict) and schema["type"] in ("enum", "fixed", "record"):
            schema = {**schema, "name": f"n{next(names)}.{schema.get('name', 'Leaf')}"}
        beneath = schema if isinstance(schema, str) else {k: v for k, v in schema.items() if k != "logicalType"}
        encoded = [avro(beneath, value) for value in values]
        return schema, lambda: random.choice(encoded)
    schemas, draws = zip(*[random_type(random, names, depth + 1) for _ in range(random.randint(1, 3))], strict=True)
    if kind == "record":
        schema = record_of(f"R{next(names)}", **dict(zip(TEXTS[4:], schemas, strict=False)))
        return schema, lambda: b"".join(draw() for draw in draws)
    if kind == "union":
        return ["null", *schemas], lambda: bytes([2 * (n := random.randint(0, len(draws)))]) + (bytes, *draws)[n]()

    def block():
        size = random.randint(1, 3)
        keys = [avro("string", random.choice(TEXTS)) if kind == "map" else b"" for _ in range(size)]
        return bytes([2 * size]) + b"".join(key + draws[0]() for key in keys)

    schema = {"type": kind, "items" if kind == "array" else "values": schemas[0]}
    return schema, lambda: b"".join(block() for _ in range(random.randint(0, 2))) + b"\0"


def damaged(random, data):
    at = random.randrange(len(data))
    odd = random.choice([random.randbytes(1), b"\1", b"\3", b"\x80", b"\xfe" + b"\xff" * 8 + random.randbytes(1)])
    return random.choice([data[:at], data + odd, data[:at] + odd + data[at:], data[:at] + odd + data[at + 1 :]])


def typed(datum):
    """Tells apart what compares equal, such as 1 and 1.0, and dicts in different orders."""
    if isinstance(datum, dict | list):
        return type(datum), [typed(item) for item in (map(list, datum.items()) if type(datum) is dict else datum)]
    return type(datum), repr(datum)


def one_at_a_time(reader, values):
    """What fastavro reads, or None if a value is bad."""
    try:
        return list(map(reader, values))
    except BadRecord:
        return None


@pytest.fixture(params=["compiled", "interpreted"])
def kernel(request, monkeypatch):
    """Interpreted, the kernel raises IndexError where it would read or write out of bounds."""
    interpret = avro_batch._transcode.py_func

    def interpreted(steps, first, constants, data, sizes, skip, opened, out):
        written = bytearray(len(out))
        size = interpret(Table(steps), first, bytes(constants), bytes(data), sizes.tolist(), skip, {}, written)
        out[:] = np.frombuffer(written, np.uint8)
        return size

    if request.param == "interpreted":
        monkeypatch.setattr(avro_batch, "_transcode", interpreted)


class Table:
    def __init__(self, array):
        self._array = array

    def __getitem__(self, index):
        assert min(index) >= 0
        return int(self._array[index])


def test_a_batch_gives_the_same_data_as_fastavro_or_is_declined(kernel):
    damaged_and_read = 0
    for seed in range(150):
        random = Random(seed)
        schema, draw = random_type(random, count())
        reader, values = AvroReader(json.dumps(schema)), [draw() for _ in range(4)]
        assert typed(reader.read_all([b"frame" + value for value in values], 5)) == typed(list(map(reader, values)))
        for _ in range(12):
            batch = random.sample([damaged(random, draw()), values[0]], 2)
            if (read := reader.read_all(batch)) is not None:
                assert typed(read) == typed(one_at_a_time(reader, batch)), (schema, batch)
                damaged_and_read += 1
    assert damaged_and_read > 100


def test_output_that_outgrows_its_buffer_is_left_to_fastavro(kernel):
    schema = {"type": "array", "items": record_of(**{"name" * 50: "int"})}
    reader, data = AvroReader(json.dumps(schema)), avro(schema, [{"name" * 50: 1}] * 100)
    assert reader.read_all([data]) is None
    assert len(reader(data)) == 100


@pytest.mark.parametrize(
    ("schema", "data"),
    [
        ({"type": "array", "items": "int"}, b"\3\4\2\4\0"),  # a block that states its size
        ({"type": "array", "items": "null"}, b"\6\0"),
        (record_of(next=["null", "Row"]), b"\2" * 10 + b"\0"),
        (record_of(next=["null", "Row"]), b"\2" * 40 + b"\0"),
        (record_of(left=["null", "Row"], right=["null", "Row"]), b"\2\0\0\0"),
        ({"type": "fixed", "name": "Huge", "size": 2**40}, b"abc"),
        ({"type": "bytes", "logicalType": "decimal", "scale": 2}, avro("bytes", b"\1" * 100)),
        ("string", b""),
    ],
)
def test_unusual_schemas_and_data_decode_the_same_in_a_batch(kernel, schema, data):
    row = json.dumps(record_of("Top", id="long", features=record_of("Features", x=schema)))
    decoder = Decoder(FormatConfig(), plain_schemas={Side.FEATURES: row})
    batch, _ = decoder.decode_batch(Side.FEATURES, RawBatch([None], [b"\2" + data], [None], [0], [5]))
    assert list(batch) == [decoder.decode(Side.FEATURES, None, b"\2" + data, None, 0, 5)]


@pytest.mark.parametrize("size", [1, 5, 60])
def test_columns_are_written_to_the_same_bytes_as_records(size):
    random = Random(size)

    def draw(*choices):
        return random.choice(random.choice(choices))

    def features():
        return {draw(TEXTS): draw(LONGS, DOUBLES, TEXTS, [True, False, None]) for _ in range(random.randint(0, 4))}

    def prediction():
        reasons = [Reason(draw(TEXTS), draw(DOUBLES)) for _ in range(random.randint(0, 3))]
        optional = draw([None, features()]), draw([None], LONGS), draw([None, 1], DOUBLES), draw([None, reasons])
        numbers = [draw(LONGS) for _ in range(4)]
        return Prediction(draw(TEXTS), draw([None], TEXTS), {"a": draw(DOUBLES)}, 3, *numbers, *optional)

    def flag():
        level, numbers = draw(["below_alpha", "confirmed"]), [draw(DOUBLES) for _ in range(3)]
        times = draw(LONGS[:4]), draw(LONGS)
        return DriftFlag("a", draw(TEXTS), level, *numbers, draw(LONGS), draw([None], DOUBLES), "b", 0, *times, None)

    def outcome():
        status = draw(["learned", "replaced"])
        return Outcome(draw(TEXTS), status, features(), None, {}, draw([None], TEXTS), draw([None], LONGS), 0, 1, -1)

    for name, make in ("prediction", prediction), ("drift-flag", flag), ("outcome", outcome):
        write = AvroWriter(own_schema(name), b"frame")
        for _ in range(10):
            records = [make() for _ in range(size)]
            assert write.write_columns(list(zip(*map(astuple, records), strict=True))) == list(map(write, records))
