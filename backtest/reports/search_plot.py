"""A chart of trials or folds, each with its tooltip, as shapes that `search_parts.html.jinja` writes as SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.jit import Array
from backtest.reports.setting_text import setting_text

LEFT, RIGHT, TOP, BOTTOM = 66, 352, 8, 200  # the frame, in a picture of 360 by 240
_MARGIN = 0.04
_MOST_TICKS = 7


class Scale(NamedTuple):
    title: str
    places: Array  # of each value, from 0 to 1
    ticks: list[tuple[float, str]]
    cells: int = 0  # if it is cut into equal steps


class Shape(NamedTuple):
    tag: str
    attributes: Mapping[str, Any]
    tip: str = ""
    text: str = ""


@dataclass(frozen=True)
class SearchPlot:
    title: str
    across: Scale
    upwards: Scale
    shapes: list[Shape] = field(default_factory=list)

    def x(self, places: Any) -> Any:
        return np.round(LEFT + places * (RIGHT - LEFT), 1)

    def y(self, places: Any) -> Any:
        return np.round(BOTTOM - places * (BOTTOM - TOP), 1)

    def points(self, rows: Any) -> tuple[Any, Any]:
        return self.x(self.across.places[rows]), self.y(self.upwards.places[rows])

    def add(self, tag: str, kind: str, tip: str = "", text: str = "", /, **attributes: Any) -> None:
        named = {name.replace("_", "-"): value for name, value in attributes.items()}
        self.shapes.append(Shape(tag, {"class": kind, **named}, tip, text))

    def dot(self, row: int, kind: str, tip: str, **attributes: Any) -> None:
        x, y = self.points(row)
        if not np.isnan(y):
            self.add("circle", kind, tip, cx=x, cy=y, **attributes)

    def line(self, rows: Array, kind: str) -> None:
        """It breaks where a value is missing."""
        x, y = self.points(rows)
        after_gap = np.isnan(np.append(np.nan, y[:-1]))
        steps = [f"{'M' if after_gap[at] else 'L'}{x[at]} {y[at]}" for at in np.flatnonzero(~np.isnan(y))]
        self.add("path", f"line {kind}", d="".join(steps))

    def thinned(self, rows: Array, apart: int) -> Array:
        """The first of `rows` in each small square, so that a million make no larger a picture than a thousand."""
        x, y = self.points(rows)
        return rows[~pd.Series(x // apart * 1000 + y // apart).duplicated().to_numpy() & ~np.isnan(y)]

    def cloud(self, rows: Array, kind: str, stroke: str) -> None:
        """`stroke` draws one mark from its centre."""
        points = zip(*self.points(self.thinned(rows, 3 if len(rows) < 1000 else 7)), strict=True)
        self.add("path", kind, d="".join(f"M{x:.0f} {y:.0f}{stroke}" for x, y in points))


def is_numeric(values: pd.Series) -> bool:
    return pd.api.types.is_any_real_numeric_dtype(values) and bool(np.isfinite(values).all())


def setting_scale(title: str, values: pd.Series) -> Scale:
    """Numbers lie at their true distances, or at those of their logarithms if they grow by factors."""
    if not is_numeric(values) or len(distinct := np.unique(values.to_numpy(float))) < 2:
        return stepped_scale(title, values, len(values))
    low, middle, high = distinct[0], np.median(distinct), distinct[-1]
    is_log = low > 0 and high >= 8 * low and 4 * middle < 3 * (low * high) ** 0.5 + (low + high) / 2
    stretch = np.log if is_log else np.positive
    ticks = _round_factors(low, high) if is_log else _round_steps(low, high)
    gaps = np.diff(stretch(distinct)) / np.ptp(stretch(distinct))
    longest = max(len(setting_text(value, digits=4)) for value in distinct[-_MOST_TICKS:].tolist())
    ticks = distinct if gaps.min() * (RIGHT - LEFT) >= 7 * longest + 8 else ticks
    places, marks = (_between(stretch(own), *stretch([low, high])) for own in (values.to_numpy(float), ticks))
    texts = [setting_text(float(tick), digits=4) for tick in ticks]
    return Scale(title + " (log scale)" * bool(is_log), places, list(zip(marks, texts, strict=True)))


def stepped_scale(title: str, values: pd.Series, most: int) -> Scale:
    """An equal step for each value, or for each run of neighbouring numbers if there are more than `most`."""
    numeric = is_numeric(values)
    codes, distinct = pd.factorize(values if numeric else values.map(setting_text), sort=numeric)
    size = -(-len(distinct) // most)
    texts = [setting_text(value, digits=4) for value in distinct[::size].tolist()]
    texts = [text if len(text) <= 8 else f"{text[:3]}…{text[-4:]}" for text in texts]
    ticks = [((at + 0.5) / len(texts), text) for at, text in enumerate(texts)]
    room = min((RIGHT - LEFT) // (7 * max(map(len, texts)) + 8), 12)
    return Scale(title, (codes // size + 0.5) / len(texts), ticks[:: -(-len(texts) // room)], len(texts))


def metric_scale(title: str, values: Array, percent: bool) -> Scale:
    """What is infinite lies at the top."""
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 1)
    if np.isclose(low, high) or np.isinf(values).any():
        high += (high - low) / 5 or abs(high) / 5 or 1
    ticks = _round_steps(low, high)
    texts = [f"{100 * tick:.4g}%" if percent else f"{tick:,.7g}" for tick in ticks]
    marks = list(zip(_between(ticks, low, high), texts, strict=True))
    return Scale(title, _between(values.clip(low, high), low, high), marks)


def _between(values: Array, low: float, high: float) -> Array:
    return _MARGIN + (1 - 2 * _MARGIN) * (values - low) / (high - low)


def _round_steps(low: float, high: float) -> Array:
    steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10((high - low) / 6))
    step = steps[np.argmax(steps >= (high - low) / 6)]
    return np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0.0


def _round_factors(low: float, high: float) -> Array:
    powers = 10 ** np.arange(np.floor(np.log10(low)), np.log10(high) + 1)
    choices: Sequence[Array] = [np.outer(powers, [1, 2, 5]).ravel(), powers, powers[::3]]
    inside = [ticks[(ticks >= low) & (ticks <= high)] for ticks in choices]
    return next((ticks for ticks in inside if len(ticks) <= _MOST_TICKS), inside[-1])
