"""SIMD vectors for kernels: a numba type of so many lanes, with the arithmetic and comparison operators.

LLVM splits a vector over as many registers as the CPU needs, and each lane is rounded as a scalar would be. So results
do not depend on the CPU's vector width. Written with these, a short loop has none of the checks and scalar remainders
that the auto-vectoriser adds, and compiles sooner.

A scalar beside a vector is converted to the vector's element type. An index is an integer or a tuple of them, and is
neither checked nor counted from the end. `lanes` must be a constant.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing import templates

_types: Any = types
_cgutils: Any = cgutils
_templates: Any = templates
_extending: Any = extending
_intrinsic = _extending.intrinsic(prefer_literal=True)
_LANE = ir.IntType(32)


class Vector(_types.Type):  # type: ignore[misc]
    """The numba type of `lanes` numbers, or of a mask of so many booleans."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


class _VectorModel(_extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


_extending.register_model(Vector)(_VectorModel)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """The value itself if it is a vector, and else a vector that has it in every lane."""
    if isinstance(kind, Vector):
        return value
    zeros = context.get_value_type(vector)(None)
    first = builder.insert_element(zeros, context.cast(builder, value, kind, vector.dtype), _LANE(0))
    return builder.shuffle_vector(first, zeros, ir.VectorType(_LANE, vector.lanes)(None))


def _common_vector(*kinds: Any) -> Vector | None:
    """The one vector type among the operands, if the others are scalars."""
    vectors = {kind for kind in kinds if not isinstance(kind, types.Number | types.Boolean)}
    vector = vectors.pop() if len(vectors) == 1 else None
    return vector if isinstance(vector, Vector) else None


def _define_operator(function: Any, for_floats: str, for_integers: str, comparison: str = "") -> None:
    """Give vectors an operator, from the names of LLVM's instructions. Integers are taken as signed."""

    class Template(_templates.AbstractTemplate):  # type: ignore[misc]
        def generic(self, kinds: Any, keywords: Any) -> Any:
            if len(kinds) == 2 and (vector := _common_vector(*kinds)):
                return (Vector(types.boolean, vector.lanes) if comparison else vector)(*kinds)
            return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector: Any = _common_vector(*signature.args)
        operands = [_as_vector(context, builder, *pair, vector) for pair in zip(arguments, signature.args, strict=True)]
        instruction = getattr(builder, for_floats if isinstance(vector.dtype, types.Float) else for_integers)
        return instruction(comparison, *operands) if comparison else instruction(*operands)

    _templates.infer_global(function)(Template)
    for kinds in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        _extending.lower_builtin(function, *kinds)(generate)


_define_operator(operator.add, "fadd", "add")
_define_operator(operator.iadd, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.truediv, "fdiv", "sdiv")
_define_operator(operator.and_, "and_", "and_")
_define_operator(operator.rshift, "ashr", "ashr")
_define_operator(operator.or_, "or_", "or_")
for _name, _symbol in {"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define_operator(getattr(operator, _name), "fcmp_ordered", "icmp_signed", _symbol)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, vector: Vector) -> Any:
    """A pointer to the vector that starts in the first argument, an array, at the index that is the second."""
    array, index = signature.args[:2]
    many = isinstance(index, types.BaseTuple)
    pairs = zip(_cgutils.unpack_tuple(builder, arguments[1]), index, strict=True) if many else [(arguments[1], index)]
    indices = [context.cast(builder, value, kind, types.intp) for value, kind in pairs]
    data = context.make_array(array)(context, builder, arguments[0])
    first = _cgutils.get_item_pointer(context, builder, array, data, indices)
    return builder.bitcast(first, context.get_value_type(vector).as_pointer())


def _is_indexed_by(array: Any, index: Any) -> bool:
    return bool(array.layout == "C" and array.ndim == (len(index) if isinstance(index, types.BaseTuple) else 1))


def _load(typing_context: Any, array: Any, index: Any, lanes: Any) -> Any:
    if not (isinstance(lanes, types.IntegerLiteral) and _is_indexed_by(array, index)):
        return None
    vector = Vector(array.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, vector), align=1)

    return vector(array, index, lanes), generate


def _store(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    if not (isinstance(vector, Vector) and vector.dtype == array.dtype and _is_indexed_by(array, index)):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments, vector), align=1)
        return context.get_dummy_value()

    return types.void(array, index, vector), generate


def _broadcast(typing_context: Any, value: Any, lanes: Any) -> Any:
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(_types.unliteral(value), lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_vector(context, builder, arguments[0], value, vector)

    return vector(value, lanes), generate


def _where(typing_context: Any, mask: Any, chosen: Any, other: Any) -> Any:
    if not (vector := _common_vector(chosen, other)):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments[1:], (chosen, other), strict=True)
        return builder.select(arguments[0], *(_as_vector(context, builder, *pair, vector) for pair in pairs))

    return vector(mask, chosen, other), generate


def _bits(typing_context: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), generate


def _mask(typing_context: Any, bits: Any) -> Any:
    result = Vector(types.boolean, 64)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(types.int64), generate


def _truncate(typing_context: Any, vector: Any, dtype: Any) -> Any:
    result = Vector(dtype.dtype, vector.lanes)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.trunc(arguments[0], context.get_value_type(result))

    return result(vector, dtype), generate


def _to_float(typing_context: Any, vector: Any, dtype: Any) -> Any:
    result = Vector(dtype.dtype, vector.lanes)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convert = builder.fpext if isinstance(vector.dtype, types.Float) else builder.sitofp
        return convert(arguments[0], context.get_value_type(result))

    return result(vector, dtype), generate


def _view(typing_context: Any, vector: Any, dtype: Any) -> Any:
    result = Vector(dtype.dtype, vector.lanes)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(vector, dtype), generate


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_LANE, len(lanes))(lanes))


def _cumsum(typing_context: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, lanes = arguments[0], vector.lanes
        for shift in (1 << power for power in range((lanes - 1).bit_length())):
            shifted = _shuffle(builder, sums.type(None), sums, list(range(lanes - shift, 2 * lanes - shift)))
            sums = builder.add(sums, shifted)
        return sums

    return vector(vector), generate


def _smallest(typing_context: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = arguments[0]
        compare = builder.fcmp_ordered if isinstance(vector.dtype, types.Float) else builder.icmp_signed
        while half := values.type.count // 2:
            low, high = (_shuffle(builder, values, values, list(range(at, at + half))) for at in (0, half))
            values = builder.select(compare("<", low, high), low, high)
        return builder.extract_element(values, _LANE(0))

    return vector.dtype(vector), generate


load = _intrinsic(_load)
"""`load(array, index, lanes)`: the elements of a C-contiguous array from that index on."""
store = _intrinsic(_store)
"""`store(array, index, vector)`: write them."""
broadcast = _intrinsic(_broadcast)
"""`broadcast(value, lanes)`: a vector of the value's type that has it in every lane."""
where = _intrinsic(_where)
"""`where(mask, chosen, other)`: as `np.where`. One of the two may be a scalar."""
bits = _intrinsic(_bits)
"""`bits(mask)`: an integer with a bit for each of up to 64 lanes, the first lane lowest."""
mask = _intrinsic(_mask)
"""`mask(bits)`: the inverse of `bits`, with 64 lanes."""
truncate = _intrinsic(_truncate)
"""`truncate(vector, dtype)`: the low bits of integers, as a narrower type."""
to_float = _intrinsic(_to_float)
"""`to_float(vector, dtype)`: signed integers, or narrower floats, as floats of that type."""
view = _intrinsic(_view)
"""`view(vector, dtype)`: the same bits as another type of the same size."""
cumsum = _intrinsic(_cumsum)
"""`cumsum(vector)`: the cumulative sums of integers."""
smallest = _intrinsic(_smallest)
"""`smallest(vector)`: the least element. The lanes must be a power of two."""
