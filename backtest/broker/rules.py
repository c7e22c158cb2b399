"""The `rules` section: limits that the broker enforces on any strategy, as a prop firm would."""

import re
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, field_validator, model_validator

from backtest.broker.costs import BySymbol, Points, up_to
from backtest.data.clock import DAY, HOUR, MINUTE, check_zone, local_to_utc
from backtest.jit import Array
from backtest.settings import Section

_WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_MOMENT = rf"(?:({'|'.join(_WEEKDAYS)})[a-z]*[.,]?\s+)?([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)"
_WINDOW = re.compile(rf"{_MOMENT}\s*(?:-|\u2013|\u2014|to)\s*{_MOMENT}")

_MOST_MONEY, _MOST_DAYS = 10**12, 10_000


def _check_loss(loss: Any) -> Any:
    percent = re.fullmatch(r"(\d+\.?\d*) ?%", loss) if isinstance(loss, str) else None
    is_money = isinstance(loss, int | float) and not isinstance(loss, bool) and 1 <= loss <= _MOST_MONEY
    if loss is None or is_money or (percent and 0 < float(percent[1]) <= 100):
        return loss
    raise ValueError(
        "should be a percentage of the deposit, such as 5%, or money, such as 500; "
        f"not {loss!r}. The most is 100%, or {_MOST_MONEY:,}."
    )


Loss = Annotated[float | str | None, BeforeValidator(_check_loss)]


class Rules(Section):
    daily_loss: Loss = None
    total_loss: Loss = None
    trailing_loss: Loss = None  # from the highest that equity has been
    profit_target: Loss = None  # reaching it ends the trading
    # The days on which a position is opened, before the target counts.
    min_days: Annotated[int, Field(ge=0, le=_MOST_DAYS), up_to(_MOST_DAYS)] = 0
    daily_from: Literal["higher", "balance", "equity"] = "higher"  # as the day starts
    timezone: str = "UTC"  # of the day's start and of the windows
    flat: tuple[str, ...] = ()  # such as "Fri 16:55 - Sun 17:05", or "23:50 - 00:10" for every day
    max_spread: BySymbol[Points] = None
    wait_out_rollover: bool = False  # defer orders until the spread is back

    _is_zone = field_validator("timezone")(check_zone)

    @field_validator("flat", mode="before")
    @classmethod
    def _are_windows(cls, windows: Any) -> Any:
        windows = windows if isinstance(windows, list | tuple) else [] if windows is None else [windows]
        for window in windows:
            _parse_window(str(window))
        return windows

    @model_validator(mode="after")
    def _days_need_a_target(self) -> Self:
        if self.min_days and self.profit_target is None:
            raise ValueError(
                "`min_days` are the days to trade before `profit_target` counts, so give that too."
            )
        return self

    def day_starts(self, times: Array) -> Array:
        """The rows of `times` that open a day."""
        if self.daily_loss is None and not self.min_days:
            return np.zeros(0, np.int64)
        return np.unique(np.searchsorted(times, local_to_utc(_midnights(times), self.timezone)))

    def barred(self, times: Array) -> Array:
        """Bars that open inside a flat window, or are the last to open before one starts."""
        barred, days = np.zeros(len(times), bool), _midnights(times)
        for weekday, start, length in map(_parse_window, self.flat):
            starts = start + (
                days if weekday is None else days[pd.to_datetime(days, unit="us").day_of_week == weekday]
            )
            opens, closes = (local_to_utc(moments, self.timezone) for moments in (starts, starts + length))
            for opening, closing in zip(opens[opens <= times[-1]], closes, strict=False):
                barred[max(times.searchsorted(opening, "right") - 1, 0) : times.searchsorted(closing)] = True
        return barred


def loss_in_cents(loss: float | str | None, deposit: float) -> float:
    if loss is None:
        return np.inf
    return float(round(float(loss.rstrip("%")) * deposit if isinstance(loss, str) else 100 * loss))


def _midnights(times: Array) -> Array:
    return np.arange(times[0] // DAY - 8, times[-1] // DAY + 2) * DAY


def _parse_window(text: str) -> tuple[int | None, int, int]:
    """The weekday on which it starts, if any; its start after midnight; and its length."""
    match = _WINDOW.fullmatch(text.strip().lower())
    if not match or bool(match[1]) != bool(match[4]):
        raise ValueError(f"'{text}' should be a window such as 'Fri 16:55 - Sun 17:05', or '23:50 - 00:10'.")
    start, end = (int(match[group]) * HOUR + int(match[group + 1]) * MINUTE for group in (2, 5))
    if not match[1]:
        return None, start, (end - start) % DAY or DAY
    first, last = _WEEKDAYS.index(match[1]), _WEEKDAYS.index(match[4])
    return first, start, ((last - first) * DAY + end - start) % (7 * DAY) or 7 * DAY
