"""Follow a user's classes through all that they refer to, to tell when their behaviour may have changed."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from backtest.errors import is_users_file
from backtest.jit import source_digest

_LIBRARIES = {"builtins", "numpy", "pandas", "sklearn", "torch", "xgboost", *sys.stdlib_module_names}
_PLAIN = (bool, int, float, str, bytes, type(None))


class UserCode:
    """`parts` hold the source files, and the code and constants as they are in memory, which may differ from those."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.parts: set[bytes] = set()
        self.names: set[str] = set()  # every name and text that the code mentions
        self._seen: dict[int, object] = {}
        self._homes: set[str] = set()
        for root in roots:
            if isinstance(root, type):
                self._homes.update(cls.__module__.partition(".")[0] for cls in root.__mro__)
            self._visit("", root, True)

    def _visit(self, name: str, value: Any, in_file: bool) -> None:
        if _is_plain(
            value, containers=not in_file
        ):  # a file's text stands for its lists, which may be mere logs
            self.parts.add(f"{name}={value!r}".encode())
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            if isinstance(value, property | staticmethod | classmethod):
                self._visit(name, value.fget if isinstance(value, property) else value.__func__, in_file)
            elif isinstance(value, type):
                for cls in value.__mro__:
                    self._members(cls.__qualname__, cls, cls.__module__)
            elif isinstance(value, ModuleType):
                self._members("", value, value.__name__)
            elif isinstance(value, FunctionType):
                self._function(value)
            elif callable(value):  # such as a compiled or cached function, or an instance of a loss
                self._visit(name, getattr(value, "__wrapped__", type(value)), in_file)

    def _members(self, owner: str, holder: object, module: str) -> None:
        if (in_file := self._add_source(module)) is not None:
            for name, member in list(vars(holder).items()):
                if not name.startswith("__") or isinstance(member, FunctionType):
                    self._visit(f"{owner}.{name}", member, in_file)

    def _function(self, function: FunctionType) -> None:
        if (in_file := self._add_source(function.__module__ or "")) is None:
            return
        codes = list(_nested(function.__code__))
        for code in codes:
            constants = [one for one in code.co_consts if _is_plain(one, containers=False)]
            self.parts.add(code.co_code + repr((code.co_name, code.co_names, constants)).encode())
            self.names.update(code.co_names, (one for one in constants if isinstance(one, str)))
        used = {
            name: function.__globals__[name]
            for code in codes
            for name in code.co_names
            if name in function.__globals__
        }
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is not assigned yet
                used[name] = cell.cell_contents
        for label, value in (
            *used.items(),
            *enumerate(function.__defaults__ or ()),
            *(function.__kwdefaults__ or {}).items(),
        ):
            if not str(label).startswith("__"):
                self._visit(f"{function.__qualname__}.{label}", value, in_file)

    def _add_source(self, module: str) -> bool | None:
        """Whether a module of the user's has a file. None for a library, whose insides are not followed."""
        package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None)
        if package == "backtest":
            self.parts.add(source_digest(module).encode())
            return None
        if file and not is_users_file(file) and (package in _LIBRARIES or package not in self._homes):
            return None
        if not file and package in _LIBRARIES:
            return None
        if file and Path(file).is_file():
            self.parts.add(Path(file).read_bytes())
            return True
        return False


def _is_plain(value: object, containers: bool) -> bool:
    if isinstance(value, tuple) or (containers and isinstance(value, list | dict)):
        return all(
            _is_plain(one, containers) for one in (value.items() if isinstance(value, dict) else value)
        )
    return isinstance(value, _PLAIN)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
