"""Metrics with their labels, for the page, the terminal and the notebook alike."""

from collections.abc import Mapping
from string import Formatter
from typing import Any, NamedTuple

import numpy as np

_TRADING = {
    "net_profit": ("Net profit", "{:+,.2f}", "After all costs"),
    "trades": ("Trades", "{:,.0f}", "Each exit, whole or partial"),
    "positions": ("Positions", "{:,.0f}", "Partial exits count once"),
    "profit_factor": ("Profit factor", "{:.2f}", "Gross profit / gross loss"),
    "win_rate": ("Win rate", "{:.1%}", "Positions with a net profit"),
    "sharpe_proxy": ("Sharpe proxy", "{:.3f}", "Per position, not annualised"),
    "sharpe": ("Sharpe", "{:.2f}", "Annualised, daily returns"),
    "sortino": ("Sortino", "{:.2f}", "Sharpe, by downside risk"),
    "max_drawdown": ("Max drawdown", "{:.2%}", "Peak to trough, intraday"),
}
_FORECASTS = {
    "direction_accuracy": ("Direction accuracy", "{:.1%}", "Forecasts with the right sign"),
    "accuracy_low": ("Accuracy, at least", "{:.1%}", "The low end of its 95% interval"),
    "accuracy_high": ("Accuracy, at most", "{:.1%}", "The high end of its 95% interval"),
    "baseline_accuracy": ("Baseline accuracy", "{:.1%}", "A linear model of the newest bar"),
    "majority_accuracy": ("Majority accuracy", "{:.1%}", "Always predicting the commoner direction"),
    "accuracy_off_rollover": ("Accuracy off rollover", "{:.1%}", "Without 16:00 to 18:30 New York"),
    "ic": ("IC", "{:.3f}", "Correlation with the moves"),
    "rank_ic": ("Rank IC", "{:.3f}", "Rank correlation with the moves"),
    "baseline_rank_ic": ("Baseline rank IC", "{:.3f}", "A linear model of the newest bar"),
    "rank_ic_off_rollover": ("Rank IC off rollover", "{:.3f}", "Without 16:00 to 18:30 New York"),
    "baseline_rank_ic_off_rollover": ("Baseline off rollover", "{:.3f}", "Its rank IC on the same bars"),
    "magnitude_mae": ("Magnitude MAE", "{:,.2fbp}", "Mean error in size"),
    "directional_return": ("Directional return", "{:+,.2fbp}", "Of following the sign, before costs"),
    "forecast_sharpe_proxy": ("Forecast Sharpe proxy", "{:.3f}", "Per forecast, before costs"),
    "calibration_error": ("Calibration error", "{:.3f}", "Stated confidence against accuracy"),
    "encoder_loss": ("Encoder loss", "{:words}", "On the held-out training bars"),
    "beat_cost": ("Worth trading", "{:.1%}", "Forecasts larger than the cost"),
}
_GROWTH = {
    "total_return": ("Return", "{:+,.2%}", "On the deposit"),
    "cagr": ("Annual growth", "{:+,.2%}", "Compounded"),
    "volatility": ("Volatility", "{:.2%}", "Annualised, daily returns"),
    "daily_drawdown": ("End-of-day drawdown", "{:.2%}", "Peak to trough, over many days"),
    "best_day": ("Best day", "{:+.2%}", "Close to close"),
    "worst_day": ("Worst day", "{:+.2%}", "Close to close"),
    "exposure": ("Time in the market", "{:.1%}", "Bars with a position"),
}
_FORMATS = _TRADING | _FORECASTS | _GROWTH
FORECAST_NAMES = tuple(_FORECASTS)
EXIT_REASONS = {
    "signal": "Signal",
    "sl": "Stop-loss",
    "tp": "Take-profit",
    "stop_out": "Margin stop-out",
    "rule": "Account rule",
    "end": "End of test",
}
RULES = {
    "daily_loss": "Daily loss limit",
    "total_loss": "Total loss limit",
    "trailing_loss": "Trailing loss limit",
    "profit_target": "Profit target",
}


class LabelledMetric(NamedTuple):
    name: str
    label: str
    text: str
    meaning: str


class _Formatter(Formatter):
    """Shows None as n/a and zero without a sign, and knows `hms` for seconds and `bp` for basis points."""

    def format_field(self, value: Any, format_spec: str) -> str:
        # run.json spells out what is not finite.
        if value is None or value != value or value in ("NaN", "Infinity", "-Infinity"):
            return "n/a"
        if format_spec.endswith("bp"):
            return self.format_field(1e4 * value, format_spec.removesuffix("bp")) + " bp"
        if format_spec == "words":
            return in_words(value)
        if format_spec == "hms":
            return f"{value // 3600}:{value // 60 % 60:02}:{value % 60:02}"
        text = format(value, format_spec)
        return text if text.strip("+-0.%") else text.lstrip("+-")


fill_in = _Formatter().format


def in_words(value: Any) -> str:
    """A setting as a person would write it: no exponents, brackets or nulls."""
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {in_words(own)}" for key, own in value.items()) or "none"
    if isinstance(value, list | tuple):
        return ", ".join(map(in_words, value)) or "none"
    if isinstance(value, float):
        return np.format_float_positional(value, 6, fractional=abs(value) >= 1000, trim="-")
    if value is None or isinstance(value, bool):
        return {None: "none", True: "on", False: "off"}[value]
    return str(value)


def label_of(name: str) -> str:
    return _FORMATS[name][0]


def text_of(value: Any, name: str) -> str:
    return fill_in(_FORMATS[name][1], value)


def labelled_metrics(values: Mapping[str, Any], currency: str = "") -> list[LabelledMetric]:
    """Those of `values` that have a label, in a fixed order. What a model does not forecast is left out."""
    units = {"net_profit": f" {currency}".rstrip()}
    if values.get("positions") == values.get("trades"):
        values = {name: value for name, value in values.items() if name != "positions"}
    return [
        LabelledMetric(name, label, text_of(values[name], name) + units.get(name, ""), meaning)
        for name, (label, _, meaning) in _FORMATS.items()
        if name in values and not (name in _FORECASTS and values[name] is None)
    ]
