"""Measure variants of one job, reusing every market, network and forecast that they share."""

import json
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel

from backtest.api.fitting import Fitted, learns
from backtest.api.job import Job
from backtest.api.periods import Period, choose_periods
from backtest.api.run import Backtest, Stages, check_symbols
from backtest.api.warm_up import check_warm_up
from backtest.broker.ledger import Ledger
from backtest.data.identify import identify
from backtest.data.instruments import Draft, checked_entry
from backtest.data.sources import Dataset
from backtest.data.symbols import key_for
from backtest.engine.indicators import Indicators
from backtest.engine.lookahead.snapshot import RandomState
from backtest.engine.runtime import Progress
from backtest.engine.stage import Stage
from backtest.engine.strategy import Strategy, changed_state, params_of, with_state
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.forecaster import Forecaster
from backtest.learning.storage.identity import rule_params_of
from backtest.metrics.trading import Metrics, daily_returns
from backtest.research.overfitting import block_moments
from backtest.research.ruin import is_ruined
from backtest.settings import UnknownKey, assign, parse
from backtest.sweeps.isolation import Isolation

_OF_TRADING = ("costs", "account", "rules", "fills", "instruments")  # a trained network serves all of these
_OF_TRAINING = ("seed", "data.symbols", "data.timeframe")
_KEPT_MARKETS = 4


class Plan(NamedTuple):
    """One variant. It is small, and needs no file, so that it can be sent to a worker."""

    state: dict[str, Any]  # the strategy's attributes that differ
    sections: dict[str, Any]  # by dotted key
    network: str | None  # the key of the trained model that it shares


class Outcome(NamedTuple):
    metrics: Metrics | None
    moments: list[list[float]] | None  # of its daily results, for the probability of overfitting
    error: str | None = None
    ruined: bool = False


class TrialRunner:
    """With `choosing`, variants are judged on the training period, or on its held-out end if they learn."""

    def __init__(self, job: Job, strategy: Strategy, dataset: Dataset, choosing: bool) -> None:
        if job.strategies:
            raise InputError(
                "sweep: choose each member's settings by sweeping it alone. A portfolio is not swept."
            )
        # A worker has no instrument file.
        identified = identify(dataset.bars, dataset.traded, job.instruments)
        pinned = {symbol: dict(one.instrument) for symbol, one in identified.items()}
        self.job, self.pinned, self.strategy, self.dataset = job, pinned, strategy, dataset
        self.choosing = choosing
        self.networks: dict[str, tuple[Fitted, Metrics] | str] = {}  # or why training failed
        self._training: dict[str, Plan] = {}
        self._params = set(params_of(strategy))
        self._of_the_rule = rule_params_of(strategy) if isinstance(strategy, Forecaster) else None
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        """A worker starts from what the sweep found."""
        local = ("_lock", "_backtests", "_checked", "isolation")
        state = {name: value for name, value in vars(self).items() if name not in local}
        return state | {"strategy": self.isolation.fresh(), "_random": RandomState.now()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if random := vars(self).pop("_random", None):
            random.restore()
        self.isolation = Isolation(self.strategy, can_copy=self._of_the_rule is None)
        self._lock, self._checked = threading.Lock(), set[str]()
        self._backtests: dict[str, tuple[Backtest, dict[str, Stage]]] = {}

    def plan(self, combination: Mapping[str, Any]) -> Plan:
        """Raises InputError for a key or a value that no run could have."""
        params, sections = {}, {}
        for key, value in combination.items():
            if (
                key in self._params
                or not ("." in key or key in Job.model_fields)
                or key.startswith("params.")
            ):
                params[key.removeprefix("params.")] = value
            elif key in _OF_TRAINING or key.partition(".")[0] in _OF_TRADING:
                sections[key] = value
            else:
                raise UnknownKey(
                    f"{key} cannot be swept. These can: parameters, {', '.join(_OF_TRADING + _OF_TRAINING)}."
                )
        if sections and _key(sections) not in self._checked:
            self.vary(sections)
            self._checked.add(_key(sections))
        state = changed_state(self.strategy, params)
        if self._of_the_rule is None:
            return Plan(state, sections, None)
        taught = {name: value for name, value in params.items() if name not in self._of_the_rule}
        shared = {key: value for key, value in sections.items() if key in _OF_TRAINING}
        if (network := _key([taught, shared])) not in self._training:
            self._training[network] = Plan(changed_state(self.strategy, taught), shared, None)
        return Plan({name: state[name] for name in params.keys() - taught.keys()}, sections, network)

    def vary(self, sections: Mapping[str, Any]) -> tuple[Job, Dataset]:
        values: dict[str, Any] = dict(self.job) | {"instruments": {}}
        for key, value in sections.items():
            if isinstance(section := values[key.partition(".")[0]], BaseModel):
                values[key.partition(".")[0]] = section.model_dump()
            assign(values, key, value)
        job = parse(Job, values)
        check_symbols(job, [*self.dataset.bars, *self.dataset.stands_in_for])
        job = job.model_copy(update={"instruments": self._pinned_under(job.instruments)})
        traded = job.data.symbols if "data.symbols" in sections else self.dataset.traded
        if missing := [symbol for symbol in traded if symbol not in self.dataset.bars]:
            raise InputError(f"sweep: there are no bars for {missing[0]}.")
        return job, replace(self.dataset, traded=traded)

    def _pinned_under(self, swept: Mapping[str, Any]) -> dict[str, Any]:
        drafts = {symbol: Draft(symbol, terms=dict(terms)) for symbol, terms in self.pinned.items()}
        for symbol, draft in drafts.items():
            if (key := key_for(symbol, swept)) is not None:
                draft.state(checked_entry(swept[key], f"instruments: {key}"), "sweep")
        return {symbol: draft.terms for symbol, draft in drafts.items()}

    def variant(self, plan: Plan, strategy: Strategy | None = None) -> Strategy:
        state = self._training[plan.network].state | plan.state if plan.network else plan.state
        return with_state(self.strategy if strategy is None else strategy, state)

    def to_test(self, plan: Plan, backtest: Backtest) -> Strategy:
        """The variant, without anything that trials left and that would change its test."""

        def figures(strategy: Strategy) -> Metrics:
            runtime = replace(backtest.runtime, check=False, whole_curve=False, progress=Progress())
            return backtest.fit(self.variant(plan, strategy)).trade(backtest.testing, runtime).metrics

        return self.variant(plan, self.isolation.for_another_period(figures))

    def untrained(self, plans: Sequence[Plan]) -> dict[str, tuple[Backtest, Strategy]]:
        keys = dict.fromkeys(
            plan.network for plan in plans if plan.network and plan.network not in self.networks
        )
        return {
            key: (self._backtest(self._training[key].sections)[0], self.variant(self._training[key]))
            for key in keys
        }

    def train(self, key: str, backtest: Backtest, strategy: Strategy) -> None:
        """Also makes the network's one pass over the market."""
        try:
            fitted = backtest.fit(strategy)
            stage = self._stage(self._training[key].sections, fitted)
            outcome = fitted.trade(stage, backtest.runtime)
            self.networks[key] = fitted, fitted.assess(outcome.decisions, stage, backtest.runtime).metrics
        except Exception as error:
            if not self.choosing:
                raise
            self.networks[key] = _describe(error)

    def train_missing(self, plans: Sequence[Plan]) -> None:
        for key, (backtest, strategy) in self.untrained(plans).items():
            self.train(key, backtest, strategy)

    def fitted(self, plan: Plan) -> Fitted | None:
        """The shared network, under this plan's rule."""
        if plan.network is None:
            return None
        if isinstance(shared := self.networks[plan.network], str):
            raise InputError(shared)
        return Fitted(
            [trader.with_rule_params(plan.state) for trader in shared[0].models.values()], shared[0].untrained
        )

    def refitted(self, plan: Plan) -> Fitted | None:
        """The same with the rule tuned for this plan, as a later run of it, `predict` and `export` will have it."""
        shared = self.fitted(plan)
        if not (
            shared
            and plan.network
            and plan.state
            and all(one.trained.folder for one in shared.models.values())
        ):
            return shared
        return self._backtest(self._training[plan.network].sections)[0].fit(self.variant(plan))

    def measure(self, plan: Plan, check: bool = False) -> Outcome:
        """With `check`, it is checked for look-ahead. When choosing, a variant that fails is recorded."""
        try:
            traded = self._trade_alone(plan, check)
        except Exception as error:
            if not self.choosing:
                raise
            return Outcome(None, None, _describe(error))
        return self._outcome(*traded)

    def measure_beside_others(self, plan: Plan) -> Outcome | None:
        """None if it fails, which may be their doing."""
        try:
            return self._outcome(*self._trade(plan, False, self.strategy, self.isolation.indicators))
        except Exception:
            return None

    def _outcome(self, ledger: Ledger, metrics: Metrics, stage: Stage) -> Outcome:
        if not self.choosing:
            return Outcome(metrics, None)
        daily = ledger.curve.daily
        return Outcome(metrics, block_moments(np.diff(daily) / daily[0]), None, is_ruined(ledger, stage))

    def daily_returns(self, plan: Plan) -> Array:
        return daily_returns(self._trade_alone(plan)[0].curve.daily)

    def without_bars(self) -> "TrialRunner":
        own = copy(self)
        own.dataset = replace(self.dataset, bars={})
        return own

    def _trade_alone(self, plan: Plan, check: bool = False) -> tuple[Ledger, Metrics, Stage]:
        trade = partial(self._trade, plan, check)
        return self.isolation.alone(trade, plan.state | plan.sections, lambda traded: traded[1])

    def _trade(
        self, plan: Plan, check: bool, strategy: Strategy, indicators: Indicators
    ) -> tuple[Ledger, Metrics, Stage]:
        backtest = self._backtest(plan.sections)[0]
        fitted = self.fitted(plan) or backtest.fit(self.variant(plan, strategy))
        lean: dict[str, Any] = {"whole_curve": False, "progress": Progress(), "indicators": indicators}
        runtime = replace(backtest.runtime, check=check and self.job.check, **lean)
        forecasts = self.networks[plan.network][1] if plan.network else {}
        assert isinstance(forecasts, dict)
        stage = self._stage(plan.sections, fitted)
        if check and self.job.warm_up:
            check_warm_up(fitted.fresh(), stage, replace(runtime, indicators=None), self.job.warm_up)
        ledger, metrics, _ = fitted.trade(stage, runtime)
        return ledger, metrics | forecasts, stage

    def _backtest(self, sections: dict[str, Any]) -> tuple[Backtest, dict[str, Stage]]:
        key = _key(sections)
        with self._lock:
            if key not in self._backtests:
                job, dataset = self.vary(sections)
                if len(self._backtests) >= _KEPT_MARKETS:
                    del self._backtests[next(iter(self._backtests))]
                self._backtests[key] = Backtest(self._inner(job, dataset), self.strategy, dataset), {}
            return self._backtests[key]

    def _inner(self, job: Job, dataset: Dataset) -> Job:
        """The training period as a job of its own. A network holds out its end by itself."""
        if not self.choosing or isinstance(self.strategy, Forecaster):
            return job
        training = choose_periods(job.train, job.test, Stages(job, dataset).traded, True)[0]
        assert training
        whole = training.period()
        periods = (
            (Period(start=whole.start), Period(end=whole.end)) if learns(self.strategy) else (Period(), whole)
        )
        return job.model_copy(update=dict(zip(("train", "test"), periods, strict=True)))

    def _stage(self, sections: dict[str, Any], fitted: Fitted) -> Stage:
        backtest, held_out = self._backtest(sections)
        if not (self.choosing and fitted.models):
            return backtest.testing
        if backtest.training is None:
            raise InputError("sweep: choosing needs the bars that the model was trained on.")
        validations = [one.trained.metadata.learned.get("validation") for one in fitted.models.values()]
        start = max(
            one["first_bar"] if one else backtest.training.first_and_last()["first_bar"]
            for one in validations
        )
        if start not in held_out:
            held_out[start] = backtest.training.part(backtest.training.symbols, pd.Timestamp(start))
        return held_out[start]

    def judged_on(self, plan: Plan) -> Stage:
        return self._stage(plan.sections, self.fitted(plan) or Fitted([]))

    def markets(self, plans: Iterable[Plan]) -> Iterator[Stage]:
        """One stage for each set of symbols that the plans trade."""
        return map(self.judged_on, {repr(plan.sections.get("data.symbols")): plan for plan in plans}.values())


def _key(values: Any) -> str:
    return json.dumps(values, sort_keys=True, default=repr)


def _describe(error: Exception) -> str:
    what = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return " ".join([what, *getattr(error, "__notes__", [])])
