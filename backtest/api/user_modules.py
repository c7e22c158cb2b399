"""Each run file's own modules, so that two folders can each have a `helper.py`."""

import builtins
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, ClassVar

from backtest.errors import is_users_file
from backtest.learning.storage.opened_files import OpenedFiles, file_digest

_SWITCHING = threading.Lock()


class UserModules:
    """What a strategy imports from its folder or the workspace. Only one such set is in `sys.modules` at a time."""

    active: ClassVar["UserModules | None"] = None

    def __init__(self, folder: Path) -> None:
        self.folder, self._workspace = folder.resolve(), Path.cwd()
        self.read = OpenedFiles(self.folder)  # the sources, and what they read as they were imported
        self.builtins = vars(builtins) | {"__import__": self._import}
        self.sources: dict[Path, str] = {}  # the digest of each, as it was imported
        self._names: set[str] = set()
        self._away: dict[str, ModuleType] = {}  # its own while it is inactive, and else those that it hides
        self._paths = [str(self.folder)]
        self._others_paths: set[str] = set()

    @classmethod
    def of(cls, folder: Path, fresh: bool) -> "UserModules":
        """Unless `fresh`, the last set is kept while its files are the same: a script may have set values in it."""
        own = cls.active
        same = own and (own.folder, own._workspace) == (folder.resolve(), Path.cwd())
        if own is None or fresh or not same or own.read.changed(own.read.digests):
            own = cls(folder)
        own.activate()
        return own

    def activate(self) -> None:
        with _SWITCHING:
            if UserModules.active is not self:
                self._take_over()

    def _take_over(self) -> None:
        if UserModules.active:
            UserModules.active._deactivate()
        UserModules.active, self._others_paths = self, set(sys.path)
        sys.path += [path for path in self._paths if path not in self._others_paths]
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        PathFinder.invalidate_caches()
        here = {path.stem for path in self.folder.glob("*") if path.suffix == ".py" or path.is_dir()}
        hidden = self._names | {name for name in here & sys.modules.keys() if self._displaces(name)}
        self._swap([name for name in sys.modules if name.partition(".")[0] in hidden])

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """A module beside the strategy comes before the user's others, and after any library."""
        parent = name.rpartition(".")[0]
        if parent and parent not in self._names:
            return None
        spec = PathFinder.find_spec(name, path)
        if not parent and (spec is None or is_users_file(spec.origin)):
            beside = PathFinder.find_spec(name, [str(self.folder)])
            spec = beside if beside and beside.origin else spec
        if spec is None or not self._is_own(spec):
            return None
        self._names.add(name)
        if spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec

    def _is_own(self, spec: ModuleSpec) -> bool:
        file = spec.origin or str(Path(next(iter(spec.submodule_search_locations or ()), ""), "__init__.py"))
        return is_users_file(file) and any(map(Path(file).is_relative_to, (self.folder, self._workspace)))

    def _displaces(self, name: str) -> bool:
        """Whether the folder has its own version of a module that the user's script imported from elsewhere."""
        file = getattr(sys.modules[name], "__file__", None)
        if name == "__main__" or not file or not is_users_file(file):
            return False
        beside = PathFinder.find_spec(name, [str(self.folder)])
        return bool(beside and beside.origin and Path(beside.origin).resolve() != Path(file).resolve())

    def _deactivate(self) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        added = [path for path in sys.path if path not in self._others_paths]
        self._paths = [path for path in added if Path(path).resolve().is_relative_to(self.folder)]
        sys.path[:] = [path for path in sys.path if path not in self._paths]
        self._swap([name for name in self._names if name in sys.modules])

    def _swap(self, leaving: list[str]) -> None:
        coming, self._away = self._away, {name: sys.modules.pop(name) for name in leaving}
        sys.modules.update(coming)

    def _import(self, name: str, *arguments: Any, **keywords: Any) -> ModuleType:
        """An import inside a method may run after another run file was read."""
        self.activate()
        return builtins.__import__(name, *arguments, **keywords)


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Never from `__pycache__`, which misses an edit within a second that keeps the file's size."""
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        own = UserModules.active
        assert own
        vars(module)["__builtins__"] = own.builtins
        own.read.add(self.path)
        own.sources[Path(self.path).resolve()] = file_digest(self.path)
        with own.read:
            super().exec_module(module)
