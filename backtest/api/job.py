"""All the settings of a run: the sections of a run file, or the keywords of `run`."""

from typing import Any, Literal

from pydantic import Field, field_validator

from backtest.api.periods import Period
from backtest.api.space import Sweep
from backtest.broker.costs import Costs
from backtest.broker.rules import Rules
from backtest.broker.terms import Account
from backtest.data.sources import Data
from backtest.folders import safe_name
from backtest.settings import Section


class WalkForward(Section):
    folds: int = Field(default=5, ge=1, le=1000)
    mode: Literal["expanding", "rolling"] = "expanding"
    first_train: float = Field(default=0.5, gt=0, lt=1)  # the share of the bars that precede the first test
    gap: int = Field(default=0, ge=0)  # bars left out before each test, besides those that purging drops


class Job(Section):
    strategy: str
    params: dict[str, Any] = Field(default_factory=dict)
    data: Data = Field(default_factory=Data)
    train: Period = Period()
    test: Period = Period()
    account: Account = Account()
    costs: Costs = Costs()
    rules: Rules = Rules()
    instruments: dict[str, Any] = Field(default_factory=dict)
    fills: Literal["worst", "best", "mt5"] = "worst"
    device: str = "auto"
    seed: int = Field(0, ge=0, lt=2**63)
    version: str | None = None  # of a stored model
    walk_forward: WalkForward = WalkForward()
    sweep: Sweep = Field(default_factory=Sweep)
    check: bool = True  # for look-ahead
    trust_data: bool = False  # that a signal too good to be true is no leak

    @field_validator("params", "instruments", mode="before")
    @classmethod
    def _empty_heading(cls, params: Any) -> Any:
        return {} if params is None else params

    @field_validator("version", mode="before")
    @classmethod
    def _is_name(cls, version: Any) -> str | None:
        if isinstance(version, float):  # 1.10 would become 1.1
            raise ValueError(f"write {version} in quotes, or start it with a letter.")
        if version is not None and safe_name(str(version)) != str(version):
            raise ValueError(f"should be letters, digits, dots and dashes, such as v1.0, not '{version}'.")
        return None if version is None else str(version)

    @field_validator("device")
    @classmethod
    def _is_device(cls, name: str) -> str:
        kind, _, index = name.lower().partition(":")
        if kind not in ("auto", "cpu", "cuda", "mps") or (
            index and (kind != "cuda" or not index.isdecimal())
        ):
            raise ValueError(f"should be auto, cpu, cuda, cuda:N or mps, not '{name}'.")
        return name.lower()
