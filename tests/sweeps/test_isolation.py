"""Whatever a trial writes to, each row is that of a single run in a fresh process."""

import random
import threading

import numpy as np
import pytest

from backtest import Signals, Strategy, optimise, run, simulate_bars, sweep

GRID = {"length": [5, 9, 14, 20, 27, 35], "stop": [60, 90]}


def market():
    return {"SYNTH": simulate_bars(end="2024-01-04")}


def writeable(column):
    values = column.to_numpy()
    values.flags.writeable = True
    return values


def fresh_class(name):
    cache, level, generator, buffer = {}, None, np.random.default_rng(0), np.zeros(1)

    def seeded(draw):
        return lambda own, bars: bars.close + 1e-3 * (np.array([draw() for _ in range(len(bars))]) - 0.5)

    def with_numpy(own, bars):
        np.random.seed(own.length)  # noqa: NPY002
        return seeded(np.random.random)(own, bars)

    def with_python(own, bars):
        if own.length < 14:  # so the first trials show nothing
            return bars.open
        random.seed(1)
        return seeded(random.random)(own, bars)

    def with_torch(own, bars):
        import torch

        torch.manual_seed(own.length)
        return bars.close + 1e-3 * (sum(torch.rand(len(bars)) for _ in range(50)).numpy() - 25)

    def into_a_mean(own, bars):
        mean = writeable(bars.close.rolling(20).mean())
        mean *= 1 + own.length * 1e-5
        return mean

    def into_once(own, bars):
        mean = own.once(lambda bars: bars[["high", "low"]].rolling(20).mean(), bars)
        mean["high"].array[:] += own.length * 1e-5
        return mean["high"]

    def into_the_bars(own, bars):
        writeable(bars.open)[:] += own.length * 1e-6
        return bars.open

    def in_a_cache(own, bars):
        return cache.setdefault(own.symbol, bars.close.rolling(own.length).mean())

    def in_a_late_cache(own, bars):
        return bars.close.rolling(
            cache.setdefault(own.length > 20, own.length) if own.length > 20 else 3
        ).mean()

    def on_the_class(own, bars):
        type(own).seen += [own.length]
        return bars.close.rolling(sum(own.seen)).mean()

    def through_a_variable(own, bars):
        nonlocal level
        level = own.length
        return own.once(lambda closes: closes.rolling(level).mean(), bars.close)

    def in_an_array(own, bars):
        buffer[0] += own.length
        return bars.close.rolling(int(buffer[0])).mean()

    compute = (locals() | {"unseeded": seeded(np.random.random)})[name] if name != "generator" else None

    class Sharing(Strategy):
        length: int = 5
        stop: int = 60
        seen = []  # noqa: RUF012

        def signals(self, bars):
            mean = compute(self, bars) if compute else seeded(generator.random)(self, bars)
            return Signals(lots=0.1 * (bars.close > mean), sl_points=self.stop)

    return Sharing


WAYS = ["with_numpy", "with_python", "with_torch", "unseeded", "generator", "into_a_mean", "into_once"]
WAYS += [
    "into_the_bars",
    "in_a_cache",
    "in_a_late_cache",
    "on_the_class",
    "through_a_variable",
    "in_an_array",
]


def single_runs(name, table):
    for row in table.itertuples():
        np.random.seed(0)  # noqa: NPY002
        strategy = fresh_class(name)(length=row.length, stop=row.stop)
        yield run(strategy, market(), check=False).metrics["net_profit"]


@pytest.mark.parametrize("name", WAYS)
def test_rows_are_those_of_single_runs(name):
    tables = []
    for workers, check in ((1, False), (3, name != "unseeded")):
        np.random.seed(0)  # noqa: NPY002
        tables.append(sweep(fresh_class(name), market(), grid=GRID, workers=workers, check=check))
    assert tables[0].equals(tables[1])
    assert tables[0]["net_profit"].tolist() == list(single_runs(name, tables[0]))


@pytest.mark.parametrize("name", ["unseeded", "in_a_cache"])
def test_so_are_those_of_worker_processes(name, monkeypatch):
    monkeypatch.setattr("backtest.sweeps.workers._WORTH_PROCESSES", 0)
    monkeypatch.setattr("backtest.sweeps.workers.include_users_modules", lambda: None)
    np.random.seed(0)  # noqa: NPY002
    table = sweep(fresh_class(name), market(), grid=GRID, workers=2, check=False)
    assert table["net_profit"].tolist() == list(single_runs(name, table))


def test_an_ordinary_sweep_stays_in_threads():
    note = (threads := set()).add

    class Plain(Strategy):
        length: int = 5
        stop: int = 60

        def signals(self, bars):
            note(threading.get_ident())
            return Signals(lots=0.1 * (bars.close > bars.close.rolling(self.length).mean()))

    sweep(Plain, market(), grid=GRID, workers=2)
    assert threads - {threading.get_ident()}


def test_the_winner_is_not_tested_with_what_trials_kept_of_the_training_bars():
    def cached():
        means = {}

        class Cached(Strategy):
            length: int = 5

            def signals(self, bars):
                mean = means.setdefault(self.length, bars.close.rolling(self.length).mean())
                return Signals(lots=0.1 * (bars.close > mean.reindex(bars.index)))

        return Cached

    test = {"start": "2024-01-03"}
    chosen = optimise(
        cached(), market(), test=test, sweep={"grid": {"length": [5, 9, 14]}, "objective": "net_profit"}
    )
    alone = run(cached()(**chosen.description["sweep"]["winner"]), market(), test=test)
    assert chosen.metrics == alone.metrics and alone.metrics["trades"]
