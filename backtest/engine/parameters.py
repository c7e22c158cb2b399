"""A strategy's parameters: its annotated fields."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar, get_args, get_origin, get_type_hints

from pydantic import Field, create_model

from backtest.settings import Section

_T = TypeVar("_T")
Positive = Annotated[_T, Field(gt=0)]


@dataclass(frozen=True)
class Presets:
    """Marks the parameter whose value names a set of defaults for the others."""

    find: Callable[[object], dict[str, Any]]


@cache
def marks_of(cls: type) -> dict[str, tuple[Any, ...]]:
    """Each parameter's `Annotated` limits and marks. A subclass that annotates it anew keeps its parents'."""
    marks: dict[str, tuple[Any, ...]] = dict.fromkeys(_hints(cls), ())
    for base in cls.__mro__:
        for name, hint in inspect.get_annotations(base).items():
            if name in marks:
                marks[name] += getattr(hint, "__metadata__", ())
    return marks


def marked(cls: type, *wanted: object) -> set[str]:
    return {name for name, marks in marks_of(cls).items() if any(mark in wanted for mark in marks)}


def path_params(cls: type) -> list[str]:
    return [name for name, hint in _hints(cls).items() if Path in (hint, *get_args(hint))]


def preset_values(cls: type, params: dict[str, Any]) -> dict[str, Any]:
    presets = next((mark for mark in marks_of(cls).get("preset", ()) if isinstance(mark, Presets)), None)
    return presets.find(params.get("preset", getattr(cls, "preset", ""))) if presets else {}


@cache
def schema_of(cls: type) -> type[Section]:
    fields: dict[str, Any] = {
        name: (Annotated[hint, None, *marks_of(cls)[name]], getattr(cls, name, ...))
        for name, hint in _hints(cls).items()
    }
    return create_model(cls.__name__, __base__=Section, **fields)


@cache
def _hints(cls: type) -> dict[str, Any]:
    hints = get_type_hints(cls, include_extras=True).items()
    return {
        name: hint for name, hint in hints if not name.startswith("_") and get_origin(hint) is not ClassVar
    }
