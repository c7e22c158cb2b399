"""A private copy of a user's code, with what it keeps outside its strategy: in modules, classes and closures."""

import builtins
import pickle
import random
import sys
from abc import ABCMeta
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import copy, deepcopy
from functools import cached_property, partial
from itertools import islice
from operator import is_not
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.engine.strategy import copied_attributes
from backtest.errors import is_users_file

_LARGEST_SEARCHED = 1000  # items; a larger collection is data, and holds no cache
_LONGEST_COPIED = 100_000  # items of a list or a set
_DATA_COPIED, _LEAST_CHARGE = 1 << 22, 1 << 16  # bytes of arrays and tables in all, and what each counts for
_COLLECTIONS = (dict, defaultdict, OrderedDict, Counter, list, set, deque)
_TABLES, _GENERATORS = (pd.Series, pd.DataFrame), (np.random.Generator, np.random.RandomState, random.Random)
_PYTHONS_OWN = {
    "__builtins__",
    "__warningregistry__",
    "__slotnames__",
    "__dict__",
    "__weakref__",
    "_abc_impl",
}
_SHARED = (BaseException, tuple, *_COLLECTIONS)  # their subclasses are, since objects of them cross over
_PLAIN = frozenset({str, int, float, bool, bytes, type(None)})
Contents = dict[Any, Any] | list[Any]


class _Holder(NamedTuple):
    """A collection, a class or a cell."""

    users: Any
    own: Any
    found: Contents  # what the user's held at first
    is_data: bool  # so its items are shared


class Outside:
    """Made before the real call. Without it, a cache in a module would answer every probe with the real values.

    Shared, and not copied, are a library's objects that have no `fit`, large arrays, and enums and their like.
    """

    def __init__(self, strategy: Any) -> None:
        self._copies: dict[int, Any] = {}  # by the id of the user's object, as `deepcopy` takes them
        self._originals: list[Any] = []  # held, so that their ids stay theirs
        self._holders: list[_Holder] = []
        self._data: list[tuple[Any, Any]] = []  # each array, table or generator, and a copy of it as it was
        self._starts: list[tuple[Any, Contents]] = []  # each holder's copy, and what it starts with
        self._modules: dict[int, ModuleType] = {}  # by the id of the user's globals
        self._waiting, self._budget = deque[Any]([type(strategy)]), _DATA_COPIED
        for value in vars(strategy).values():  # such as a function, or a portfolio's members
            parts = islice(value.values(), _LARGEST_SEARCHED) if isinstance(value, dict) else [value]
            self._waiting += [one if isinstance(one, FunctionType) else type(one) for one in parts]
        while self._waiting:
            self._copy(self._waiting.popleft())

    def changed(self) -> bool:
        """Whether anything of the user's has been written to since."""
        return any(_differ(_read(one.users), one.found) for one in self._holders) or not all(
            _same_data(*pair) for pair in self._data
        )

    def rewind(self) -> None:
        """Fill the copy with what the user's held at first."""
        if self._data or not self._starts:
            self._copies |= {id(users): _copy_data(found) for users, found in self._data}
            self._starts = [(holder.own, self._start_of(holder)) for holder in self._holders]
        for own, start in self._starts:
            _write(own, start)

    def inside(self, strategy: Any) -> Any:
        """A deep copy of the strategy, whose code reads and writes the copy."""
        own = object.__new__(self._copies.get(id(type(strategy)), type(strategy)))
        vars(own).update(copied_attributes(strategy, self._copies | {id(strategy): own}))
        return own

    def give_up(self) -> None:
        """For code that works only as itself, such as a function that is pickled by its name."""
        self._copies, self._holders, self._data, self._starts = {}, [], [], []

    def release(self) -> None:
        """Caches keep the copied classes, which must not keep what the probes left."""
        for holder in self._holders:
            _write(holder.own, type(holder.found)())

    def take_back(self) -> None:
        """Empty the caches that a refused call filled, or the next run would not compute their values again.

        Only those that the copy has filled too are touched, so what another thread wrote stays.
        """
        for holder in self._holders:
            users, found, left, given = holder.users, holder.found, _read(holder.own), self._start_of(holder)
            if isinstance(found, list):
                if left and not found:
                    users.clear()
                continue
            assert isinstance(left, dict) and isinstance(given, dict)
            now = dict(_read(users))
            written = {key for key in left if key not in given or left[key] is not given[key]}
            if written - given.keys() and isinstance(users, dict) and id(users) not in self._modules:
                written |= now.keys() - found.keys()  # the entries of other symbols
            for key in written & now.keys():
                _put(users, key, found[key]) if key in found else _remove(users, key)

    def _start_of(self, holder: _Holder) -> Contents:
        own, found = self._copies.get, holder.found
        if holder.is_data:
            return found
        if isinstance(found, list):
            return [own(id(value), value) for value in found]
        return {
            own(id(key), key) if callable(key) else key: own(id(value), value) for key, value in found.items()
        }

    def _copy(self, value: Any) -> Any:
        """What can be written to is made empty here, and filled by `rewind`."""
        if type(value) in _PLAIN:
            return value
        if id(value) not in self._copies:
            self._originals.append(value)
            self._copies[id(value)] = value
            with suppress(Exception):  # what cannot be copied is shared
                self._copies[id(value)] = self._made(value)
        return self._copies[id(value)]

    def _made(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType:
            return self._function(value)
        if kind is ModuleType:
            return self._module(vars(value), list(vars(value))) if _is_users(vars(value)) else value
        if issubclass(kind, type):
            return self._class(value)
        if kind is CellType:
            return self._holding(value, CellType())
        if kind in _COLLECTIONS or (issubclass(kind, _COLLECTIONS) and _is_users(kind.__module__)):
            is_long = len(value) > _LONGEST_COPIED and not isinstance(value, dict)
            return value if is_long else self._holding(value, copy(value))
        if kind is np.ndarray or kind in _TABLES or kind in _GENERATORS:
            if (charge := max(value.nbytes if kind is np.ndarray else 0, _LEAST_CHARGE)) <= self._budget:
                self._budget -= charge
                self._data.append((value, _copy_data(value)))
            return value
        if wrapper := _WRAPPERS.get(kind):
            return wrapper(value, self._copy)
        if kind is SimpleNamespace or hasattr(kind, "fit") or _is_users(kind.__module__):
            return self._object(value)
        return value

    def _holding(self, users: Any, own: Any) -> Any:
        found = _read(users)
        self._holders.append(_Holder(users, own, found, is_data := len(found) > _LARGEST_SEARCHED))
        if not is_data:
            self._waiting += [*found, *found.values()] if isinstance(found, dict) else found
        return own

    def _module(self, space: dict[str, Any], names: Iterable[str]) -> ModuleType:
        """Only what goes by these `names` is copied, since a notebook holds much else."""
        if id(space) not in self._modules:
            own = self._modules[id(space)] = ModuleType("")
            self._holders.append(_Holder(space, vars(own), _read(space), False))
            given = space.get("__builtins__", builtins)
            given = vars(given) if isinstance(given, ModuleType) else given
            importer = partial(_import, given["__import__"], self._modules)
            vars(own)["__builtins__"] = given | {"__import__": importer}
        self._waiting += [space[name] for name in names if name in space and name not in _PYTHONS_OWN]
        return self._modules[id(space)]

    def _function(self, function: FunctionType) -> FunctionType:
        space, cells = function.__globals__, function.__closure__
        if _is_users(space):
            names = {name for code in nested_code(function.__code__) for name in code.co_names}
            self._waiting += [sys.modules[name] for name in names & sys.modules.keys() if name != "__main__"]
            space = vars(self._module(space, list(space) if names & {"globals", "eval"} else names))
        elif not _is_users(getattr(getattr(function, "__wrapped__", None), "__module__", "builtins")):
            return function  # and else it is a library's decorator round the user's
        defaults = function.__defaults__ and tuple(map(self._copy, function.__defaults__))
        own = FunctionType(
            function.__code__, space, function.__name__, defaults, cells and tuple(map(self._copy, cells))
        )
        own.__kwdefaults__, own.__dict__ = self._copy(function.__kwdefaults__), self._copy(vars(function))
        own.__module__, own.__qualname__ = function.__module__, function.__qualname__
        own.__annotations__ = function.__annotations__
        return own

    def _class(self, cls: type) -> type:
        is_plain = _has_plain_metaclass(cls) and not (vars(cls).get("__slots__") or issubclass(cls, _SHARED))
        if not (is_plain and _is_users(cls.__module__)):
            return cls
        known = {name: vars(cls)[name] for name in ("__module__", "__orig_bases__") if name in vars(cls)}
        bases, maker = tuple(map(self._copy, cls.__bases__)), ABCMeta if isinstance(cls, ABCMeta) else type
        own = maker.__new__(type(cls), cls.__name__, bases, known | {"__qualname__": cls.__qualname__})
        return self._holding(cls, own)

    def _object(self, value: Any) -> Any:
        kind = type(value)
        is_plain = not (hasattr(kind, "__del__") or any(vars(base).get("__slots__") for base in kind.__mro__))
        if not is_plain or not _has_plain_metaclass(kind):
            return value
        own = SimpleNamespace() if kind is SimpleNamespace else object.__new__(self._copy(kind))
        self._holding(vars(value), vars(own))
        return own


def _has_plain_metaclass(cls: type) -> bool:
    return type(cls) in (type, ABCMeta) or _is_users(type(cls).__module__)


def _cached_property(value: Any, own: Callable[[Any], Any]) -> Any:
    made = copy(value)
    made.func = own(value.func)
    return made


# What cannot be written to, but holds what can. Each is given the value, and what copies a part of it.
_WRAPPERS: dict[type, Callable[[Any, Callable[[Any], Any]], Any]] = {
    tuple: lambda value, own: tuple(map(own, value)) if len(value) <= _LARGEST_SEARCHED else value,
    staticmethod: lambda value, own: staticmethod(own(value.__func__)),
    classmethod: lambda value, own: classmethod(own(value.__func__)),
    property: lambda value, own: property(own(value.fget), own(value.fset), own(value.fdel)),
    cached_property: _cached_property,
    MethodType: lambda value, own: MethodType(own(value.__func__), own(value.__self__)),
    partial: lambda value, own: partial(
        own(value.func), *own(value.args), **{name: own(one) for name, one in value.keywords.items()}
    ),
}


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _import(importer: Any, modules: Mapping[int, ModuleType], *arguments: Any, **keywords: Any) -> Any:
    module = importer(*arguments, **keywords)
    return modules.get(id(getattr(module, "__dict__", None)), module)


def _is_users(module: str | Mapping[str, Any]) -> bool:
    """By its name or its globals. A notebook has no file."""
    if isinstance(module, str):
        module = vars(sys.modules[module]) if module in sys.modules else {}
    file = module.get("__file__")
    return is_users_file(file) if file else module.get("__name__") not in sys.stdlib_module_names


def _read(holder: Any) -> Contents:
    if isinstance(holder, CellType):
        with suppress(ValueError):  # it is not assigned yet
            return {"cell_contents": holder.cell_contents}
        return {}
    if not isinstance(holder, dict | type):
        return list(holder)
    contents = vars(holder).copy() if isinstance(holder, type) else dict(holder)
    for name in contents.keys() & _PYTHONS_OWN:
        del contents[name]
    return contents


def _differ(now: Contents, then: Contents) -> bool:
    if isinstance(now, dict) and isinstance(then, dict):
        return now.keys() != then.keys() or any(map(is_not, map(now.get, then), then.values()))
    return len(now) != len(then) or any(map(is_not, now, then))


def _write(holder: Any, contents: Contents) -> None:
    if not _differ(now := _read(holder), contents):
        return
    if isinstance(contents, list):
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(contents)
        return
    assert isinstance(now, dict)
    for key in now.keys() - contents.keys():
        _remove(holder, key)
    for key, value in contents.items():
        if key not in now or now[key] is not value:
            _put(holder, key, value)


def _put(holder: Any, key: Any, value: Any) -> None:
    (type(holder).__setitem__ if isinstance(holder, dict) else setattr)(holder, key, value)


def _remove(holder: Any, key: Any) -> None:
    with suppress(TypeError):  # a class keeps its `__module__` and `__doc__`
        (type(holder).__delitem__ if isinstance(holder, dict) else delattr)(holder, key)


def _copy_data(value: Any) -> Any:
    """pandas copies a table only when it is written to."""
    if isinstance(value, np.ndarray):
        return value.copy("K")
    return value.copy(deep=False) if isinstance(value, _TABLES) else deepcopy(value)


def _same_data(now: Any, then: Any) -> bool:
    if isinstance(now, np.ndarray):
        return now.tobytes() == then.tobytes()
    return now.equals(then) if isinstance(now, _TABLES) else pickle.dumps(now) == pickle.dumps(then)
