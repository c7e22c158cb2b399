"""The peers' side of `benchmarks.engine`. It runs in their own environment, one case to a process."""

import json
import sys
import warnings

import numpy as np

from benchmarks.timing import best_time, peak_megabytes
from benchmarks.workload import PAIRS, POINT, STOP, TARGET, load

bars, above, entries, exits = load(sys.argv[2])
SHARE = POINT / bars["close"].mean()  # two of the peers take stops as shares of the price


def _vectorbt(engine):
    import vectorbt

    prices = {name: bars[name].to_numpy() for name in ("open", "high", "low", "close")}  # its fastest input
    stops = {"sl_stop": STOP * SHARE, "tp_stop": TARGET * SHARE}
    portfolio = vectorbt.Portfolio.from_signals(
        **prices, entries=entries, exits=exits, **stops, freq="1min", engine=engine
    )
    portfolio.value(), portfolio.trades.profit_factor()
    return len(portfolio.trades.records)


def vectorbt_rust():
    return _vectorbt("rust")


def vectorbt_numba():
    return _vectorbt("numba")


def _raptorbt_inputs():
    return bars.index.as_unit("ns").asi8, *(
        bars[name].to_numpy() for name in ("open", "high", "low", "close", "volume")
    )


def _raptorbt_config(stop, target):
    import raptorbt

    config = raptorbt.BacktestConfig(initial_capital=10_000, fees=0, fill_timing="next_bar_open")
    config.set_fixed_stop(stop * SHARE)
    config.set_fixed_target(target * SHARE)
    return config


def raptorbt_single():
    import raptorbt

    result = raptorbt.run_single_backtest(
        *_raptorbt_inputs(), entries, exits, config=_raptorbt_config(STOP, TARGET)
    )
    result.equity_curve(), result.metrics.profit_factor
    return len(result.trades())


def raptorbt_sweep():
    import raptorbt

    items = [
        raptorbt.BatchSingleItem(str(pair), entries, exits, config=_raptorbt_config(*pair)) for pair in PAIRS
    ]
    return sum(
        result.metrics.total_trades
        for _, result in raptorbt.batch_single_backtest(*_raptorbt_inputs(), items)
    )


def _backtesting(both_ways):
    from backtesting import Backtest, Strategy

    class Cross(Strategy):
        def init(self):
            self.entries, self.exits = self.I(lambda: entries), self.I(lambda: exits)

        def next(self):
            side = 1 if self.entries[-1] else -1 if self.exits[-1] else 0
            if side:
                self.position.close()
            if side > 0 or (side and both_ways):
                close = self.data.Close[-1]
                sl, tp = (round(close + side * points * POINT, 5) for points in (-STOP, TARGET))
                (self.buy if side > 0 else self.sell)(size=10_000, sl=sl, tp=tp)

    return Backtest(
        bars.rename(columns=str.capitalize), Cross, cash=1e6, margin=0.01, finalize_trades=True
    ).run()


def backtesting_on_bar():
    return len(_backtesting(False)["_trades"])


def backtesting_trades():
    trades = _backtesting(True)["_trades"]
    return np.column_stack(
        [np.sign(trades["Size"]), trades[["EntryBar", "EntryPrice", "ExitBar", "ExitPrice"]]]
    ).tolist()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    case = globals()[sys.argv[1]]
    seconds, outcome = (0, case()) if case is backtesting_trades else best_time(case)
    print(json.dumps({"seconds": seconds, "trades": outcome, "megabytes": peak_megabytes()}))
