"""Read a run file, with the changes that the command line makes to it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from backtest.api.job import Job
from backtest.api.loading import beside, find_strategy
from backtest.api.portfolio import Named, entries_of, join, naming
from backtest.api.run_folder import read_run_folder
from backtest.engine.parameters import path_params
from backtest.engine.strategy import Strategy
from backtest.errors import InputError
from backtest.learning.storage.opened_files import file_digest
from backtest.settings import assign, parse, parse_yaml, read_yaml

OF_STUDIES = ("sweep", "walk_forward")


def is_run_file(name: object) -> bool:
    """Or a run folder."""
    return isinstance(name, Path) or (
        isinstance(name, str)
        and (name.lower().endswith((".yaml", ".yml")) or Path(name, "run.json").is_file())
    )


def read_run_file(
    path: Path,
    changes: Sequence[str] = (),
    data: Path | None = None,
    sections: Mapping[str, Any] | None = None,
) -> tuple[Strategy, Job]:
    """`path` may be a run folder. `changes` are `section.key=value`, and `data` replaces `data.path`.

    The keys of `sections` replace those that the file has under the same headings.
    """
    values, folder = _read_settings(path)
    for name, given in (sections or {}).items():
        both = isinstance(given, Mapping) and isinstance(values.get(name), dict)
        values[name] = values[name] | dict(given) if both else given
    for change in changes:
        key, equals, text = change.partition("=")
        if not equals:
            raise InputError(f"--set {change}: write it as section.key=value, such as costs.spread=8.")
        if values.get("strategies") and key.strip().startswith(
            ("strategies.", "data.symbols", "data.timeframe")
        ):
            raise InputError(
                f"--set {key}: a portfolio's members have their own. Change it in their run files."
            )
        assign(values, key.strip(), parse_yaml(text, f"--set {key}"))
    if data is not None:
        assign(values, "data.path", str(data))
    if values.get("strategies") in (None, []):
        return _strategy_and_job(values, folder)
    return join([_member(entry, folder) for entry in entries_of(values)], values)


def sections_changed(changes: Sequence[str], data: Path | None = None) -> set[str]:
    return {change.partition("=")[0].strip().partition(".")[0] for change in changes} | (
        {"data"} if data else set()
    )


def refuse_unused(given: Iterable[str], by: str, *unused: str) -> None:
    """A run file may hold the sections of other commands. One that is `given` beside it is meant for this one."""
    if found := [name for name in given if name in unused]:
        raise InputError(f"{found[0]}: {by} does not use this section. Leave it out.")


def _read_settings(path: Path) -> tuple[dict[str, Any], Path]:
    folder, values = (Path(), _settings_of_run(path)) if path.is_dir() else (path.parent, read_yaml(path))
    return _with_paths_from(folder, values), folder


def _with_paths_from(folder: Path, values: dict[str, Any]) -> dict[str, Any]:
    if isinstance(section := values.get("data"), dict) and "path" in section:
        section["path"] = _from_folder(folder, section["path"])
    return values


def _member(entry: Any, folder: Path) -> Named:
    """A run file, or its settings written in place."""
    if isinstance(entry, dict):
        values = _with_paths_from(folder, entry.copy())
        name = values.pop("name", None) or str(values.get("strategy")).rpartition(":")[2]
    elif isinstance(entry, str):
        path = beside(folder, entry)
        name, (values, folder) = path.stem, _read_settings(path)
    else:
        raise InputError(f"strategies: {entry!r} should be a run file, such as cross.yaml.")
    if values.get("strategies"):
        raise InputError(f"strategies: {name} is a portfolio itself. List its members instead.")
    with naming(name):
        return Named(str(name), *_strategy_and_job(values, folder))


def _strategy_and_job(values: Mapping[str, Any], folder: Path) -> tuple[Strategy, Job]:
    job = parse(Job, values)
    cls = find_strategy(job.strategy, folder, fresh=True)
    paths = {name: job.params.get(name, getattr(cls, name, None)) for name in path_params(cls)}
    strategy = cls(**job.params | {name: _from_folder(folder, path) for name, path in paths.items() if path})
    source, _, name = job.strategy.rpartition(":")
    if source.endswith(".py"):  # as seen from the workspace, so that the run folder's settings can be run
        file = Path(os.path.normpath(beside(folder, source))).as_posix()
        job = job.model_copy(update={"strategy": f"{file}:{name}"})
    return strategy, job


def _settings_of_run(folder: Path) -> dict[str, Any]:
    description = read_run_folder(folder).description
    if description["folds"]:
        raise InputError(f"{folder} is a walk-forward, with a model for each fold. Name its run file.")
    sources = description.get("sources", {})  # earlier releases kept none
    if edited := [name for name, digest in sources.items() if file_digest(name) != digest]:
        raise InputError(
            f"{edited[0]} {'has changed' if Path(edited[0]).exists() else 'is gone'} since the run in {folder}, so "
            "that run cannot be made again. Put the file back as it was, or name the run file to use the new code."
        )
    settings = description["settings"]
    stored = {Path(model["folder"]).name for model in description["models"].values() if model["folder"]}
    left_out = description["untrained"] or description["without_bars"]  # they may have no such model
    serves_all = len(stored) == 1 and not settings.get("strategies") and not left_out
    return settings | ({"version": stored.pop()} if serves_all else {})


def _from_folder(folder: Path, paths: Any) -> Any:
    if isinstance(paths, dict):
        return {symbol: _from_folder(folder, path) for symbol, path in paths.items()}
    return (
        str(found) if isinstance(paths, str | Path) and (found := beside(folder, paths)).exists() else paths
    )
