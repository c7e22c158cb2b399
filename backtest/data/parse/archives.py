"""The files in a path, with archives opened, up to a limit."""

import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple, TypeVar

from backtest.errors import InputError

P = TypeVar("P", bound=PurePath)

MOST_BYTES = 16 << 30  # a busy year of gold ticks is some 5 GiB of text
MOST_GROWTH = 100  # prices pack about tenfold
ALWAYS_ALLOWED = 64 << 20
TEXT = (".csv", ".tsv", ".txt", ".prn")
SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
ARROW = (".parquet", ".pq", ".feather", ".arrow")
_SUFFIXES = (*TEXT, *SHEETS, *ARROW, ".json", ".bi5", ".zip", ".gz")
_NO_PRICES = re.compile(r"[.~]|(readme|licen[cs]e)\b", re.IGNORECASE)


class Member(NamedTuple):
    path: Path  # inside a zip, it goes on from the zip's own
    content: bytes


def price_files(paths: Iterable[P]) -> list[P]:
    """Those that could hold prices. HistData's status report is a .txt named like its .csv."""
    files = {path for path in paths if path.suffix.lower() in _SUFFIXES and not _NO_PRICES.match(path.name)}
    return sorted(file for file in files if file.suffix != ".txt" or file.with_suffix(".csv") not in files)


def before_json(files: list[P]) -> list[P]:
    """Beside tables of another kind, a JSON file is most likely about them."""
    return [file for file in files if file.suffix.lower() != ".json"] or files


def unpack(path: Path) -> Iterator[Member]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    suffix = path.suffix.lower()
    try:
        if suffix == ".zip":
            yield from _unzip(path)
        elif suffix == ".gz":
            yield Member(path.with_suffix(""), _drain(path, gzip.open))
        elif suffix == ".bi5" and path.stat().st_size:
            yield Member(path, _drain(path, lzma.open))
        else:
            yield Member(path, path.read_bytes())
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path} cannot be opened: {error}.") from None


def check_zip(archive: zipfile.ZipFile, packed: int, path: Path) -> None:
    """The sizes that a zip declares can be trusted, since `zipfile` reads no further."""
    _check_size(sum(entry.file_size for entry in archive.infolist()), packed, path)


def _unzip(path: Path) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        check_zip(archive, path.stat().st_size, path)
        entries = {PurePath(entry.filename): entry for entry in archive.infolist()}
        if not (names := before_json(price_files(entries))):
            raise InputError(f"{path} holds no table, such as a .csv file.")
        for name in names:
            if name.suffix.lower() in (".zip", ".gz", ".bi5"):
                raise InputError(f"{path} holds another archive, {name}. Unpack it into a folder first.")
            yield Member(path / name, archive.read(entries[name]))


def _drain(path: Path, opener: Callable[[IO[bytes]], Any]) -> bytes:
    """A stream does not declare its size, so its growth is watched as it is read."""
    content = io.BytesIO()
    with path.open("rb") as packed, opener(packed) as stream:
        while block := stream.read(1 << 24):
            _check_size(content.tell() + len(block), packed.tell(), path)
            content.write(block)
    return content.getvalue()


def _check_size(unpacked: int, packed: int, path: Path) -> None:
    if unpacked > min(MOST_BYTES, max(ALWAYS_ALLOWED, MOST_GROWTH * packed)):
        raise InputError(
            f"{path} unpacks beyond the limit of {MOST_BYTES >> 30} GiB, or {MOST_GROWTH} times its own size. "
            "If it does hold prices, unpack it yourself."
        )
