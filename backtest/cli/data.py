"""The `data` commands. Each imports what it needs, so that `--help` is instant."""

import glob
import json
import sys
from datetime import date, datetime
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from backtest.cli.live import ServerZone
from backtest.errors import InputError

if TYPE_CHECKING:
    from backtest.data.parse.options import ReadOptions

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Inspect, import and download bars.")

Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files, archives or a folder.")]
Symbol = Annotated[str | None, typer.Option(help="The symbol that the files hold, or the one to pick.")]
Zone = Annotated[
    str | None,
    typer.Option(metavar="ZONE", help="For times without one: UTC, UTC+2, Europe/London, NY+7 or HistData."),
]
Columns = Annotated[
    str | None, typer.Option(help="In order, as date,time,open,high,low,close, or by name, as close=Last.")
]
Stamp = Annotated[Literal["open", "close"] | None, typer.Option(help="Which end of a bar its time is.")]
Side = Annotated[Literal["bid", "ask"] | None, typer.Option(help="Which prices the file holds.")]
Dates = Annotated[Literal["dmy", "mdy", "ymd"] | None, typer.Option(help="The order of day, month and year.")]
DecimalMark = Annotated[Literal[".", ","] | None, typer.Option(help="The decimal mark.")]
SpreadUnit = Annotated[Literal["points", "price"] | None, typer.Option(help="The unit of a spread column.")]
MaxJump = Annotated[
    float | None, typer.Option(help="A price so many times off its neighbours is damage. By default 8.")
]
RealSteps = Annotated[
    str | None,
    typer.Option(metavar="DATES", help="The dates of lasting steps in price that are real, or all."),
]
LeaveOut = Annotated[
    str | None,
    typer.Option(metavar="DATES", help="UTC dates, or spans as FIRST..LAST, whose bars to leave out."),
]
Folder = Annotated[Path, typer.Option(metavar="DIR", help="Where to keep the bars.")]

_SHOWN = ["symbol", "timeframe", "rows", "start", "end", "first_close", "last_close", "calendar"]
_COUNTED = ["weekends", "holidays", "holes", "duplicates", "widened", "spikes"]


@app.command()
def inspect(
    context: typer.Context,
    files: Files,
    symbol: Symbol = None,
    timezone: Zone = None,
    columns: Columns = None,
    stamp: Stamp = None,
    side: Side = None,
    dates: Dates = None,
    decimal: DecimalMark = None,
    spread_unit: SpreadUnit = None,
    max_jump: MaxJump = None,
    real_steps: RealSteps = None,
    leave_out: LeaveOut = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show a file's span, timeframe, holes, duplicates, spikes and spreads."""
    from backtest.data.inspection import inspect_files

    found = inspect_files(_expand(files), symbol, _reading(context))
    if as_json:
        print(json.dumps(found[0] if len(found) == 1 else _together(found), indent=2))
    else:
        print("\n\n".join(map(_as_text, found)))


@app.command("import")
def import_bars(
    context: typer.Context,
    files: Files,
    symbol: Symbol = None,
    timezone: Zone = None,
    columns: Columns = None,
    stamp: Stamp = None,
    side: Side = None,
    dates: Dates = None,
    decimal: DecimalMark = None,
    spread_unit: SpreadUnit = None,
    max_jump: MaxJump = None,
    real_steps: RealSteps = None,
    leave_out: LeaveOut = None,
    out: Folder = Path("datasets"),
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite an earlier import.")] = False,
) -> None:
    """Check files once, and keep their bars where runs find them."""
    from backtest.data.importing import import_files
    from backtest.data.notes import sentences

    for path, (bars, notes) in import_files(_expand(files), symbol, _reading(context), out, replace).items():
        print(f"Wrote {len(bars):,} rows to {path}", *sentences(notes), sep="\n  ")


@app.command()
def fetch(
    symbol: Annotated[str, typer.Argument(help="Such as EURUSD, XAUUSD or BTCUSD.")],
    start: Annotated[datetime, typer.Option("--from", formats=["%Y-%m-%d"], help="The first day, in UTC.")],
    end: Annotated[datetime, typer.Option("--to", formats=["%Y-%m-%d"], help="The day after the last.")],
    out: Folder = Path("datasets"),
    source: Annotated[
        Literal["dukascopy", "binance", "mt5"] | None,
        typer.Option(help="By default, chosen by the symbol. mt5 is your own terminal."),
    ] = None,
    url: Annotated[str | None, typer.Option(help="A mirror to use in place of the source's address.")] = None,
    max_jump: MaxJump = None,
    timezone: ServerZone = "NY+7",
) -> None:
    """Download one-minute bars. If it stops, the same command resumes."""
    from backtest.api.progress import ShownProgress
    from backtest.data.damage import MAX_JUMP
    from backtest.data.fetch.download import fetch_bars
    from backtest.data.fetch.feed import FetchError, Piece

    if source == "mt5":
        from backtest.live.fetch import fetch_from_terminal
        from backtest.live.terminal import open_terminal

        with open_terminal(timezone) as terminal:
            print(*fetch_from_terminal(terminal, symbol, start, end, out, max_jump or MAX_JUMP), sep="\n")
        return
    span, task = Piece(start.date(), end.date()), ShownProgress().task
    try:
        path, rows, empty_days = fetch_bars(symbol, span, out, task, source, url, max_jump or MAX_JUMP)
    except FetchError as error:
        print(f"Error: {error}\nWhat arrived is kept. Run the same command to resume.", file=sys.stderr)
        raise typer.Exit(1) from None
    if empty_days:
        days = ", ".join(_as_spans(empty_days))
        print(f"No bars were served for {days}. The same command asks for them again.", file=sys.stderr)
    print(f"Wrote {rows:,} rows to {path}")


def _reading(context: typer.Context) -> "ReadOptions":
    """The options that are settings of the reader, which has them under the same names."""
    from backtest.data.parse.options import ReadOptions
    from backtest.settings import parse

    given = {name: context.params.get(name) for name in ReadOptions.model_fields}
    return parse(ReadOptions, {name: value for name, value in given.items() if value is not None})


def _expand(patterns: list[Path]) -> list[Path]:
    """PowerShell leaves `*` to the command."""
    paths: list[Path] = []
    for pattern in map(Path.expanduser, patterns):
        matches = [pattern] if pattern.exists() else sorted(map(Path, glob.glob(str(pattern))))  # noqa: PTH207
        if not matches:
            raise InputError(f"There is no file or folder {pattern}.")
        paths += matches
    return paths


def _as_spans(days: list[date]) -> list[str]:
    """Days in a row as one span, since a coin may be listed years after the first day asked for."""
    runs = [list(run) for _, run in groupby(enumerate(days), lambda pair: pair[1].toordinal() - pair[0])]
    return [f"{run[0][1]}" if len(run) == 1 else f"{run[0][1]} to {run[-1][1]}" for run in runs]


def _together(found: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "rows": sum(one["rows"] for one in found),
        "start": min(one["start"] for one in found),
        "end": max(one["end"] for one in found),
        "timeframe": ", ".join(dict.fromkeys(one["timeframe"] for one in found)),
        "first_close": None,
        "last_close": None,
        "symbols": found,
    }


def _as_text(found: dict[str, Any]) -> str:
    facts = {name.replace("_", " ").capitalize(): found[name] for name in [*_SHOWN, *_COUNTED]}
    lines = [f"{label:<14}{value}" for label, value in facts.items() if value is not None]
    if found["largest_spikes"]:
        lines += ["", "Largest spikes", *(f"  {time}" for time in found["largest_spikes"])]
    if found["spread_by_hour"]:
        lines += ["", "Median spread by UTC hour, in price units"]
        lines += [
            f"  {hour:02}  {spread:.10f}".rstrip("0").rstrip(".")
            for hour, spread in found["spread_by_hour"].items()
        ]
    return "\n".join([*lines, "", *found["findings"]]).rstrip()
