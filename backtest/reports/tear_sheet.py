"""The quantstats tear sheet."""

import logging
import re
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from markupsafe import escape
from matplotlib import rc_context

from backtest.errors import InputError
from backtest.reports.html import SIGNATURE

_FEWEST_DAYS = 5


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
            quantstats.reports.html(returns, output=str(file), title="@TITLE@", periods_per_year=days_a_year)
            page = file.read_text("utf-8")
    finally:
        fonts.setLevel(level)
    # Its template links a remote icon, and calls a script that it does not have.
    offline = re.sub(r'<link rel="shortcut icon"[^>]*>| onload="save\(\)"', "", page)
    return offline.replace("<head>", f"<head>{SIGNATURE}", 1).replace("@TITLE@", escape(title))
