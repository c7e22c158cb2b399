"""What a tester report prints that its deals do not determine, since it takes the ticks."""

import re
from collections.abc import Sequence

RELATIVE_DRAWDOWN = re.compile(r"([\d.]+)% \([\d .]+\)")
_DURATION = re.compile(r"\d+:\d\d:\d\d")
_NUMBER = re.compile(r"(-?\d[\d ]*(?:\.\d+)?(?:e[-+]?\d+)?)(%?)")
# By row from that of the relative drawdowns, and by cell. Each row is three labels, each with its value.
_PLACES = {
    (-4, 1): ["history_quality"],
    (-3, 1): ["bars"],
    (-2, 5): ["equity_drawdown_absolute"],
    (-1, 5): ["equity_drawdown_maximal", "equity_drawdown_maximal_share"],
    (1, 5): ["margin_level"],
    (2, 1): ["recovery_factor"],
    (2, 3): ["sharpe"],
}
_CORRELATIONS = {1: "correlation_profit_mfe", 3: "correlation_profit_mae", 5: "correlation_mfe_mae"}


def printed_figures(rows: Sequence[Sequence[str]]) -> dict[str, float]:
    """`rows` hold the filled cells of its results. In another layout nothing is guessed, so less is found."""
    at = next((number for number, row in enumerate(rows) if RELATIVE_DRAWDOWN.fullmatch(row[-1])), None)
    if at is None:
        return {}
    found = _named(["equity_drawdown_relative", "equity_drawdown_relative_money"], rows[at][-1])
    if at >= 4 and [len(row) for row in (*rows[at - 3 : at + 1], *rows[at + 2 : at + 3])] == [6] * 5:
        for (row, cell), names in _PLACES.items():
            found |= _named(names, "".join(rows[at + row][cell : cell + 1]))
    holds = next((number for number, row in enumerate(rows) if _DURATION.fullmatch(row[-1])), 0)
    if holds and len(above := rows[holds - 1]) == 6 and "MFE" in above[0]:
        for cell, name in _CORRELATIONS.items():
            found |= _named([name], above[cell])
    return found | ({"bars": int(found["bars"])} if "bars" in found else {})


def _named(names: Sequence[str], cell: str) -> dict[str, float]:
    found = _NUMBER.findall(cell)
    numbers = [float(digits.replace(" ", "")) / (100 if percent else 1) for digits, percent in found]
    return dict(zip(names, numbers, strict=True)) if len(names) == len(numbers) else {}
