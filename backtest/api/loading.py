"""Find a strategy class by the name that a run file gives it."""

import hashlib
import importlib
import sys
from pathlib import Path
from types import ModuleType

from backtest.api.user_modules import UserModules
from backtest.engine.strategy import Strategy
from backtest.errors import InputError, is_users_file, suggest
from backtest.learning.storage.opened_files import file_digest
from backtest.strategies import BUILT_IN

# By a strategy's file or module, as it was last loaded: that file's digest, and the modules that it imports from.
_loaded: dict[Path | str, tuple[dict[Path, str], UserModules]] = {}


def find_strategy(name: str, folder: Path, fresh: bool = False) -> type[Strategy]:
    """`name` is a built-in, `file.py:Class` in `folder`, or `package.module:Class`.

    With `fresh`, the user's modules are imported anew, as a new process would.
    """
    source, _, class_name = BUILT_IN.get(name.lower(), name).rpartition(":")
    if not source:
        raise InputError(
            f"strategy: '{name}' is not built in. {suggest(name, BUILT_IN)} Name your own as `file.py:Class`."
        )
    is_file = source.endswith(".py")
    module = _load_file(beside(folder, source), fresh) if is_file else _import(source, folder, fresh)
    found = {
        key: cls for key, cls in vars(module).items() if isinstance(cls, type) and issubclass(cls, Strategy)
    }
    if class_name not in found:
        own = [key for key, cls in found.items() if cls.__module__ == module.__name__]
        raise InputError(
            f"strategy: {source} has no Strategy class '{class_name}'. {suggest(class_name, own)}"
        )
    return found[class_name]


def sources_of(name: str) -> dict[str, str]:
    """A digest of each of the user's files that the strategy of this name was loaded from, by its workspace path."""
    source = name.rpartition(":")[0]
    key = Path(source).expanduser().resolve() if source.endswith(".py") else source
    if key not in _loaded:
        return {}
    own, modules = _loaded[key]
    files, workspace = own | modules.sources, Path.cwd().resolve()
    return {
        (file.relative_to(workspace) if file.is_relative_to(workspace) else file).as_posix(): digest
        for file, digest in files.items()
    }


def beside(folder: Path, name: str | Path) -> Path:
    """A path that a run file names: beside that file, or else in the workspace."""
    path = Path(name).expanduser()
    return path if path.exists() and not (folder / path).exists() else folder / path


def _load_file(path: Path, fresh: bool) -> ModuleType:
    if not path.is_file():
        raise InputError(f"strategy: there is no file {path}.")
    # Under a name of its own, so that a file called `signal.py` displaces nothing.
    module = ModuleType(f"{path.stem}_{hashlib.sha256(bytes(path.resolve())).hexdigest()[:8]}")
    modules = UserModules.of(path.parent, fresh)
    vars(module).update(__file__=str(modules.folder / path.name), __builtins__=modules.builtins)
    sys.modules[module.__name__] = module
    _loaded[path.resolve()] = {path.resolve(): file_digest(path)}, modules
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _import(name: str, folder: Path, fresh: bool) -> ModuleType:
    if name.startswith("backtest."):
        return _module(name)
    modules = UserModules.of(folder, fresh)
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    file = getattr(module := _module(name), "__file__", "")
    _loaded[name] = {Path(file).resolve(): file_digest(file)} if is_users_file(file) else {}, modules
    return module


def _module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise InputError(
            f"strategy: there is no module {name}. A file is named as `file.py:Class`."
        ) from None
