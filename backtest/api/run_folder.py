"""The run folder. It counts as one only while it has `run.json`, which is always the last file to arrive."""

import json
import uuid
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from backtest.errors import InputError
from backtest.folders import draft_folder, publish, safe_name

FORMAT = 1
_FILES = (
    "report.html",
    "metrics.json",
    "trades.csv",
    "orders.parquet",
    "deals.parquet",
    "equity.parquet",
    "run.json",
)
_UNFINISHED = ".unfinished"  # marks files as ours while an earlier run's are being replaced


def new_run_folder(name: str) -> Path:
    return Path("reports") / f"{safe_name(name)}-{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"


def check_destination(folder: Path) -> None:
    """An earlier run may be replaced, and nothing else."""
    if blocking := [path for path in (folder, *folder.parents) if path.is_file()]:
        raise InputError(f"{blocking[0]} is a file, and the run needs a folder there.")
    taken = [name for name in _FILES if (folder / name).exists()]
    if taken and not (folder / _UNFINISHED).exists() and not _holds_run(folder):
        raise InputError(
            f"{folder} is not a run folder, and its {taken[0]} would be overwritten. Name another."
        )


def _holds_run(folder: Path) -> bool:
    try:
        return "backtest" in json.loads((folder / "run.json").read_bytes())["versions"]
    except (OSError, ValueError, KeyError, TypeError):
        return False


def write_run_folder(
    folder: Path, description: dict[str, Any], metrics: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]
) -> None:
    from backtest.reports.page import render_report  # matplotlib is slow to import

    check_destination(folder)
    with draft_folder(folder if folder.exists() else folder.parent) as draft:
        (draft / "report.html").write_text(render_report(description, metrics, tables), encoding="utf-8")
        (draft / "metrics.json").write_text(json.dumps(metrics, indent=2), encoding="utf-8")
        (draft / "run.json").write_text(json.dumps(description, indent=2), encoding="utf-8")
        _as_text(tables["trades"]).to_csv(draft / "trades.csv", index=False)
        tables["equity"].reset_index().to_parquet(draft / "equity.parquet", index=False)
        for name in ("orders", "deals"):
            tables[name].to_parquet(draft / f"{name}.parquet", index=False)
        if folder.exists() or not publish(draft, folder):
            _replace_files(folder, draft)


def _replace_files(folder: Path, draft: Path) -> None:
    with FileLock(folder / ".lock"):
        (folder / _UNFINISHED).touch()
        try:
            for name in reversed(_FILES):
                (folder / name).unlink(missing_ok=True)
            for name in _FILES:
                (draft / name).replace(folder / name)
        except PermissionError as error:  # on Windows, a spreadsheet holds its file
            raise InputError(f"{error.filename} cannot be replaced. Is it open in another program?") from None
        (folder / _UNFINISHED).unlink()


def _as_text(trades: pd.DataFrame) -> pd.DataFrame:
    """A spreadsheet would run a symbol that starts like a formula."""
    return trades.assign(symbol=trades["symbol"].str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True))
