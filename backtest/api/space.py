"""The `sweep` section: what to vary, and how to judge it."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from pydantic import Field, PositiveFloat, field_validator, model_validator

from backtest.errors import InputError
from backtest.settings import Section, parse

MOST_TRIALS = 1_000_000
_LARGEST = 1e15  # whole numbers are exact as floats up to here
Objective = Literal[
    "sharpe", "net_profit", "profit_factor", "sharpe_proxy", "win_rate", "direction_accuracy", "rank_ic"
]


class Range(Section):
    """Both ends are included. It holds whole numbers if all that is given is whole."""

    low: int | float
    high: int | float
    step: int | PositiveFloat | None = None
    log: bool = False

    @model_validator(mode="after")
    def _is_ordered(self) -> "Range":
        if max(-self.low, self.high, self.step or 0) > _LARGEST:
            raise ValueError(f"its numbers should be within {_LARGEST:.0e} of zero.")
        if (
            self.low > self.high
            or (self.step is not None and self.step <= 0)
            or (self.log and (self.step or self.low <= 0))
        ):
            raise ValueError(
                "needs `low` up to `high`, with a `step` above zero or else `log` and a `low` above zero."
            )
        if self.step and self.high - self.low > _LARGEST * self.step:
            raise ValueError(f"it should have at most {_LARGEST:.0e} steps.")
        return self

    @property
    def whole(self) -> bool:
        return all(isinstance(number, int) for number in (self.low, self.high, self.step or 1))


class Sweep(Section):
    grid: dict[str, Any] = Field(default_factory=dict)
    search: dict[str, Any] = Field(default_factory=dict)
    trials: int = Field(default=100, ge=1, le=MOST_TRIALS)  # of a search
    objective: Objective = "sharpe"
    min_trades: int = Field(default=30, ge=0)

    @field_validator("grid", "search", mode="before")
    @classmethod
    def _as_axes(cls, axes: Any) -> Any:
        return (
            {name: _axis(name, values) for name, values in axes.items()}
            if isinstance(axes, Mapping)
            else axes or {}
        )

    @model_validator(mode="after")
    def _is_one_kind(self) -> "Sweep":
        if self.grid and self.search:
            raise ValueError("give `grid` or `search`, not both.")
        axes = self.grid | self.search
        if twice := [name for name in axes if f"params.{name}" in axes]:
            raise ValueError(f"give `{twice[0]}` or `params.{twice[0]}`, which are the same, not both.")
        return self


def _axis(name: str, values: Any) -> list[Any] | Range:
    if isinstance(values, Mapping | Range):
        return parse(Range, values, name)
    listed = (
        [values]
        if isinstance(values, str) or not isinstance(values, Iterable)
        else list(itertools.islice(values, MOST_TRIALS + 1))
    )
    if not listed:
        raise ValueError(f"give {name} at least one value.")
    return [value.item() if hasattr(value, "item") else value for value in listed]


def grid_size(grid: Mapping[str, Any]) -> int:
    if not grid:
        raise InputError("sweep: give a `grid` or a `search`, such as `grid: {stop: [50, 100]}`.")
    if (size := math.prod(_count(name, axis) for name, axis in grid.items())) > MOST_TRIALS:
        raise InputError(f"sweep.grid: it has more than {MOST_TRIALS:,} combinations. Use `search`.")
    return size


def combinations(grid: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    grid_size(grid)
    axes = [
        [round(axis.low + step * (axis.step or 1), 12) for step in range(_count(name, axis))]
        if isinstance(axis, Range)
        else axis
        for name, axis in grid.items()
    ]
    return (dict(zip(grid, values, strict=True)) for values in itertools.product(*axes))


def _count(name: str, axis: list[Any] | Range) -> int:
    if not isinstance(axis, Range):
        return len(axis)
    if axis.log or not (axis.step or axis.whole):
        raise InputError(f"sweep.grid.{name}: a range in a grid needs a `step`.")
    return int((axis.high - axis.low) / (axis.step or 1) + 1e-9) + 1
