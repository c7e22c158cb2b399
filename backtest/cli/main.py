"""The commands. Each imports what it needs, so that `--help` is instant."""

import sys
import webbrowser
from pathlib import Path
from typing import Annotated, Literal

import typer

from backtest.cli.faults import users_fault
from backtest.version import __version__

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)

RunFile = Annotated[Path, typer.Argument(metavar="FILE.yaml", help="The run file.")]
DataPath = Annotated[Path | None, typer.Option("--data", help="A file of bars, or a folder of them.")]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Change a setting of the run file."),
]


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


@app.command(context_settings={"allow_extra_args": True})
def run(
    context: typer.Context,
    file: RunFile,
    data: DataPath = None,
    changes: Changes = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder. By default, a new one in reports/.")
    ] = None,
    open_report: Annotated[bool, typer.Option("--open", help="Show the report in a browser.")] = False,
) -> None:
    """Train if needed, test, and write the report."""
    from backtest.api.run import Backtest
    from backtest.api.run_file import read_run_file
    from backtest.api.run_folder import check_destination, new_run_folder
    from backtest.cli.summary import print_stand_in, print_summary

    if context.args and not changes:
        raise typer.BadParameter(f"one run file at a time; {context.args[0]} is one too many.")
    strategy, job = read_run_file(file, [*(changes or []), *context.args], data)
    if out:
        check_destination(out)
    backtest = Backtest(job, strategy)
    print_stand_in(backtest.dataset.stands_in_for, file)
    result = backtest.run(strategy)
    symbols = backtest.testing.symbols
    folder = result.save(
        out or new_run_folder(f"{file.stem}-{symbols[0]}" if len(symbols) == 1 else file.stem)
    )
    print_summary(result, folder)
    if open_report:
        webbrowser.open((folder / "report.html").resolve().as_uri())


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
