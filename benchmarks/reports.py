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

from backtest import Signals, Strategy, run, simulate_bars

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
QUIET += ["--disable-background-networking", "--disable-component-update"]
CASES = {
    "usual": ("2024-03-01", 100),
    "large": ("2026-01-01", 37),
}  # the end of the bars; bars between trades


class CoinFlip(Strategy):
    seed: int = 0
    every: int = 60

    def signals(self, bars):
        sides = np.random.default_rng(self.seed).choice([-1, 1], len(bars))
        entries = sides * (np.arange(len(bars)) % self.every == 0)
        return Signals(entries=entries, lots=0.01, max_bars=self.every - 1, sl_points=150, tp_points=150)


def write(case: str) -> None:
    """Called in a process of its own, so that the time includes importing the chart libraries."""
    end, every = CASES[case]
    bars = simulate_bars(start="2024-01-01", end=end)
    result, started = run(CoinFlip(every=every), {"SYNTH": bars}), time.perf_counter()
    size = (result.save(case) / "report.html").stat().st_size
    took = time.perf_counter() - started
    print(
        f"{case}: {len(bars):,} bars, {result.metrics['trades']:,} trades, {size / 1e6:.1f} MB, in {took:.1f} s"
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
