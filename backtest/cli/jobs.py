"""What the commands that take a run file share."""

import gc
import sys
import webbrowser
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from backtest.collector import uncollected

RunFile = Annotated[Path, typer.Argument(metavar="FILE.yaml", help="The run file.")]
DataPath = Annotated[Path | None, typer.Option("--data", help="A file of bars, or a folder of them.")]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Change a setting of the run file."),
]
Out = Annotated[Path | None, typer.Option(help="The run folder. By default, a new one in reports/.")]
Open = Annotated[bool, typer.Option("--open", help="Show the page in a browser.")]
WorkerCount = Annotated[
    int | None, typer.Option("--workers", help="Trials at once. By default, one for each core.")
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Work on this dask cluster.")]
MANY_CHANGES = {"allow_extra_args": True}
# Of the sections for studies, those that each command reads. `live` decides for itself whether it can follow them.
_STUDIES = {"sweep": ["sweep"], "walk-forward": ["sweep", "walk_forward"], "live": ["sweep", "walk_forward"]}


def read_settings(
    context: typer.Context, file: Path, data: Path | None, changes: list[str] | None
) -> tuple[Any, Any]:
    """The strategy and its job. One `--set` may be followed by several changes."""
    from backtest.api.run_file import OF_STUDIES, read_run_file, refuse_unused, sections_changed

    if context.args and not changes:
        raise typer.BadParameter(f"one run file at a time; {context.args[0]} is one too many.")
    changes, used = [*(changes or []), *context.args], _STUDIES.get(str(context.info_name), [])
    refuse_unused(sorted(sections_changed(changes) - set(used)), f"`{context.info_name}`", *OF_STUDIES)
    return read_run_file(file, changes, data)


@uncollected()
def read_job(
    context: typer.Context, file: Path, data: Path | None, changes: list[str] | None, sweeping: bool = False
) -> tuple[Any, Any, Any]:
    """The job, its strategy and its bars."""
    from backtest.api.run import load_job_bars
    from backtest.cli.summary import print_stand_in

    strategy, job = read_settings(context, file, data, changes)
    dataset = load_job_bars(job, sweeping=sweeping)
    gc.freeze()  # the libraries are loaded by now, and need never be searched for garbage
    print_stand_in(dataset.stands_in_for, job)
    return job, strategy, dataset


def report(
    make_result: Callable[[], Any], name: str, out: Path | None, show: bool, tear_sheet: bool = False
) -> None:
    from backtest.api.run_folder import TEAR_SHEET, TEAR_SHEET_PAGE, check_destination, new_run_folder
    from backtest.cli.summary import print_summary
    from backtest.folders import check_writable

    if out:
        check_destination(out)
    if out and tear_sheet:
        TEAR_SHEET_PAGE.check(out / TEAR_SHEET)
    check_writable(out or new_run_folder(name).parent)
    result = make_result()
    symbols = result.description["settings"]["data"]["symbols"]
    folder = out or new_run_folder(f"{name}-{symbols[0]}" if len(symbols) == 1 else name)
    try:
        result.save(folder, sys.argv[1:])
    except Exception:
        print_summary(result, None)
        raise
    print_summary(result, folder)
    if tear_sheet:
        print(f"Tear sheet: {result.tear_sheet(folder / TEAR_SHEET)}")
    if show:
        webbrowser.open((folder / "report.html").resolve().as_uri())
