"""Read files once, and keep their bars where runs find them."""

from collections.abc import Sequence
from pathlib import Path

from backtest.data.notes import Checked
from backtest.data.parse.options import ReadOptions
from backtest.data.read import assemble, by_symbol, list_files, pick, read_files
from backtest.data.store import stored_path, timeframe_of, write_bars
from backtest.data.symbols import named_pair
from backtest.errors import InputError


def import_files(
    paths: Sequence[Path], symbol: str | None, reading: ReadOptions, folder: Path, replace: bool = False
) -> dict[Path, Checked]:
    """Write one file for each symbol, and give what it holds. Nothing is written until all have passed."""
    files = list_files(paths, symbol)
    parts = read_files(files, reading)
    ready = {}
    for name, own in ({symbol: pick(parts, symbol, files)} if symbol else by_symbol(parts)).items():
        if name is None:
            raise InputError(
                f"{own[0].table.path} does not say which symbol it holds. Name it with --symbol."
            )
        checked = assemble(own, name)
        path = stored_path(folder, symbol or named_pair(name) or name, timeframe_of(checked.bars))
        if path in ready:
            raise InputError(f"{name} and another symbol would share {path}. Import each with --symbol.")
        if path.exists() and (not replace or any(path.samefile(file) for file in files)):
            advice = "it is being read: choose another --out" if replace else "to overwrite it, add --replace"
            raise InputError(f"{path} exists already, and {advice}.")
        ready[path] = checked
    for path, checked in ready.items():
        write_bars(checked, path, "import")
    return ready
