"""What a report costs to write and to open.

python -m benchmarks.reports

Opening is timed only where playwright and chromium are installed.
"""

import shutil
import subprocess
import sys
import time
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from backtest import Result, Signals, Strategy, run, simulate_bars

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
QUIET += ["--disable-background-networking", "--disable-component-update"]


class CoinFlip(Strategy):
    seed: int = 0
    every: int = 60

    def signals(self, bars):
        sides = np.random.default_rng(self.seed).choice([-1, 1], len(bars))
        entries = sides * (np.arange(len(bars)) % self.every == 0)
        stops = {"sl_points": 150, "tp_points": 150}
        return Signals(entries=entries, lots=0.01, max_bars=self.every - 1, **stops)


class Trend(Strategy):
    lots: float = 0.01

    def signals(self, bars):
        fast, slow = (bars.close.rolling(length).mean() for length in (10, 40))
        return Signals(lots=(fast > slow) * self.lots, plot={"fast": fast, "slow": slow})


def minutes(end: str, strategy: Strategy) -> Result:
    bars = simulate_bars(start="2024-01-01", end=end)
    return run(strategy, {"SYNTH": bars}, account={"deposit": 1_000_000})


def stocks() -> Result:
    """500 over 20 years. They rise, so that every test of a profit is run."""
    days, random, bars = pd.bdate_range("2005-01-03", "2024-12-31", tz="UTC"), np.random.default_rng(0), {}
    for number in range(500):
        closes = 50 * np.exp(random.normal(0.0006, 0.012, len(days)).cumsum())
        opens = np.append(50, closes[:-1])
        prices = [opens, np.maximum(opens, closes) * 1.004, np.minimum(opens, closes) * 0.996, closes]
        bars[f"S{number}"] = pd.DataFrame(np.transpose(prices), days, ["open", "high", "low", "close"]).round(
            2
        )
    return run(Trend(lots=5), bars, account={"deposit": 10_000_000}, instruments={"*": {"like": "stock"}})


CASES = {
    "usual": lambda: minutes("2024-03-01", CoinFlip(every=100)),
    "large": lambda: minutes("2026-01-01", CoinFlip(every=37)),
    "indicators": lambda: minutes("2026-01-01", Trend()),
    "stocks": stocks,
    "million": lambda: minutes("2029-06-01", CoinFlip(every=2)),
}


def write(case: str) -> None:
    """Called in a process of its own, so that nothing is left over from another."""
    result, started = CASES[case](), time.perf_counter()
    size = (result.save(case) / "report.html").stat().st_size
    took, bars = time.perf_counter() - started, result.description["test"]["bars"]
    print(
        f"{case}: {bars:,} bars, {result.metrics['trades']:,} trades, {size / 1e6:.1f} MB, saved in {took:.1f} s"
    )


def time_opening(chromium: str) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET)
        for case in CASES:
            page, started = browser.new_page(offline=True), time.perf_counter()
            page.goto(Path(case, "report.html").resolve().as_uri())
            page.wait_for_selector("#view:not(:empty)")
            print(f"{case}: {time.perf_counter() - started:.1f} s until the trade chart is drawn")
            page.close()


def main() -> None:
    script = Path(__file__).resolve()
    with TemporaryDirectory() as folder, chdir(folder):
        for case in CASES:
            subprocess.run([sys.executable, script, case], check=True)
        if (chromium := shutil.which("chromium")) and find_spec("playwright"):
            time_opening(chromium)


if __name__ == "__main__":
    write(sys.argv[1]) if sys.argv[1:] else main()
