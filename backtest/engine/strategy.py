"""The class that every strategy extends."""

from collections.abc import Callable, Mapping
from copy import copy, deepcopy
from functools import cache, partial
from typing import Any, ClassVar, Self, dataclass_transform, get_origin, get_type_hints

import pandas as pd
from pydantic import create_model

from backtest.broker.ledger import Ledger
from backtest.broker.records import in_order
from backtest.data.clock import micros
from backtest.engine.context import Context, Fill
from backtest.engine.lookahead import checked_call
from backtest.engine.prepared import trade_prepared
from backtest.engine.probe import Probe
from backtest.engine.runtime import Runtime
from backtest.engine.signals import Signals, signal_columns, signal_instructions
from backtest.engine.stage import Stage
from backtest.errors import InputError
from backtest.jit import Array
from backtest.settings import Section, parse


@dataclass_transform(kw_only_default=True)
class Strategy:
    """Annotated fields are the parameters. Define `signals` or `on_bar`, and `fit` if there is something to learn.

    Each symbol is traded by its own copy, on one shared account.
    """

    _WITHOUT: ClassVar[tuple[str, ...]] = ()  # inherited parameters that do not apply
    _STORED: ClassVar[bool] = False  # it trains a model that holds out its own validation bars
    _JOINT: ClassVar[bool] = False  # one copy trades all symbols, some of which may have no bars in a period
    _from_preset: tuple[str, ...] = ()
    _symbol: str = ""
    _stage: Stage | None = None
    _probe: Probe | None = None  # on a copy that the look-ahead check is trying

    def __init__(self, **params: Any) -> None:
        vars(self).update(parse(_parameters(type(self)), params, "params"))

    def fit(self, bars: pd.DataFrame) -> None:
        """Learn from the training rows, which are all that `bars` holds."""

    def signals(self, bars: pd.DataFrame) -> Signals:
        raise InputError(
            f"{type(self).__name__} needs a method `signals(self, bars)` or `on_bar(self, ctx)`."
        )

    def prepare(self, bars: pd.DataFrame) -> Any:
        """Compute indicators for `on_bar`. The columns of the dict or frame returned appear in `ctx.bars`."""

    def on_bar(self, ctx: Context) -> None:
        """Called when a bar has closed. Orders fill at the next open."""

    def on_fill(self, ctx: Context, fill: Fill) -> None:
        """Called for each deal, before the `on_bar` that follows it."""

    def other(
        self,
        bars: pd.DataFrame,
        symbol: str | None = None,
        timeframe: str | None = None,
        then: Callable[[pd.DataFrame], Any] | None = None,
    ) -> Any:
        """For each of `bars`, the newest closed bar of another symbol or timeframe.

        `then` computes something on those bars first, such as an indicator.
        """
        if self._stage is None:
            raise InputError("`other` works only while the strategy is being run.")
        closed_bars = partial(
            self._stage.closed_bars, self._symbol, symbol=symbol or self._symbol, timeframe=timeframe
        )
        times = micros(bars.index)
        others, closed = self._probe.others(closed_bars, times) if self._probe else closed_bars(times)
        others = others.iloc[: closed[-1]]
        values = others if then is None else then(others)
        values = (
            values.reindex(others.index)
            if isinstance(values, pd.Series | pd.DataFrame)
            else pd.Series(values)
        )
        return values.reset_index(drop=True).reindex(closed - 1).set_axis(bars.index)

    def __repr__(self) -> str:
        params = ", ".join(f"{name}={value!r}" for name, value in params_of(self).items())
        return f"{type(self).__name__}({params})"

    # The engine calls what follows. Families of strategies override it; users' classes need not.

    def _for_symbol(self, symbol: str) -> Self:
        """A copy to run, so that one run leaves nothing behind for the next."""
        own = deepcopy(self, {id(self._stage): self._stage})
        own._symbol = symbol
        return own

    def _enter(self, stage: Stage | None) -> None:
        """Gives the strategy its `symbol` and `point`, unless it has parameters of those names."""
        self._stage = stage
        if stage and self._symbol in stage.instruments:
            for name, value in (("symbol", self._symbol), ("point", stage.instruments[self._symbol].point)):
                if not hasattr(self, name):
                    setattr(self, name, value)

    def _copies(self, symbols: list[str]) -> dict[str, Self]:
        return {symbol: self._for_symbol(symbol) for symbol in symbols}

    def _of_the_rule(self) -> set[str]:
        """The parameters that can be changed after training."""
        return set()

    def _learns(self) -> bool:
        return type(self).fit is not Strategy.fit

    def _train(self, stage: Stage, symbol: str, runtime: Runtime) -> dict[str, Any] | None:
        """Returns a description of the model, if one was stored."""
        if type(self).fit is not Strategy.fit:
            self.fit(stage.bars[symbol].copy(deep=False))
        return None

    def _version_period(self, symbol: str, runtime: Runtime) -> tuple[str, str]:
        """The first and last bar that the stored model `runtime.version` was trained on."""
        raise InputError(f"version: {type(self).__name__} stores no model.")

    def _open_version(self, timeframe: int, runtime: Runtime) -> dict[str, Any]:
        """In place of `_train`."""
        raise NotImplementedError

    @classmethod
    def _steps_in_python(cls) -> bool:
        return cls.on_bar is not Strategy.on_bar

    @classmethod
    def _trade(cls, copies: Mapping[str, Self], stage: Stage, runtime: Runtime) -> Ledger:
        """Trade each symbol with its own copy of the strategy, on one account."""
        if not cls._steps_in_python():
            wishes = [own._instructions(stage, symbol, runtime) for symbol, own in copies.items()]
            return stage.finish(stage.open_book(whole_curve=runtime.whole_curve), in_order(wishes))
        if cls.signals is not Strategy.signals:
            raise InputError(f"{cls.__name__} has both `signals` and `on_bar`. Keep one.")
        return trade_prepared(copies, stage, runtime.check and cls.prepare is not Strategy.prepare)

    @classmethod
    def _hears_fills(cls) -> bool:
        return cls.on_fill is not Strategy.on_fill

    def _instructions(self, stage: Stage, symbol: str, runtime: Runtime) -> Array:
        columns = checked_call(
            self,
            lambda own, bars: signal_columns(own.signals(bars.copy(deep=False)), bars),
            stage.bars[symbol],
            "signals",
            stage.first_row(symbol),
            runtime.check,
        )
        return signal_instructions(columns, stage, symbol)

    def _diagnostics(self) -> dict[str, Any]:
        """What the report shows of the model's workings on the stage just traded."""
        return {}

    def _forecast_metrics(self) -> dict[str, float | None]:
        """Figures about the stage just traded that its trades do not show."""
        return {}


def params_of(strategy: Strategy) -> dict[str, Any]:
    return {name: getattr(strategy, name, None) for name in _parameters(type(strategy)).model_fields}


def with_params(strategy: Strategy, params: Mapping[str, Any]) -> Strategy:
    """A variant that keeps any attributes set on the strategy by hand."""
    variant = copy(strategy)
    vars(variant).update(changed_state(strategy, params))
    return variant


def changed_state(strategy: Strategy, params: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that `params` set, checked, with those that follow from them."""
    stale = strategy._from_preset if "preset" in params else ()
    kept = {
        name: value for name, value in params_of(strategy).items() if name not in stale and name not in params
    }
    state = vars(type(strategy)(**kept, **params))
    derived = {
        "_from_preset": state.get("_from_preset")
        if "preset" in params
        else tuple(set(strategy._from_preset) - set(params))
    }
    return {name: value for name, value in state.items() if name not in kept} | derived


def _parameters(cls: type) -> type[Section]:
    return _model(cls)


@cache
def _model(cls: type) -> type[Section]:
    fields: dict[str, Any] = {
        name: (hint, getattr(cls, name, ...))
        for name, hint in get_type_hints(cls, include_extras=True).items()
        if not name.startswith("_")
        and name not in getattr(cls, "_WITHOUT", ())
        and get_origin(hint) is not ClassVar
    }
    return create_model(cls.__name__, __base__=Section, **fields)
