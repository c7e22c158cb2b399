"""What all matplotlib charts share. Each is drawn on a `Figure`, so pyplot and its windows are never involved."""

import io
import uuid
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import numpy as np
from markupsafe import Markup
from matplotlib import rc_context, style
from matplotlib.figure import Figure

from backtest.jit import Array

P = ParamSpec("P")
INK, GRID, BLUE, GREEN, RED, GREY = "#4b5563", "#e5e7eb", "#1f5fbf", "#15803d", "#c2362b", "#9ca3af"
SMALL, WIDE = (4.4, 2.7), (11.5, 3.9)  # inches; a small chart is legible on a phone
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,  # a name may hold dollar signs
    "figure.constrained_layout.use": True,
    "axes.edgecolor": GRID,
    "axes.labelcolor": INK,
    "axes.titlesize": 9,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-6, 10),
    "grid.color": GRID,
    "legend.frameon": False,
    "xtick.color": GRID,
    "ytick.color": GRID,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
}


class NotebookFigure(Figure):
    """A notebook shows a plain figure only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def styled(draw: Callable[P, Figure]) -> Callable[P, Figure]:
    @wraps(draw)
    def draw_styled(*args: P.args, **kwargs: P.kwargs) -> Figure:
        with style.context(_STYLE, after_reset=True):
            return draw(*args, **kwargs)

    return draw_styled


def svg(figure: Figure) -> Markup:
    """To put in a page. The salt keeps its ids apart from those of the page's other charts."""
    text = io.StringIO()
    with rc_context(_STYLE | {"svg.fonttype": "none", "svg.hashsalt": uuid.uuid4().hex}):
        figure.savefig(
            text, format="svg", dpi=150, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])


def wide_and_narrow(draw: Callable[[tuple[float, float]], Figure]) -> Markup:
    """A chart in two shapes, of which the page shows the one that fits."""
    both = Markup('<div class="when-wide">{}</div><div class="when-narrow">{}</div>')
    return both.format(svg(draw(WIDE)), svg(draw((SMALL[0], 3.6))))


def extreme_rows(values: Array, buckets: int = 1000) -> Array:
    """A few thousand rows that keep the ends, and each bucket's low and high."""
    size = -(-len(values) // buckets)
    table = np.pad(values, (0, -len(values) % size), "edge").reshape(-1, size)
    starts = np.arange(len(table)) * size
    return np.unique([0, len(values) - 1, *(starts + table.argmin(1)), *(starts + table.argmax(1))])
