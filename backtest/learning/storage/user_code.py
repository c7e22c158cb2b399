"""Digests of a user's code and of every value that it refers to, to tell when its behaviour may have changed."""

import dis
import hashlib
import os
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import copy
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from backtest.engine.lookahead.outside import nested_code
from backtest.engine.strategy import Strategy, own_attributes, params_of
from backtest.errors import is_users_file
from backtest.learning.storage.imports import imported_by_source, imported_names, module_file
from backtest.learning.storage.opened_files import portable_name

_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_SCRIPT = ("__main__", "__mp_main__")
_IMPORT_BY_NAME = {"import_module", "__import__"}
_MOST_NAMED_KEYS = 50


class _Scratch(NamedTuple):
    """A value that the user's code changes as it runs, such as a log or a cache. It counts as it first was."""

    value: object
    first: str | None  # its digest, if it existed
    files: Mapping[str, str]  # those read meanwhile, which a cache would hide from later runs

    def holds(self, value: object) -> bool:
        counted_on = type(value) is int and type(self.value) is int and value >= self.value
        return value is self.value or counted_on


_scratch: dict[str, _Scratch] = {}


class UserCode:
    """`parts` has a digest for each source file, and for each function and value as it is in memory.

    A script's own text is left out, since it also holds the calls to `run`.
    """

    parts: dict[str, str]

    def __init__(self, strategy: Strategy, without: Iterable[str] = ()) -> None:
        """`without` are parameters to leave out."""
        params, skipped = params_of(strategy), {*without, "_trained", "_adopted"}
        self._class, self._params = type(strategy), params
        self._attributes = {
            name: value for name, value in sorted(own_attributes(strategy).items()) if name not in skipped
        }
        self._packages = {cls.__module__.partition(".")[0] for cls in self._class.__mro__}
        self._packages -= {"backtest", "torch", "sklearn", *sys.stdlib_module_names}
        own_file = next((file for file in _files_of(self._class) if is_users_file(file)), None)
        self.folder = Path(own_file).absolute().parent if own_file else Path.cwd()
        self._before: dict[str, str] | None = None
        self._walk_all()

    def allow_own_changes(self, files: Mapping[str, str]) -> None:
        """Call after the code has run and read `files`, so that what it changed itself is not taken for an edit."""
        self._before, self._opened = self.parts, files
        self._walk_all()
        self.parts, self._before = self._before, None

    def digest_of(self, value: object) -> str:
        """Of something else that the code made."""
        own = copy(self)
        own._start()
        return _hash(own._digest(value), own.parts)

    def names_used_by(self, methods: Iterable[str]) -> set[str]:
        """Every name and text that these methods mention, or those that they call."""
        own = copy(self)
        own._start()
        own.names.update(methods)
        members = [one for cls in self._class.__mro__ if self._owns(cls) for one in vars(cls).items()]
        while called := [value for name, value in members if name in own.names]:
            members = [(name, value) for name, value in members if name not in own.names]
            own._digest(called)
        return own.names

    def _start(self) -> None:
        self.parts = {}
        self.names: set[str] = set()
        self.texts: set[object] = set()  # which may name files
        self.cached_files: dict[str, str] = {}
        self._seen: dict[int, tuple[object, str]] = {}
        self._sources: set[str] = set()
        self._labels = Counter[str]()

    def _walk_all(self) -> None:
        self._start()
        self.texts.update(one for one in self._attributes.values() if isinstance(one, str | Path))
        self._digest(self._class)
        for name, value in self._attributes.items():
            ours = name.startswith("_") and not self._owns(self._class)
            if not (ours or (name in self._params and _is_plain(value))):
                self._part(f"self.{name}", value)
        if self.names & _IMPORT_BY_NAME:  # it could be any module, and one that is loaded is not opened again
            files = (module_file(name) for name in list(sys.modules) if name not in _SCRIPT)
            self.texts.update(Path(file) for file in files if file and is_users_file(file))

    def _unique(self, label: str) -> str:
        self._labels[label] += 1
        return label if self._labels[label] == 1 else f"{label} ({self._labels[label]})"

    def _members(self, prefix: str, members: Iterable[tuple[str, Any]]) -> str:
        digests = [(name, self._part(prefix + name, value)) for name, value in list(members)]
        return _hash([one for one in digests if one[1]])

    def _part(self, label: str, value: Any) -> str | None:
        label = self._unique(label)
        if (scratch := _scratch.get(label)) and scratch.holds(value):
            digest = scratch.first
            self.cached_files |= scratch.files
        else:
            digest = self._digest(value, label)
            if self._before is not None and digest != self._before.get(label):
                digest = self._before.get(label)
                _scratch[label] = _Scratch(value, digest, self._opened)
        if digest:
            self.parts[label] = digest
        return digest

    def _digest(self, value: Any, label: str = "") -> str:
        if _is_plain(value):
            return _hash(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "itself"
            try:
                content = self._content(value, label)
            except Exception:  # such as a lock or an open file, which has no state to give
                content = [self._digest(type(value)), self._digest(getattr(value, "__dict__", None))]
            self._seen[id(value)] = value, _hash(content)
        return self._seen[id(value)][1]

    def _content(self, value: Any, label: str) -> object:
        if isinstance(value, type):
            return self._class_content(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, ModuleType):
            return self._module(value, None)
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, self._digest(value.co_consts)
        if isinstance(value, property | cached_property):
            return self._digest(value.fget if isinstance(value, property) else value.func)
        if isinstance(value, staticmethod | classmethod) or (
            callable(value) and hasattr(value, "__wrapped__")
        ):
            if hasattr(value, "cache_clear") and self._before is None:
                value.cache_clear()  # or the files behind its results would not be read again
            return self._digest(value.__wrapped__)
        if isinstance(value, Path):
            return portable_name(value, self.folder)
        if value is os.environ:
            return None  # the variables that a function names are among its parts
        return self._data(value, label)

    def _data(self, value: Any, label: str) -> object:
        if type(value) in (list, tuple):
            return [type(value).__name__, *map(self._digest, value)]
        if isinstance(value, set | frozenset):
            return sorted(map(self._digest, value))
        if type(value) is dict:
            if label and len(value) <= _MOST_NAMED_KEYS and all(type(key) is str for key in value):
                return self._members(f"{label}.", value.items())
            return [(self._digest(key), self._digest(one)) for key, one in value.items()]
        if isinstance(value, pd.DataFrame | pd.Series | pd.Index):
            names = list(value.columns) if isinstance(value, pd.DataFrame) else value.name
            return names, self._digest(pd.util.hash_pandas_object(value).to_numpy())
        if hasattr(type(value), "requires_grad"):  # a tensor, told without importing torch
            return value.requires_grad, self._digest(value.detach().cpu().double().numpy())
        if isinstance(value, np.ndarray):
            content = self._digest(value.tolist()) if value.dtype.hasobject else value.tobytes()
            return str(value.dtype), value.shape, _hash(content)
        reduced = value.__reduce_ex__(4)  # how any object says what it is made of
        if isinstance(reduced, str):
            return reduced
        maker, arguments, state, *items = (*reduced, None, None, None)[:5]
        named = self._owns(type(value)) or isinstance(value, SimpleNamespace)
        others = [maker, arguments, *(list(one or ()) for one in items)]
        return self._digest(others), self._digest(state, label if named else "")

    def _class_content(self, cls: type) -> object:
        if not self._owns(cls):
            return cls.__name__
        if module := sys.modules.get(cls.__module__):
            self._add_source(vars(module))
        defaults = self._params if cls in self._class.__mro__ else ()
        members = [
            (name, value)
            for name, value in vars(cls).items()
            if name not in defaults and (not name.startswith("__") or isinstance(value, FunctionType))
        ]
        return self._members(f"{cls.__name__}.", members), self._digest(cls.__bases__)

    def _function(self, function: FunctionType) -> object:
        code, space, used = function.__code__, function.__globals__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is not assigned yet
                used[name] = cell.cell_contents
        used.pop("__class__", None)
        if not self._is_users(space):  # a library's decorator may hold the user's function
            return code.co_name, self._digest(getattr(function, "__wrapped__", used))
        self._add_source(space)
        blocks = list(nested_code(code))
        texts = sorted({one for block in blocks for one in block.co_consts if isinstance(one, str)})
        names = {*texts, *(name for block in blocks for name in block.co_names)}
        self.names |= names
        self.texts.update(texts)
        for step in (step for block in blocks for step in dis.get_instructions(block)):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in space:
                used[step.argval] = space[step.argval]
        if names & {"environ", "getenv"}:
            used |= {f"${name}": os.environ[name] for name in texts if name in os.environ}
        used |= self._import_for(function, texts if names & _IMPORT_BY_NAME else None)
        modules = [self._module(one, names) for one in used.values() if isinstance(one, ModuleType)]
        values = [
            one for one in used.items() if not (isinstance(one[1], ModuleType) or one[0].startswith("__"))
        ]
        self.texts.update(value for _, value in values if isinstance(value, str | Path))
        if defaults := [
            one for one in (function.__defaults__, function.__kwdefaults__, vars(function)) if one
        ]:
            values.append((f"{code.co_name}'s defaults", defaults))
        return self._digest(code), modules, self._members("", values)

    def _import_for(self, function: FunctionType, texts: list[str] | None) -> dict[str, ModuleType]:
        """The user's modules that a function imports, now, so that it is the same whether or not it has run."""
        names, found = imported_names(function.__code__, function.__globals__.get("__package__")), {}
        importer = cast(Any, function).__builtins__["__import__"]
        if texts is not None:
            names += [*texts, *(one for one in self._attributes.values() if isinstance(one, str))]
        for name in names:
            if self._is_users({"__name__": name, "__file__": module_file(name) or ""}):
                with suppress(Exception):  # it is raised again if the function gets that far
                    found[f"import {name}"] = importer(name, fromlist=["__name__"])
        return found

    def _module(self, module: ModuleType, names: set[str] | None, above: tuple[object, ...] = ()) -> object:
        """The members that go by these `names`, or all of them where the code could reach any."""
        space = vars(module)
        if module in above or not self._is_users(space):
            return module.__name__
        self._add_source(space)
        members = {name: value for name, value in sorted(space.items()) if not name.startswith("__")}
        named = {name: value for name, value in members.items() if name in (names or ())}
        inner = [
            self._module(one, names, (*above, module)) for one in named.values() if type(one) is ModuleType
        ]
        any_of_them = not names or not named or names & {"getattr", "vars", "__dict__"}
        values = [
            one for one in (members if any_of_them else named).items() if type(one[1]) is not ModuleType
        ]
        return inner, self._members(f"{module.__name__}.", values)

    def _add_source(self, space: Mapping[str, Any]) -> None:
        """A module's file, and those of all the user's modules that it imports."""
        file = space.get("__file__")
        if not file or file in self._sources or space.get("__name__") in _SCRIPT:
            return
        self._sources.add(file)
        with suppress(OSError):
            source = Path(file).read_bytes().replace(b"\r\n", b"\n")
            self.parts[self._unique(Path(file).name)] = _hash(source)
            for name in imported_by_source(source, space.get("__package__")):
                found = module_file(name) or ""
                package = name if found.endswith("__init__.py") else name.rpartition(".")[0]
                if self._is_users(imported := {"__name__": name, "__file__": found, "__package__": package}):
                    self._add_source(imported)

    def _owns(self, cls: type) -> bool:
        module = sys.modules.get(cls.__module__)
        return self._is_users(vars(module) if module else {"__name__": cls.__module__})

    def _is_users(self, space: Mapping[str, Any]) -> bool:
        """Of a module's globals. A notebook has no file, and the strategy's own package may be installed."""
        package, file = str(space.get("__name__")).partition(".")[0], space.get("__file__")
        if file is None:
            return package not in sys.stdlib_module_names and not _is_library(package)
        return is_users_file(file) or (package in self._packages and file.endswith(".py"))


def _is_library(package: str) -> bool:
    file = getattr(sys.modules.get(package), "__file__", None)
    return package != "__main__" and file is not None and not is_users_file(file)


def _files_of(cls: type) -> list[Any]:
    """Where its methods were written. On a cluster's worker, the module itself is absent."""
    methods = (one for base in cls.__mro__ for one in vars(base).values() if isinstance(one, FunctionType))
    return [method.__globals__.get("__file__") for method in methods]


def _is_plain(value: object) -> bool:
    return type(value) in _PLAIN or (isinstance(value, tuple | list) and all(map(_is_scalar, value)))


def _is_scalar(value: object) -> bool:
    return type(value) in _PLAIN


def _hash(*contents: object) -> str:
    digest = hashlib.sha256()
    for content in contents:
        digest.update(content if isinstance(content, bytes) else repr(content).encode(errors="replace"))
    return digest.hexdigest()[:16]
