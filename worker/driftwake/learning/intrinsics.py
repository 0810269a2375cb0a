"""Aligned arrays, and LLVM intrinsics for what numba cannot express or does not reduce to a few instructions."""

from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from driftwake.learning.config import MAX_MEMBERS

BLOCK = 64
"""The lanes of a SIMD comparison whose results fill the bits of an integer."""

_CACHE_LINE = 64
_intrinsic: Any = intrinsic


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """`np.zeros` that starts on a cache line, so that a SIMD load or store does not straddle two."""
    size = prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE
    return buffer[start : start + size].view(dtype).reshape(shape)


def _lowest_bit(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.int64), generate


def _popcount(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate


def _add_bits(typing_context: Any, counts: Any, row: Any, bits: Any) -> Any:
    if counts != types.uint16[:, ::1]:
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = ir.VectorType(ir.IntType(16), MAX_MEMBERS)
        rows = builder.bitcast(context.make_array(counts)(context, builder, arguments[0]).data, lanes.as_pointer())
        address = builder.gep(rows, [arguments[1]])
        ones = builder.zext(builder.bitcast(arguments[2], ir.VectorType(ir.IntType(1), MAX_MEMBERS)), lanes)
        builder.store(builder.add(builder.load(address, align=2), ones), address, align=2)
        return context.get_dummy_value()

    return types.void(counts, types.int64, types.uint32), generate


def _never_inline(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.function.attributes.add("noinline")
        return context.get_dummy_value()

    return types.void(), generate


never_inline = _intrinsic(_never_inline)
"""`never_inline()`: keep LLVM from copying the kernel that says so into each caller, which is slow to compile."""
lowest_bit = _intrinsic(_lowest_bit)
"""`lowest_bit(bits)`: the index of the lowest set bit (count trailing zeros). `bits` must not be 0."""
popcount = _intrinsic(_popcount)
"""`popcount(bits)`: the number of set bits."""
add_bits = _intrinsic(_add_bits)
"""`add_bits(counts, row, bits)`: add 1 to `counts[row, m]` for each set bit m. A row has MAX_MEMBERS counts."""
