"""Numba compilation with a disk cache that cannot go stale.

Numba checks only the file that defines a function, so it would keep running old code after an edit to a
function or constant that the file imports. The cache folder is therefore named after every source involved.
"""

import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core.caching import FunctionCache
from platformdirs import user_cache_path

from backtest.linking import InnerCompiler, KernelCompiler

F = TypeVar("F", bound=Callable[..., Any])
Array = np.ndarray[Any, np.dtype[Any]]

# Numba compiles a function anew for each width of integer that it is called with.
wide: Callable[[Any], int] = np.int64  # type: ignore[assignment]
narrow: Callable[[Any], int] = np.int32  # type: ignore[assignment]
flag: Callable[[bool], bool] = np.bool_  # type: ignore[assignment]

_INNER = {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    "pipeline_class": InnerCompiler,
}
_CACHE = Path(numba.config.CACHE_DIR or user_cache_path("neural-backtest"))

# glibc gives large freed blocks back to the system, and faulting them in again takes a third of a short run.
# Freeing one block of this size, never touched, raises the threshold at which it does so.
np.empty(31 << 20, np.uint8)


class _Cache(FunctionCache):
    def save_overload(self, *compiled: Any) -> None:
        with suppress(OSError):  # a full disk need not end the run
            super().save_overload(*compiled)


@cache
def source_digest(module: str) -> str:
    """A hash of one of our modules and of all that it imports from us."""
    path = Path(__file__).parents[1].joinpath(*module.split("."))
    source = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()
    imported = re.findall(rb"^from (backtest\.[\w.]+) import", source, re.MULTILINE)
    return hashlib.sha256(source + "".join(source_digest(m.decode()) for m in imported).encode()).hexdigest()


@cache
def _cache_root() -> Path | None:
    """Without a home to write in, a temporary folder of the user's own. Numba's own fallback could go stale."""
    with suppress(OSError):
        _CACHE.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=_CACHE).close()
        return _CACHE
    with suppress(OSError):
        user = os.getuid() if hasattr(os, "getuid") else 0
        (spare := Path(tempfile.gettempdir(), f"neural-backtest-{user}")).mkdir(0o700, exist_ok=True)
        if spare.lstat().st_uid == user:  # the cache holds code
            return spare
    print(f"Cannot write in {_CACHE}, so each run compiles. NUMBA_CACHE_DIR names another.", file=sys.stderr)
    return None


def _compile(function: F, **options: Any) -> F:
    compiled = numba.njit(nogil=True, error_model="numpy", pipeline_class=KernelCompiler, **options)(function)
    if root := _cache_root():
        users_folder = numba.config.CACHE_DIR
        numba.config.CACHE_DIR = str(root / source_digest(function.__module__)[:16])
        try:
            with suppress(RuntimeError):  # it found no folder to write in
                compiled._cache = _Cache(function)
        finally:
            numba.config.CACHE_DIR = users_folder
    return compiled


def _inner(function: F, counts_references: bool) -> F:
    compiled = numba.njit(**_INNER, _nrt=counts_references)(function)
    compile_for = compiled.compile
    # Or it would be compiled anew for each constant that it is called with.
    compiled.compile = lambda kinds: compile_for(tuple(map(numba.types.unliteral, kinds)))
    return compiled


def kernel(function: F) -> F:
    return _compile(function)


def inner_kernel(function: F) -> F:
    """A kernel that only other kernels call, which saves compiling an entry from Python."""
    return _inner(function, counts_references=True)


def lean_kernel(function: F) -> F:
    """An inner kernel that allocates nothing. It skips counting references, which would outweigh its work."""
    return _inner(function, counts_references=False)


def parallel_kernel(function: F) -> F:
    return _compile(function, parallel=True)


def direct(function: Any, *examples: Any) -> Callable[..., Any]:
    """A kernel for arguments of exactly these types, without numba's dispatch, which can cost more than the call."""
    return function.compile(tuple(map(numba.typeof, examples)))


def frozen(values: Any, dtype: Any) -> Array:
    """A contiguous read-only view. pandas gives both kinds of array, and each kind is compiled apart."""
    view = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view
