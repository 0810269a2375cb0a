"""Decorators for kernels that only other kernels call.

They get no entry point for Python and no file in the cache, which for the region test's many arrays would take longer
to compile than the kernels do. Calling one from Python crashes the interpreter.
"""

from typing import Any, cast

import numba

from driftwake.learning.jit import Function

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_numba: Any = numba


def inner_kernel(function: Function) -> Function:
    """Decorator: a `noalloc_kernel` for other kernels only."""
    return cast(Function, _numba.njit(**_OPTIONS)(function))


def inlined_kernel(function: Function) -> Function:
    """Decorator: an `inline_kernel` for other kernels only."""
    return cast(Function, _numba.njit(forceinline=True, **_OPTIONS)(function))
