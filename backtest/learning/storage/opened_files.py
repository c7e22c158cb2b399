"""Which files a user's code reads while we run it."""

import hashlib
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, Self

from backtest.errors import is_users_file

_BESIDE = "<strategy>/"  # starts the name of a file in the strategy's own folder
_FILE_NAME = re.compile(r"[\w ./\\:~-]*\w\.[A-Za-z]\w*")
_COMPILED = (".pyc", ".nbi", ".nbc")
_watching: list["OpenedFiles"] = []
_in_hook = threading.local()


class OpenedFiles:
    """While entered, it notes each file as it was when first read. Files that the code writes are its output."""

    def __init__(self, folder: Path, on_new: Callable[[dict[str, str]], object] | None = None) -> None:
        """`folder` holds the strategy. `on_new` gets all the digests whenever a file is added."""
        self.folder, self.on_new = folder, on_new
        self._read: dict[str, str] = {}
        self._written: set[Path] = set()

    def __enter__(self) -> Self:
        _install_hook()
        _watching.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _watching.remove(self)

    @property
    def digests(self) -> dict[str, str]:
        read = sorted(self._read.items())
        return {name: digest for name, digest in read if self._path(name).absolute() not in self._written}

    def add(self, path: str | Path, writing: bool = False) -> None:
        if writing:
            self._written.add(Path(path).absolute())
        elif (name := portable_name(path, self.folder)) not in self._read and not _is_folder(path):
            self._read[name] = file_digest(path)
            if self.on_new:
                self.on_new(self.digests)

    def add_named(self, values: Iterable[object]) -> None:
        """Compiled libraries open files unseen, so a file also counts when the code or a parameter names it."""
        for value in values:
            if isinstance(value, Path) or (isinstance(value, str) and _FILE_NAME.fullmatch(value)):
                self.add(value)
                self.add(self.folder / value)

    def pass_on(self, digests: Mapping[str, str]) -> None:
        """Whatever uses a stored model, such as a sweep, depends on the files that its training read."""
        for files in list(_watching):
            for name in digests:
                files.add(self._path(name))

    def current(self, names: Iterable[str]) -> dict[str, str]:
        return {name: file_digest(self._path(name)) for name in names}

    def changed(self, digests: Mapping[str, str]) -> list[str]:
        """Those of these files that are now different."""
        return [str(self._path(name)) for name, now in self.current(digests).items() if now != digests[name]]

    def _path(self, name: str) -> Path:
        return self.folder / name.removeprefix(_BESIDE) if name.startswith(_BESIDE) else Path(name)


def portable_name(path: str | Path, folder: Path) -> str:
    """A name that still holds when the workspace is moved, or the strategy's folder is copied."""
    path = Path(path)
    if path.is_relative_to(folder):
        return _BESIDE + path.relative_to(folder).as_posix()
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()


def file_digest(path: str | Path) -> str:
    """A file's absence counts too, since code may read it only if it is there."""
    with suppress(OSError, ValueError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return "absent"


def _is_folder(path: str | Path) -> bool:
    with suppress(OSError):  # such as a name that is too long
        return Path(path).is_dir()
    return False


@cache
def _install_hook() -> None:
    sys.addaudithook(_hook)


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watching or event not in ("open", "sqlite3.connect") or getattr(_in_hook, "busy", False):
        return
    _in_hook.busy = True
    try:
        if isinstance(arguments[0], str | bytes | os.PathLike):
            writing = event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_CREAT))
            _note(os.fsdecode(arguments[0]), writing, sys._getframe().f_back)
    finally:
        _in_hook.busy = False


def _note(path: str, writing: bool, frame: FrameType | None) -> None:
    if (file := Path(path)).parent.name == "__pycache__" and file.suffix == ".pyc":
        path = str(file.parent.with_name(f"{file.name.partition('.')[0]}.py"))
    of_the_system = path.startswith(("/proc/", "/sys/", "/dev/")) or not is_users_file(f"{path}.py")
    if not (of_the_system or path.endswith(_COMPILED)) and _called_by_user(frame):
        for files in list(_watching):
            files.add(path, writing)


def _called_by_user(frame: FrameType | None) -> bool:
    """Whether the stack has user's code that we called. The script that called us does not count."""
    users = False
    while frame:
        names = frame.f_globals
        if (module := str(names.get("__name__"))) == "linecache":
            return False  # a warning quotes a line of source
        if module.startswith("backtest."):
            if users:
                return True
        elif "__file__" not in names or is_users_file(names["__file__"]):
            users = users or not frame.f_code.co_filename.startswith("<frozen")
        elif frame.f_code.co_name == "<module>" and not users:
            return False  # a library that is being imported
        frame = frame.f_back
    return False
