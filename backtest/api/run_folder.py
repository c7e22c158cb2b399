"""The run folder. It counts as one only while it has `run.json`, which is always the last file to arrive."""

import json
import shutil
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from backtest.api.csv_file import write_csv
from backtest.data.clock import DAYS_A_YEAR
from backtest.errors import InputError
from backtest.folders import Output, draft_folder, move, publish, safe_name
from backtest.metrics.record import RunRecord
from backtest.reports.html import SIGNATURE, TEAR_SHEET_PLACE
from backtest.reports.wording import UNCHECKED
from backtest.research.ruin import RUINOUS_DRAWDOWN

FORMAT = 1
_FILES = (
    "report.html",
    "metrics.json",
    "trades.csv",
    "trials.csv",  # of a sweep
    "predictions.parquet",  # of a model
    "log.parquet",
    "by_strategy.parquet",  # of a portfolio, as is the next
    "strategy_daily.parquet",
    "orders.parquet",
    "deals.parquet",
    "daily.parquet",
    "statistics.json",
    "luck.json",
    "equity.parquet",
    "run.json",
)
INDEXES = {"equity": "time", "daily": "date", "strategy_daily": "date", "by_strategy": "strategy"}
TEAR_SHEET = "tearsheet.html"  # only on request
TEAR_SHEET_PAGE = Output("tear sheet", f"<head>{SIGNATURE}")
COMPARISON_PAGE = Output("comparison", f"{SIGNATURE}.*<title>Comparison of ")
CHALLENGE_PAGE = Output("challenge's page", f"{SIGNATURE}.*<title>Challenge: ")
OWN_PAGE = Output("page", SIGNATURE)  # any of the three
_LOCK = ".lock"
_UNFINISHED = ".unfinished"  # marks files as ours while an earlier run's are being replaced


def new_run_folder(name: str) -> Path:
    return Path("reports") / f"{safe_name(name)}-{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"


def check_destination(folder: Path) -> None:
    """An earlier run may be replaced, and nothing else."""
    if blocking := [path for path in (folder, *folder.parents) if path.is_file()]:
        raise InputError(f"{blocking[0]} is a file, and the run needs a folder there.")
    if _foreign_files(folder):  # or another run was caught replacing its own, so look again once it is done
        with FileLock(folder / _LOCK) if (folder / _LOCK).exists() else nullcontext():
            _refuse_foreign_files(folder)


def _foreign_files(folder: Path) -> list[str]:
    taken = [name for name in _FILES if (folder / name).exists()]
    if (folder / _UNFINISHED).exists():
        return []
    if not (run := _run_in(folder)):
        return taken
    was_swept = any(part.get("sweep") for part in (run, *run.get("folds", ())))
    return [name for name in taken if name == "trials.csv" and not was_swept]


def _refuse_foreign_files(folder: Path) -> None:
    if taken := _foreign_files(folder):
        raise InputError(
            f"{folder / taken[0]} is not a run's, and would be overwritten. Name another folder."
            if _run_in(folder)
            else f"{folder} is not a run folder, and its {taken[0]} would be overwritten. Name another."
        )


def _run_in(folder: Path) -> dict[str, Any] | None:
    try:
        run = json.loads((folder / "run.json").read_bytes())
        return run if "backtest" in run["versions"] else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def write_run_folder(folder: Path, run: RunRecord) -> None:
    from backtest.reports.page import render_report  # a run that is not saved needs none of it

    check_destination(folder)
    luck = {"verdict": run.verdict, **run.evidence}
    texts = {"metrics": run.metrics, "statistics": run.statistics, "luck": luck, "run": run.description}
    with draft_folder(folder if folder.exists() else folder.parent) as draft:
        with ThreadPoolExecutor(1) as beside:
            parquet = beside.submit(_write_parquet, draft, run)
            (draft / "report.html").write_text(render_report(run), encoding="utf-8")
            for name, values in texts.items():
                (draft / f"{name}.json").write_text(json.dumps(values, indent=2), encoding="utf-8")
            for name in run.tables.keys() & {"trades", "trials"}:
                write_csv(run.tables[name], draft / f"{name}.csv")
        parquet.result()
        if folder.exists() or not publish(draft, folder):
            _replace_files(folder, draft)


def _write_parquet(draft: Path, run: RunRecord) -> None:
    tables = {**run.tables, "daily": run.daily}
    if len(log := tables.pop("log", ())):
        tables["log"] = _numbers_apart(log)
    for name, table in tables.items():
        if f"{name}.parquet" in _FILES:
            table.reset_index(drop=name not in INDEXES).to_parquet(draft / f"{name}.parquet", index=False)


def _numbers_apart(log: pd.DataFrame) -> pd.DataFrame:
    """A column has one type, so logged words go in `text`."""
    if log["value"].dtype != object:
        return log
    words = log["value"].map(lambda value: isinstance(value, str)).astype(bool)
    return log.assign(
        value=log["value"].mask(words).astype(float), text=log["value"].where(words).astype("str")
    )


def write_run_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """As `read_whole_run` gave them."""
    check_destination(folder)
    with draft_folder(folder if folder.exists() else folder.parent) as draft:
        for name, content in files.items():
            (draft / name).write_bytes(content)
        if folder.exists() or not publish(draft, folder):
            _replace_files(folder, draft)


def read_whole_run(folder: Path) -> tuple[RunRecord, dict[str, bytes]]:
    """With the content of each file, by its name."""
    with _reading(folder):
        files = {name: (folder / name).read_bytes() for name in _FILES if (folder / name).exists()}
        return _record(folder), files


def read_run_folder(folder: Path) -> RunRecord:
    with _reading(folder):
        return _record(folder)


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    if not _run_in(folder):
        raise InputError(f"{folder} is not a finished run folder: it has no run.json of ours.")
    try:
        written = (folder / "run.json").stat().st_mtime_ns
        yield
        if (folder / "run.json").stat().st_mtime_ns != written:
            raise InputError("another run replaced it meanwhile")
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"The run in {folder} cannot be read ({error}). Run it again.") from None


def _record(folder: Path) -> RunRecord:
    def read(name: str) -> Any:
        return json.loads((folder / f"{name}.json").read_bytes())

    if (description := read("run")).get("format") != FORMAT:
        raise InputError(f"its format is {description.get('format')}, and this version reads {FORMAT}")
    daily = pd.read_parquet(folder / "daily.parquet").set_index("date")
    metrics, luck = read("metrics"), read("luck")
    cautions = _upgrade(description, metrics, luck)
    return RunRecord(
        description, metrics, read("statistics"), luck.pop("verdict"), luck, daily, cautions=cautions
    )


def _upgrade(description: dict[str, Any], metrics: dict[str, Any], luck: dict[str, Any]) -> list[str]:
    """Fill in what the folders of release 0.1.0 lack. Returns the cautions that their verdicts need."""
    cautions, profit, verdict = [], metrics["net_profit"], luck["verdict"]
    if "causes" not in verdict and verdict["favourable"] and not description["settings"]["check"]:
        cautions.append(UNCHECKED)
    if 0 < profit < 2 * (luck.get("rollover_profit") or 0):
        cautions.append(
            "Most of the profit is from trades opened around 17:00 New York. Run it again for a verdict that "
            "allows for the rollover."
        )
    short_of_money = profit < 0 and "no_money" in description["rejections"]
    description.setdefault("ruined", short_of_money or metrics["max_drawdown"] >= RUINOUS_DRAWDOWN)
    description.setdefault("breaches", [])
    description |= {"planted": None, "target_reached": None} | description
    calendars = [
        description["instruments"][symbol]["calendar"]
        for symbol in description["settings"]["data"]["symbols"]
    ]
    description.setdefault("days_a_year", max(DAYS_A_YEAR[calendar] for calendar in calendars))
    description |= {"terms": {}, "ended_early": {}, "without_bars": [], "untrained": []} | description
    description["settings"].setdefault("trust_data", False)
    metrics.setdefault("positions", metrics["trades"])
    verdict.setdefault("causes", [])
    luck |= {
        "replay_error": 0,
        "rollover_cost": None,
        "hidden_risk": {"size_grows_with_losses": False},
    } | luck
    for sweep in filter(None, [split["sweep"] for split in (description, *description["folds"])]):
        sweep |= {"excluded": {}, "fixed_terms": {}, "without_loss_limit": False} | sweep
    return cautions


def _replace_files(folder: Path, draft: Path) -> None:
    with FileLock(folder / _LOCK):
        _refuse_foreign_files(folder)  # again, since writing the draft took a while
        (folder / _UNFINISHED).touch()
        if held := _set_aside(folder, draft / "earlier"):
            publish(draft, spare := folder / new_run_folder("run").name)
            raise InputError(
                f"{held} cannot be replaced. Is it open in another program? The new run is in {spare}."
            )
        for name in filter(lambda name: (draft / name).exists(), _FILES):
            try:
                move(draft / name, folder / name)
            except PermissionError:  # a file that is held can still be read
                shutil.copyfile(draft / name, folder / name)
        (folder / _UNFINISHED).unlink()


def _set_aside(folder: Path, aside: Path) -> Path | None:
    """All of the earlier run's files, or none. Returns one that will not move, as when Excel has it open."""
    aside.mkdir()
    names = [*reversed(_FILES), *[TEAR_SHEET] * TEAR_SHEET_PAGE.is_in(folder / TEAR_SHEET)]
    for name in filter(lambda name: (folder / name).exists(), names):
        try:
            move(folder / name, aside / name)
        except PermissionError:
            for moved in filter(lambda moved: (aside / moved).exists(), reversed(names)):
                move(aside / moved, folder / moved)
            aside.rmdir()
            if _run_in(folder):
                (folder / _UNFINISHED).unlink()
            return folder / name
    return None


def write_tear_sheet(file: Path, page: str) -> Path:
    """In a run folder, the report gets a link to it."""
    TEAR_SHEET_PAGE.write(file, page)
    if file.name == TEAR_SHEET and _run_in(file.parent):
        report, link = file.with_name("report.html"), f'<a href="{TEAR_SHEET}">Tear sheet</a>'
        with draft_folder(file.parent) as draft, suppress(OSError):  # the report may be gone, or held open
            (draft / "report").write_bytes(
                report.read_bytes().replace(TEAR_SHEET_PLACE.encode(), link.encode(), 1)
            )
            move(draft / "report", report)
    return file
