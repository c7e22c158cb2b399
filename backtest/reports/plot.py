"""A small chart as SVG, in the page's own colours, so that it follows the theme and prints sharply."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from backtest.jit import Array

_WIDTH, _HEIGHT, _TOP, _RIGHT, _BOTTOM, _LETTER = 400, 236, 8, 18, 42, 7.5
_PATH = Markup('<path class="{}" style="color: var(--{})" d="{}"/>')
_TEXT = Markup('<text x="{:.0f}" y="{:.0f}" text-anchor="{}">{}</text>')


class _Mark(NamedTuple):
    shape: str  # line, dashed, dots, specks or bars
    xs: Array  # NaN runs from one edge to the other
    ys: Array
    colour: str  # a variable of page.css
    label: str


class Plot:
    def __init__(self, xlabel: str, ylabel: str, percent: str = "", whole: str = "") -> None:
        """`percent` and `whole` name the axes, x or y, that show shares or only whole numbers."""
        self._xlabel, self._ylabel, self._percent, self._whole = xlabel, ylabel, percent, whole
        self._marks: list[_Mark] = []

    def add(self, shapes: str, xs: Any, ys: Any, colour: str, label: str = "") -> "Plot":
        xs, ys = np.array(xs, float, ndmin=1), np.array(ys, float, ndmin=1)
        known = np.isfinite(xs) & np.isfinite(ys)
        self._marks += [_Mark(shape, xs[known], ys[known], colour, label) for shape in shapes.split()]
        return self

    def level(self, y: float) -> "Plot":
        self._marks.append(_Mark("dashed", np.full(2, np.nan), np.full(2, y), "soft", ""))
        return self

    def __html__(self) -> Markup:
        (left, right), xticks = self._axis("x", [mark.xs for mark in self._marks])
        (low, high), yticks = self._axis("y", [mark.ys for mark in self._marks])
        edge, floor = 30 + _LETTER * max(map(len, yticks.values()), default=0), _HEIGHT - _BOTTOM
        across, up = _scale(left, right, edge, _WIDTH - _RIGHT), _scale(low, high, floor, _TOP)
        grid = "".join(f"M{edge:.0f} {up(tick):.0f}H{_WIDTH - _RIGHT}" for tick in yticks)
        grid += "".join(f"M{across(tick):.0f} {_TOP}V{floor}" for tick in xticks)
        parts = [_PATH.format("rule", "rule", grid)]
        parts += [_TEXT.format(edge - 5, up(tick) + 4, "end", text) for tick, text in yticks.items()]
        parts += [_TEXT.format(across(tick), floor + 16, "middle", text) for tick, text in xticks.items()]
        parts += [_TEXT.format((edge + _WIDTH) / 2, _HEIGHT - 6, "middle", self._xlabel)]
        upright = _TEXT.format(-floor / 2, 12, "middle", self._ylabel)
        parts += [Markup('<g transform="rotate(-90)">{}</g>').format(upright)]
        for shape, xs, ys, colour, _ in self._marks:
            xs = np.array([left, right]) if np.isnan(xs).any() else xs
            parts.append(_PATH.format(shape, colour, "".join(_outline(shape, across(xs), up(ys), up(0)))))
        keys = {mark.label: mark.colour for mark in self._marks if mark.label}
        key = Markup('<span><i style="color: var(--{1})"></i>{0}</span>')
        legend = Markup().join(key.format(*pair) for pair in keys.items())
        return _svg(Markup().join(parts), _WIDTH, _HEIGHT, f"{self._ylabel} by {self._xlabel}", legend)

    def _axis(self, name: str, columns: list[Array]) -> tuple[tuple[float, float], dict[float, str]]:
        values = np.concatenate(columns)
        values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        room = 0.05 * (float(np.ptp(values)) or abs(values[0]) or 1)
        low, high = values.min() - room, values.max() + room
        power = 10.0 ** math.floor(math.log10((high - low) / 5))
        step = next(power * size for size in (1, 2, 5, 10) if power * size >= (high - low) / 5)
        step = max(step, 1) if name in self._whole else step
        digits = -math.floor(math.log10(step) + 1e-9)
        form = f"z.{max(digits - 2, 0)}%" if name in self._percent else f"z,.{max(digits, 0)}f"
        ticks = step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)
        return (low, high), {tick: format(tick, form) for tick in ticks}


def shaded_grid(shares: Array, label: str) -> Markup:
    """A square for each of [rows, columns], darker for a larger share."""
    tenths, paths = np.rint(10 * np.nan_to_num(shares).clip(0, 1)), []
    for tenth in range(1, 11):
        cells = "".join(f"M{column} {row}.5h1" for row, column in np.argwhere(tenths == tenth))
        paths.append(Markup('<path class="cells" opacity="{}" d="{}"/>').format(tenth / 10, cells))
    return _svg(Markup().join(paths), shares.shape[1], len(shares), label, Markup())


def _svg(body: Markup, width: int, height: int, label: str, legend: Markup) -> Markup:
    picture = Markup('<svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>').format(
        width, height, label, body
    )
    return Markup('<div class="plot"><div class="keys">{}</div>{}</div>').format(legend, picture)


def _scale(low: float, high: float, start: float, end: float) -> Callable[[Any], Any]:
    return lambda values: start + (values - low) * (end - start) / (high - low)


def _outline(shape: str, xs: Array, ys: Array, zero: float) -> Iterator[str]:
    if shape == "bars":
        half = 0.42 * (np.diff(xs).min() if len(xs) > 1 else 40)
        for x, y in zip(xs, ys, strict=True):
            yield f"M{x - half:.1f} {zero:.1f}V{y:.1f}h{2 * half:.1f}V{zero:.1f}"
    elif shape in ("dots", "specks"):
        # One for each pixel that has any, however many there are.
        taken = np.zeros((_WIDTH, _HEIGHT), bool)
        taken[np.rint(xs).astype(int), np.rint(ys).astype(int)] = True
        yield from (f"M{x} {y}h0" for x, y in np.argwhere(taken).tolist())
    else:
        yield from (f"{'L' if row else 'M'}{x:.1f} {ys[row]:.1f}" for row, x in enumerate(xs))
