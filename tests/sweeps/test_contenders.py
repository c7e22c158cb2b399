import numpy as np
import pytest

from backtest import InputError, Signals, Strategy, compare, optimise, run
from tests.reports.runs import CoinFlip
from tests.scenes import FREE


class Churn(Strategy):
    """Pays the spread until the margin runs out, sooner the more often it trades."""

    every: int = 2

    def signals(self, bars):
        return Signals(entries=np.arange(len(bars)) % self.every == 0, lots=1, max_bars=1)


def test_an_account_that_ran_out_of_money_cannot_win(fortnight):
    bars, costs = {"EURUSD": fortnight}, {"spread": 30}
    result = optimise(Churn, bars, sweep={"grid": {"every": [2, 60]}}, costs=costs, check=False)
    assert result.trials["sharpe"].idxmax() == 0
    assert result.trials["excluded"].fillna("").tolist() == ["ruined", ""]
    assert result.description["sweep"]["winner"] == {"every": 60}
    with pytest.raises(InputError, match="2 of 2 ruined the account"):
        optimise(Churn, bars, sweep={"grid": {"every": [2, 3]}}, costs=costs, check=False)


def test_trials_that_all_reach_the_loss_limit_are_told_apart_without_it(fortnight):
    options = {"costs": {"spread": 30}, "rules": {"total_loss": "5%"}, "check": False}
    result = optimise(Churn, {"EURUSD": fortnight}, sweep={"grid": {"every": [2, 60]}}, **options)
    summary = result.description["sweep"]
    assert (summary["winner"], summary["without_loss_limit"]) == ({"every": 60}, True)
    assert -600 < result.metrics["net_profit"] <= -500


def test_neither_ruin_nor_a_few_trades_wins_a_comparison(fortnight):
    ruined, steady, few = (
        run(Churn(every=every), {"EURUSD": fortnight}, costs={"spread": spread}, check=False)
        for every, spread in ((2, 30), (60, 30), (1000, 0))
    )
    comparison = compare(ruined, few, steady)
    assert comparison.table["sharpe"].iloc[0] == steady.metrics["sharpe"] == comparison.table["sharpe"].min()
    assert "beats the rest" not in comparison.findings[0]
    assert all(words in comparison.findings[0] for words in ("ruined its account", "too few trades (15)"))
    assert compare(ruined, few).findings[0].startswith("No run can be called the best")


@pytest.mark.parametrize(
    ("plan", "sections", "value"),
    [
        ({"grid": {"fills": ["best", "worst"]}}, {}, "worst"),
        ({"grid": {"fills": ["best", "mt5"]}}, {}, "mt5"),
        ({"grid": {"costs.spread": [0, 5, 9]}}, {"costs": {"spread": 5}}, 5),
        ({"grid": {"costs.swap_long": [50, -5]}}, {}, -5),
        ({"grid": {"costs.commission": {"low": 0, "high": 7, "step": 3}}}, {}, 6),
        ({"search": {"costs.spread": {"low": 0, "high": 9}}, "trials": 3}, {}, 9),
    ],
)
def test_terms_are_not_chosen_by_profit(fortnight, plan, sections, value):
    options = {"costs": FREE | {"commission": 1, "spread": 1}, "check": False} | sections
    result = optimise(CoinFlip(stop=15), {"EURUSD": fortnight}, sweep=plan, **options)
    assert list(result.description["sweep"]["winner"].values()) == [value]
