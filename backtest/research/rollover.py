"""Profit that the rollover explains."""

import pandas as pd


def rollover_profit(trades: pd.DataFrame) -> float:
    """Of trades opened from 16:00 to 18:30 New York, when bid prices dip only because the real spread opens."""
    opened = trades["entry_time"].dt.tz_convert("America/New_York").dt
    return round(float(trades["profit"][(opened.hour + opened.minute / 60).between(16, 18.5)].sum()), 2)
