"""Read a run file, with the changes that the command line makes to it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from backtest.api.job import Job
from backtest.api.loading import beside, find_strategy
from backtest.api.run_folder import read_run_folder
from backtest.engine.parameters import path_params
from backtest.engine.strategy import Strategy
from backtest.errors import InputError
from backtest.settings import assign, parse, parse_yaml, read_yaml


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
    folder, values = (Path(), _settings_of_run(path)) if path.is_dir() else (path.parent, read_yaml(path))
    if isinstance(section := values.get("data"), dict):
        section["path"] = _from_folder(folder, section.get("path"))
    for name, given in (sections or {}).items():
        both = isinstance(given, Mapping) and isinstance(values.get(name), dict)
        values[name] = values[name] | dict(given) if both else given
    for change in changes:
        key, equals, text = change.partition("=")
        if not equals:
            raise InputError(f"--set {change}: write it as section.key=value, such as costs.spread=8.")
        assign(values, key.strip(), parse_yaml(text, f"--set {key}"))
    if data is not None:
        assign(values, "data.path", str(data))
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
    stored = {Path(model["folder"]).name for model in description["models"].values() if model["folder"]}
    return description["settings"] | ({"version": stored.pop()} if len(stored) == 1 else {})


def _from_folder(folder: Path, paths: Any) -> Any:
    if isinstance(paths, dict):
        return {symbol: _from_folder(folder, path) for symbol, path in paths.items()}
    return (
        str(found) if isinstance(paths, str | Path) and (found := beside(folder, paths)).exists() else paths
    )
