"""What all matplotlib charts share. Each is drawn on a `Figure`, so pyplot and its windows are never involved."""

import io
import uuid
from collections.abc import Callable
from typing import Any, cast

from markupsafe import Markup
from matplotlib import rc_context, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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


styled = style.context(_STYLE, after_reset=True)  # decorates whatever draws a page's charts


def small_axes(xlabel: str, ylabel: str) -> Axes:
    return Figure(figsize=SMALL).add_subplot(xlabel=xlabel, ylabel=ylabel)


def svg(axes: Axes) -> Markup:
    """Their whole figure, to put in a page. The salt keeps its ids apart from those of the other charts."""
    text, metadata = io.StringIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": uuid.uuid4().hex}):
        cast(Figure, axes.figure).savefig(text, format="svg", dpi=150, metadata=metadata)
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])


def wide_and_narrow(draw: Callable[[tuple[float, float]], Axes]) -> Markup:
    """A chart in two shapes, of which the page shows the one that fits."""
    both = Markup('<div class="when-wide">{}</div><div class="when-narrow">{}</div>')
    return both.format(svg(draw(WIDE)), svg(draw((SMALL[0], 3.6))))
