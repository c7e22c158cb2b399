"""The quantstats tear sheet."""

import logging
import re
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import pandas as pd
from markupsafe import escape
from matplotlib import rc_context

from backtest.errors import InputError
from backtest.reports.html import SIGNATURE

_FEWEST_DAYS = 5
_NOTE = (
    "<p>This sheet knows only daily returns. Its profit factor, payoff ratio and win rate count days, where the "
    "report's count positions, and its drawdowns miss what happened within a day.</p>"
)


def render_tear_sheet(returns: pd.Series, title: str, days_a_year: int) -> str:
    """`returns` are daily and have no time zone, which is the only form that quantstats gets right."""
    if (returns != 0).sum() < _FEWEST_DAYS:
        raise InputError(f"A tear sheet needs at least {_FEWEST_DAYS} days on which equity changed.")
    fonts = logging.getLogger("matplotlib.font_manager")
    level = fonts.level
    fonts.setLevel(logging.ERROR)  # quantstats asks for Arial, and each miss is logged
    try:
        # Importing it restyles matplotlib for the whole process, so that happens inside the context too.
        with TemporaryDirectory() as folder, rc_context(), warnings.catch_warnings(action="ignore"):
            import quantstats

            file = Path(folder, "sheet.html")
            details = partial(_from_the_deposit, quantstats.stats.drawdown_details)
            with patch.object(quantstats.stats, "drawdown_details", details):
                quantstats.reports.html(
                    returns, output=str(file), title="@TITLE@", periods_per_year=days_a_year
                )
            page = file.read_text("utf-8")
    finally:
        fonts.setLevel(level)
    # Its template links a remote icon, and calls a script that it does not have.
    offline = re.sub(r'<link rel="shortcut icon"[^>]*>| onload="save\(\)"', "", page)
    offline = offline.replace("<head>", f"<head>{SIGNATURE}", 1).replace("<hr>", f"{_NOTE}<hr>", 1)
    return offline.replace("@TITLE@", escape(title))


def _from_the_deposit(details: Callable[[Any], pd.DataFrame], drawdowns: Any) -> pd.DataFrame:
    """quantstats overlooks a drawdown that begins on the first day, so a day without one goes before it."""
    return details(pd.concat([0 * drawdowns.iloc[:1].shift(-1, freq="D"), drawdowns]))
