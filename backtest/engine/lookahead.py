"""Catch a computation that reads later bars: cut the bars short, and see whether its past changes."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from backtest.errors import InputError
from backtest.jit import Array

Outputs = Mapping[str, Array]
_CHANGES = 20


def refuse_lookahead(
    compute: Callable[[pd.DataFrame], Outputs], bars: pd.DataFrame, whole: Outputs, what: str
) -> None:
    """`whole` is `compute(bars)`. A leak raises an error that names the first bar and output to change."""
    for kept in _cuts(whole, len(bars)):
        try:
            outputs = compute(bars.iloc[:kept])
        except Exception as error:
            error.add_note(
                f"(The look-ahead check gave {what} only the first {kept:,} bars. It should use those it is given.)"
            )
            raise
        for name, values in outputs.items():
            if name in whole and (row := _first_difference(values, whole[name][:kept])) is not None:
                raise InputError(
                    f"Look-ahead in {what}: '{name}' at {bars.index[row]} is {whole[name][row]:g} with all the "
                    f"bars, but {values[row]:g} when they end at {bars.index[kept - 1]}. "
                    "A value may depend only on its own bar and earlier ones."
                )


def _cuts(outputs: Outputs, length: int) -> list[int]:
    """Lengths that end on a bar where an output changes, and just before: a rare leak shows only there."""
    shortest = min(500, length // 4) + 1  # honest code may fail on a very short history
    cuts = {length // 2, length - 1}
    for values in outputs.values():
        changes = shortest + np.flatnonzero(_differ(values[shortest:], values[shortest - 1 : -1]))
        if len(changes) > length // 2:  # any cut will do, so all such outputs share some that are cheap
            changes = np.geomspace(shortest, length - 1, _CHANGES).astype(int)
        elif len(changes) > _CHANGES:
            # From the first to the last, but mostly early, where a cut costs little.
            gaps = np.geomspace(1, len(changes) - _CHANGES + 1, _CHANGES).round().astype(int) - 1
            changes = changes[np.arange(_CHANGES) + gaps]
        cuts.update(changes.tolist(), (changes + 1).tolist())
    return sorted(cut for cut in cuts if 0 < cut < length)


def _differ(one: Array, other: Array) -> Array:
    return (one != other) & ~(np.isnan(one) & np.isnan(other))


def _first_difference(cut: Array, whole: Array) -> int | None:
    rows = np.flatnonzero(_differ(cut, whole))
    rows = rows[~np.isclose(cut[rows], whole[rows], rtol=1e-6, atol=1e-12)]
    return int(rows[0]) if len(rows) else None
