"""Numba compilation with a disk cache that cannot go stale.

Numba checks only the file that defines a function, so it would keep running old code after an edit to a
function or constant that the file imports. The cache folder is therefore named after every source involved.
"""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from platformdirs import user_cache_path

F = TypeVar("F", bound=Callable[..., Any])
Array = np.ndarray[Any, np.dtype[Any]]

# Numba compiles a function anew for each width of integer and each literal that it is called with.
wide: Callable[[Any], int] = np.int64  # type: ignore[assignment]
narrow: Callable[[Any], int] = np.int32  # type: ignore[assignment]
flag: Callable[[bool], bool] = np.bool_  # type: ignore[assignment]

# Unless it is set, `forceinline` is inherited from the first caller, and the broker takes thrice as long to compile.
_INNER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy", "forceinline": False}
_CACHE = Path(numba.config.CACHE_DIR or user_cache_path("neural-backtest"))

# glibc gives large freed blocks back to the system, and faulting them in again takes a third of a short run.
# Freeing one block of this size, never touched, raises the threshold at which it does so.
np.empty(31 << 20, np.uint8)


@cache
def source_digest(module: str) -> str:
    """A hash of one of our modules and of all that it imports from us."""
    path = Path(__file__).parents[1].joinpath(*module.split("."))
    source = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()
    imported = re.findall(rb"^from (backtest\.[\w.]+) import", source, re.MULTILINE)
    return hashlib.sha256(source + "".join(source_digest(m.decode()) for m in imported).encode()).hexdigest()


def _compile(function: F, **options: Any) -> F:
    users_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_CACHE / source_digest(function.__module__)[:16])
    try:
        return numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
    finally:
        numba.config.CACHE_DIR = users_folder


def kernel(function: F) -> F:
    return _compile(function)


def inner_kernel(function: F) -> F:
    """A kernel that only other kernels call, which saves compiling an entry from Python."""
    return numba.njit(**_INNER, _nrt=True)(function)


def lean_kernel(function: F) -> F:
    """An inner kernel that allocates nothing. It skips counting references, which would outweigh its work."""
    return numba.njit(**_INNER, _nrt=False)(function)


def inlined_kernel(function: F) -> F:
    """A lean kernel on every order's path. Not for loops over bars, which vectorise worse when inlined."""
    return numba.njit(**_INNER | {"forceinline": True}, _nrt=False)(function)


def parallel_kernel(function: F) -> F:
    return _compile(function, parallel=True)


@intrinsic
def prefetch(context: Any, row: Any, index: Any) -> Any:
    """Start loading `row[index]` into the cache. An index outside the row does no harm."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = context.make_array(row)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(start, [values[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # to read, keep close, data

    return types.void(row, index), generate


def frozen(values: Any, dtype: Any) -> Array:
    """A contiguous read-only view. pandas gives both kinds of array, and each kind is compiled apart."""
    view = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view
