"""Derive a `Tape` from a torch function by watching it run once.

Every value that depends on an input has an address in the tape's memory. Views, joins and copies only
rearrange addresses, so they cost nothing when the tape plays, and whatever depends on weights alone is
computed here and stored as a constant.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from backtest.engine.tape import Op, Tape, play
from backtest.jit import Array
from backtest.lanes import LANES


class Unrecordable(Exception):
    """The function does something that a tape cannot, such as branch on a value."""


_LANEWISE = {
    "add": Op.ADD,
    "sub": Op.SUBTRACT,
    "mul": Op.MULTIPLY,
    "bitwise_and": Op.MULTIPLY,
    "div": Op.DIVIDE,
    "maximum": Op.MAXIMUM,
    "bitwise_or": Op.MAXIMUM,
    "lt": Op.LESS,
    "le": Op.AT_MOST,
    "where": Op.WHERE,
    "sigmoid": Op.SIGMOID,
    "tanh": Op.TANH,
    "exp": Op.EXP,
    "sqrt": Op.SQRT,
    "floor": Op.FLOOR,
    "sin": Op.SIN,
    "log": Op.LOG,
}
_MOVES = {"cat", "stack", "clone", "flip", "repeat", "roll", "_to_copy"}
_FILLS = {"new_ones", "new_zeros", "new_full", "zeros_like", "ones_like", "full_like"}
_SHAPE_ONLY = {"_unsafe_view", "unsafe_split", *_FILLS}


def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else torch.maximum(x, torch.as_tensor(min, dtype=x.dtype))
    return x if max is None else torch.minimum(x, torch.as_tensor(max, dtype=x.dtype))


# Operations that are spelled with others.
_RECIPES: dict[str, Callable[..., Any]] = {
    "addmm": lambda bias, a, b: a @ b + bias,
    "mv": lambda a, b: (b[None] @ a.T)[0],
    "dot": lambda a, b: (a * b).sum(),
    "neg": lambda x: x * -1,
    "rsub": lambda x, y: -x + y,
    "reciprocal": lambda x: torch.ones_like(x) / x,
    "abs": lambda x: torch.maximum(x, -x),
    "sign": lambda x: (x > 0).float() - (x < 0).float(),
    "minimum": lambda a, b: -torch.maximum(-a, -b),
    "clamp": _clamp,
    "relu": lambda x: x.clamp(min=0),
    "leaky_relu": lambda x, slope=0.01: torch.where(x < 0, slope * x, x),
    "gt": lambda a, b: torch.as_tensor(b) < a,
    "ge": lambda a, b: torch.as_tensor(b) <= a,
    "eq": lambda a, b: (a <= b) & (a >= b),
    "ne": lambda a, b: ~(a == b),
    "bitwise_not": lambda x: x.float() < 0.5,
    "cos": lambda x: (x + math.pi / 2).sin(),
    "remainder": lambda a, b: a - (a / b).floor() * b,
}


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.code: list[list[int]] = []
        self.indexes: list[int] = []
        self.size = 0
        self.constants: dict[int, Array] = {}
        self._tables: dict[int, tuple[Tensor, Tensor]] = {}  # by storage: a tensor on it, and its addresses

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and importing the compiler takes a second

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if torch.Tag.nondeterministic_seeded in func.tags or func._schema.is_mutable:
            raise Unrecordable(f"it uses {name}")
        with self:  # inside a recipe, torch no longer spells out operations such as `@` for us
            if (spelled_out := func.decompose(*args, **kwargs)) is not NotImplemented:
                return spelled_out
        if func.is_view or name in _SHAPE_ONLY or not any(map(self._varies, tree_leaves((args, kwargs)))):
            return func(*args, **kwargs)
        if name in _RECIPES and not kwargs:
            with self:
                return _RECIPES[name](*args)
        result = func(*args, **kwargs)
        if name in _MOVES and result.dtype == torch.float32:
            options = {} if name == "_to_copy" else kwargs
            self.bind(result, func(*tree_map_only(Tensor, self.addresses, args), **options))
        elif name in _LANEWISE and not kwargs:
            operands = (self._place(torch.as_tensor(x).expand(result.shape)) for x in args)
            self._emit(_LANEWISE[name], result, result.numel(), *operands)
        elif name in ("mm", "bmm"):
            self._matmul(result, *args)
        else:
            return self._over_rows(name, result, *args)
        return result

    def _matmul(self, result: Tensor, left: Tensor, right: Tensor) -> None:
        (rows, inner), columns = left.shape[-2:], right.shape[-1]
        a, b, out = self._place(left), self._place(right), self._result(result)
        for n in range(result.numel() // (rows * columns)):
            at = (out + n * rows * columns, rows, a + n * rows * inner, b + n * inner * columns)
            self.code.append([Op.MATMUL, *at, inner, columns])

    def _over_rows(self, name: str, result: Any, x: Tensor, *options: Any) -> Any:
        if name == "native_layer_norm" and options[1] is None and options[2] is None:
            columns, epsilon = math.prod(options[0]), self._place(torch.tensor(options[3]))
            self._emit(Op.NORM, result[0], x.numel() // columns, self._place(x), epsilon, columns)
        elif name == "_softmax" and options[0] in (-1, x.dim() - 1):
            self._emit(Op.SOFTMAX, result, x.numel() // x.shape[-1], self._place(x), 0, x.shape[-1])
        elif name == "sum":
            summed = options[0] if options and options[0] else range(x.dim())
            x = x.movedim(tuple(summed), tuple(range(-len(summed), 0)))
            self._emit(Op.ROW_SUM, result, result.numel(), self._place(x), 0, x.numel() // result.numel())
        else:
            branches = name == "_local_scalar_dense"
            raise Unrecordable("it branches on a tensor" if branches else f"it uses {name}")
        return result

    def _emit(self, op: Op, result: Tensor, count: int, *operands: int) -> None:
        self.code.append([op, self._result(result), count, *operands, 0, 0, 0][:7])

    def _result(self, result: Tensor) -> int:
        start = self._reserve(result.numel())
        self.bind(result, start + torch.arange(result.numel()).view(result.shape))
        return start

    def _reserve(self, count: int) -> int:
        start = -(-self.size // LANES) * LANES
        self.size = start + count + LANES
        return start

    def _place(self, x: Tensor) -> int:
        """The address of `x` laid out in order, which may take a gather."""
        addresses = self.addresses(x).flatten()
        if not len(addresses) or bool((addresses.diff() == 1).all()):
            return int(addresses[0]) if len(addresses) else 0
        start = self._reserve(len(addresses))
        self.code.append([Op.GATHER, start, len(addresses), len(self.indexes), 0, 0, 0])
        self.indexes += addresses.tolist()
        return start

    def _varies(self, x: Any) -> bool:
        return isinstance(x, Tensor) and x.numel() > 0 and x.untyped_storage().data_ptr() in self._tables

    def addresses(self, x: Tensor) -> Tensor:
        if self._varies(x):
            _, table = self._tables[x.untyped_storage().data_ptr()]
            return table.as_strided(x.shape, x.stride(), x.storage_offset())
        start = self._reserve(x.numel())
        self.constants[start] = x.detach().float().flatten().numpy().copy()
        return start + torch.arange(x.numel()).view(x.shape)

    def bind(self, x: Tensor, addresses: Tensor) -> None:
        if x.dtype not in (torch.float32, torch.bool):
            raise Unrecordable(f"it uses {x.dtype}")
        table = torch.empty(x.untyped_storage().nbytes() // x.element_size(), dtype=torch.int64)
        table.as_strided(x.shape, x.stride(), x.storage_offset()).copy_(addresses)
        self._tables[x.untyped_storage().data_ptr()] = (x, table)  # holding x keeps its storage from reuse


class _NoEscape(TorchFunctionMode):
    """These hand values to Python without passing the recorder, which would take them for constants."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ in ("tolist", "numpy", "__array__", "item", "__float__", "__int__"):
            raise Unrecordable(f"it calls {func.__name__}")
        if func in (torch.tensor, torch.as_tensor) and any(map(torch.is_tensor, tree_leaves(args[0]))):
            raise Unrecordable(f"it calls {func.__name__} on tensors")
        return func(*args, **(kwargs or {}))


def record(function: Callable[..., Sequence[Tensor]], *examples: Tensor) -> Tape:
    """A tape of `function`, for float32 inputs shaped like `examples`. It is checked against them."""
    recorder, inputs = _Recorder(), [example.clone() for example in examples]
    for x in inputs:
        recorder.bind(x, recorder.size + torch.arange(x.numel()).view(x.shape))
        recorder.size += x.numel()
    with torch.no_grad(), _NoEscape(), recorder:
        results = function(*inputs)
    outputs = torch.cat([recorder.addresses(result).flatten() for result in results]).numpy()
    memory = np.zeros(recorder.size + 2 * LANES, np.float32)
    for start, values in {0: _end_to_end(inputs), **recorder.constants}.items():
        memory[start : start + len(values)] = values
    code = np.array(recorder.code, np.int64).reshape(-1, 7)
    tape = Tape(code, np.array(recorder.indexes, np.uint32), memory, outputs)
    play(tape, played := memory.copy())
    if not np.allclose(played[outputs], _end_to_end(results), rtol=1e-3, atol=1e-3, equal_nan=True):
        raise Unrecordable("its recording gives other numbers")
    return tape


def _end_to_end(tensors: Sequence[Tensor]) -> Array:
    return torch.cat([x.detach().float().flatten() for x in tensors]).numpy()
