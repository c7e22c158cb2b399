"""How fast bars load, checks included, beside pandas with no checks.

python -m benchmarks.loading
python -m benchmarks.loading ticks [ROWS]    the memory that a year of MetaTrader ticks takes
"""

import gzip
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from backtest import InputError, load_bars, simulate_bars
from backtest.data.frames import read_frame
from backtest.data.parse.options import ReadOptions
from benchmarks.timing import best_time


def write(bars, path, metatrader):
    stamps = pd.Series(pa.array(bars.index.tz_localize(None).as_unit("s")).cast(pa.string()), dtype="str")
    times = {"time": stamps}
    if metatrader:
        times = {"date": stamps.str.slice(0, 10).str.replace("-", "."), "time": stamps.str.slice(11, 16)}
    table = pa.table(times | {name: bars[name].to_numpy() for name in bars})
    pyarrow.csv.write_csv(
        table, path, pyarrow.csv.WriteOptions(include_header=not metatrader, quoting_style="none")
    )
    return path


def plain_pandas(path, metatrader):
    if metatrader:
        table = pd.read_csv(path, header=None)
        return pd.to_datetime(table[0] + " " + table[1], format="%Y.%m.%d %H:%M")
    return pd.to_datetime(pd.read_csv(path)["time"], format="%Y-%m-%d %H:%M:%S")


def compare(year, decade, folder, metatrader):
    zone = "NY+7" if metatrader else "UTC"
    short, long = write(year, folder / "1.csv", metatrader), write(decade, folder / "10.csv", metatrader)
    ours, _ = best_time(lambda: load_bars(short, timezone=zone))
    theirs, _ = best_time(lambda: plain_pandas(short, metatrader))
    tenfold, _ = best_time(lambda: load_bars(long, timezone=zone), seconds=0.1, least=2)
    print(
        f"{'MetaTrader' if metatrader else 'ISO':<11} a year {ours:.3f} s, pandas {theirs:.3f} s "
        f"({theirs / ours:.1f}x); ten years {tenfold:.2f} s ({tenfold / ours:.1f} times a year)"
    )


def refuse_oversized(folder):
    (path := folder / "bomb.csv.gz").write_bytes(gzip.compress(bytes(1 << 24)) * 1200)
    started = time.perf_counter()
    try:
        load_bars(path)
    except InputError:
        print(f"A gzip file of 19 GiB is refused in {time.perf_counter() - started:.2f} s")


def write_ticks(path, count, last="2025-12-31"):
    """As MetaTrader 5 exports them, with a side left empty while it does not change."""
    days, random, bid = pd.bdate_range("2025-01-01", last), np.random.default_rng(0), 110_000
    size = count // len(days) + 1
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none", eol="\r\n")
    with path.open("wb") as file:
        file.write(b"<DATE>\t<TIME>\t<BID>\t<ASK>\t<LAST>\t<VOLUME>\t<FLAGS>\r\n")
        for day in days:
            bids = bid + random.integers(-1, 2, size).cumsum()
            asks, bid = bids + random.integers(8, 12, size), bids[-1]
            moved = [np.diff(side, prepend=0) != 0 for side in (bids, asks)]
            columns = {
                "date": pa.repeat(f"{day:%Y.%m.%d}", size),
                "time": pa.array(np.sort(random.integers(0, 86_400_000, size, np.int32)), pa.time32("ms")),
                "bid": pa.array(bids / 1e5, mask=~moved[0]),
                "ask": pa.array(asks / 1e5, mask=~moved[1]),
                "last": pa.nulls(size),
                "volume": pa.nulls(size),
                "flags": 2 * moved[0] + 4 * moved[1],
            }
            pyarrow.csv.write_csv(pa.table(columns), file, options)


def ticks(count=30_000_000):
    """The peak of a process that reads them, and then of the command that also runs and saves."""
    run_file = Path(__file__).parents[1] / "strategies/cross.yaml"
    with tempfile.TemporaryDirectory() as folder:
        write_ticks(path := Path(folder, "EURUSD_ticks.csv"), count)
        commands = {
            "read": ["-c", f"import backtest; backtest.load_bars({str(path)!r}, timezone='NY+7')"],
            "read and run": [
                "-m",
                "backtest",
                "run",
                run_file,
                "--data",
                path,
                "--set",
                "data.timezone=NY+7",
                "--set",
                "test.end=null",
            ],
        }
        for name, command in commands.items():
            subprocess.run([sys.executable, *command], cwd=folder, check=True, stdout=subprocess.DEVNULL)
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (
                1 if sys.platform == "darwin" else 1024
            )
            print(f"{count:,} ticks, {name}: {peak / 1e9:.2f} GB at the peak")


def speeds():
    # Without Sundays, the same times are valid on the broker's clock too.
    decade = simulate_bars(start="2015-01-01", end="2025-01-01")
    decade = decade[decade.index.day_of_week < 5]
    year = decade.loc["2024"]
    print(f"{len(year):,} M1 bars in a year, and {len(decade):,} in ten")
    with tempfile.TemporaryDirectory() as name:
        for metatrader in (False, True):
            compare(year, decade, Path(name), metatrader)
        refuse_oversized(Path(name))
    seconds, _ = best_time(lambda: read_frame(year, "SYNTH", ReadOptions()), seconds=0.5)
    print(f"Checking a clean year: {seconds * 1e3:.2f} ms")


if __name__ == "__main__":
    if sys.argv[1:2] == ["ticks"]:
        ticks(*map(int, sys.argv[2:]))
    else:
        speeds()
