"""The `challenge` command."""

import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from backtest.cli.jobs import Changes, DataPath, Open, RunFile, read_job


def challenge(
    context: typer.Context,
    file: RunFile,
    data: DataPath = None,
    changes: Changes = None,
    every: Annotated[str, typer.Option(help="How often a fresh account starts: 1D, 1W, 1M.")] = "1W",
    days: Annotated[float | None, typer.Option(help="The time limit of an attempt.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The folder for the page and the table. By default, a new one in reports/."),
    ] = None,
    show: Open = False,
) -> None:
    """Start a fresh account at many dates, and see how many pass the `rules`."""
    from backtest.api.run_folder import new_run_folder
    from backtest.cli.summary import table_lines
    from backtest.reports.challenge import OUTCOMES, challenge_finding, outcome_shares
    from backtest.sweeps.challenge import PAGE, attempt_challenge, check_challenge_folder

    out = out or new_run_folder(f"{file.stem}-challenge")
    check_challenge_folder(out)
    found = attempt_challenge(*read_job(context, file, data, changes), every, days)
    _, title, reason = challenge_finding(found, found.random, found.suspicion)
    rows = [
        {"Outcome": OUTCOMES[outcome], "This strategy": f"{own:.0%}", "Random entries": f"{random:.0%}"}
        for outcome, own, random in outcome_shares(found, found.random).itertuples()
    ]
    took = [] if found.days_to_pass is None else [f"The median pass took {found.days_to_pass:.0f} days."]
    print("\n".join([f"{title}.", "", *table_lines(rows), "", *took, reason]))
    print(f"Report: {(page := found.save(out) / PAGE)}")
    if show:
        webbrowser.open(page.resolve().as_uri())
