"""The commands. Each imports what it needs, so that `--help` is instant."""

import sys
import webbrowser
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from backtest.cli import data as data_commands
from backtest.cli.faults import users_fault
from backtest.version import __version__

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.add_typer(data_commands.app, name="data")

RunFile = Annotated[Path, typer.Argument(metavar="FILE.yaml", help="The run file.")]
DataPath = Annotated[Path | None, typer.Option("--data", help="A file of bars, or a folder of them.")]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Change a setting of the run file."),
]
Out = Annotated[Path | None, typer.Option(help="The run folder. By default, a new one in reports/.")]
Open = Annotated[bool, typer.Option("--open", help="Show the report in a browser.")]
_MANY_CHANGES = {"allow_extra_args": True}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Test neural trading strategies against a faithful, fast retail broker."""


def _read(
    context: typer.Context, file: Path, data: Path | None, changes: list[str] | None
) -> tuple[Any, Any, Any]:
    """The job, its strategy and its bars. One `--set` may be followed by several changes."""
    from backtest.api.run import load_job_bars
    from backtest.api.run_file import read_run_file
    from backtest.cli.summary import print_stand_in

    if context.args and not changes:
        raise typer.BadParameter(f"one run file at a time; {context.args[0]} is one too many.")
    strategy, job = read_run_file(file, [*(changes or []), *context.args], data)
    dataset = load_job_bars(job)
    print_stand_in(dataset.stands_in_for, file)
    return job, strategy, dataset


def _report(make_result: Callable[[], Any], name: str, out: Path | None, open_report: bool) -> None:
    from backtest.api.run_folder import check_destination, new_run_folder
    from backtest.cli.summary import print_summary

    if out:
        check_destination(out)
    result = make_result()
    symbols = result.description["settings"]["data"]["symbols"]
    folder = result.save(out or new_run_folder(f"{name}-{symbols[0]}" if len(symbols) == 1 else name))
    print_summary(result, folder)
    if open_report:
        webbrowser.open((folder / "report.html").resolve().as_uri())


@app.command(context_settings=_MANY_CHANGES)
def run(
    context: typer.Context,
    file: RunFile,
    data: DataPath = None,
    changes: Changes = None,
    out: Out = None,
    open_report: Open = False,
) -> None:
    """Train if needed, test, and write the report."""
    from backtest.api.run import Backtest

    job, strategy, dataset = _read(context, file, data, changes)
    _report(lambda: Backtest(job, strategy, dataset).run(strategy), file.stem, out, open_report)


@app.command(context_settings=_MANY_CHANGES)
def walk_forward(
    context: typer.Context,
    file: RunFile,
    data: DataPath = None,
    changes: Changes = None,
    out: Out = None,
    open_report: Open = False,
) -> None:
    """Train and test fold after fold, and report the tests as one run."""
    from backtest.api.walk_forward import walk

    inputs = _read(context, file, data, changes)
    _report(lambda: walk(*inputs), f"{file.stem}-walk", out, open_report)


@app.command(context_settings=_MANY_CHANGES)
def train(
    context: typer.Context,
    file: RunFile,
    data: DataPath = None,
    changes: Changes = None,
    out: Annotated[
        Path | None, typer.Option(help="Also put a copy of each symbol's model in this folder.")
    ] = None,
) -> None:
    """Train and store the model without testing it. `--set version=NAME` names it."""
    from backtest.api.train import train_models
    from backtest.folders import safe_name
    from backtest.learning.store import load_model, name_model

    for symbol, model in train_models(*_read(context, file, data, changes)).items():
        print(f"{symbol}: {model['folder']}")
        if out:
            name_model(out / safe_name(symbol), *load_model(Path(model["folder"])))


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path()) -> None:
    """Make a workspace with example strategies. No file is overwritten."""
    from backtest.api.workspace import init_workspace

    for file in init_workspace(folder):
        print(f"Wrote {file}")
    print(f"In {folder.resolve()}, try: python -m backtest run strategies/cross.yaml")


@app.command()
def new(name: str, kind: Literal["on_bar", "signals", "neural", "replay"] = "on_bar") -> None:
    """Write a working strategy and its run file in strategies/."""
    from backtest.api.workspace import new_strategy

    files = new_strategy(name, kind)
    print(f"Wrote {' and '.join(map(str, files))}. Run it: python -m backtest run {files[-1]}")


def main() -> None:
    try:
        app(prog_name="backtest")
    except Exception as error:
        if (message := users_fault(error)) is None:
            raise
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(2)
