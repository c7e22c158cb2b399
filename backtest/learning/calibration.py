"""From a forecast in the units of the user's labels to one of returns."""

from typing import NamedTuple

import numpy as np

from backtest.jit import Array
from backtest.metrics.forecasts import Forecast

_CLOSE = 0.5  # a correlation. The sign of a return has about 0.7 with it, and its size has none


class Calibration(NamedTuple):
    """The return to expect is `offset + slope * forecast`."""

    slope: float = 1.0
    offset: float = 0.0
    of_direction: bool = True  # whether the labels say which way the price moved

    def __call__(self, forecast: Forecast) -> Forecast:
        if forecast.expected is None or (self.slope, self.offset) == (1, 0):
            return forecast
        if self.offset or self.slope < 0:  # the chance of a label above zero is not that of a rise
            return Forecast(self.offset + self.slope * forecast.expected)
        return forecast.scaled(self.slope)


def tell_direction(labels: Array, moves: Array) -> bool:
    labels, moves = _known(labels, moves)
    varied = len(moves) > 1 and np.ptp(labels) and np.ptp(moves)
    return bool(varied and abs(np.corrcoef(labels, moves)[0, 1]) > _CLOSE)


def line_through(values: Array, moves: Array) -> tuple[float, float]:
    """Slope and offset, by least squares. Zero stays the neutral value of `values` that have both signs."""
    values, moves = _known(values, moves)
    if not len(values):
        return 0.0, 0.0
    centre, drift = (0.0, 0.0) if values.min() < 0 < values.max() else (values.mean(), moves.mean())
    slope = (values - centre) @ moves / (np.square(values - centre).sum() or np.inf)
    return float(slope), float(drift - slope * centre)


def _known(values: Array, moves: Array) -> tuple[Array, Array]:
    known = np.isfinite(values) & np.isfinite(moves)
    return values[known].astype(float), moves[known]
