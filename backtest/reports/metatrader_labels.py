"""MetaTrader's figures under its own labels, printed as it prints them."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from backtest.reports.labels import fill_in


def _drawdowns(kind: str) -> dict[str, str]:
    name = f"{kind.lower()}_drawdown"
    return {
        f"{kind} Drawdown Absolute": f"{{0[{name}_absolute]:,.2f}}",
        f"{kind} Drawdown Maximal": f"{{0[{name}_maximal]:,.2f}} ({{0[{name}_maximal_share]:.2%}})",
        f"{kind} Drawdown Relative": f"{{0[{name}_relative]:.2%}} ({{0[{name}_relative_money]:,.2f}})",
    }


_GROUPS = {
    "Result": {
        "Total Net Profit": "{0[net_profit]:,.2f}",
        "Gross Profit": "{0[gross_profit]:,.2f}",
        "Gross Loss": "{0[gross_loss]:,.2f}",
        "Profit Factor": "{0[profit_factor]:.2f}",
        "Expected Payoff": "{0[expected_payoff]:,.2f}",
        "Recovery Factor": "{0[recovery_factor]:.2f}",
        "Sharpe Ratio": "{0[sharpe]:.2f}",
        "AHPR": "{0[ahpr]:.4f} ({0[ahpr_gain]:.2%})",
        "GHPR": "{0[ghpr]:.4f} ({0[ghpr_gain]:.2%})",
        "LR Correlation": "{0[lr_correlation]:.2f}",
        "LR Standard Error": "{0[lr_standard_error]:,.2f}",
        "History Quality": "{0[history_quality]:.1%}",
        "Bars": "{0[bars]:,}",
        "Symbols": "{0[symbols]:,}",
    },
    "Risk": {
        **_drawdowns("Balance"),
        **_drawdowns("Equity"),
        "Margin Level": "{0[margin_level]:,.2%}",
        "Correlation (Profits,MFE)": "{0[correlation_profit_mfe]:.2f}",
        "Correlation (Profits,MAE)": "{0[correlation_profit_mae]:.2f}",
        "Correlation (MFE,MAE)": "{0[correlation_mfe_mae]:.4f}",
        "Minimal position holding time": "{0[shortest_hold]:hms}",
        "Maximal position holding time": "{0[longest_hold]:hms}",
        "Average position holding time": "{0[average_hold]:hms}",
        "Z-Score": "{0[z_score]:.2f} ({0[z_confidence]:.2%})",
    },
    "Trades": {
        "Total Trades": "{0[trades]:,}",
        "Total Deals": "{0[deals]:,}",
        "Short Trades (won %)": "{0[short_trades]:,} ({0[short_won]:.2%})",
        "Long Trades (won %)": "{0[long_trades]:,} ({0[long_won]:.2%})",
        "Profit Trades (% of total)": "{0[profit_trades]:,} ({0[profit_share]:.2%})",
        "Loss Trades (% of total)": "{0[loss_trades]:,} ({0[loss_share]:.2%})",
        "Largest profit trade": "{0[largest_profit]:,.2f}",
        "Largest loss trade": "{0[largest_loss]:,.2f}",
        "Average profit trade": "{0[average_profit]:,.2f}",
        "Average loss trade": "{0[average_loss]:,.2f}",
        "Maximum consecutive wins ($)": "{0[longest_wins]:,} ({0[longest_wins_money]:,.2f})",
        "Maximum consecutive losses ($)": "{0[longest_losses]:,} ({0[longest_losses_money]:,.2f})",
        "Maximal consecutive profit (count)": "{0[largest_wins_money]:,.2f} ({0[largest_wins_count]:,})",
        "Maximal consecutive loss (count)": "{0[largest_losses_money]:,.2f} ({0[largest_losses_count]:,})",
        "Average consecutive wins": "{0[average_wins_in_a_row]:,}",
        "Average consecutive losses": "{0[average_losses_in_a_row]:,}",
    },
}


def labelled(figures: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Each group's labels and texts. A figure that is not given is n/a."""
    values: dict[str, Any] = defaultdict(lambda: None, figures)
    values |= {f"{name}_gain": values[name] - 1 for name in ("ahpr", "ghpr") if values[name]}
    return {
        group: {label: fill_in(form, values).replace("n/a (n/a)", "n/a") for label, form in forms.items()}
        for group, forms in _GROUPS.items()
    }
