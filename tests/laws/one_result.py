"""One strategy has one result, however it is driven."""

from dataclasses import replace
from random import Random

import numpy as np
import pandas as pd

from backtest import challenge, optimise, run, sweep
from tests.laws.cases import order_list
from tests.laws.compare import TRADE, same_figures, same_rows, same_trades
from tests.laws.drivers import assume, baseline, call, on_the_terminal, replayed, run_file, walked
from tests.laws.markets import SYMBOLS

_OF_TRADES = [
    "net_profit",
    "trades",
    "positions",
    "profit_factor",
    "sharpe",
    "max_drawdown",
    "rejected_orders",
]
_AXES = [
    ("costs", "commission", [0, 0.5]),
    ("account", "mode", ["netting", "hedging"]),
    (None, "fills", ["best", "worst"]),
]
# The bars that a terminal is asked for, at each timeframe.
_TERMINAL_BARS = {"M1": "M1", "M5": "M1", "H1": "M5", "D1": "H1"}
_LIVE_BARS = 60  # each is a step of the live loop


def _with_back(case, back):
    (member,) = case.members
    return replace(case, members=(replace(member, params=member.params | {"back": back}),))


def as_a_sweep_row(case):
    assume(len(case.members) == 1, "a portfolio cannot be swept")
    bars, (member,), random = case.market.bars(), case.members, Random(case.seed)
    # A model's trials keep the threshold that was chosen on the run file's own terms.
    if member.is_built_in or (random.random() < 0.3 and not member.learns):
        section, key, values = (None, "seed", [0, 1]) if member.learns else random.choice(_AXES)
        axis, variants = (
            f"{section}.{key}" if section else key,
            [case.with_settings((section, key, one)) for one in values],
        )
    else:
        axis, values = "back", [member.params.get("back", 3), 4]
        variants = [_with_back(case, back) for back in values]
    singles = [baseline(variant, bars) for variant in variants]
    rows = call(sweep, case, bars, grid={axis: values}, workers=random.choice([1, 2]))
    for single, (_, row) in zip(singles, rows.iterrows(), strict=True):
        same_figures(single.metrics, row, _OF_TRADES)


def as_the_winner_of_a_sweep(case):
    assume(len(case.members) == 1 and not case.members[0].is_built_in, "nothing to sweep")
    assume(case.market.history >= 300, "too few bars to choose on")
    bars, plan = case.market.bars(), {"grid": {"back": [2, 4]}, "min_trades": 0, "objective": "net_profit"}
    singles = {back: baseline(_with_back(case, back), bars) for back in (2, 4)}
    winner = call(optimise, case, bars, sweep=plan, workers=1)
    same_trades(singles[winner.description["settings"]["params"]["back"]], winner)


def as_a_portfolio_of_one(case):
    case = replace(case, members=case.members[:1])
    bars = case.market.bars()
    single, member = baseline(case, bars), run(case.entries(bars), bars, **case.sections())
    same_trades(single, member)
    same_figures(single.metrics, member.metrics, _OF_TRADES)


def as_a_member_among_others(case):
    """If it does not read the account, and the account never runs short. The other has bars of its own."""
    member = case.members[0]
    assume(
        member.kind in ("Columns", "replay", "Estimator") and member.params.get("size") != "risk",
        "it reads it",
    )
    harmless = ("mode", "wait_out_rollover")
    kept = tuple(one for one in case.settings if one[0] in ("costs", None) or one[1] in harmless)
    case = replace(case, members=(member,), settings=(*kept, ("account", "deposit", 10**6)))
    bars = case.market.bars()
    single, data = baseline(case, bars), {"symbols": case.market.symbols[:1], "timeframe": "W1"}
    other = {"strategy": "tests.laws.strategies:Columns", "name": "other", "data": data}
    other["data"] = data if case.market.test_length.days > 14 else data | {"timeframe": case.market.timeframe}
    trades = run([other, *case.entries(bars)], bars, **case.sections() | {"warm_up": None}).trades
    same_rows(single.trades[TRADE], trades.loc[trades["strategy"] != "other", TRADE], "The trades")


def as_the_start_of_a_challenge(case):
    case = case.with_settings(("rules", "profit_target", case.setting("rules", "profit_target") or "1%"))
    bars, days = case.market.bars(), case.market.test_length.days
    baseline(case, bars)
    every = next(
        period for most, period in ((15, "1D"), (70, "1W"), (200, "1M"), (days, "3M")) if days <= most
    )
    table = call(challenge, case, bars, every=every).table
    attempt = table.iloc[Random(case.seed).randrange(len(table))]
    single = baseline(case, bars, test={"start": max(attempt["start"], case.market.test_start)})
    if len(single.breaches):  # a run goes on after a daily limit, and an attempt does not
        assert attempt["outcome"] == single.breaches["rule"].iloc[0], f"From {attempt['start']}: {attempt}"
    else:
        same_figures(single.metrics, attempt.rename({"profit": "net_profit"}), ["net_profit", "trades"])


def as_a_walk_forward(case):
    assume(not any(member.learns for member in case.members), "it learns")
    is_fitted = any(member.kind.startswith("Fitted") for member in case.members)
    is_partial = any(one.listed or one.delisted for one in case.market.listings)
    assume(not (is_fitted and is_partial), "the folds are fitted to other symbols")
    bars = case.market.bars()
    baseline(case, bars)
    folded = walked(case, bars)
    # The first fold began at one of the midnights since the bar before its first.
    first = pd.Timestamp(folded.description["test"]["first_bar"])
    earlier = [own.index[own.index < first] for symbol, own in bars.items() if symbol in case.market.symbols]
    starts = pd.date_range(max(own[-1] for own in earlier if len(own)).floor("D"), first)[1:]
    singles = [baseline(case, bars, train={"end": start}, test={"start": start}) for start in starts]
    single = min(singles, key=lambda one: abs(one.metrics["net_profit"] - folded.metrics["net_profit"]))
    same_trades(single, folded)
    same_figures(single.metrics, folded.metrics, _OF_TRADES)


def as_its_run_folder(case):
    bars = case.market.bars()
    expected = baseline(case, bars)
    run(run_file(case, bars)).save("out")
    same_trades(expected, run("out"))


def as_a_replay(case):
    case = replace(case, market=replace(case.market, length=min(case.market.length, _LIVE_BARS)))
    bars = case.market.bars()
    same_trades(baseline(case, bars), replayed(case, bars))


def on_a_terminal(case):
    """The fake quotes only a bar's open, so the bars do not move. A terminal lists every symbol from the start."""
    market = case.market
    assume(finest := _TERMINAL_BARS.get(market.timeframe), "the fake has no such timeframe")
    is_netted = case.setting("account", "mode") == "netting"
    assume(len(case.members) == 1 or not is_netted, "members cannot share a netted position")
    listings = tuple(replace(one, finest=finest, listed=None, delisted=None) for one in market.listings)
    market = replace(market, listings=listings, length=min(market.length, _LIVE_BARS))
    case = replace(case, market=replace(market, one_price=True, hours_from_the_open=False))
    # The ask stands still too. Other `fills` are not what a server does, and the fake charges swap on its own clock.
    flat = {"spread": case.setting("costs", "spread") or 7, "swap_long": 0, "swap_short": 0}
    if any("take" in member.params.get("exits", ()) for member in case.members):
        flat["slippage"] = 0  # a partial take-profit is a market order there, and a limit order in a backtest
    case = case.with_settings((None, "fills", "worst"), *(("costs", *cost) for cost in flat.items()))
    bars = case.market.bars()
    opening = min(own[market.test_start :].index.min() for own in bars.values())
    for member in (one for one in case.members if one.kind == "replay"):
        first = pd.Timestamp(order_list(market, **member.params)["time"].min(), tz="UTC")
        assume(first > opening, "an order was due before the terminal started")
    single, live = baseline(case, bars), on_the_terminal(case, bars)
    _assume_no_documented_difference(case, bars, single, live)
    # The terminal's last bar never closes, and a backtest closes a symbol at its last.
    end = min(own.index[-1] for own in bars.values())
    if is_netted or not any(member.has_weights for member in case.members):
        same_rows(*(_closed_before(end, one.trades) for one in (single, live)), "The trades")
        return
    # A hedging terminal splits what `weights` adds, and rounds each part's money. The cents move later sizes.
    reads_cents = any("by_equity" in member.params.get("moves", ()) for member in case.members)
    assume(not reads_cents, "a member goes by the last digits of equity")
    expected, got = (_held_before(end, one.deals) for one in (single, live))
    expected, got = (one.ffill().fillna(0) for one in expected.align(got))
    assert np.allclose(got, expected, rtol=1e-3, atol=0.0101), (
        f"The lots held differ:\n{expected.compare(got)}"
    )


def _assume_no_documented_difference(case, bars, single, live):
    """Those that docs/live.md lists, where a server acts between the moments at which a backtest does."""
    has_gaps = any(one.holes or SYMBOLS[one.symbol].kind == "stock" for one in case.market.listings)
    assume(
        not (has_gaps and case.setting("rules", "flat")), "only a backtest knows the last bar before a window"
    )
    for trades in (single.trades, live.trades):
        at_once = (trades["entry_time"] == trades["exit_time"]) & (trades["exit_reason"] != "end")
        assume(not at_once.any(), "a position was closed as it opened")
    assume(not _closes_an_addition(live.deals, "sl"), "a stop-loss was hit as an addition filled")
    if case.setting("account", "mode") == "netting":
        assume(not _closes_an_addition(single.deals, "rule"), "a rule closed an addition before it was sent")
    for symbol, deals in single.deals.groupby("symbol", observed=True):
        assume(deals["time"].isin(bars[symbol].index).all(), "a rule closed a position between its ticks")
    expired, filled = single.orders.query("status == 'expired'"), live.deals.query("reason == 'signal'")
    both = expired.merge(filled, left_on=["settled", "symbol"], right_on=["time", "symbol"])
    assume(both.empty, "the tick on which an order expires may fill it")


def _closes_an_addition(deals, reason):
    was_added_to = deals["direction"].eq("in").groupby([deals["time"], deals["ticket"]]).cummax()
    return (was_added_to & (deals["reason"] == reason)).any()


def _closed_before(end, trades):
    """A rule and `max_bars` may fall due together, and either is the reason."""
    closed = trades[(trades["exit_time"] < end) & (trades["exit_reason"] != "end")]
    reasons = closed["exit_reason"].astype(str).replace("rule", "signal")
    return closed[TRADE].assign(exit_reason=reasons)


def _held_before(end, deals):
    deals = deals[(deals["time"] < end) & (deals["reason"] != "end")]
    lots = deals["lots"].where(deals["action"] == "buy", -deals["lots"])
    return lots.groupby([deals["time"], deals["symbol"].astype(str)]).sum().unstack().fillna(0).cumsum()
