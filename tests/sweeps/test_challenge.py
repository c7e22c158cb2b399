import numpy as np
import pytest

from backtest import InputError, Signals, Strategy, challenge, run, simulate_bars, walk_forward
from backtest.data.clock import DAY
from backtest.data.resample import resample
from backtest.reports.challenge import challenge_finding
from backtest.research.challenges import Attempts, attempts_table
from tests.engine.test_weights import WHOLE, Strongest, walks
from tests.laws.markets import Listing, Market
from tests.learning import small
from tests.scenes import FREE

RULES = {"profit_target": "4%", "min_days": 2, "daily_loss": "3%", "total_loss": "5%", "trailing_loss": "6%"}


class Trend(Strategy):
    def signals(self, bars):
        return Signals(lots=np.sign(bars.close.diff(20)) * 0.5, sl_points=300, take=[(100, 0.5)])


class Stepped(Strategy):
    side: float = 0.0

    def on_bar(self, ctx):
        if ctx.index >= 20 and (side := np.sign(ctx.close - ctx.bars.close[-21])) != self.side:
            ctx.target(side * 0.5, sl_points=300, take=[(100, 0.5)])
            self.side = side


@pytest.fixture(scope="module")
def hours():
    return {"EURUSD": resample(simulate_bars(start="2024-01-01", end="2024-04-01"), DAY // 24, "fx")}


def settled(result):
    ledger = result.run.ledger
    if not len(reached := ledger.logs.reached):
        return "unfinished", result.metrics["net_profit"]
    outcome = "passed" if reached["limit"][0] == 3 else ledger.breaches["rule"][0]
    return outcome, round(reached["equity"][0] / 100 - 10_000, 2)


@pytest.mark.parametrize("strategy", [Trend, Stepped, Strongest])
def test_each_start_is_a_run_from_that_date(strategy, hours):
    bars, every = (walks(), "2M") if strategy is Strongest else (hours, "1W")
    sections = {"rules": RULES, "instruments": WHOLE, "costs": {"slippage": 1}}
    table = challenge(strategy, bars, every, **sections).table
    assert len(table) > 8 and table["outcome"].nunique() > 1
    for row in table.itertuples():
        outcome, profit = settled(run(strategy, bars, test={"start": row.start}, check=False, **sections))
        assert (row.outcome, row.profit) == (outcome, pytest.approx(profit, abs=0.011))


def test_members_compete_for_margin_in_their_order_from_the_start(hours):
    class Enters(Strategy):
        def signals(self, bars):
            return Signals(entries=1, lots=0.6)

    class Sells(Strategy):
        def signals(self, bars):
            return Signals(lots=-0.6)

    sections = {"rules": {"profit_target": "90%"}, "account": {"leverage": 10}}
    profit = challenge([Enters, Sells], hours, "1Y", **sections).table["profit"].item()
    assert profit == run(Enters, hours, **sections).metrics["net_profit"]


def test_an_edge_passes_more_often_than_random_entries():
    class Knowing(Strategy):
        def signals(self, bars):
            return Signals(lots=np.sign(bars.close.diff(20)) * 0.5)

    bars = {"SYNTH": simulate_bars(start="2024-01-01", end="2024-04-01", edge=0.4, edge_bars=20)}
    found = challenge(Knowing, bars, "1D", costs=FREE, rules={"profit_target": "3%", "total_loss": "3%"})
    assert found.interval[0] > 0.7 > found.random.pass_rate > 0.2
    assert found.days_to_pass < found.random.days_to_pass


def test_a_time_limit_fails_the_slow(hours):
    found = challenge(Trend, hours, days=3, rules={"profit_target": "90%"})
    assert (found.pass_rate, found.days_to_pass, list(found.causes)) == (0, None, ["time_limit"])


def test_starts_that_overlap_count_as_fewer():
    def lasting(days):
        rows = [(n * DAY, (n + days) * DAY, "passed" if n % 2 else "total_loss", 0, 1) for n in range(100)]
        return Attempts(attempts_table(rows))

    assert lasting(1).interval == pytest.approx((0.404, 0.596), abs=0.001)
    assert lasting(11).independent_starts == pytest.approx(10)


def test_only_starts_that_were_cut_short_are_left_out():
    rows = [(0, 30, "unfinished"), (10, 15, "passed"), (28, 30, "unfinished")]
    table = attempts_table([(start * DAY, end * DAY, outcome, 0, 1) for start, end, outcome in rows])
    assert Attempts(table).pass_rate == 0.5


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "needs a profit target"),
        ({"rules": RULES, "every": "5%"}, "every:"),
        ({"rules": {"min_days": 3}}, "min_days"),
        ({"rules": RULES, "days": "30"}, "days:"),
    ],
)
def test_an_impossible_challenge_gets_one_message(hours, given, message):
    with pytest.raises(InputError, match=message):
        challenge(Trend, hours, **given)


def test_random_entries_start_in_the_market_as_the_strategy_does(hours):
    class Hold(Strategy):
        def signals(self, bars):
            return Signals(lots=1)

    found = challenge(Hold, hours, costs=FREE, rules={"profit_target": 300, "total_loss": 300})
    assert (found.random.table["outcome"] == found.table["outcome"]).mean() > 0.8


def test_a_symbol_that_opens_late_takes_no_decision_from_before_the_start(hours):
    class Enters(Strategy):
        def signals(self, bars):
            return Signals(entries=np.sign(bars.close.diff()), lots=0.3, max_bars=30)

    bars = hours | {"GBPUSD": hours["EURUSD"][hours["EURUSD"].index.day_of_week != 6]}
    sections = {"rules": {"profit_target": "90%"}, "costs": {"slippage": 1}}
    for row in challenge(Enters, bars, **sections).table[1:4].itertuples():
        alone = run(Enters, bars, test={"start": row.start}, check=False, **sections)
        assert row.profit == alone.metrics["net_profit"]


@pytest.mark.parametrize(("passes", "starts", "grade"), [(1, 5, "luck"), (3, 40, "luck"), (12, 40, "edge")])
def test_a_lead_allows_for_the_luck_of_the_random_entries_too(passes, starts, grade):
    def passing(count):
        outcomes = ["passed"] * count + ["total_loss"] * (starts - count)
        return Attempts(
            attempts_table([(n * DAY, (n + 1) * DAY, one, 0, 1) for n, one in enumerate(outcomes)])
        )

    assert challenge_finding(passing(passes), passing(0))[0] == grade


def test_a_start_knows_nothing_of_what_earlier_ones_kept_in_the_class(hours):
    def counting():
        class Counting(Strategy):
            closes = []  # noqa: RUF012

            def on_bar(self, ctx):
                self.closes.append(ctx.close)
                ctx.target(0.5 * np.sign(ctx.close - self.closes[len(self.closes) // 2]))

        return Counting

    for start in challenge(counting(), hours, "1M", rules=RULES).table.itertuples():
        alone = run(counting(), hours, rules=RULES, test={"start": start.start})
        assert (start.outcome, start.profit) == settled(alone)


@pytest.mark.parametrize("rebalance", [None, 7, "1M", "5%"])
def test_a_start_rebalances_as_a_run_from_that_date_does(rebalance):
    class Sparse(Strategy):
        rebalance: str | int | None = None

        def weights(self, panel):
            moves = panel.close.pct_change(5)
            return (0.03 + 0.1 * (moves > 0)).where(moves.abs() > moves.abs().shift())

    bars, sections = walks(), {"rules": RULES, "instruments": WHOLE, "costs": {"slippage": 5}}
    for row in challenge(Sparse(rebalance=rebalance), bars, "13W", **sections).table.itertuples():
        alone = run(Sparse(rebalance=rebalance), bars, test={"start": row.start}, check=False, **sections)
        assert (row.outcome, row.profit) == settled(alone)


def test_an_order_for_a_symbol_whose_bars_have_ended_lapses(hours):
    class Partner(Strategy):
        def on_bar(self, ctx):
            if ctx.symbol == "EURUSD" and ctx.index % 100 == 0:
                ctx.buy(0.01, symbol="GBPUSD", max_bars=5)

    table = challenge(Partner, hours | {"GBPUSD": hours["EURUSD"][:"2024-02-20"]}, "1M", rules=RULES).table
    assert table["start"].dt.day.tolist() == [1, 31, 29, 31]
    assert (table["trades"] > 0).tolist() == [True, True, False, False]


def test_a_panel_model_begins_each_start_with_nothing_held():
    params = small.STOCKFORMER | {"epochs": 1, "epoch_size": 256, "top_k": 3, "drop": 1}
    given = {"params": params, "train": {"end": "2023-01-01"}, "rules": RULES}
    last = challenge("stockformer-panel", small.stocks(), "3M", **given).table.iloc[-1]
    alone = run("stockformer-panel", small.stocks(), test={"start": last.start}, **given)
    assert (last.outcome, last.profit) == settled(alone)


def test_a_model_rests_in_a_start_or_a_fold_that_gives_it_no_forecast(hours):
    hours["EURUSD"]["close"].pct_change().rename("expected")[1:].loc[:"2024-02-15"].to_csv("table.csv")
    params = {"file": "table.csv", "trained_until": "2024-01-01", "threshold": 0.5}
    model = {"strategy": "predictions", "params": params}
    both, alone = (
        challenge(members, hours, "1M", rules=RULES, test={"start": "2024-01-08"}).table
        for members in ([model, {"strategy": Stepped}], Stepped)
    )
    assert both.iloc[2:].equals(alone.iloc[2:]) and len(both) == 4 and not both.equals(alone)
    folded = walk_forward("predictions", hours, params=params, walk_forward={"folds": 3, "first_train": 0.25})
    assert [fold["metrics"]["trades"] > 0 for fold in folded.description["folds"]] == [True, True, False]
    assert (folded.save("folded") / "report.html").exists()


def test_a_member_rests_in_a_start_or_a_fold_in_which_none_of_its_bars_opens(hours):
    class Long(Strategy):
        def signals(self, bars):
            return Signals(lots=bars.close.notna() * 0.01)

    members = [{"strategy": Stepped}, {"strategy": Long, "data": {"timeframe": "W1"}}]
    bars = {"EURUSD": hours["EURUSD"][:"2024-03-22"]}
    both, alone = (
        challenge(one, bars, "1D", rules=RULES, test={"start": "2024-03-11"}).table
        for one in (members, Stepped)
    )
    assert both.iloc[-3:].equals(alone.iloc[-3:])
    for plan in ({"train": "70D", "every": "2D"}, {"folds": 5, "first_train": 0.85}):
        assert set(walk_forward(members, bars, walk_forward=plan).trades["strategy"]) >= {"Stepped"}


def test_a_bar_that_is_dated_before_a_start_decides_nothing_in_it():
    """Hong Kong opens at 01:00 UTC, inside an H4 bar that is dated the evening before."""

    class Always(Strategy):
        def signals(self, bars):
            return Signals(entries=1, lots=100, max_bars=1)

    bars = Market((Listing("0005.HK", "H1"), Listing("BTCUSD", "H1")), "H4", "2023-12-28", 48, 38, 1).bars()
    sections = {"data": {"symbols": ["0005.HK", "BTCUSD"], "timeframe": "H4"}, "account": {"deposit": 10**9}}
    sections["rules"] = {"profit_target": "50%"}
    table = challenge(Always, bars, every="1D", test={"start": "2023-12-28"}, **sections).table
    singles = [run(Always, bars, test={"start": start}, **sections).metrics for start in table["start"][1:-1]]
    assert len(singles) > 3
    assert table["trades"][1:-1].tolist() == [one["trades"] for one in singles]
