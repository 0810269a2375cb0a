"""Decodes one untrusted Protobuf message, behind Confluent's message indexes, to dicts, lists and plain values."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor, FileDescriptor
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

from driftwake.formats.limits import MAX_NESTING, MAX_VALUES, BadRecord, Reason, too_deep, too_many_values
from driftwake.formats.protobuf_types import single_value_of
from driftwake.records import as_text

_UNCOUNTED_BYTES = 16 * 1024
_VARINT = 0
_JSON_CONTAINERS = {"google.protobuf.Struct": "fields", "google.protobuf.ListValue": "values"}
_JSON_VALUE = "google.protobuf.Value"

_Convert = Callable[[Any, int], object]
"""Takes a field's content and its depth."""


class ProtobufReader:
    """Reads the messages of one writer schema.

    A field that cannot tell unset from its default (0, false, the first enum value) has that default. One that can,
    and is unset, is None.
    """

    def __init__(self, schema: FileDescriptor) -> None:
        self._top_level = list(schema.message_types_by_name.values())
        self._classes: dict[tuple[int, ...], list[type[Message]]] = {}
        self._converters: dict[Descriptor, _Convert] = {}
        self._values_left = 0

    def __call__(self, data: bytes) -> object:
        """Decode the message indexes and the message that they name. Raises `BadRecord`."""
        indexes, payload = _split_indexes(data)
        classes = self._classes.get(indexes) or self._classes.setdefault(indexes, self._classes_at(indexes))
        message = self._parse(classes[0], payload) if len(classes) == 1 else self._parse_either(classes, payload)
        self._values_left = MAX_VALUES
        return self._converter(type(message).DESCRIPTOR)(message, 0)

    def read_all(self, values: Iterable[bytes], skip: int = 0) -> list[object] | None:
        """A call for each value without its first `skip` bytes. None once they hold more than one record may."""
        documents, spent = [], 0
        for value in values:
            if spent > MAX_VALUES:
                return None
            documents.append(self(value[skip:]))
            spent += MAX_VALUES - self._values_left
        return documents

    def _classes_at(self, indexes: tuple[int, ...]) -> list[type[Message]]:
        """What the indexes may mean. Confluent's Java serializer does not count a map's entry type; the others do."""
        found = (_type_at(self._top_level, indexes, count_maps) for count_maps in (True, False))
        if not (types := list(dict.fromkeys(filter(None, found)))):
            raise BadRecord(Reason.UNDECODABLE, f"the schema has no message at the indexes {list(indexes)}")
        return [GetMessageClass(one) for one in types]

    def _parse_either(self, classes: list[type[Message]], payload: bytes) -> Any:
        """The message as the first type, if that knows all of its fields, or else as the second."""
        with suppress(BadRecord):
            if not len(UnknownFieldSet(message := self._parse(classes[0], payload))):
                return message
        return self._parse(classes[1], payload)

    def _parse(self, message_class: type[Message], payload: bytes) -> Any:
        message_type: Any = message_class.DESCRIPTOR
        try:
            if len(payload) > _UNCOUNTED_BYTES:
                self._values_left = MAX_VALUES
                self._count(message_type, _wire_fields(payload), 0)
            message = message_class.FromString(payload)
        except (DecodeError, UnicodeDecodeError):
            raise _not_of(message_type, "the bytes are malformed or cut short") from None
        # The parser sets a field of the wrong wire type aside, and the field would then pass for its default.
        for unknown in UnknownFieldSet(message):
            field = message_type.fields_by_number.get(unknown.field_number)
            if field and not (field.enum_type and unknown.wire_type == _VARINT):
                raise _not_of(message_type, f"{field.name} is written as another type")
        return message

    def _count(self, message_type: Descriptor, fields: Iterable[Any], depth: int) -> None:
        """Refuse too many nested messages before they are built: two bytes can stand for one of a thousand fields."""
        self._spend(len(message_type.fields), depth // 3)  # a level of a Struct takes three
        for written in fields:
            field = message_type.fields_by_number.get(written.field_number)
            if field and field.message_type and not isinstance(content := written.data, int):
                self._count(
                    field.message_type, _wire_fields(content) if isinstance(content, bytes) else content, depth + 1
                )

    def _spend(self, values: int, depth: int) -> None:
        self._values_left -= values
        if self._values_left < 0:
            raise too_many_values()
        if depth >= MAX_NESTING:
            raise too_deep()

    def _converter(self, message_type: Descriptor) -> _Convert:
        if message_type not in self._converters:
            self._converters[message_type] = self._new_converter(message_type)
        return self._converters[message_type]

    def _new_converter(self, message_type: Descriptor) -> _Convert:
        if value_of := single_value_of(message_type):
            return lambda message, _: value_of(message)
        converters = {field.name: self._field_converter(field) for field in message_type.fields}
        if inner := _JSON_CONTAINERS.get(message_type.full_name):
            return lambda message, depth: converters[inner](getattr(message, inner), depth)
        if message_type.full_name == _JSON_VALUE:
            return lambda message, depth: (
                converters[kind](getattr(message, kind), depth) if (kind := message.WhichOneof("kind")) else None
            )

        unset = {field.name: _unset_value(field, converters[field.name]) for field in message_type.fields}
        # From the class, since on a message a field's name hides a method's.
        list_fields = GetMessageClass(message_type).ListFields

        def to_dict(message: Any, depth: int) -> dict[str, object]:
            self._spend(len(unset), depth)
            values = unset.copy()
            for field, content in list_fields(message):
                if not field.is_extension:
                    values[field.name] = converters[field.name](content, depth + 1)
            return values

        return to_dict

    def _field_converter(self, field: FieldDescriptor) -> _Convert:
        entry = field.message_type if field.message_type and _is_map_entry(field.message_type) else None
        convert = self._item_converter(entry.fields_by_name["value"] if entry else field)
        if not field.is_repeated:
            return convert

        def to_list(items: Any, depth: int) -> list[object]:
            self._spend(len(items), depth)
            return [convert(one, depth + 1) for one in items]

        def to_dict(items: Any, depth: int) -> dict[str, object]:
            self._spend(len(items), depth)
            # Sorted, because a map's own order differs between processes, and a replay must see the worker's.
            return {as_text(key): convert(items[key], depth + 1) for key in sorted(items)}

        return to_dict if entry else to_list

    def _item_converter(self, field: FieldDescriptor) -> _Convert:
        if (message_type := field.message_type) is not None:
            # Looked up when it is needed, since a message may hold its own type.
            return lambda message, depth: self._converter(message_type)(message, depth)
        return _enum_converter(field.enum_type) if field.enum_type else _unchanged


def _unset_value(field: FieldDescriptor, convert: _Convert) -> object:
    """A default that proto2 declares is the value of an unset field, except among the choices of a oneof."""
    if field.is_repeated:
        return {} if field.message_type and _is_map_entry(field.message_type) else []
    if field.containing_oneof or (field.has_presence and not field.has_default_value):
        return None
    return convert(field.default_value, 0)


def _unchanged(value: object, _: int) -> object:
    return value


def _enum_converter(enum: EnumDescriptor) -> _Convert:
    """Gives a value's first name. A number without one is given as text, so that it stays a category."""
    if enum.full_name == "google.protobuf.NullValue":
        return lambda *_: None
    names = {value.number: value.name for value in reversed(list(enum.values))}
    return lambda number, _: names.get(number) or str(number)


def _is_map_entry(message_type: Descriptor) -> bool:
    return bool(message_type.GetOptions().map_entry)


def _type_at(types: list[Descriptor], indexes: tuple[int, ...], count_maps: bool) -> Descriptor | None:
    found: Any = None
    for index in indexes:
        if not 0 <= index < len(types) or _is_map_entry(found := types[index]):
            return None
        types = [nested for nested in found.nested_types if count_maps or not _is_map_entry(nested)]
    return found


def _split_indexes(data: bytes) -> tuple[tuple[int, ...], bytes]:
    """The path to the message's type, and the rest. The path is its length and its steps, as zigzag varints."""
    if data[:1] == b"\0":  # short for the first message
        return (0,), data[1:]
    numbers, number, shift = [], 0, 0
    for length, byte in enumerate(data[: 2 * MAX_NESTING], 1):
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            numbers.append((number >> 1) ^ -(number & 1))
            number = shift = 0
            if len(numbers) == numbers[0] + 1:
                return tuple(numbers[1:]), data[length:]
    raise BadRecord(Reason.UNDECODABLE, "the schema is Protobuf, but no message indexes follow its id")


def _wire_fields(payload: bytes) -> Iterable[Any]:
    """The fields as they are written, by no schema."""
    fields: Iterable[Any] = UnknownFieldSet(Empty.FromString(payload))
    return fields


def _not_of(message_type: Descriptor, cause: str) -> BadRecord:
    return BadRecord(Reason.UNDECODABLE, f"not a Protobuf {message_type.full_name}: {cause}")
