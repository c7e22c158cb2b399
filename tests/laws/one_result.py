"""One strategy has one result, however it is driven."""

from dataclasses import replace
from random import Random

import pandas as pd

from backtest import challenge, optimise, run, sweep, walk_forward
from tests.laws.cases import MODELS
from tests.laws.compare import TRADE, same_figures, same_rows, same_trades
from tests.laws.drivers import assume, baseline, call, on_the_terminal, replayed
from tests.laws.markets import LENGTHS

_OF_TRADES = [
    "net_profit",
    "trades",
    "positions",
    "profit_factor",
    "sharpe",
    "max_drawdown",
    "rejected_orders",
]
# The bars that a terminal is asked for, at each timeframe.
_TERMINAL_BARS = {"M1": "M1", "M5": "M1", "H1": "M5", "D1": "H1"}


def as_a_sweep_row(case):
    assume(len(case.members) == 1 and case.members[0].kind != "replay", "nothing to sweep")
    bars, (member,) = case.market.bars(), case.members
    backs = [member.params.get("back", 3), 4]
    singles = [baseline(case, bars, params=member.params | {"back": back}) for back in backs]
    rows = call(sweep, case, bars, grid={"back": backs}, workers=Random(case.seed).choice([1, 2]))
    for single, (_, row) in zip(singles, rows.iterrows(), strict=True):
        same_figures(single.metrics, row, _OF_TRADES)


def as_the_winner_of_a_sweep(case):
    assume(len(case.members) == 1 and case.members[0].kind != "replay", "nothing to sweep")
    assume(case.market.history >= 300, "too few bars to choose on")
    bars, (member,) = case.market.bars(), case.members
    assume(all(listing.listed is None for listing in case.market.listings), "a symbol is listed late")
    plan = {"grid": {"back": [2, 4]}, "min_trades": 0, "objective": "net_profit"}
    singles = {back: baseline(case, bars, params=member.params | {"back": back}) for back in (2, 4)}
    winner = call(optimise, case, bars, sweep=plan, workers=1)
    same_trades(singles[winner.description["settings"]["params"]["back"]], winner)


def as_a_portfolio_of_one(case):
    case = replace(case, members=case.members[:1])
    bars = case.market.bars()
    single, member = baseline(case, bars), run(case.entries(), bars, **case.sections())
    same_trades(single, member)
    same_figures(single.metrics, member.metrics, _OF_TRADES)


def as_the_start_of_a_challenge(case):
    case = case.with_settings(("rules", "profit_target", case.setting("rules", "profit_target") or "1%"))
    bars = case.market.bars()
    baseline(case, bars)
    every = (
        "1D"
        if case.market.test_length < pd.Timedelta(days=15)
        else "1W"
        if case.market.length < 100
        else "1M"
    )
    table = call(challenge, case, bars, every="3M" if case.market.timeframe == "W1" else every).table
    attempt = table.iloc[Random(case.seed).randrange(len(table))]
    single = baseline(case, bars, test={"start": max(attempt["start"], case.market.test_start)})
    if len(single.breaches):  # a run goes on after a daily limit, and an attempt does not
        assert attempt["outcome"] == single.breaches["rule"].iloc[0], f"From {attempt['start']}: {attempt}"
    else:
        same_figures(single.metrics, attempt.rename({"profit": "net_profit"}), ["net_profit", "trades"])


def calendar_folds(case):
    """The sections of a walk-forward over the case's test, in about four folds."""
    market = case.market
    days, history = market.test_length.days, (market.history * LENGTHS[market.timeframe]).days
    assume(days >= 2 and 1 <= history < 1000, "too short or too long for folds of days")
    every = Random(case.seed).choice(
        [f"{max(days // 4, 1)}D", "1M" if days > 50 else "1W" if days > 9 else "1D"]
    )
    return {"train": {}, "test": {}, "walk_forward": {"train": f"{history}D", "every": every}}


def as_a_walk_forward(case):
    assume(not any(member.learns for member in case.members), "it learns")
    is_fitted = any(member.kind.startswith("Fitted") for member in case.members)
    assume(
        not is_fitted or not any(one.listed for one in case.market.listings), "a later fold fits a new symbol"
    )
    bars, plan = case.market.bars(), calendar_folds(case)
    baseline(case, bars)
    walked = call(walk_forward, case, bars, **plan)
    start = pd.Timestamp(walked.description["test"]["first_bar"]).floor("D")
    single = baseline(case, bars, train={"end": start}, test={"start": start})
    same_trades(single, walked)
    same_figures(single.metrics, walked.metrics, _OF_TRADES)


def as_a_replay(case):
    case = _shortened(case)
    bars = case.market.bars()
    same_trades(baseline(case, bars), replayed(case, bars))


def on_a_terminal(case):
    """The fake quotes only a bar's open, so the bars do not move. A terminal lists every symbol from the start."""
    market = _shortened(case).market
    assume(finest := _TERMINAL_BARS.get(market.timeframe), "the fake has no such timeframe")
    assume(
        len(case.members) == 1 or not case.setting("account", "mode"),
        "members cannot share a netted position",
    )
    listings = tuple(replace(one, finest=finest, listed=None, delisted=None) for one in market.listings)
    case = replace(case, market=replace(market, listings=listings, one_price=True, hours_from_the_open=False))
    bars = case.market.bars()
    assume(
        all(case.market.test_start in own.index for own in bars.values()), "a market is closed at the start"
    )
    expected, got = (
        one.trades.loc[one.trades["exit_reason"] != "end", TRADE]
        for one in (baseline(case, bars), on_the_terminal(case, bars))
    )
    same_rows(expected, got, "The trades")


def _shortened(case):
    """Each bar is a step of the live loop. A network's rounding differs between one bar and a batch."""
    assume(
        not any(
            member.kind in MODELS[1:] and member.params.get("threshold") is None for member in case.members
        ),
        "a tie",
    )
    return replace(case, market=replace(case.market, length=min(case.market.length, 60)))
