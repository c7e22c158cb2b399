"""Imported bars: Parquet that any tool can read, with a version and the notes made on the way in."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from backtest.data.check import holds_ticks
from backtest.data.clock import bar_length, micros, timeframe_name
from backtest.data.notes import Checked, Note
from backtest.errors import InputError
from backtest.folders import draft_folder, safe_name

FORMAT = 1
_KEY = b"neural-backtest"


def timeframe_of(bars: pd.DataFrame) -> str:
    return "tick" if holds_ticks(bars) else timeframe_name(bar_length(micros(bars.index)))


def stored_path(folder: Path, symbol: str, timeframe: str) -> Path:
    return folder / safe_name(f"{symbol}_{timeframe}.parquet")


def write_bars(checked: Checked, path: Path, origin: str) -> None:
    """The file appears whole or not at all."""
    table = pa.Table.from_pandas(checked.bars.reset_index(), preserve_index=False)
    notes = [(text, None if times is None else times.tolist()) for text, times in checked.notes]
    label = json.dumps({"format": FORMAT, "origin": origin, "notes": notes})
    with draft_folder(path.parent) as draft:
        try:
            pq.write_table(
                table.replace_schema_metadata({_KEY: label}), draft / path.name, compression="zstd"
            )
            (draft / path.name).replace(path)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error}.") from None


def read_label(path: Path) -> dict[str, Any] | None:
    """None unless the file is one of ours."""
    try:
        label = json.loads(pq.read_schema(path).metadata[_KEY]) if path.suffix == ".parquet" else None
    except (pa.ArrowException, OSError, KeyError, TypeError):
        return None
    if label and label["format"] > FORMAT:
        raise InputError(
            f"{path} is in format {label['format']}, and this version reads up to {FORMAT}. "
            "Upgrade neural-backtest, or import the bars again."
        )
    return label


def stored_notes(label: dict[str, Any]) -> list[Note]:
    return [
        Note(text, None if times is None else np.array(times, np.int64)) for text, times in label["notes"]
    ]
