"""The numba dispatcher of a kernel, which optimises it and generates its machine code only once.

Left to itself, numba gives each function an entry point for Python, optimises it and generates its machine code, and
does the last two again in each caller, and in each caller of that. Here a kernel that another one calls is only
translated to LLVM's IR, and is optimised as a part of the kernel that Python called. That halves the time to compile.
It overrides private methods of numba, which is why pyproject.toml has an upper bound for it.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from numba.core import codegen, compiler, registry, types

_ENTRY_POINT = "_ZN7cpython"
"""How the mangled name of a function's entry point for Python begins."""


class _EntryLibrary(codegen.JITCodeLibrary):
    """The code of a kernel that Python calls, with that of its callees."""

    counts_references = False
    compact = False

    def add_ir_module(self, module: Any) -> None:
        """The entry point for Python runs once for a batch, so it is not optimised."""
        for function in module.functions:
            is_entry_point = function.name.startswith(_ENTRY_POINT)
            if function.is_declaration or "alwaysinline" in function.attributes:
                continue
            if is_entry_point or self.compact:
                function.attributes.add("noinline")
                function.attributes.add("optnone" if is_entry_point else "optsize")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """The module's passes include these. But reference counts must be pruned first, or no loop is vectorised."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions if self.counts_references else ():
            if not function.is_declaration and not function.name.startswith(_ENTRY_POINT):
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        """numba first runs a round of passes that only serves to prune reference counts."""
        if self.counts_references:
            super()._optimize_final_module()
        else:
            passes, builder = self._codegen._module_pass_manager()
            passes.run(self._final_module, builder)


class _CalleeLibrary(_EntryLibrary):
    """The IR of a kernel, which is linked into its callers and never runs by itself."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        """numba stores a function's environment in its machine code, and there is none."""
        return SimpleNamespace(set_env=lambda *_: None)


class _Compiler(compiler.Compiler):
    compact = False

    def define_pipelines(self) -> Any:
        state = self.state
        library = _CalleeLibrary if state.flags.no_cpython_wrapper else _EntryLibrary
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.counts_references, state.library.compact = state.flags.nrt, self.compact
        state.library.enable_object_caching()
        return super().define_pipelines()


class _CompactCompiler(_Compiler):
    compact = True


class _Callee(registry.CPUDispatcher):
    def get_call_template(self, args: Any, kws: Any) -> Any:
        """One version serves every constant argument of a type. LLVM specialises it where that pays."""
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


class Kernel(registry.CPUDispatcher):
    """A function that is compiled on its first call, from Python or from another kernel."""

    def __init__(self, function: Callable[..., Any], compact: bool = False, **options: object) -> None:
        pipeline = _CompactCompiler if compact else _Compiler
        # An option that is not set is inherited from whichever caller is compiled first.
        options = {"forceinline": False, "_nrt": True} | options
        options |= {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        self._callee = _Callee(function, {}, options | {"no_cpython_wrapper": True}, pipeline)
        super().__init__(function, {}, options | {"nogil": True}, pipeline)

    @property
    def _numba_type_(self) -> Any:
        """What another kernel finds under this one's name."""
        return self._callee._numba_type_
