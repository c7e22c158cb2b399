"""The variants that this workspace has tried on each test period, for the deflated Sharpe ratio.

A variant is known by its outcome. So running one again adds nothing, and editing its code adds one.
"""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from backtest.broker.market import CLOSE
from backtest.data.clock import DAY
from backtest.data.synth import SYMBOL
from backtest.engine.metrics import Metrics
from backtest.engine.stage import Stage

_FOLDER = Path("reports", ".variants")
_OUTCOME = re.compile(r"\d+ -?\d+\.\d\d -?\d+\.\d{4}")  # a line that a kill cut short is not one


def record_variants(testing: Stage, outcomes: Iterable[Metrics]) -> None:
    """A workspace that cannot be written in keeps no record, which is no reason to lose a run."""
    file, text = _file(testing), "".join(f"\n{_line(metrics)}" for metrics in outcomes)
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_suffix(".lock")), file.open("a", encoding="ascii") as record:
            record.write(text)


def variants_tried(testing: Stage, own: Metrics) -> list[float]:
    """The Sharpe ratio of each, `own` included."""
    lines = {_line(own)}
    with suppress(OSError):
        lines.update(filter(_OUTCOME.fullmatch, _file(testing).read_text("ascii", "replace").splitlines()))
    return [float(line.split()[2]) for line in sorted(lines)]


def _line(metrics: Metrics) -> str:
    return f"{metrics['trades']:.0f} {metrics['net_profit']:.2f} {metrics['sharpe'] or 0:.4f}"


def _file(testing: Stage) -> Path:
    """One for each set of symbols and span of days. Each simulated market counts as a symbol of its own."""
    market, symbols = testing.market, testing.symbols
    simulated = market.bars[symbols.index(SYMBOL), CLOSE, -1] if SYMBOL in symbols else ""
    period = f"{sorted(symbols)} {market.time[0] // DAY} {market.time[-1] // DAY} {simulated}"
    return _FOLDER / f"{hashlib.sha256(period.encode()).hexdigest()[:16]}.txt"
