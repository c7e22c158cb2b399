"""The class that every strategy extends."""

from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar, Self, dataclass_transform, get_origin, get_type_hints

import pandas as pd
from pydantic import create_model

from backtest.broker.ledger import Ledger
from backtest.broker.records import in_order
from backtest.engine.lookahead import refuse_lookahead
from backtest.engine.runtime import Runtime
from backtest.engine.signals import Signals, signal_columns, signal_instructions
from backtest.engine.stage import Stage
from backtest.errors import InputError
from backtest.jit import Array
from backtest.settings import Section, parse


@dataclass_transform(kw_only_default=True)
class Strategy:
    """Annotated fields are the parameters. Define `signals`, and `fit` if there is something to learn.

    Each symbol is traded by its own copy, on one shared account.
    """

    def __init__(self, **params: Any) -> None:
        vars(self).update(parse(_parameters(type(self)), params, "params"))

    def fit(self, bars: pd.DataFrame) -> None:
        """Learn from the training rows, which are all that `bars` holds."""

    def signals(self, bars: pd.DataFrame) -> Signals:
        raise InputError(f"{type(self).__name__} needs a method `signals(self, bars)` that returns Signals.")

    def __repr__(self) -> str:
        params = ", ".join(f"{name}={value!r}" for name, value in params_of(self).items())
        return f"{type(self).__name__}({params})"

    # The engine calls what follows. Families of strategies override it; users' classes need not.

    def _learns(self) -> bool:
        return type(self).fit is not Strategy.fit

    def _train(self, stage: Stage, symbol: str, runtime: Runtime) -> dict[str, Any] | None:
        """Returns a description of the model, if one was stored."""
        self.fit(stage.bars[symbol].copy(deep=False))
        return None

    @classmethod
    def _trade(cls, copies: Mapping[str, Self], stage: Stage, runtime: Runtime) -> Ledger:
        """Trade each symbol with its own copy of the strategy, on one account."""
        wishes = [copy._instructions(stage, symbol, runtime) for symbol, copy in copies.items()]
        return stage.finish(stage.open_book(), in_order(wishes))

    def _instructions(self, stage: Stage, symbol: str, runtime: Runtime) -> Array:
        def compute(bars: pd.DataFrame) -> dict[str, Array]:
            return signal_columns(self.signals(bars.copy(deep=False)), bars)

        columns = compute(stage.bars[symbol])
        if runtime.check:
            refuse_lookahead(compute, stage.bars[symbol], columns, f"{type(self).__name__}.signals")
        return signal_instructions(columns, stage, symbol)

    def _forecast_metrics(self) -> dict[str, float | None]:
        """Figures about the stage just traded that its trades do not show."""
        return {}


def params_of(strategy: Strategy) -> dict[str, Any]:
    return {name: getattr(strategy, name, None) for name in _parameters(type(strategy)).model_fields}


@cache
def _parameters(cls: type[Strategy]) -> type[Section]:
    fields: dict[str, Any] = {
        name: (hint, getattr(cls, name, ...))
        for name, hint in get_type_hints(cls, include_extras=True).items()
        if not name.startswith("_") and get_origin(hint) is not ClassVar
    }
    return create_model(cls.__name__, __base__=Section, **fields)
