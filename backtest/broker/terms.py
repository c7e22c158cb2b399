"""The terms on which an account trades."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, field_validator

from backtest.broker.costs import Costs
from backtest.broker.records import Fills
from backtest.broker.rules import Rules
from backtest.data.instruments import Instrument, with_alternatives
from backtest.settings import Section


class Account(Section):
    deposit: float = Field(default=10_000, ge=0.01, le=1e12)
    currency: Annotated[str, StringConstraints(to_upper=True)] = "USD"
    leverage: float = Field(default=100, gt=0)
    mode: Literal["hedging", "netting"] = "hedging"
    stop_out: float = Field(default=50, ge=0, le=100)  # equity as a percentage of margin

    @field_validator("leverage", mode="before")
    @classmethod
    def _as_a_ratio(cls, leverage: Any) -> Any:
        return leverage.removeprefix("1:").removesuffix(":1") if isinstance(leverage, str) else leverage

    @field_validator("stop_out", mode="before")
    @classmethod
    def _in_percent(cls, level: Any) -> Any:
        if isinstance(level, float) and 0 < level < 1:
            raise ValueError(f"is in percent. Write {100 * level:g}, or '{level}%' if you mean that.")
        return level.removesuffix("%") if isinstance(level, str) else level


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
        return instrument.model_copy(update=with_alternatives(given)) if given else instrument
