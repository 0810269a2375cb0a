"""Two operations on a set of members held as bits, which numba does not turn into single instructions by itself."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from driftwake.learning.config import MAX_MEMBERS

_intrinsic: Any = intrinsic


def _lowest_bit(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.int64), generate


def _count_bits(typing_context: Any, counts: Any, row: Any, bits: Any) -> Any:
    if counts != types.uint16[:, ::1]:
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = ir.VectorType(ir.IntType(16), MAX_MEMBERS)
        rows = builder.bitcast(context.make_array(counts)(context, builder, arguments[0]).data, lanes.as_pointer())
        place = builder.gep(rows, [arguments[1]])
        ones = builder.zext(builder.bitcast(arguments[2], ir.VectorType(ir.IntType(1), MAX_MEMBERS)), lanes)
        builder.store(builder.add(builder.load(place, align=2), ones), place, align=2)
        return context.get_dummy_value()

    return types.void(counts, types.int64, types.uint32), generate


lowest_bit = _intrinsic(_lowest_bit)
"""`lowest_bit(bits)`: the number of the first member in a set that is not empty."""
count_bits = _intrinsic(_count_bits)
"""`count_bits(counts, row, bits)`: add 1 to `counts[row, m]` for each member m. A row has MAX_MEMBERS counts."""
