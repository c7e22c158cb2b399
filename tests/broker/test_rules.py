import pytest

from backtest import InputError, Signals, Strategy, challenge, run, simulate_bars
from tests.scenes import FREE, UNIT, candles, outcomes, play, statuses

TIMES = [
    "2024-03-04 20:00",
    "2024-03-04 21:00",
    "2024-03-04 22:00",
    "2024-03-04 23:00",
    "2024-03-05 00:00",
    "2024-03-05 01:00",
]


def buy(ctx):
    ctx.buy(100)


@pytest.mark.parametrize("limit", [500, "5%"])
def test_the_daily_limit_acts_inside_the_bar_and_lifts_the_next_day(limit):
    bars = candles(100, (100, 100, 90, 100), 100, 100, 100, 100, times=TIMES)
    result = play(bars, {0: buy, 2: buy, 3: buy}, rules={"daily_loss": limit})
    assert outcomes(result) == [(100, 95, "rule"), (100, 100, "end")]
    assert statuses(result) == ["done", "loss_limit", "done"]


@pytest.mark.parametrize(
    ("zone", "status"), [("UTC", "loss_limit"), ("Europe/Prague", "done"), ("NY+7", "done")]
)
def test_the_day_starts_in_the_given_zone(zone, status):
    bars = candles(100, (100, 100, 90, 100), 100, 100, 100, 100, times=TIMES)
    assert statuses(play(bars, {0: buy, 2: buy}, rules={"daily_loss": 500, "timezone": zone}))[1] == status


@pytest.mark.parametrize(("basis", "price"), [("equity", 105), ("balance", 95)])
def test_the_day_is_measured_from_equity_or_balance(basis, price):
    bars = candles(100, 100, 110, 110, (110, 110, 80, 80), 80, times=TIMES)
    assert outcomes(play(bars, buy, rules={"daily_loss": 500, "daily_from": basis})) == [(100, price, "rule")]


def test_the_total_limit_is_for_good_and_cancels_pending_orders():
    bars = candles(100, (100, 100, 85, 100), 100, 100, 100, 100, times=TIMES)
    script = {0: lambda ctx: (ctx.buy(100), ctx.buy(1, limit=86)), 4: buy}
    result = play(bars, script, rules={"total_loss": "10%", "daily_loss": "50%"})
    assert (outcomes(result), statuses(result)) == ([(100, 90, "rule")], ["done", "cancelled", "loss_limit"])


@pytest.mark.parametrize(
    ("window", "exit"),
    [("Fri 16:00 - Sun 18:00", 102), ("Saturday 00:00 to Sunday 18:00", 102), ("Fri 15:30-Sun 18:00", 101)],
)
def test_flat_over_the_weekend(window, exit):
    times = [
        "2024-01-05 18:00",
        "2024-01-05 19:00",
        "2024-01-05 20:00",
        "2024-01-05 21:00",
        "2024-01-07 22:00",
        "2024-01-07 23:00",
    ]
    result = play(
        candles(100, 100, 101, 102, 90, 91, times=times),
        {0: buy, 3: buy, 4: buy},
        rules={"flat": [window], "timezone": "America/New_York"},
    )
    assert outcomes(result) == [(100, exit, "rule"), (91, 91, "end")]
    assert statuses(result) == ["done", "flat_window", "done"]


def test_a_daily_window_may_span_midnight():
    result = play(
        candles(*[100] * 6, times=TIMES), dict.fromkeys(range(5), buy), rules={"flat": "23:00 - 01:00"}
    )
    assert statuses(result) == ["done", "done", "flat_window", "flat_window", "done"]


def test_a_wide_spread_stops_entries_and_not_exits():
    bars = candles(100, 100, 100, 100).assign(spread=[0.1, 0.1, 0.5, 0.5])
    script = {0: buy, 1: buy, 2: lambda ctx: ctx.close_all()}
    assert statuses(play(bars, script, costs={"spread": None}, rules={"max_spread": 30})) == [
        "done",
        "spread_too_wide",
        "done",
    ]


@pytest.mark.parametrize(
    "rules",
    [
        {"daily_loss": 0.05},
        {"total_loss": "lots"},
        {"flat": ["weekends"]},
        {"flat": ["Fri 17:00 - 18:00"]},
        {"timezone": "Mars"},
    ],
)
def test_unclear_rules_are_refused(rules):
    with pytest.raises(InputError, match=f"rules.{next(iter(rules))}"):
        play(candles(100, 100), buy, rules=rules)


def test_a_market_that_was_shut_at_the_breach_is_closed_when_it_opens():
    shut = candles(
        100, 100, 100, 100, times=[f"2024-03-0{day} 1{hour}:00" for day in (4, 5) for hour in (2, 3)]
    )
    bars = {"X": shut, "Y": candles(*[100] * 8, *[90] * 20, step="1h")}
    script = {0: lambda ctx: (ctx.buy(1), ctx.buy(100, symbol="Y"))}
    trades = play(bars, script, instruments=UNIT | {"Y": UNIT["X"]}, rules={"daily_loss": 500}).trades
    assert trades[["symbol", "exit_reason"]].to_numpy().tolist() == [["Y", "rule"], ["X", "rule"]]
    assert trades["exit_time"][1] == shut.index[2]


def breaches(result):
    table = result.run.ledger.breaches
    return list(zip(table["time"].dt.hour, table["rule"], table["limit"], table["level"], strict=True))


def test_every_breach_is_on_record():
    bars = candles(100, (100, 100, 90, 100), 100, 100, (100, 100, 90, 100), 100, times=TIMES)
    result = play(bars, {0: buy, 3: buy}, rules={"daily_loss": "5%", "total_loss": 800})
    assert breaches(result) == [(21, "daily_loss", 500, 9500), (0, "total_loss", 800, 9200)]


@pytest.mark.parametrize("fills", ["worst", "best", "mt5"])
def test_the_trailing_limit_follows_the_peak_inside_a_bar_and_is_for_good(fills):
    bars = candles(100, 100, (106, 108, 106, 106), (106, 106, 101, 101), 101, 101, times=TIMES)
    result = play(bars, {0: buy, 4: buy}, rules={"trailing_loss": "5%"}, fills=fills)
    assert (outcomes(result), statuses(result)) == ([(100, 103, "rule")], ["done", "loss_limit"])
    assert breaches(result) == [(23, "trailing_loss", 500, 10_300)]


def test_at_worst_the_peak_came_before_the_low():
    bars = candles(100, 100, (100, 104, 98, 103), 103)
    assert outcomes(play(bars, buy, rules={"trailing_loss": 500})) == [(100, 99, "rule")]


@pytest.mark.parametrize("fills", ["worst", "best", "mt5"])
def test_the_profit_target_is_taken_at_a_close_net_of_costs_and_ends_the_trading(fills):
    bars = candles(100, (100, 120, 100, 104), 106, 107, 90, 90, times=TIMES)
    result = play(bars, {0: buy, 4: buy}, costs={"commission": 1}, rules={"profit_target": "5%"}, fills=fills)
    assert (outcomes(result), statuses(result)) == ([(100, 107, "rule")], ["done", "target_reached"])
    assert (result.run.ledger.target_reached, breaches(result)) == (bars.index[3], [])


def test_the_target_waits_for_the_days_of_trading():
    bars = candles(100, 100, 110, 110, 110, 110, times=TIMES)
    script = {0: lambda ctx: ctx.buy(100, tp=110), 2: lambda ctx: ctx.buy(1), 4: lambda ctx: ctx.buy(1)}
    reached = [
        play(bars, script, rules={"profit_target": 500, "min_days": days}).run.ledger.target_reached
        for days in (1, 2, 3)
    ]
    assert reached == [bars.index[2], bars.index[5], None]


@pytest.mark.parametrize(("overnight", "breach_at"), [(97, 95), (110, 105)])
def test_by_default_the_day_is_measured_from_the_higher_of_balance_and_equity(overnight, breach_at):
    bars = candles(100, 100, overnight, overnight, (overnight, overnight, 93, 94), 94, times=TIMES)
    rules = {"profit_target": "50%", "daily_loss": "5%", "total_loss": "10%"}
    result = play(bars, buy, rules=rules)
    assert outcomes(result) == [(100, breach_at, "rule")]
    assert result.breaches["rule"].tolist() == ["daily_loss"]


def test_a_challenge_counts_a_loss_that_is_carried_overnight():
    class Hold(Strategy):
        def signals(self, bars):
            return Signals(lots=100)

    bars = {"X": candles(100, 100, 97, 97, (97, 97, 93, 94), 94, times=TIMES)}
    rules = {"profit_target": "8%", "daily_loss": "5%"}
    found = challenge(Hold, bars, every="1W", rules=rules, costs=FREE, instruments=UNIT)
    assert found.table["outcome"].tolist() == ["daily_loss"]


def test_each_attempt_of_a_challenge_makes_the_money_of_a_run_from_its_start():
    class Stopped(Strategy):
        def signals(self, bars):
            return Signals(entries=bars.close > bars.open, lots=0.13, sl_points=40, tp_points=90)

    bars = {"USDJPY": simulate_bars(end="2024-01-06") * 100}
    sections = {"rules": {"profit_target": 10}, "costs": {"spread": 1}, "check": False}
    table = challenge(Stopped, bars, every="1D", **sections).table
    runs = [run(Stopped, bars, test={"start": start}, **sections) for start in table["start"]]
    assert table["passed"].any()
    assert table["profit"].tolist() == [one.metrics["net_profit"] for one in runs]
