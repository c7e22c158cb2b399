"""A run in words and formatted figures, for the page and the terminal alike."""

from collections.abc import Mapping
from typing import Any, NamedTuple

_FEW_TRADES = 100
_FORMATS = {
    "net_profit": ("Net profit", "{:+,.2f} {currency}", "After spread, commission, swap and slippage"),
    "trades": ("Trades", "{:,}", "Exits, whole or partial"),
    "profit_factor": ("Profit factor", "{:.2f}", "Gains over losses; 1 breaks even"),
    "win_rate": ("Win rate", "{:.1%}", "Trades with a net profit"),
    "sharpe_proxy": ("Sharpe proxy", "{:.3f}", "Mean over deviation of trade returns"),
    "sharpe": ("Sharpe", "{:.2f}", "Annualised, from daily equity"),
    "max_drawdown": ("Max drawdown", "{:.2%}", "From a peak to the worst inside a bar"),
    "direction_accuracy": ("Direction accuracy", "{:.1%}", "Forecasts with the sign of the next move"),
}


class Figure(NamedTuple):
    label: str
    text: str
    meaning: str


def figures(metrics: Mapping[str, Any], currency: str) -> list[Figure]:
    return [
        Figure(
            label, "n/a" if metrics[name] is None else form.format(metrics[name], currency=currency), meaning
        )
        for name, (label, form, meaning) in _FORMATS.items()
        if name in metrics
    ]


def heading(description: Mapping[str, Any]) -> str:
    settings = description["settings"]
    symbols = settings["data"]["symbols"]
    traded = ", ".join(symbols) if len(symbols) <= 6 else f"{len(symbols)} symbols"
    simulated = " (simulated bars)" if description["synthetic"] else ""
    return f"{settings['strategy'].rpartition(':')[2]} on {traded} {settings['data']['timeframe']}{simulated}"


def periods(description: Mapping[str, Any]) -> list[str]:
    return [
        f"{verb} on {span['bars']:,} bars, {span['first_bar'][:10]} to {span['last_bar'][:10]}"
        for verb, span in (("Trained", description["train"]), ("Tested", description["test"]))
        if span
    ]


def cautions(description: Mapping[str, Any], metrics: Mapping[str, Any]) -> list[str]:
    """What a reader must know before believing the figures."""
    settings, trades = description["settings"], metrics["trades"]
    notes = {
        "SYNTH is a simulated market. This result says nothing about a real one.": description["synthetic"],
        "The test period precedes the training period, so the model knew its future.": description[
            "test_precedes_training"
        ],
        "The look-ahead check was off.": not settings["check"],
        "No trade was made.": trades == 0,
        f"Too few trades ({trades}) to tell an edge from luck.": 0 < trades < _FEW_TRADES,
        f"Rejected orders: {metrics['rejected_orders']:,}. The report gives the reasons.": metrics[
            "rejected_orders"
        ],
        f"Trades whose outcome depends on the path inside a bar: {metrics['ambiguous_trades']:,} "
        f"(fills: {settings['fills']}).": metrics["ambiguous_trades"],
    }
    return [note for note, applies in notes.items() if applies]
