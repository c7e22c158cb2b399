"""The ways in which a user can run a case."""

import io
import runpy
import signal
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from random import Random
from unittest.mock import patch

import pandas as pd
import yaml

from backtest import InputError, load_run, run, walk_forward
from tests.laws.markets import LENGTHS
from tests.live.fake_terminal import FakeTerminal


class Inapplicable(Exception):
    """The law says nothing of this case."""


def assume(condition, what):
    if not condition:
        raise Inapplicable(what)


def call(function, case, bars=None, **changes):
    """`run`, or one of its like. The `changes` replace whole sections."""
    strategy, sections = case.arguments(bars := bars or case.market.bars())
    return function(strategy, bars, **sections | changes)


def baseline(case, bars=None, **changes):
    """A plain run. Whatever it accepts, every other way of running must accept too."""
    bars = bars or case.market.bars()
    assume(all(len(own) > 10 for own in bars.values()), "a symbol has hardly any bars")
    try:
        return call(run, case, bars, **changes)
    except InputError as error:
        raise Inapplicable(f"refused: {error}") from None


def calendar_folds(case):
    """The sections of a walk-forward over the case's test, in about four folds."""
    market = case.market
    days, history = market.test_length.days, (market.history * LENGTHS[market.timeframe]).days
    assume(days >= 4 and 4 <= history < 1000, "too short or too long for folds of days")
    usual = "1M" if days > 50 else "1W" if days > 9 else "1D"
    every = Random(case.seed).choice([f"{days // 4}D", usual])
    return {"train": {}, "test": {}, "walk_forward": {"train": f"{history}D", "every": every}}


def walked(case, bars, **changes):
    """A fold may have too few bars to learn from, where a run has not."""
    try:
        return call(walk_forward, case, bars, **calendar_folds(case) | changes)
    except InputError as error:
        if any(member.learns for member in case.members):
            raise Inapplicable(f"refused: {error}") from None
        raise


def command(*arguments):
    """What the command line prints. A mistake in the input is raised."""
    output, errors = io.StringIO(), io.StringIO()
    with (
        patch("sys.argv", ["backtest", *map(str, arguments)]),
        redirect_stdout(output),
        redirect_stderr(errors),
    ):
        try:
            runpy.run_module("backtest", run_name="__main__")
        except SystemExit as stopped:
            if stopped.code:
                raise InputError(errors.getvalue().strip().splitlines()[-1]) from None
    return output.getvalue()


def _parquet(bars, stem):
    bars.to_parquet(path := f"{stem}.parquet")
    return path


def run_file(case, bars, write=_parquet):
    """`write` saves a symbol's bars, and gives the file's name."""
    strategy, sections = case.arguments(bars)
    paths = {symbol: write(own, Path(symbol).resolve()) for symbol, own in bars.items()}
    sections["data"] |= {"path": paths}
    named = {"strategies": strategy} if isinstance(strategy, list) else {"strategy": strategy}
    (file := Path("case.yaml")).write_text(yaml.safe_dump(named | sections))
    return file


def replayed(case, bars):
    command("live", run_file(case, bars), "--venue", "replay", "--out", "replayed")
    return load_run("replayed")


def on_the_terminal(case, bars):
    """Ctrl-C comes as the bars end. One run in four is dry."""
    sections = {key: value for key, value in case.sections().items() if key in ("account", "costs", "fills")}
    step = LENGTHS[case.market.listings[0].finest] // pd.Timedelta(seconds=1)
    fake = FakeTerminal(bars, case.market.test_start, pace=1, symbols=list(bars), **sections)
    fake.on_end = lambda: signal.raise_signal(signal.SIGINT)
    sleep = fake.sleep

    def quicken(seconds):
        """The clock runs a bar at a time, once the loop has started and looks at the market."""
        fake.pace = step if Path("live/journal.sqlite").exists() and fake.now - started > 5e6 else 1
        sleep(seconds)

    fake.sleep, started = quicken, fake.now
    with fake.installed():
        options = "--max-lots", 1e9, "--max-orders", 10_000, *["--dry-run"] * (case.seed % 4 == 0)
        command("live", run_file(case, bars), "--venue", "mt5", "--out", "live", *options)
    return load_run("live")
