import numpy as np
import pytest

from backtest import Signals, Strategy
from backtest.api.run import Backtest, load_job_bars, make_job
from backtest.broker.statement import Line
from backtest.engine.drive import Decisions, drive
from backtest.engine.rule_trader import RuleTrader
from backtest.engine.shared_stage import SharedStage
from backtest.engine.steps import Policy, Stepper, step_apart


class Cross(Strategy):
    def signals(self, bars):
        return Signals(lots=0.1 * (bars.close > bars.close.rolling(40).mean()), sl_points=60)


class Dips(Strategy):
    def on_bar(self, ctx):
        if ctx.index % 7 == 0:
            ctx.cancel_all()
            ctx.sell(0.2, limit=ctx.close + 1e-4, tp_points=40, max_bars=5)
        for position in ctx.positions[1:]:
            position.close()


class Momentum:
    """A stepper that closes when it is losing."""

    def decisions(self, stage, runtime):
        def step(inputs, statement, state):
            losing = statement[Line.LONG_PROFIT] + statement[Line.SHORT_PROFIT] < -1
            return np.array([0 if losing else 0.1 * inputs[0], 0, 0]), state

        moves = np.sign(stage.bars["SYNTH"]["close"].diff(30).fillna(0).to_numpy())
        return Decisions(
            deciders=[Stepper(Policy(step, 0, 3), stage, "SYNTH", np.arange(len(moves)), moves[:, None])]
        )


@pytest.fixture
def staged(fortnight):
    def make(timeframe, **sections):
        strategy, job = make_job(Cross, {"data": {"timeframe": timeframe}} | sections)
        return Backtest(job, strategy, load_job_bars(job, {"SYNTH": fortnight.iloc[:4000]}))

    return make


@pytest.mark.parametrize("mode", ["hedging", "netting"])
def test_strategies_of_every_kind_trade_together_as_they_do_alone(staged, mode):
    backtests = [
        staged(timeframe, account={"mode": mode, "deposit": 1e6}) for timeframe in ("M1", "M5", "M15")
    ]
    stages, runtime = [one.testing for one in backtests], backtests[0].runtime

    def decisions(stages):
        traders = [RuleTrader(Cross(), ["SYNTH"], None), RuleTrader(Dips(), ["SYNTH"], None), Momentum()]
        return [trader.decisions(stage, runtime) for trader, stage in zip(traders, stages, strict=True)]

    shared = SharedStage(dict(zip("abc", stages, strict=True))).parts
    together = drive(decisions(shared), shared[0])
    exits = together.logs.deals[together.logs.deals["exit"]]
    owners = shared[0].market.contracts["owner"][exits["symbol"]]
    for owner, (own, stage) in enumerate(zip(decisions(stages), stages, strict=True)):
        alone = drive([own], stage).trades.drop(columns="ticket")
        assert len(alone) > 20
        assert together.trades[owners == owner].drop(columns="ticket").reset_index(drop=True).equals(alone)


def test_a_stepper_on_a_book_of_its_own_reads_what_it_reads_in_a_run(staged):
    stage = staged("M5").testing
    driven, apart = (Momentum().decisions(stage, None) for _ in range(2))
    drive([driven], stage)
    step_apart(apart.deciders)
    assert driven.deciders[0].statements[:, Line.LONG_PROFIT].any()
    assert np.array_equal(driven.deciders[0].statements, apart.deciders[0].statements)
