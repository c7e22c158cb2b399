"""Find a strategy class by the name that a run file gives it."""

import hashlib
import importlib
import sys
from pathlib import Path
from types import ModuleType

from backtest.engine.strategy import Strategy
from backtest.errors import InputError, suggest
from backtest.strategies import BUILT_IN


def find_strategy(name: str, folder: Path) -> type[Strategy]:
    """`name` is a built-in, `file.py:Class` in `folder`, or `package.module:Class`."""
    source, _, class_name = BUILT_IN.get(name.lower(), name).rpartition(":")
    if not source:
        raise InputError(
            f"strategy: '{name}' is not built in. {suggest(name, BUILT_IN)} Name your own as `file.py:Class`."
        )
    module = _load_file(beside(folder, source)) if source.endswith(".py") else _import(source, folder)
    found = {
        key: cls for key, cls in vars(module).items() if isinstance(cls, type) and issubclass(cls, Strategy)
    }
    if class_name not in found:
        own = [key for key, cls in found.items() if cls.__module__ == module.__name__]
        raise InputError(
            f"strategy: {source} has no Strategy class '{class_name}'. {suggest(class_name, own)}"
        )
    return found[class_name]


def beside(folder: Path, name: str | Path) -> Path:
    """A path that a run file names: beside that file, or else in the workspace."""
    path = Path(name).expanduser()
    return path if path.exists() and not (folder / path).exists() else folder / path


def _load_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"strategy: there is no file {path}.")
    # Under a name of its own, so that a file called `signal.py` displaces nothing.
    module = ModuleType(f"{path.stem}_{hashlib.sha256(bytes(path.resolve())).hexdigest()[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    _let_import_from(path.parent)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _import(name: str, folder: Path) -> ModuleType:
    _let_import_from(folder)
    _let_import_from(Path())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise InputError(
            f"strategy: there is no module {name}. A file is named as `file.py:Class`."
        ) from None


def _let_import_from(folder: Path) -> None:
    if str(folder.resolve()) not in sys.path:
        sys.path.append(str(folder.resolve()))
