"""A SIMD register of float32 as a numba value, with arithmetic in which numbers stand for all lanes.

Numba's own vectoriser keeps accumulators in memory and calls `exp` lane by lane. With explicit registers
the kernels come close to the processor's peak, and LLVM maps them to AVX-512, AVX2 or NEON.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, config, types
from numba.extending import intrinsic, models, overload, register_model

from backtest.jit import Array, inner_kernel

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8
Lanes = Any  # as an annotation; the value exists only in compiled code

_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_FUSE = ("contract",)  # allows fused multiply-add, and no reordering


class _LanesType(types.Type):
    pass


_lanes = _LanesType("lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _lanewise(emit: Callable[..., Any]) -> Any:
    """A function for compiled code, from `emit(builder, *registers)`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(cgutils.unpack_tuple(builder, values[0]), signature.args[0], strict=True)
        return emit(builder, *(_as_lanes(context, builder, value, kind) for value, kind in pairs))

    return intrinsic(lambda context, *kinds: (_lanes(types.StarArgTuple.from_types(kinds)), generate))


def _llvm(name: str) -> Any:
    def emit(builder: Any, *registers: Any) -> Any:
        signature = ir.FunctionType(_FLOATS, [_FLOATS] * len(registers))
        function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32")
        return builder.call(function, registers)

    return _lanewise(emit)


def _define(operators: tuple[Any, ...], instruction: str) -> None:
    apply = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FUSE))
    for symbol in operators:
        overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _lanes in (a, b) else None)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv,), "fdiv")

splat = _lanewise(lambda builder, a: a)
sqrt, floor, absolute, maximum = _llvm("sqrt"), _llvm("floor"), _llvm("fabs"), _llvm("maximum")
# `if_less(a, b, then, otherwise)`. `larger` is cheaper than `maximum` because it keeps a NaN only from `a`.
if_at_most = _lanewise(lambda builder, a, b, c, d: builder.select(builder.fcmp_ordered("<=", a, b), c, d))
if_less = _lanewise(lambda builder, a, b, c, d: builder.select(builder.fcmp_ordered("<", a, b), c, d))
larger = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))
smaller = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), b, a))
_low_bits_as_exponent = _lanewise(
    lambda builder, a: builder.bitcast(
        builder.shl(builder.bitcast(a, _INTEGERS), _INTEGERS([23] * LANES)), _FLOATS
    )
)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    offset = builder.mul(values[1], builder.extract_value(array.strides, 0))
    start = builder.bitcast(array.data, ir.IntType(8).as_pointer())
    return builder.bitcast(builder.gep(start, [offset]), _FLOATS.as_pointer())


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    """The `LANES` floats that start at `array[row]`. Nothing checks that they lie inside the array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return _lanes(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, row: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(array, types.intp, _lanes), generate


@inner_kernel
def exp(x: Lanes) -> Lanes:
    """Within 2e-7 of the true value near zero. The floor of e^-60 keeps slow subnormal numbers away."""
    power = smaller(larger(x, -60.0), 87.0) * 1.4426950408889634
    shifted = power + 12583039.0  # 1.5 * 2^23 + 127: rounds, and leaves the biased exponent in the low bits
    f = power - (shifted - 12583039.0)
    series = ((0.0013264727 * f + 0.009671513) * f + 0.055507336) * f + 0.24022242
    return ((series * f + 0.693147) * f + 1.0) * _low_bits_as_exponent(shifted)


@inner_kernel
def sigmoid(x: Lanes) -> Lanes:
    return 1.0 / (1.0 + exp(0.0 - x))


@inner_kernel
def softplus(x: Lanes) -> Lanes:
    small = exp(0.0 - absolute(x))
    s = small / (2.0 + small)  # log(1 + small) is twice the inverse tanh of this
    z = s * s
    series = ((((2 / 11 * z + 2 / 9) * z + 2 / 7) * z + 2 / 5) * z + 2 / 3) * z + 2.0
    return larger(x, 0.0) + s * series


@inner_kernel
def aligned(rows: int, columns: int) -> Array:
    """Uninitialised floats whose rows start on a cache line, if `columns` is a multiple of `LANES`."""
    memory = np.empty(rows * columns + 16, np.float32)
    skip = (64 - np.int64(memory.ctypes.data) % 64) % 64 // 4
    return memory[skip : skip + rows * columns].reshape(rows, columns)


@inner_kernel
def product(out: Array, weights: Array, tile: Array) -> None:
    """`out[:m] = weights @ tile[:k]`, for weights [m, k] and tiles of `LANES` columns."""
    last = len(weights) - 1
    for r0 in range(0, len(weights), 8):
        # Eight sums stay in registers. Past the end, the last row is computed again.
        r1, r2, r3, r4 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last), min(r0 + 4, last)
        r5, r6, r7 = min(r0 + 5, last), min(r0 + 6, last), min(r0 + 7, last)
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0.0)
        for k in range(weights.shape[1]):
            x = load(tile, k)
            s0, s1 = s0 + weights[r0, k] * x, s1 + weights[r1, k] * x
            s2, s3 = s2 + weights[r2, k] * x, s3 + weights[r3, k] * x
            s4, s5 = s4 + weights[r4, k] * x, s5 + weights[r5, k] * x
            s6, s7 = s6 + weights[r6, k] * x, s7 + weights[r7, k] * x
        for row, total in ((r0, s0), (r1, s1), (r2, s2), (r3, s3), (r4, s4), (r5, s5), (r6, s6), (r7, s7)):
            store(out, row, total)
