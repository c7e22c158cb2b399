"""What a run prints."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from backtest.api.job import Job
from backtest.api.result import Result
from backtest.reports.labels import labelled_metrics
from backtest.reports.search import fold_rows, fold_sentences, sweep_sentences
from backtest.reports.summary import alarms
from backtest.reports.terms import term_lines
from backtest.reports.wording import (
    cautions,
    heading,
    model_sentences,
    periods,
    planted_sentences,
)

_WORDS = (
    "Cost",
    "Run",
    "Strategy",
    "Outcome",
    "Verdict",
    "Trained",
    "Tested",
    "Chosen",
)  # the columns that are not numbers


def print_stand_in(symbols: list[str], job: Job) -> None:
    if symbols:
        start, end = job.train.start or job.test.start, job.test.end or job.train.end
        first, last = (f"{time:%Y-%m-%d}" if time else "YYYY-MM-DD" for time in (start, end))
        edge = " with a planted edge" if job.data.synth.edge else ""
        print(
            f"No bars were found for {', '.join(symbols)}, so this run uses SYNTH, a simulated market{edge}.\n"
            "For real bars, name a file with --data, or download them:\n"
            f"  python -m backtest data fetch {symbols[0]} --from {first} --to {last}",
            file=sys.stderr,
        )


def print_summary(result: Result, folder: Path | None) -> None:
    """Without a `folder`, saving failed."""
    description, run = result.description, result.record()
    rows = labelled_metrics(result.metrics, description["settings"]["account"]["currency"])
    lines = [heading(description), *planted_sentences(description, result.metrics), *periods(description), ""]
    if told := alarms(description, result.equity, result.orders):
        lines += [*told, ""]
    if description["sweep"]:
        lines += [*sweep_sentences(description["sweep"]), ""]
    if folds := description["folds"]:
        lines += [*table_lines(fold_rows(folds, result.metrics)), *fold_sentences(folds, result.metrics), ""]
    if description["settings"]["strategies"]:
        lines += [*table_lines(_member_rows(result)), ""]
    lines += [f"  {row.label:<22}{row.text:>16}" for row in rows]
    lines += ["", *term_lines(description), "", *model_sentences(description, result.metrics)]
    lines += [f"Verdict: {run.verdict['title']}. {run.verdict['reason']}"]
    lines += cautions(run, with_ruin=False)
    lines += [f"Report: {folder / 'report.html'}"] if folder else []
    print("\n".join(lines))


def _member_rows(result: Result) -> list[dict[str, str]]:
    members = result.by_strategy[["net_profit", "trades", "win_rate", "sharpe"]]
    return [
        {"Strategy": name} | {one.label: one.text for one in labelled_metrics(figures)}
        for name, figures in members.astype(object).where(members.notna(), None).to_dict("index").items()
    ]


def table_lines(rows: Sequence[Mapping[str, str]]) -> list[str]:
    """Under the rows' keys. Nothing is cut short or wrapped, so that the output can be searched."""
    table = [{label: label for label in rows[0]}, *rows]
    widths = {label: max(len(row[label]) for row in table) for label in rows[0]}
    forms = {label: f"{'<' if label in _WORDS else '>'}{width}" for label, width in widths.items()}
    return ["  " + "  ".join(format(row[key], forms[key]) for key in forms).rstrip() for row in table]
