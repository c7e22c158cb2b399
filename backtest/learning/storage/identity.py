"""Which of a forecaster's settings make its model, and which only its rule."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from backtest.data.clock import timeframe_name
from backtest.engine.parameters import marked
from backtest.engine.runtime import Runtime
from backtest.engine.stage import Stage
from backtest.engine.strategy import params_of
from backtest.learning.ensemble import Ensemble
from backtest.learning.forecaster import INFERENCE, RULE, Forecaster, TrainedModel
from backtest.learning.hooks import names_used
from backtest.learning.model import Fit, Model, ModelSpec
from backtest.learning.pipeline import Pipeline
from backtest.learning.signal_rule import SignalForecaster
from backtest.learning.storage import store
from backtest.learning.storage.fingerprint import as_stored, describe_libraries, describe_terms, given_weights
from backtest.learning.storage.opened_files import OpenedFiles
from backtest.learning.storage.reference import SAMPLE
from backtest.learning.storage.user_code import UserCode


def rule_params_of(strategy: Forecaster) -> set[str]:
    """The parameters that a trained model can be given other values of: those that training never reads."""
    return {*strategy.rule_params, *marked(type(strategy), RULE)} - names_used(strategy, ("decide", "act"))


@dataclass(frozen=True)
class WantedModel:
    """The model of one pipeline, before it is trained or found in the store."""

    pipeline: Pipeline
    runtime: Runtime

    @property
    def versions(self) -> Path:
        return store.versions_folder(
            self.runtime.models, type(self.pipeline.strategy).__name__, self.pipeline.name
        )

    @cached_property
    def rule(self) -> dict[str, Any]:
        """The parameters on which the rule's tuning depends, and the weights do not."""
        strategy = self.pipeline.strategy
        names = rule_params_of(strategy) | marked(type(strategy), INFERENCE)
        return as_stored({name: value for name, value in params_of(strategy).items() if name in names})

    def identity(self, timeframe: int) -> dict[str, Any]:
        """What must agree even for a model that is asked for by name."""
        strategy = self.pipeline.strategy
        params = {name: value for name, value in params_of(strategy).items() if name not in self.rule}
        named = {
            "strategy": type(strategy).__name__,
            "timeframe": timeframe_name(timeframe),
            "params": params,
        }
        return named | self.pipeline.identity()

    def settings(self, stage: Stage) -> dict[str, Any]:
        terms = describe_terms(stage.terms, self.pipeline.traded(stage))
        return self.identity(stage.timeframe) | terms | {"seed": self.runtime.seed}

    def build(self, features: int, seed: int | None = None) -> Model:
        spec = ModelSpec(
            self.pipeline.shape(features), self.runtime.seed if seed is None else seed, self.runtime.device
        )
        strategy = self.pipeline.parts()[0].strategy
        size = strategy.ensemble if isinstance(strategy, SignalForecaster) else 1
        return Ensemble(strategy, spec, size) if size > 1 else strategy.make_model(spec)

    def build_and_describe(
        self, features: int, code: UserCode, opened: OpenedFiles
    ) -> tuple[Model, dict[str, Any]]:
        # The twin comes first, since the user's code may keep what it makes.
        twin = self.build(features, self.runtime.seed ^ 1) if code.parts else None
        model = self.build(features)
        code.allow_own_changes(opened.digests)
        parts, weights = model.fingerprint()
        if weights is None:
            initial: str | None = code.digest_of([parts[0], type(parts[-1])])
        else:
            initial = given_weights(weights, twin.fingerprint().weights or {}) if twin else None
        return model, describe_libraries(self.pipeline.strategy, [*parts, model, *model.members[:1]]) | {
            "initial": initial
        }


def restored(model: Model, folder: Path, rule: dict[str, Any], reused: bool = True) -> TrainedModel:
    """With what the held-out bars chose for `rule`, if they were ever traded with it."""
    metadata, files = store.load_model(folder)
    files.pop(SAMPLE, None)
    try:
        model.restore(files, Fit(metadata.learned, metadata.constants))
    except ValueError as error:
        raise store.refusal(folder, str(error)) from None
    return TrainedModel(model, metadata.for_rule(rule) or metadata, folder, reused)
