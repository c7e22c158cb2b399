"""What a piece of Python imports, wherever in it the statement stands."""

import dis
import sys
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from types import CodeType

from backtest.engine.lookahead.outside import nested_code


def imported_names(code: CodeType, package: str | None) -> list[str]:
    """The full name of each module that it may import, with the packages above it."""
    names = []
    for block in nested_code(code):
        steps = [step for step in dis.get_instructions(block) if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with suppress(ImportError):  # a relative import outside any package
                    parts = resolve_name("." * level.argval + step.argval, package).split(".")
                    names += [".".join(parts[: end + 1]) for end in range(len(parts))]
                    names += [".".join([*parts, member]) for member in members.argval or ()]
    return list(dict.fromkeys(names))


@lru_cache(256)
def imported_by_source(source: bytes, package: str | None) -> list[str]:
    try:
        return imported_names(compile(source, "<source>", "exec"), package)
    except (SyntaxError, ValueError):
        return []


def module_file(name: str) -> str | None:
    """Where a module is, or would be found. Nothing is run to find out."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__dict__", {}).get("__file__")
    top, *inner = name.split(".")
    with suppress(ImportError, ValueError, KeyError):
        spec = find_spec(top)
        for part in inner:
            folders = list(spec.submodule_search_locations or ()) if spec else []
            spec = PathFinder.find_spec(part, folders)
        return spec.origin if spec else None
    return None
