"""A list of small tensor operations over one block of memory, and the kernel that plays it.

Stepping a small network bar by bar is nearly all overhead in torch. A tape costs nanoseconds an operation,
and being compiled code it can run inside the loop that drives the broker.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from backtest.jit import Array, inner_kernel, kernel
from backtest.lanes import (
    LANES,
    Lanes,
    exp,
    floor,
    if_at_most,
    if_less,
    load,
    maximum,
    sigmoid,
    splat,
    sqrt,
    store,
)


class Op(IntEnum):
    """A row of code is (op, out, count, a, b, c, d), where `out`, `a` and mostly `b` are addresses."""

    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    DIVIDE = 3
    MAXIMUM = 4
    LESS = 5  # truth is 1.0, falsehood 0.0
    AT_MOST = 6
    WHERE = 7
    SIGMOID = 8
    TANH = 9
    EXP = 10
    SQRT = 11
    FLOOR = 12
    GATHER = 13  # `a` is a position in `Tape.indexes`
    MATMUL = 14  # [count, c] @ [c, d]
    ROW_SUM = 15  # over the `c` columns of `count` rows
    SOFTMAX = 16
    NORM = 17  # with its epsilon at `b`
    SIN = 18
    LOG = 19


class Tape(NamedTuple):
    code: Array
    indexes: Array
    memory: Array  # the inputs, end to end, come first; then constants and room for every result
    outputs: Array  # the address of each output value, end to end


@kernel
def play(tape: Tape, memory: Array) -> None:
    """Run on a private copy of `tape.memory`. Operations may write up to a register past their results."""
    code, indexes = tape.code, tape.indexes
    for step in range(len(code)):
        op, out, count = code[step, 0], code[step, 1], code[step, 2]
        a, b, c = code[step, 3], code[step, 4], code[step, 5]
        if op < Op.GATHER:
            for i in range(0, count, LANES):
                store(
                    memory,
                    out + i,
                    _lanewise(op, load(memory, a + i), load(memory, b + i), load(memory, c + i)),
                )
        elif op == Op.GATHER:
            for i in range(count):
                memory[np.uint64(out + i)] = memory[indexes[np.uint64(a + i)]]
        elif op == Op.MATMUL:
            _matmul(memory, out, a, b, count, c, code[step, 6])
        elif op == Op.SIN or op == Op.LOG:
            for i in range(count):
                memory[out + i] = np.sin(memory[a + i]) if op == Op.SIN else np.log(memory[a + i])
        else:
            _over_rows(op, memory, out, a, count, c, memory[b])


@inner_kernel
def _lanewise(op: int, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    if op == Op.ADD:
        return a + b
    if op == Op.SUBTRACT:
        return a - b
    if op == Op.MULTIPLY:
        return a * b
    if op == Op.DIVIDE:
        return a / b
    if op == Op.MAXIMUM:
        return maximum(a, b)
    if op == Op.LESS:
        return if_less(a, b, 1.0, 0.0)
    if op == Op.AT_MOST:
        return if_at_most(a, b, 1.0, 0.0)
    if op == Op.WHERE:
        return if_less(0.0, a, b, c)
    if op == Op.SIGMOID:
        return sigmoid(a)
    if op == Op.TANH:
        return 2.0 * sigmoid(2.0 * a) - 1.0
    if op == Op.EXP:
        return exp(a)
    return sqrt(a) if op == Op.SQRT else floor(a)


@inner_kernel
def _matmul(memory: Array, out: int, a: int, b: int, rows: int, inner: int, columns: int) -> None:
    for row in range(rows):
        left = np.uint64(a + row * inner)
        for column in range(0, columns, LANES):
            s0 = s1 = s2 = s3 = splat(0.0)  # four sums hide the latency of one
            whole = inner - inner % 4
            for k in range(0, whole, 4):
                at, right = left + np.uint64(k), b + k * columns + column
                s0 += memory[at] * load(memory, right)
                s1 += memory[at + np.uint64(1)] * load(memory, right + columns)
                s2 += memory[at + np.uint64(2)] * load(memory, right + 2 * columns)
                s3 += memory[at + np.uint64(3)] * load(memory, right + 3 * columns)
            for k in range(whole, inner):
                s0 += memory[left + np.uint64(k)] * load(memory, b + k * columns + column)
            store(memory, out + row * columns + column, (s0 + s1) + (s2 + s3))


@inner_kernel
def _over_rows(op: int, memory: Array, out: int, a: int, rows: int, columns: int, epsilon: float) -> None:
    for row in range(rows):
        source, result = a + row * columns, out + row * columns
        if op == Op.ROW_SUM:
            memory[out + row] = _sum(memory, source, columns)
        elif op == Op.SOFTMAX:
            highest = memory[source]
            for i in range(columns):
                highest = max(highest, memory[np.uint64(source + i)])
            for i in range(0, columns, LANES):
                store(memory, result + i, exp(load(memory, source + i) - highest))
            total = _sum(memory, result, columns)
            for i in range(0, columns, LANES):
                store(memory, result + i, load(memory, result + i) / total)
        else:
            mean, squares = _sum(memory, source, columns) / np.float32(columns), np.float32(0)
            for i in range(columns):
                squares += (memory[np.uint64(source + i)] - mean) ** 2
            deviation = np.sqrt(squares / np.float32(columns) + epsilon)
            for i in range(0, columns, LANES):
                store(memory, result + i, (load(memory, source + i) - mean) / deviation)


@inner_kernel
def _sum(memory: Array, start: int, count: int) -> np.float32:
    total = np.float32(0)
    for i in range(count):
        total += memory[np.uint64(start + i)]
    return total
