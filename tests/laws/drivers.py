"""The ways in which a user can run a case."""

import io
import runpy
import signal
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import yaml

from backtest import InputError, load_run, run
from tests.laws.markets import LENGTHS
from tests.live.fake_terminal import FakeTerminal


class Inapplicable(Exception):
    """The law says nothing of this case."""


def assume(condition, what):
    if not condition:
        raise Inapplicable(what)


def call(function, case, bars=None, **changes):
    """`run`, or one of its like. The `changes` replace whole sections."""
    strategy, sections = case.arguments()
    return function(strategy, bars or case.market.bars(), **sections | changes)


def baseline(case, bars=None, function=run, **changes):
    """A plain run. Whatever it accepts, every other way of running must accept too."""
    bars = bars or case.market.bars()
    assume(all(len(own) > 10 for own in bars.values()), "a symbol has hardly any bars")
    try:
        return call(function, case, bars, **changes)
    except InputError as error:
        raise Inapplicable(f"refused: {error}") from None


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


def run_file(case, bars, write=lambda bars, stem: _parquet(bars, stem)):
    """`write` saves a symbol's bars, and gives the file's name."""
    strategy, sections = case.arguments()
    paths = {symbol: write(own, Path(symbol).resolve()) for symbol, own in bars.items()}
    sections["data"] |= {"path": paths}
    named = {"strategies": strategy} if isinstance(strategy, list) else {"strategy": strategy}
    (file := Path("case.yaml")).write_text(yaml.safe_dump(named | sections))
    return file


def _parquet(bars, stem):
    bars.to_parquet(path := f"{stem}.parquet")
    return path


def replayed(case, bars):
    command("live", run_file(case, bars), "--venue", "replay", "--out", "replayed")
    return load_run("replayed")


def on_the_terminal(case, bars):
    """Ctrl-C comes as the bars end."""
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
        limits = "--max-lots", 1e9, "--max-orders", 10_000
        command("live", run_file(case, bars), "--venue", "mt5", "--out", "live", *limits)
    return load_run("live")
