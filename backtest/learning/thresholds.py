"""Choose a rule's settings by trading the held-out bars."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from backtest.broker.terms import Account
from backtest.data.clock import stamp
from backtest.engine.stage import Stage
from backtest.jit import Array

Rule = TypeVar("Rule")
_QUANTILES = (0.5, 0.7, 0.8, 0.9, 0.95, 0.98)
_FEWEST_BARS = 300  # above a threshold. Fewer may be one episode, which a test need not repeat
# A model with no edge loses least by barely trading, and a test of a few trades shows nothing.
_ENOUGH_TRADES, _ENOUGH_SHARE = 150, 0.25  # the share is of the most trades that any rule made
_NO_MONEY_RULES = dict.fromkeys(("daily_loss", "total_loss", "trailing_loss", "profit_target")) | {
    "min_days": 0
}


def on_standard_account(stage: Stage, symbol: str, lots: float, cover: float) -> Stage:
    """With the same costs, and a deposit of about `cover` times the value of `lots`.

    On the user's own account, margin, limits on losses and the rounding to cents would have a say in the choice.
    """
    terms, price = stage.terms, abs(stage.bars[symbol]["close"].iloc[stage.first_row(symbol)])
    account = Account(currency=terms.account.currency, mode=terms.account.mode)
    deposit = 10.0 ** round(np.log10(max(cover * lots * price * stage.lot_value(symbol), 1)))
    sizes = {"deposit": deposit, "leverage": max(account.leverage, terms.account.leverage)}
    unlimited = terms.instruments[symbol].model_copy(update={"max_lots": 1e6 * lots, "margin_rate": 0})
    standard = copy(stage)
    standard.terms = replace(
        terms,
        account=account.model_copy(update=sizes),
        rules=terms.rules.model_copy(update=_NO_MONEY_RULES),
        instruments={**terms.instruments, symbol: unlimited},
    )
    return standard.part([symbol], stamp(stage.start))


def thresholds_among(conviction: Array) -> list[float]:
    """Zero, and quantiles of the model's own conviction, so that each lets some bars through."""
    known = conviction[np.isfinite(conviction)]
    shares = [share for share in _QUANTILES if (1 - share) * len(known) >= _FEWEST_BARS]
    return sorted({0.0, *(float(np.quantile(known, share)) for share in shares)})


def most_profitable(tried: Mapping[Rule, Mapping[str, Any]]) -> Rule:
    """The rule whose metrics show the best profit, among those with enough trades."""
    enough = min(_ENOUGH_TRADES, _ENOUGH_SHARE * max(metrics["trades"] for metrics in tried.values()))
    return max(tried, key=lambda rule: (tried[rule]["trades"] >= enough, tried[rule]["net_profit"]))
