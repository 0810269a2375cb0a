"""Reads a batch of Avro data at once: a kernel transcodes it to MessagePack, from which msgspec builds the objects.

A schema is compiled once to a table of steps, which the kernel follows for each datum. The kernel is not
bounds-checked, so it tests every length that comes from the data. It declines a batch with anything unusual in it,
and leaves finding the error to fastavro.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray

from driftwake.learning.jit import noalloc_kernel

LogicalReaders: TypeAlias = Mapping[str, Callable[..., object]]
"""As fastavro's `LOGICAL_READERS`."""

# A step is an operation, two operands `a` and `b`, and the next step. Up to _BRANCH they start by reading a varint.
_LONG, _STRING, _BYTES, _BRANCH, _ITEM, _FLOAT, _BOOLEAN, _FIXED, _CONSTANT, _OPEN, _CLOSE = range(11)
_END = 0
"""The step that follows a datum's last."""
_DECLINED = -1
_HEADER_AT, _COUNT, _LEFT = range(3)
"""What is kept of an open map, array or extension: where its size goes, its items so far, and those left in a block."""

# MessagePack's first bytes.
_FALSE, _BIN32, _EXT32, _FLOAT32, _FLOAT64, _INT64 = 0xC2, 0xC6, 0xC9, 0xCA, 0xCB, 0xD3
_FIXSTR, _STR32, _ARRAY32, _MAP32, _PAIR = 0xA0, 0xDB, 0xDD, 0xDF, 0x92
_NO_TAG = -1
_LONGEST_HEADER = 9

_MAX_STEPS = 20_000
"""Each use of a named type has its own steps, so a short schema can need any number."""
_MAX_OUTPUT_BYTES = 8 * 1024 * 1024
"""It bounds the memory of a batch's objects, which take up to 30 times their MessagePack."""


class BatchReader:
    """Reads data of a schema from `avro.py`'s rewriter, in which every value takes a byte or more.

    Raises ValueError if the schema is too large.
    """

    def __init__(self, schema: Any, logical_readers: LogicalReaders) -> None:
        compiler = _Compiler(schema, logical_readers)
        self._first = compiler.compile(schema, _END)
        self._steps = np.array(compiler.steps, np.int64)
        self._constants = np.frombuffer(bytes(compiler.constants), np.uint8)
        self._logical_types = compiler.logical_types
        self._decode = msgpack.Decoder(ext_hook=self._read_logical).decode

    def __call__(self, values: Sequence[bytes], skip: int = 0) -> list[Any] | None:
        """The datum that fills each value after its first `skip` bytes, or None if the batch is declined.

        Raises what a logical reader raises, and `UnicodeDecodeError`.
        """
        data = np.frombuffer(b"".join(values), np.uint8)
        sizes = np.fromiter(map(len, values), np.int64, len(values))
        room = 2 * _LONGEST_HEADER * (len(data) + 1) + len(values) * len(self._constants)
        out, opened = np.empty(min(room, _MAX_OUTPUT_BYTES), np.uint8), np.empty((len(self._steps), 3), np.int64)
        size = _transcode(self._steps, self._first, self._constants, data, sizes, skip, opened, out)
        if size == _DECLINED:
            return None
        documents: list[Any] = self._decode(_header(_ARRAY32, len(values)) + out[:size].tobytes())
        return documents

    def _read_logical(self, _: int, payload: memoryview) -> object:
        number, value = self._decode(payload)
        read, schema = self._logical_types[number]
        return read(value, schema, None)


def _header(tag: int, size: int) -> bytes:
    return bytes([tag]) + size.to_bytes(4)


class _Compiler:
    """Builds the steps from the last to the first, so that each knows the one after it."""

    def __init__(self, schema: Any, logical_readers: LogicalReaders) -> None:
        self._logical_readers = logical_readers
        self._named: dict[str, Any] = {}
        self._find_names(schema)
        self.steps = [[_CONSTANT, 0, 0, _END]]
        self.constants = bytearray()
        self.logical_types: list[tuple[Callable[..., object], dict[str, Any]]] = []

    def compile(self, schema: Any, then: int) -> int:
        """Add the steps that transcode a value and go on with the step `then`. Returns the first."""
        if isinstance(schema, list):
            return self._branch([self.compile(branch, then) for branch in schema])
        if isinstance(schema, str):
            schema = self._named.get(schema) or {"type": schema}
        logical = schema.get("logicalType")
        if logical == "driftwake-enum":
            return self._branch([self._constant(msgpack.encode(symbol), then) for symbol in schema["names"]])
        if logical == "driftwake-too-deep":
            return self._branch([])
        if (read := self._logical_readers.get(f"{schema['type']}-{logical}")) is None:
            return self._plain(schema, then)
        # An extension of type 0, which holds the number of the logical type and the value beneath it.
        start = bytes([0, _PAIR]) + msgpack.encode(len(self.logical_types))
        self.logical_types.append((read, schema))
        close = self._add(_CLOSE, then)
        return self._add(_OPEN, self._constant(start, self._plain(schema, close)), close, _EXT32)

    def _plain(self, schema: dict[str, Any], then: int) -> int:
        match schema["type"]:
            case "null":
                return self._constant(msgpack.encode(None), then)
            case "float":
                return self._add(_FLOAT, then, 4, _FLOAT32)
            case "double":
                return self._add(_FLOAT, then, 8, _FLOAT64)
            case "fixed":
                return self._add(_FIXED, then, min(schema["size"], _MAX_OUTPUT_BYTES))
            case "record":
                for field in reversed(schema["fields"]):
                    then = self._constant(msgpack.encode(field["name"]), self.compile(field["type"], then))
                return self._constant(_header(_MAP32, len(schema["fields"])), then)
            case "array":
                item = self._add(_ITEM, then)
                self.steps[item][1] = self.compile(schema["items"], item)
                return self._add(_OPEN, item, item, _ARRAY32)
            case "map":
                item = self._add(_ITEM, then)
                self.steps[item][1] = self._add(_STRING, self.compile(schema["values"], item))
                return self._add(_OPEN, item, item, _MAP32)
        operations = {"boolean": _BOOLEAN, "int": _LONG, "long": _LONG, "string": _STRING, "bytes": _BYTES}
        return self._add(operations[schema["type"]], then)

    def _branch(self, branches: list[int]) -> int:
        """A step that is followed by a jump to each branch."""
        step = self._add(_BRANCH, _END, len(branches))
        for branch in branches:
            self._constant(b"", branch)
        return step

    def _constant(self, value: bytes, then: int) -> int:
        self.constants += value
        return self._add(_CONSTANT, then, len(self.constants) - len(value), len(value))

    def _add(self, operation: int, then: int, a: int = 0, b: int = 0) -> int:
        if len(self.steps) >= _MAX_STEPS or len(self.constants) > _MAX_OUTPUT_BYTES:
            raise ValueError("the schema is too large to compile")
        self.steps.append([operation, a, b, then])
        return len(self.steps) - 1

    def _find_names(self, schema: Any) -> None:
        if isinstance(schema, list):
            for branch in schema:
                self._find_names(branch)
        elif isinstance(schema, dict):
            if "name" in schema:
                self._named[schema["name"]] = schema
            fields = [field["type"] for field in schema.get("fields", ())]
            self._find_names([*fields, schema.get("items"), schema.get("values")])


@noalloc_kernel
def _transcode(
    steps: NDArray[np.int64],
    first: int,
    constants: NDArray[np.uint8],
    data: NDArray[np.uint8],
    sizes: NDArray[np.int64],
    skip: int,
    opened: NDArray[np.int64],
    out: NDArray[np.uint8],
) -> int:
    """Write the MessagePack of each datum to `out`. Returns its size, or `_DECLINED`.

    A step writes a `tag`, then `number` in `width` bytes, then `length` bytes of the data or of the constants.
    """
    size = end = 0
    for datum in range(len(sizes)):
        at, step = end + skip, first
        end += sizes[datum]
        while step != _END:
            here = step
            operation, a, b, step = steps[here, 0], steps[here, 1], steps[here, 2], steps[here, 3]
            tag, number, width, length = _NO_TAG, 0, 0, 0

            if operation <= _BRANCH or (operation == _ITEM and opened[here, _LEFT] == 0):
                shift, byte = 0, 0x80
                while byte >= 0x80:
                    if at >= end or (shift == 63 and data[at] > 1):
                        return _DECLINED
                    byte = data[at]
                    number |= (byte & 0x7F) << shift
                    at, shift = at + 1, shift + 7
                number = ((number >> 1) & (2**63 - 1)) ^ -(number & 1)
                # A block of items may state a negative count and its size, which few writers do.
                if number < 0 and operation != _LONG:
                    return _DECLINED

            if operation == _LONG:
                tag, width = _INT64, 8
            elif operation == _STRING and number < 32:  # msgspec caches only keys of this form
                tag, length = _FIXSTR + number, number
            elif operation <= _BYTES:
                tag, width, length = _STR32 if operation == _STRING else _BIN32, 4, number
            elif operation == _BRANCH:
                if number >= a:
                    return _DECLINED
                step = steps[here + 1 + number, 3]
                continue
            elif operation == _FLOAT:
                if a > end - at:
                    return _DECLINED
                for place in range(a):
                    number |= data[at + place] << (8 * place)
                tag, width, at = b, a, at + a
            elif operation == _BOOLEAN:
                if at >= end or data[at] > 1:
                    return _DECLINED
                tag, at = _FALSE + data[at], at + 1
            elif operation == _FIXED:
                tag, number, width, length = _BIN32, a, 4, a
            elif operation == _OPEN:
                tag, width = b, 4
                opened[a, _HEADER_AT], opened[a, _COUNT], opened[a, _LEFT] = size + 1, 0, 0
            elif operation == _CONSTANT:
                if b > len(out) - size:
                    return _DECLINED
                for place in range(b):
                    out[size + place] = constants[a + place]
                size += b
                continue
            elif operation == _ITEM and opened[here, _LEFT] + number > 0:
                opened[here, _LEFT] += number - 1
                opened[here, _COUNT] += 1
                step = a
                continue
            else:
                header = opened[here, _HEADER_AT]
                number = opened[here, _COUNT] if operation == _ITEM else size - header - 5
                for place in range(4):
                    out[header + place] = (number >> (24 - 8 * place)) & 0xFF
                continue

            if not 0 <= length <= end - at or _LONGEST_HEADER + length > len(out) - size:
                return _DECLINED
            out[size] = tag
            for place in range(width):
                out[size + width - place] = (number >> (8 * place)) & 0xFF
            size += 1 + width
            for place in range(length):
                out[size + place] = data[at + place]
            size, at = size + length, at + length
        if at != end:
            return _DECLINED
    return size


def compile_avro_kernel() -> None:
    """Load or compile the kernel now, so that the first record does not wait for it."""
    BatchReader("long", {})([b"\0"])
