"""Read a run file, with the changes that the command line makes to it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from backtest.api.job import Job
from backtest.api.loading import beside, find_strategy
from backtest.engine.strategy import Strategy, params_of
from backtest.errors import InputError
from backtest.settings import assign, parse, parse_yaml, read_yaml


def read_run_file(path: Path, changes: Sequence[str] = (), data: Path | None = None) -> tuple[Strategy, Job]:
    """`changes` are `section.key=value`, and `data` replaces `data.path`."""
    values = read_yaml(path)
    if isinstance(section := values.get("data"), dict):
        section["path"] = _from_folder(path.parent, section.get("path"))
    for change in changes:
        key, equals, text = change.partition("=")
        if not equals:
            raise InputError(f"--set {change}: write it as section.key=value, such as costs.spread=8.")
        assign(values, key.strip(), parse_yaml(text, f"--set {key}"))
    if data is not None:
        assign(values, "data.path", str(data))
    job = parse(Job, values)
    strategy = find_strategy(job.strategy, path.parent)(**job.params)
    for name, value in params_of(strategy).items():
        if isinstance(value, Path) and (found := beside(path.parent, value)).exists():
            setattr(strategy, name, found)
    return strategy, job


def _from_folder(folder: Path, paths: Any) -> Any:
    if isinstance(paths, dict):
        return {symbol: _from_folder(folder, path) for symbol, path in paths.items()}
    return str(found) if isinstance(paths, str) and (found := beside(folder, paths)).exists() else paths
