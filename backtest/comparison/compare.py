"""Gather the runs of a comparison, running those that are still only run files."""

import glob
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from backtest.api.result import Result
from backtest.api.run import Backtest, load_job_bars
from backtest.api.run_file import read_run_file, refuse_unused, sections_changed
from backtest.api.run_folder import OWN_PAGE, new_run_folder
from backtest.comparison.metatrader_file import SUFFIXES
from backtest.comparison.ranking import Comparison
from backtest.comparison.runs import ComparedRun, from_folder, from_metatrader, from_record
from backtest.errors import InputError
from backtest.reports.wording import strategy_name

_RUN_FILES = (".yaml", ".yml")


def compare(
    *runs: Result | str | Path,
    changes: Sequence[str] = (),
    data: Path | None = None,
    tell: Callable[[str], object] = lambda _: None,
) -> Comparison:
    """Each run is a result, a run folder, a run file or a MetaTrader 5 tester report. `*` is expanded.

    Run files get `changes` and `data`, as from `--set` and `--data`. Whatever cannot be read or run is left out
    and named in `skipped`. Run files run last, so that a fault in anything else shows before the long work.
    """
    refuse_unused(sections_changed(changes), "`compare`", "sweep", "walk_forward")
    sources = _each_once(found for run in runs for found in _expand(run))
    files = [one for one in sources if isinstance(one, Path) and one.suffix.lower() in _RUN_FILES]
    if (changes or data) and not files:
        raise InputError("--set and --data change run files, and none of these is one.")
    compared, skipped, results = [], {}, {}
    for source in (one for one in sources if one not in files):
        try:
            compared.append(_read(source))
        except InputError as error:
            if len(sources) == 1:
                raise
            skipped[str(source)] = str(error)
            tell(str(error))
    for file in files:
        tell(f"Running {file}")
        try:
            strategy, job = read_run_file(file, changes, data)
            results[file] = Backtest(job, strategy, load_job_bars(job)).run(strategy)
        except InputError as error:
            skipped[str(file)] = str(error)
            tell(f"Left out {file}: {error}")
    # Saved once all have run, so that each verdict counts the others among its variants.
    compared += [
        replace(from_folder(_save(results[file], file, changes, data)), name=file.stem) for file in results
    ]
    if not compared:
        faults = "".join(f"\n{file}: {why}" for file, why in skipped.items())
        raise InputError(f"There is no run to compare.{faults}")
    return Comparison(compared, skipped)


def _expand(run: Result | str | Path) -> Iterable[Result | Path]:
    if isinstance(run, Result):
        return [run]
    if not isinstance(run, str | Path):
        raise InputError(
            f"compare: give each result or path as an argument of its own, not a {type(run).__name__}."
        )
    if (path := Path(run).expanduser()).exists():
        return [path]
    if found := sorted(glob.glob(str(path))):  # noqa: PTH207, since Path.glob takes no absolute pattern
        return map(Path, found)
    raise InputError(f"There is no file or folder {run}.")


def _each_once(sources: Iterable[Result | Path]) -> list[Result | Path]:
    """By whichever path. The pattern reports/* also finds the pages of earlier comparisons, which are no runs."""
    first: dict[Result | Path, Result | Path] = {}
    for source in sources:
        if isinstance(source, Result):
            first[source] = source
        elif source.name == "report.html" and source.with_name("run.json").exists():
            first.setdefault(source.parent.resolve(), source.parent)
        elif not OWN_PAGE.is_in(source):
            first.setdefault(source.resolve(), source)
    return list(first.values())


def _read(source: Result | Path) -> ComparedRun:
    if isinstance(source, Result):
        return from_record(strategy_name(source.description["settings"]), source.record())
    if source.is_dir():
        return from_folder(source)
    if source.suffix.lower() in SUFFIXES:
        return from_metatrader(source)
    raise InputError(
        f"{source} is not a run folder, a run file (.yaml) or a MetaTrader 5 report (.html, .xlsx)."
    )


def _save(result: Result, file: Path, changes: Sequence[str], data: Path | None) -> Path:
    options = ["--data", str(data)] if data else []
    options += [word for change in changes for word in ("--set", change)]
    return result.save(new_run_folder(file.stem), ["run", str(file), *options])
