"""The terms on which an account trades."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, StringConstraints, field_validator

from backtest.broker.costs import Costs
from backtest.broker.records import Fills
from backtest.broker.rules import Rules
from backtest.data.instruments import Instrument, with_alternatives
from backtest.data.symbols import BUILT_IN
from backtest.settings import Section


class Account(Section):
    deposit: float = Field(default=10_000, ge=0.01, le=10**12)
    currency: Annotated[str, StringConstraints(strip_whitespace=True, to_upper=True, min_length=3)] = "USD"
    leverage: float = Field(default=100, ge=0.001, le=10**10)
    mode: Literal["hedging", "netting"] = "hedging"
    stop_out: float = Field(default=50, ge=0, le=100)  # equity as a percentage of margin

    @field_validator("leverage", mode="before")
    @classmethod
    def _as_a_ratio(cls, leverage: Any) -> Any:
        if isinstance(leverage, str):
            return leverage.replace(" ", "").lower().removeprefix("1:").removesuffix(":1").removesuffix("x")
        return leverage

    @field_validator("mode", mode="before")
    @classmethod
    def _as_metatrader_says(cls, mode: Any) -> Any:
        return "hedging" if str(mode).lower() == "hedge" else mode

    @field_validator("stop_out", mode="before")
    @classmethod
    def _in_percent(cls, level: Any) -> Any:
        if isinstance(level, float) and 0 < level < 1:
            raise ValueError(f"is in percent. Write {100 * level:g}, or '{level}%' if you mean that.")
        return level.removesuffix("%") if isinstance(level, str) else level


class Margining(NamedTuple):
    """The fields of a contract that have these names."""

    leverage: float
    marked: bool
    paid_for: bool
    long_stop_out: float


@dataclass(frozen=True)
class Terms:
    instruments: Mapping[str, Instrument]
    account: Account = field(default_factory=Account)
    costs: Costs = field(default_factory=Costs)
    rules: Rules = field(default_factory=Rules)
    fills: Fills = Fills.WORST

    def priced(self, symbol: str) -> Instrument:
        """The instrument with the run's own costs."""
        given, instrument = self.costs.given_for(symbol), self.instruments[symbol]
        if self.margining(symbol).paid_for and _has_a_coins_swap(instrument):
            given = {"swap_long": 0} | given  # that is the price of a loan
        return instrument.model_copy(update=with_alternatives(given)) if given else instrument

    def margining(self, symbol: str) -> Margining:
        account, instrument = self.account, self.instruments[symbol]
        leverage = min(account.leverage, 1 / (instrument.margin_rate or 1e-12))
        paid_for = leverage <= 1 and instrument.margin_at != "entry"
        # A broker that lends, but not on this symbol, takes none of it as security for other positions.
        long_stop_out = 1.0 if paid_for and account.leverage > 1 else account.stop_out / 100
        return Margining(leverage, paid_for or instrument.margin_at == "market", paid_for, long_stop_out)


def _has_a_coins_swap(instrument: Instrument) -> bool:
    built_in = BUILT_IN["kinds"]["coin"]["swap_long_percent"]
    return instrument.margin_at is None and instrument.swap_long_percent == built_in
