"""What a run prints."""

import sys
from pathlib import Path

from backtest.api.result import Result
from backtest.reports.figures import cautions, figures, heading, periods


def print_stand_in(symbols: list[str], run_file: Path) -> None:
    if symbols:
        print(
            f"No bars were found for {', '.join(symbols)}, so this run uses SYNTH, a simulated market.\n"
            f"To use real bars: python -m backtest run {run_file} --data PATH/{symbols[0]}.parquet",
            file=sys.stderr,
        )


def print_summary(result: Result, folder: Path) -> None:
    description = result.description
    rows = figures(result.metrics, description["settings"]["account"]["currency"])
    lines = [heading(description), *periods(description), ""]
    lines += [f"  {figure.label:<20}{figure.text:>16}" for figure in rows]
    lines += ["", *cautions(description, result.metrics), f"Report: {folder / 'report.html'}"]
    print("\n".join(lines))
