"""Strategies as people write them, with their indicators and with default settings, beside the fastest peers.

python -m benchmarks.everyday BARS_FOLDER [CASE ...] [--peers PYTHON]
"""

import argparse
import contextlib
import tempfile
from pathlib import Path

from backtest import Signals, Strategy, run
from benchmarks import everyday_rules as rules
from benchmarks.engine import in_process, peers_python
from benchmarks.everyday_rules import DEPOSIT, STOP, TARGET

VECTORISED = ["vectorbt", "raptorbt"]
RIVALS = {
    "cross": VECTORISED,
    "sweep": ["raptorbt"],
    "channel": ["backtesting"],
    "small": VECTORISED,
    "timeframes": VECTORISED,
    "pending": ["backtesting"],
    "symbols": VECTORISED,
    "stocks": VECTORISED,
    "estimator": VECTORISED,
}


class Cross(Strategy):
    fast: int = 20
    slow: int = 60

    def signals(self, bars):
        return Signals(
            lots=rules.above(bars.close, self.fast, self.slow) * 0.1, sl_points=STOP, tp_points=TARGET
        )


class WithTheHour(Cross):
    def signals(self, bars):
        trend = self.other(bars, timeframe="H1", then=rules.rising)
        above = rules.above(bars.close, self.fast, self.slow)
        return Signals(lots=(above & trend) * 0.1, sl_points=STOP, tp_points=TARGET)


class Dips(Strategy):
    length: int = 20

    def signals(self, bars):
        return Signals(lots=rules.dipped(bars.close, self.length) * 10)


class Channel(Strategy):
    def prepare(self, bars):
        return {"top": bars.high.rolling(60).max(), "bottom": bars.low.rolling(30).min()}

    def on_bar(self, ctx):
        if ctx.position:
            for position in ctx.positions:
                if (stop := ctx.bars.bottom[-1] - 3e-4) > position.sl + 1e-5:
                    position.modify(sl=stop)
        elif ctx.index > 61 and ctx.close > ctx.bars.top[-2]:
            ctx.buy(0.1, sl=ctx.bars.bottom[-1] - 3e-4)


class Straddle(Strategy):
    def on_bar(self, ctx):
        ctx.cancel_all()
        if not ctx.position:
            ctx.buy(0.1, stop=ctx.bars.high[-20:].max() + 5e-4, sl_points=STOP, tp_points=TARGET)
            ctx.sell(0.1, stop=ctx.bars.low[-20:].min() - 5e-4, sl_points=STOP, tp_points=TARGET)


def once(strategy, bars, **sections):
    result = run(
        strategy,
        bars if isinstance(bars, dict) else {"GBPUSD": bars},
        account={"deposit": DEPOSIT},
        **sections,
    )
    assert len(result.equity) and result.metrics["profit_factor"]
    return len(result.trades)


def swept(strategy, bars, turn):
    from backtest import sweep

    return sweep(strategy, {"GBPUSD": bars}, grid=rules.grid(turn), account={"deposit": DEPOSIT})[
        "trades"
    ].sum()


def ridge(bars, turn):
    from sklearn.linear_model import Ridge

    from backtest import EstimatorStrategy

    class Lags(EstimatorStrategy):
        alpha: float = 1
        horizon: int = 12

        def features(self, bars):
            return rules.lags(bars.close, 10)

        def estimator(self):
            return Ridge(self.alpha)

    return once(Lags(alpha=1 + turn), bars, data={"timeframe": "M5"}, test={"start": "2024-09-01"})


def our_work(folder, case):
    bars = {"symbols": rules.pairs, "stocks": rules.stocks}.get(case, rules.year_of)(folder)
    if case in ("small", "pending"):
        bars = bars.iloc[100_000:102_500] if case == "small" else rules.coarser(bars, "5min")
    return {
        "sweep": lambda turn: swept(Cross, bars, turn),
        "channel": lambda turn: once(Channel, bars.iloc[turn:]),
        "timeframes": lambda turn: once(WithTheHour(slow=60 + turn), bars),
        "pending": lambda turn: once(Straddle, bars.iloc[turn:]),
        "stocks": lambda turn: once(Dips(length=20 + turn), bars),
        "estimator": lambda turn: ridge(bars, turn),
    }.get(case, lambda turn: once(Cross(slow=60 + turn), bars))


def compare(folder, cases, python):
    for case in cases:
        figures = {
            peer: in_process(python, "-m", "benchmarks.everyday_peers", folder, case, peer)
            for peer in RIVALS[case]
        }
        with tempfile.TemporaryDirectory() as workspace, contextlib.chdir(workspace):
            ours = rules.fastest(our_work(folder, case))
        for name, one in {"ours": ours, **figures}.items():
            times = f"{1e3 * one['seconds']:9,.1f} ms{1e3 * one['processor']:9,.1f} ms of processor"
            ratio = "" if one is ours else f"{one['seconds'] / ours['seconds']:7.2f}x"
            print(f"{case:12}{name:12}{times}{one['trades']:9,} trades{ratio}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bars", type=lambda name: Path(name).resolve())
    parser.add_argument("cases", nargs="*", help=", ".join(RIVALS))
    parser.add_argument("--peers", help="a Python that has benchmarks/peers.txt; by default one is set up")
    options = parser.parse_args()
    compare(options.bars, options.cases or RIVALS, peers_python(options.peers))
