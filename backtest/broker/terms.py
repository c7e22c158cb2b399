"""The terms on which an account trades."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from backtest.broker.costs import Costs
from backtest.broker.records import Fills
from backtest.broker.rules import Rules
from backtest.data.instruments import Instrument
from backtest.settings import Section


class Account(Section):
    deposit: float = Field(default=10_000, ge=0.01, le=1e12)
    currency: Annotated[str, StringConstraints(to_upper=True)] = "USD"
    leverage: float = Field(default=100, gt=0)
    mode: Literal["hedging", "netting"] = "hedging"
    stop_out: float = Field(default=50, ge=0, le=100)  # equity as a percentage of margin


@dataclass(frozen=True)
class Terms:
    instruments: Mapping[str, Instrument]
    account: Account = field(default_factory=Account)
    costs: Costs = field(default_factory=Costs)
    rules: Rules = field(default_factory=Rules)
    fills: Fills = Fills.WORST

    def priced(self, symbol: str) -> Instrument:
        """The instrument with the run's own costs. Either kind of commission replaces both of the instrument's."""
        given = self.costs.given_for(symbol)
        if given.keys() & {"commission", "commission_percent"}:
            given = {"commission": 0, "commission_percent": 0} | given
        return self.instruments[symbol].model_copy(update=given)
