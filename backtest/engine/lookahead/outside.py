"""What a user's code keeps outside its strategy: in modules, classes, closures and the dicts that they hold."""

import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from operator import is_not
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from backtest.errors import InputError, is_users_file

_LARGEST_SEARCHED = 1000  # a larger dict is data, and holds no cache
Contents = list[tuple[Any, dict[Any, Any]]]


class Outside:
    """Made before the real call. Without it, a cache in a module would answer every probe with the real values."""

    def __init__(self, strategy: Any) -> None:
        # A sweep's threads would see each other's probes.
        holders = _holders(strategy) if threading.current_thread() is threading.main_thread() else ()
        self._before: Contents = [(holder, _read(holder)) for holder in holders]

    def changed(self) -> bool:
        return any(_differ(_read(holder), contents) for holder, contents in self._before)

    def rewind(self) -> None:
        _put_back(self._before)

    @contextmanager
    def probed(self) -> Iterator[None]:
        """Leaves what the real call left. After a refusal it leaves nothing, so that the next run is refused too."""
        after = [(holder, _read(holder)) for holder, _ in self._before]
        try:
            yield
        except InputError:
            after = self._before
            raise
        finally:
            _put_back(after)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _holders(strategy: Any) -> list[Any]:
    """The dicts, classes and cells that the strategy's own code can reach."""
    holders, seen, waiting = {}, {}, [type(strategy)]
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen[id(value)], reached = value, []
        if isinstance(value, dict | CellType) or (isinstance(value, type) and _is_users(value.__module__)):
            holders[id(value)] = value
            reached = list(_read(value).values()) if len(_read(value)) <= _LARGEST_SEARCHED else []
            reached += value.__bases__ if isinstance(value, type) else ()
        elif isinstance(value, FunctionType) and _is_users(value.__globals__):
            holders[id(value.__globals__)] = value.__globals__
            names = {name for code in nested_code(value.__code__) for name in code.co_names}
            reached = [value.__globals__[name] for name in names & value.__globals__.keys()]
            reached += [vars(value), *(value.__closure__ or ()), *(value.__defaults__ or ())]
        elif isinstance(value, staticmethod | classmethod):
            reached = [value.__func__]
        elif _is_users(vars(value) if isinstance(value, ModuleType) else type(value).__module__) or (
            isinstance(value, SimpleNamespace) or hasattr(type(value), "fit")
        ):
            reached = [getattr(value, "__dict__", None), type(value)]
        waiting += [one for one in reached if not isinstance(one, str | int | float | None)]
    return list(holders.values())


def _is_users(module: str | Mapping[str, Any]) -> bool:
    """By its name or its globals. A notebook has no file."""
    if isinstance(module, str):
        module = vars(sys.modules[module]) if module in sys.modules else {}
    file = module.get("__file__")
    return is_users_file(file) if file else module.get("__name__") not in sys.stdlib_module_names


def _read(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, CellType):
        with suppress(ValueError):  # it is not assigned yet
            return {"cell_contents": holder.cell_contents}
        return {}
    contents = dict(vars(holder) if isinstance(holder, type) else holder)
    for name in ("__builtins__", "__warningregistry__", "__slotnames__"):  # Python's own
        contents.pop(name, None)
    return contents


def _differ(now: dict[Any, Any], then: dict[Any, Any]) -> bool:
    return now.keys() != then.keys() or any(map(is_not, map(now.get, then), then.values()))


def _put_back(saved: Contents) -> None:
    for holder, then in saved:
        if not _differ(now := _read(holder), then):
            continue
        kind = type(holder)
        put, remove = (kind.__setitem__, kind.__delitem__) if isinstance(holder, dict) else (setattr, delattr)
        for name in now.keys() - then.keys():
            remove(holder, name)
        for name, value in then.items():
            if name not in now or now[name] is not value:
                put(holder, name, value)
