"""Files and folders that appear whole or not at all, and places that cannot or may not be written in."""

import errno
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from backtest.errors import InputError

_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM)
_PROBE = 1 << 16  # bytes; less than any report
_HEAD = 1000  # bytes, in which a file shows what it is
_DRAFT = re.compile(r"\.draft-[0-9a-f]{32}(\.lock)?")
_ABANDONED_AFTER = 3600  # seconds, for a draft that has no lock to ask
_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8)  # seconds
_WINDOWS_DEVICE = re.compile(r"(CON|PRN|AUX|NUL|(COM|LPT)[0-9¹²³])(\.|$)", re.IGNORECASE)


def is_disk_fault(error: BaseException) -> bool:
    """The disk is full, or the place is not ours to write in."""
    return isinstance(error, OSError) and error.errno in _OF_THE_DISK


def cannot_write(folder: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write in {folder}: {os.strerror(error.errno) if error.errno else error}.")


def check_writable(folder: Path) -> None:
    """Ask before long work. The folder need not exist, and is not made."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        # On Windows, `tempfile` tries other names almost for ever in a folder that refuses it.
        probe = nearest / f".draft-{uuid.uuid4().hex}"
        try:
            probe.write_bytes(bytes(_PROBE))
        finally:
            _remove(probe)
    except OSError as error:
        raise cannot_write(folder, error) from None


@dataclass(frozen=True)
class Output:
    """A kind of file that we write. It may replace an earlier one of its kind, and nothing else."""

    kind: str  # as in "is not an earlier ..."
    mark: str  # a regular expression that is found near the start of every such file

    def is_in(self, file: Path) -> bool:
        with suppress(OSError):
            if file.is_file():
                with file.open("rb") as opened:
                    return bool(re.search(self.mark.encode(), opened.read(_HEAD), re.DOTALL))
        return False

    def check(self, file: Path) -> None:
        """Ask before long work. An empty file has nothing to lose."""
        if os.path.lexists(file) and not (self.is_in(file) or (file.is_file() and not file.stat().st_size)):
            raise InputError(
                f"{file} already exists, and is not an earlier {self.kind}. Move it, or name another place."
            )
        check_writable(file.parent)

    @contextmanager
    def writing(self, file: Path) -> Iterator[Path]:
        """A hidden file to fill, which then takes the place of `file`."""
        self.check(file)
        with draft_folder(file.parent) as draft:
            yield draft / file.name
            move(draft / file.name, file)

    def write(self, file: Path, text: str) -> Path:
        with self.writing(file) as draft:
            draft.write_text(text, "utf-8")
        return file


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder to fill and then publish. Any that a killed process left in `parent` are removed."""
    draft = parent / f".draft-{uuid.uuid4().hex}"
    with ExitStack() as held:
        try:
            parent.mkdir(parents=True, exist_ok=True)
            _remove_abandoned(parent)
            held.callback(_remove, _lock_of(draft))
            with suppress(NotImplementedError):  # some network drives have no locks
                held.enter_context(FileLock(_lock_of(draft)))
            held.callback(_remove, draft)
            draft.mkdir()
        except OSError as error:
            raise cannot_write(parent, error) from None
        try:
            yield draft
        except OSError as error:
            raise cannot_write(parent, error) if is_disk_fault(error) else error from None


def _lock_of(draft: Path) -> Path:
    return draft.with_name(f"{draft.name}.lock")


def _remove_abandoned(parent: Path) -> None:
    """The system frees the lock of a process that dies."""
    for draft in {path.with_suffix("") for path in parent.glob(".draft-*") if _DRAFT.fullmatch(path.name)}:
        # A lock that is held raises TimeoutError.
        with suppress(OSError, NotImplementedError):
            lock = _lock_of(draft)
            if draft.exists() and lock.exists():
                with FileLock(lock, timeout=0):
                    pass
            elif time.time() - (draft if draft.exists() else lock).stat().st_mtime < _ABANDONED_AFTER:
                continue
            _remove(draft)
            _remove(lock)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def move(source: Path, target: Path) -> None:
    """On Windows, a virus scanner or the indexer holds new files for a moment, and a rename then fails."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def publish(draft: Path, folder: Path) -> bool:
    """Give a finished draft its name in one step. False if another process took the name first."""
    try:
        if os.name == "nt" and folder.exists():  # there it looks like a passing refusal
            return False
        move(draft, folder)
    except OSError:
        if folder.exists():
            return False
        try:
            shutil.copytree(draft, folder)  # files that are held can still be read
        except FileExistsError:
            return False
        except BaseException:
            _remove(folder)
            raise
    return True


def safe_name(name: str) -> str:
    """A symbol or strategy name as one path component on any system."""
    plain = "".join(letter if letter.isalnum() or letter in "-_." else "_" for letter in name).strip(".")
    return f"-{plain}" if _WINDOWS_DEVICE.match(plain) else plain or "_"
