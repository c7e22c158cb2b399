"""Optimise a kernel and all that it calls once, together.

Numba optimises every function with all of its callees, and makes machine code of the lot. In a call tree as deep as
the broker's, that is two thirds of the time spent compiling, and only the code of the outermost function ever runs.
"""

from types import SimpleNamespace
from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from backtest.collector import uncollected


class KernelCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        with uncollected():
            return super().compile_extra(function)


class InnerCompiler(KernelCompiler):
    """For a function that Python never calls."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Unlinked(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _Unlinked(JITCodeLibrary):
    """It stays as LLVM's source until a kernel links it in."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        """Once it is lowered, numba would write into machine code that it does not have."""
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen

    def _get_module_for_linking(self) -> Any:
        module, seen, waiting = self._final_module.clone(), {self}, list(self._linking_libraries)
        while waiting:
            if (library := waiting.pop()) in seen:
                continue
            seen.add(library)
            if isinstance(library, _Unlinked):
                module.link_in(library._final_module, preserve=True)
                waiting += library._linking_libraries
            else:
                module.link_in(library._get_module_for_linking(), preserve=True)
        for function in module.functions:
            if not function.is_declaration and function.linkage == Linkage.external:
                function.linkage = "linkonce_odr"  # so that what is inlined everywhere is dropped
        return module
