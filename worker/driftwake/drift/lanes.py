"""SIMD arithmetic on the distances to a block of instances, as LLVM intrinsics for kernels.

A loop that LLVM vectorises by itself keeps its sums in memory. These keep them in registers across all columns. Each
lane is computed alone, so results do not depend on the CPU's vector width.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types

from driftwake.learning.intrinsics import BLOCK

INFINITE_RADIUS = 32_767
"""A radius above every quantized distance."""
EMPTY_RADIUS = -32_768
"""A radius below every quantized distance."""
DOUBLING = 1 << 10
"""What doubling a squared distance adds to its quantized value."""
QUANTIZED_ONE = 12 * DOUBLING
_MAX_SQUARED_DIFF, _ONE_MISSING_PENALTY = 100.0, 2.0
"""What a column adds to a squared distance: at most, and when just one of two instances lacks it."""

_extending: Any = extending
_Type: Any = types.Type


class _Lanes(_Type):  # type: ignore[misc]
    """The numba type of a vector of float32."""

    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Lanes{count}")


def _model(manager: Any, lanes: _Lanes) -> Any:
    return _extending.models.PrimitiveModel(manager, lanes, ir.VectorType(ir.FloatType(), lanes.count))


_extending.register_model(_Lanes)(_model)


def _broadcast(builder: Any, value: Any, count: int) -> Any:
    """A scalar in every lane. A vector stays as it is."""
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), count)(None))


def _filled(kind: Any, value: float) -> Any:
    return kind([value] * kind.count)


def _address(context: Any, builder: Any, array_type: Any, array: Any, start: Any, count: int) -> Any:
    first = builder.gep(context.make_array(array_type)(context, builder, array).data, [start])
    return builder.bitcast(first, ir.VectorType(context.get_data_type(array_type.dtype), count).as_pointer())


def _loader(count: int) -> Any:
    def load(typing_context: Any, array: Any, start: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.load(_address(context, builder, array, arguments[0], arguments[1], count), align=4)

        fits = array.layout == "C" and array.dtype == types.float32
        return (_Lanes(count)(array, types.int64), generate) if fits else None

    return _extending.intrinsic(load)


def _float_lanes(build: Callable[[Any, Any], Any], first: _Lanes, *others: Any) -> Any:
    """The signature and the code of an operation on lanes. Each operand after the first is lanes or a number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return build(builder, [_broadcast(builder, argument, first.count) for argument in arguments])

    return first(first, *(other if other == first else types.float32 for other in others)), generate


def _capped_squares(builder: Any, values: Any, centre: Any, factors: Any) -> Any:
    diffs = builder.fmul(builder.fsub(values, centre), factors)
    squares, cap = builder.fmul(diffs, diffs), _filled(values.type, _MAX_SQUARED_DIFF)
    return builder.select(builder.fcmp_ordered("<", squares, cap), squares, cap)


def _add_squares(typing_context: Any, sums: Any, values: Any, centre: Any, factors: Any) -> Any:
    def build(builder: Any, operands: Any) -> Any:
        return builder.fadd(operands[0], _capped_squares(builder, *operands[1:]))

    return _float_lanes(build, sums, values, centre, factors)


def _add_squares_with_missing(typing_context: Any, sums: Any, values: Any, centre: Any, factors: Any) -> Any:
    def build(builder: Any, operands: Any) -> Any:
        sums, values, centre, factors = operands
        zeros = sums.type(None)
        has_value, has_centre = (builder.fcmp_ordered("ord", one, one) for one in (values, centre))
        differ = builder.and_(builder.or_(has_value, has_centre), builder.fcmp_ordered("!=", factors, zeros))
        penalties = builder.select(differ, _filled(sums.type, _ONE_MISSING_PENALTY), zeros)
        squares = _capped_squares(builder, values, centre, factors)
        return builder.fadd(sums, builder.select(builder.and_(has_value, has_centre), squares, penalties))

    return _float_lanes(build, sums, values, centre, factors)


def _by_sign(typing_context: Any, signs: Any, negative: Any, otherwise: Any) -> Any:
    def build(builder: Any, operands: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", operands[0], operands[0].type(None)), *operands[1:])

    return _float_lanes(build, signs, negative, otherwise)


def _add_where(typing_context: Any, sums: Any, bits: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        mask = builder.bitcast(arguments[1], ir.VectorType(ir.IntType(1), BLOCK))
        return builder.select(mask, builder.fadd(arguments[0], _broadcast(builder, arguments[2], BLOCK)), arguments[0])

    return _Lanes(BLOCK)(_Lanes(BLOCK), types.int64, types.float32), generate


def _store_quantized(typing_context: Any, quantized: Any, start: Any, sums: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide, narrow = (ir.VectorType(ir.IntType(bits), sums.count) for bits in (32, 16))
        values = builder.ashr(builder.bitcast(arguments[2], wide), _filled(wide, 13))
        values = builder.add(values, _filled(wide, QUANTIZED_ONE - 127 * DOUBLING))
        for operator, bound in (">", _filled(wide, EMPTY_RADIUS + 1)), ("<", _filled(wide, INFINITE_RADIUS - 1)):
            values = builder.select(builder.icmp_signed(operator, values, bound), values, bound)
        left = _broadcast(builder, builder.trunc(builder.sub(arguments[3], arguments[1]), narrow.element), sums.count)
        filled = builder.icmp_signed("<", narrow(list(range(sums.count))), left)
        padded = builder.select(filled, builder.trunc(values, narrow), _filled(narrow, INFINITE_RADIUS))
        builder.store(padded, _address(context, builder, quantized, arguments[0], arguments[1], sums.count), align=2)
        return context.get_dummy_value()

    return types.void(types.int16[::1], types.int64, sums, types.int64), generate


load, load_half = _loader(BLOCK), _loader(BLOCK // 2)
"""`load(floats, start)`: BLOCK elements, or half as many, of a contiguous array from the flat index `start`."""
add_squares = _extending.intrinsic(_add_squares)
"""`add_squares(sums, values, centre, factors)`: add a column's scaled squared differences, capped against outliers."""
add_squares_with_missing = _extending.intrinsic(_add_squares_with_missing)
"""`add_squares` for values that may be NaN: a fixed penalty if one is missing, and 0 if both are."""
by_sign = _extending.intrinsic(_by_sign)
"""`by_sign(signs, negative, otherwise)`: in each lane, one of two numbers."""
add_where = _extending.intrinsic(_add_where)
"""`add_where(sums, bits, amount)`: add a number to the lanes whose bits are set."""
store_quantized = _extending.intrinsic(_store_quantized)
"""`store_quantized(quantized, start, sums, size)`: write squared distances as their exponent and top ten bits.

The slots from `size` on, which must be under 2¹⁵, get INFINITE_RADIUS.
"""
