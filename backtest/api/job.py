"""All the settings of a run: the sections of a run file, or the keywords of `run`."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypedDict

from pydantic import BeforeValidator, Field, field_validator, model_validator

from backtest.api.periods import Period
from backtest.api.space import Sweep
from backtest.broker.costs import Costs
from backtest.broker.rules import Rules
from backtest.broker.terms import Account
from backtest.data.sources import Data
from backtest.folders import safe_name
from backtest.settings import Section


def _as_length(text: Any) -> Any:
    if text is not None and not re.fullmatch(r"[1-9]\d{0,2} ?[DWMYdwy]", str(text)):
        raise ValueError(f"should be days, weeks, months or years, such as 30D, 2W, 6M or 1Y, not {text!r}.")
    return text and text.upper().replace(" ", "")


Length = Annotated[str | None, BeforeValidator(_as_length)]


class WalkForward(Section):
    folds: int = Field(default=5, ge=1, le=1000)
    mode: Literal["expanding", "rolling"] = "expanding"
    first_train: float = Field(default=0.5, gt=0, lt=1)  # the share of the bars that precede the first test
    gap: int = Field(default=0, ge=0, le=10**9)  # bars left out before each test, besides those purged
    train: Length = None  # with either of these, folds go by the calendar, on one continuous account
    every: Length = None

    @model_validator(mode="before")
    @classmethod
    def _by_calendar(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not (values.get("train") or values.get("every")):
            return values
        if values.get("folds", 5) != 5:
            raise ValueError("give `folds`, or `train` and `every`, not both.")
        return {
            "mode": "rolling" if values.get("train") else "expanding",
            **values,
            "every": values.get("every") or "1M",
        }


class MemberData(Section):
    symbols: list[str]
    timeframe: str | None


class Member(Section):
    """One of a portfolio's strategies."""

    name: str
    strategy: str
    params: dict[str, Any]
    data: MemberData
    seed: int
    version: str | None
    has_sweep: bool = Field(False, exclude=True)  # which the portfolio has not overruled


class Job(Section):
    strategy: str
    strategies: list[Member] = Field(default_factory=list)  # of a portfolio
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
    warm_up: int | None = Field(None, ge=1, le=10**9)  # bars of history that a decision needs; None is all
    walk_forward: WalkForward = WalkForward()
    sweep: Sweep = Field(default_factory=Sweep)
    check: bool = True  # for look-ahead
    trust_data: bool = False  # that a signal too good to be true is no leak

    @model_validator(mode="before")
    @classmethod
    def _model_params_may_stand_alone(cls, values: Any) -> Any:
        alone = {
            name: values[name]
            for name in ("shared", "ensemble")
            if isinstance(values, dict) and name in values
        }
        if not alone or not isinstance(params := values.get("params") or {}, dict):
            return values
        return {name: value for name, value in values.items() if name not in alone} | {
            "params": params | alone
        }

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


class Sections(TypedDict, total=False):
    """The keywords of `run` and its like, for editors and type checkers."""

    params: Mapping[str, Any]
    data: Mapping[str, Any]
    train: Mapping[str, Any]
    test: Mapping[str, Any]
    account: Mapping[str, Any]
    costs: Mapping[str, Any]
    rules: Mapping[str, Any]
    instruments: Mapping[str, Any]
    fills: Literal["worst", "best", "mt5"]
    device: str
    seed: int
    version: str | None
    warm_up: int | None
    walk_forward: Mapping[str, Any]
    sweep: Mapping[str, Any]
    check: bool
    trust_data: bool
    shared: bool
    ensemble: int
