"""The decorators that compile kernels with numba."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numba
import structlog
from numba.core import event

from driftwake.learning.kernel_cache import cache_root, enable_cache
from driftwake.learning.kernel_compiler import Kernel

Function = TypeVar("Function", bound=Callable[..., Any])

_numba: Any = numba


def kernel(function: Function) -> Function:
    """Decorator: compile with numba on the first call, and cache the result on disk.

    Array indices are not bounds-checked, and division by zero follows NumPy.
    """
    return _compile(function)


def noalloc_kernel(function: Function) -> Function:
    """Decorator: `kernel` for a function that allocates nothing, and so can skip reference counting of its arrays."""
    return _compile(function, _nrt=False)


def compact_kernel(function: Function) -> Function:
    """Decorator: a `noalloc_kernel` that is optimised for size and never inlined, which compiles much sooner.

    It suits code that is scalar or has its SIMD written out, since LLVM unrolls no loop in it and vectorises few.
    """
    return _compile(function, _nrt=False, compact=True)


def inline_kernel(function: Function) -> Function:
    """Decorator: a `noalloc_kernel` that is inlined into its callers.

    A call copies seven words or more for each array in its arguments, which in a hot loop can cost more than the work.
    """
    return _compile(function, _nrt=False, forceinline=True)


def _compile(function: Function, **options: bool) -> Function:
    compiled = Kernel(function, **options)
    enable_cache(compiled)
    return cast(Function, compiled)


class _CompileLogger(event.Listener):
    """A numba event listener that logs the first compilation."""

    logged = False

    def on_start(self, event: object) -> None:
        if not self.logged:
            self.logged = True
            structlog.get_logger().info("compiling the learner, which can take a minute", kept_in=str(cache_root()))

    def on_end(self, event: object) -> None:
        pass


@contextmanager
def announce_compiling() -> Iterator[None]:
    """Log one line if anything in the block has to be compiled rather than loaded."""
    with _numba.core.event.install_listener("numba:compile", _CompileLogger()), rare_collections():
        yield


@contextmanager
def rare_collections() -> Iterator[None]:
    """Raise the garbage collector's threshold, for a block that makes many objects and keeps them."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
