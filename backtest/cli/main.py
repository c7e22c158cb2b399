"""The commands. Each imports what it needs, so that `--help` is instant."""

import io
import json
import sys
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from backtest.cli import data as data_commands
from backtest.cli import live as live_commands
from backtest.cli.challenge import challenge
from backtest.cli.faults import users_fault
from backtest.cli.jobs import (
    MANY_CHANGES,
    Changes,
    DataPath,
    Open,
    Out,
    RunFile,
    Scheduler,
    WorkerCount,
    read_job,
    report,
)
from backtest.cli.stopping import stoppable
from backtest.errors import InputError, require_extra
from backtest.version import __version__

if TYPE_CHECKING:
    from backtest.api.result import Result

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.add_typer(data_commands.app, name="data")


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


@app.command(context_settings=MANY_CHANGES)
def run(
    context: typer.Context,
    file: RunFile,
    data: DataPath = None,
    changes: Changes = None,
    out: Out = None,
    show: Open = False,
    tear_sheet: Annotated[bool, typer.Option("--tear-sheet", help="Add the quantstats tear sheet.")] = False,
) -> None:
    """Train if needed, test, and write the report."""
    job, strategy, dataset = read_job(context, file, data, changes)
    from backtest.api.rerun import confirm_rerun
    from backtest.api.run import Backtest
    from backtest.api.run_file import sections_changed

    def make_result() -> "Result":
        result = Backtest(job, strategy, dataset).run(strategy)
        return confirm_rerun(file, result, sections_changed([*(changes or []), *context.args], data))

    report(make_result, file.stem, out, show, tear_sheet)


@app.command()
def compare(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Run folders, run files or MetaTrader 5 reports.")
    ],
    data: DataPath = None,
    changes: Changes = None,
    out: Annotated[Path | None, typer.Option(help="The page. By default, a new one in reports/.")] = None,
    show: Open = False,
) -> None:
    """Put runs side by side, and test whether the best really beats the rest."""
    from backtest.cli.compare import compare_runs

    page = compare_runs(runs, out, changes or [], data)
    if show:
        webbrowser.open(page.resolve().as_uri())


@app.command(context_settings=MANY_CHANGES)
def train(
    context: typer.Context,
    file: RunFile,
    data: DataPath = None,
    changes: Changes = None,
    out: Annotated[
        Path | None, typer.Option(help="Also put a copy of each symbol's model in this folder.")
    ] = None,
    scheduler: Scheduler = None,
) -> None:
    """Train and store the model without testing it. `--set version=NAME` names it."""
    from backtest.deploy.train import train_models
    from backtest.folders import check_writable, safe_name
    from backtest.learning.storage.store import load_model, name_model

    for folder in filter(None, (Path("nets"), out)):
        check_writable(folder)
    for symbol, model in train_models(*read_job(context, file, data, changes), scheduler).items():
        print(f"{symbol}: {model['folder']}")
        if out:
            name_model(out / safe_name(symbol), *load_model(Path(model["folder"])))


@app.command(context_settings=MANY_CHANGES)
def walk_forward(
    context: typer.Context,
    file: RunFile,
    data: DataPath = None,
    changes: Changes = None,
    out: Out = None,
    show: Open = False,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
) -> None:
    """Train and test fold after fold, and report the tests as one run."""
    inputs = read_job(context, file, data, changes)
    from backtest.sweeps.journal import keeping_trials
    from backtest.sweeps.walk_forward import walk

    with keeping_trials():
        report(lambda: walk(*inputs, workers, scheduler), f"{file.stem}-walk", out, show)


@app.command(context_settings=MANY_CHANGES)
def sweep(
    context: typer.Context,
    file: RunFile,
    data: DataPath = None,
    changes: Changes = None,
    out: Out = None,
    show: Open = False,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
) -> None:
    """Choose among the `sweep` section's settings on training data, and test the winner."""
    job, strategy, dataset = read_job(context, file, data, changes, sweeping=True)
    from backtest.sweeps.journal import keeping_trials
    from backtest.sweeps.optimise import choose_and_test, open_cluster

    with keeping_trials(), open_cluster(scheduler, dataset) as cluster:
        report(
            lambda: choose_and_test(job, strategy, dataset, workers, cluster), f"{file.stem}-sweep", out, show
        )


app.command(context_settings=MANY_CHANGES)(challenge)


@app.command(context_settings=MANY_CHANGES)
def predict(
    context: typer.Context,
    file: RunFile,
    data: DataPath = None,
    changes: Changes = None,
    account: Annotated[
        str, typer.Option(help="Its state, such as '{balance: 9800, long_lots: 0.1}', or a file of that.")
    ] = "{}",
    out: Annotated[Path | None, typer.Option(help="Also write the JSON to this file.")] = None,
) -> None:
    """Print the stored model's decision for the newest closed bar: a line of JSON for each symbol."""
    from backtest.deploy.live import predict
    from backtest.folders import Output
    from backtest.settings import parse_yaml, read_yaml

    answers = Output(
        "answer of `predict`", r'\A(null\s+)*({"symbol": "[^"]*", "time": "[^"]*", "model": |\Z)'
    )
    if out:
        answers.check(out)
    state = (
        parse_yaml(account, "--account") if ":" in account[2:] or "{" in account else read_yaml(Path(account))
    )
    job, strategy, dataset = read_job(context, file, data, changes)
    if dataset.stands_in_for:
        raise InputError(f"A decision needs real bars of {dataset.stands_in_for[0]}. Name them with --data.")
    print(text := "\n".join(map(json.dumps, predict(job, strategy, dataset, state))))
    if out:
        answers.write(out, f"{text}\n")


@app.command(context_settings=MANY_CHANGES)
def export(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE.yaml", help="A run file, or a run folder.")],
    data: DataPath = None,
    changes: Changes = None,
    out: Annotated[Path | None, typer.Option(help="A new folder. By default, one in reports/.")] = None,
) -> None:
    """Write the trained model as ONNX files, and check that they make the same trades."""
    require_extra("export", "onnx", "onnxruntime", "onnxscript")
    from backtest.api.run_folder import new_run_folder
    from backtest.deploy.export import export_models

    inputs = read_job(context, file, data, changes)
    for folder, check in export_models(*inputs, out or new_run_folder(f"{file.stem}-onnx")).items():
        same = (
            f"{check['same_trades']} of {check['trades']} trades are the same"
            if check["trades"]
            else "there was no trade to compare"
        )
        print(f"{folder}: on {check['bars']:,} test bars the outputs agree, and {same}")


app.command(context_settings=MANY_CHANGES)(live_commands.live)
app.command()(live_commands.reconcile)


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path()) -> None:
    """Make a workspace with example strategies. No file is overwritten."""
    from backtest.cli.workspace import init_workspace

    for file in init_workspace(folder):
        print(f"Wrote {file}")
    print(f"In {folder.resolve()}, try: python -m backtest run strategies/cross.yaml")


@app.command()
def new(name: str, kind: Literal["on_bar", "signals", "neural", "replay"] = "on_bar") -> None:
    """Write a working strategy and its run file in strategies/."""
    from backtest.cli.workspace import new_strategy

    files = new_strategy(name, kind)
    print(f"Wrote {' and '.join(map(str, files))}. Run it: python -m backtest run {files[-1]}")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, it lacks most alphabets
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with stoppable():
            app(prog_name="backtest")
    except Exception as error:
        if (message := users_fault(error)) is None:
            raise
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(2)
