"""The twelve numbers by which an actor knows its account. Training and testing share this one function."""

import math

import torch
from torch import Tensor

from backtest.learning.neural.stepping import Statement

ACCOUNT_SIZE = 12
_PATIENCE = 36_000  # seconds after which a position's age has cancelled its profit


def account_features(account: Statement, max_lots: float, money_unit: float, deposit: float | None) -> Tensor:
    """[..., 12]. `money_unit` is a notable change as a share of the balance.

    The articles feed the bare shares, which at about 1e-4 are too small for a network to notice. None of theirs tells
    how the account has fared, so given the `deposit`, the gain on it replaces the wave of the year.
    """
    balance, equity = account.previous_balance.clamp(min=0.01), account.previous_equity.clamp(min=0.01)
    floating = account.long_profit + account.short_profit
    shares = [
        (account.balance - balance) / balance,
        (account.equity - balance) / balance,
        (account.equity - equity) / equity,
        account.long_profit / balance,
        account.short_profit / balance,
        (floating - account.aged_profit / _PATIENCE) / balance,
    ]
    money = (torch.stack(shares, -1) / money_unit).tanh()
    lots = torch.stack([account.long_lots, account.short_lots], -1) / max_lots
    periods = account.day.new_tensor([365, 30, 7, 1])  # days; the month's wave is a cosine
    turns = (account.day[..., None] % periods + account.second[..., None] / 86_400) / periods
    waves = (2 * math.pi * (turns + account.day.new_tensor([0, 0.25, 0, 0]))).sin()
    standing = waves[..., :1] if deposit is None else (10 * (account.equity[..., None] / deposit - 1)).tanh()
    return torch.cat([money[..., :3], lots, money[..., 3:], standing, waves[..., 1:]], -1)
