"""Passes a named tuple of arrays to kernels as one pointer.

By value, numba unboxes every array at each call from Python, and copies seven words or more of each at every call
between kernels. For a state of dozens of arrays, compiling that code takes longer than compiling the kernels' own.
"""

import struct
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core.typing import templates

Fields = TypeVar("Fields", bound=tuple[Any, ...])

_numba: Any = numba
_types: Any = types
_templates: Any = templates
_extending: Any = extending
_INDEX = ir.IntType(32)
_TYPES: dict[object, "_ReferenceType"] = {}
"""By `_type_key`. numba takes a millisecond to find the type of a large tuple."""


def by_reference(fields: Fields) -> Fields:
    """A stand-in for a named tuple of arrays, records, Python's ints and floats, and other such tuples.

    It is for kernels alone, which can only get its fields by name and must allocate nothing. It keeps the
    arrays alive.
    """
    return cast(Fields, _Reference(fields))


class _Reference:
    """A named tuple, and a copy of it as numba lays it out."""

    def __init__(self, fields: tuple[Any, ...]) -> None:
        self._fields, self._words = fields, np.frombuffer(_laid_out(fields), np.int64).copy()
        if (key := _type_key(fields)) not in _TYPES:
            _TYPES[key] = _ReferenceType(_numba.typeof(fields))
        self._numba_type_, self.address = _TYPES[key], self._words.ctypes.data

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy's arrays have other addresses."""
        return _Reference, (self._fields,)


def _type_key(value: Any) -> object:
    """All that a value's numba type depends on."""
    if isinstance(value, tuple):
        return type(value), *map(_type_key, value)
    if isinstance(value, np.ndarray | np.void):
        return type(value), value.dtype, value.ndim, value.flags.num
    return type(value)


def _laid_out(value: Any) -> bytes:
    if isinstance(value, tuple):
        return b"".join(map(_laid_out, value))
    if isinstance(value, np.ndarray):  # The first two words are for reference counting.
        words = 0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides
        return struct.pack(f"{len(words)}q", *words)
    if isinstance(value, np.void):
        return struct.pack("q", np.frombuffer(value.data, np.uint8).ctypes.data)
    return struct.pack("d" if isinstance(value, float) else "q", value)


class _ReferenceType(_types.Type):  # type: ignore[misc]
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"Reference({target})")

    def type_of(self, name: str) -> Any:
        """The type of a field. A tuple within is a reference too."""
        field = self.target.types[self.target.fields.index(name)]
        return _ReferenceType(field) if isinstance(field, _types.BaseNamedTuple) else field


class _ReferenceModel(_extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _ReferenceType) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


class _Attributes(_templates.AttributeTemplate):  # type: ignore[misc]
    key = _ReferenceType

    def generic_resolve(self, kind: _ReferenceType, name: str) -> Any:
        return kind.type_of(name) if name in kind.target.fields else None


def _get_field(context: Any, builder: Any, kind: _ReferenceType, pointer: Any, name: str) -> Any:
    address = builder.gep(pointer, [_INDEX(0), _INDEX(kind.target.fields.index(name))], inbounds=True)
    if isinstance(kind.type_of(name), _ReferenceType):
        return address
    value = builder.load(address)
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


def _unbox(kind: _ReferenceType, reference: Any, unboxer: Any) -> Any:
    boxed = unboxer.pyapi.object_getattr_string(reference, "address")
    address = unboxer.pyapi.long_as_voidptr(boxed)
    unboxer.pyapi.decref(boxed)
    return _extending.NativeValue(unboxer.builder.bitcast(address, unboxer.context.get_value_type(kind)))


_extending.register_model(_ReferenceType)(_ReferenceModel)
_templates.infer_getattr(_Attributes)
_extending.lower_getattr_generic(_ReferenceType)(_get_field)
_extending.unbox(_ReferenceType)(_unbox)
