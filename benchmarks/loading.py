"""How fast bars load, checks included, beside pandas with no checks.

python -m benchmarks.loading
"""

import gzip
import tempfile
import time
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from backtest import InputError, load_bars, simulate_bars
from backtest.data.check import clean_bars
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


if __name__ == "__main__":
    # Without Sundays, the same times are valid on the broker's clock too.
    decade = simulate_bars(start="2015-01-01", end="2025-01-01")
    decade = decade[decade.index.day_of_week < 5]
    year = decade.loc["2024"]
    print(f"{len(year):,} M1 bars in a year, and {len(decade):,} in ten")
    with tempfile.TemporaryDirectory() as name:
        for metatrader in (False, True):
            compare(year, decade, Path(name), metatrader)
        refuse_oversized(Path(name))
    seconds, _ = best_time(lambda: clean_bars(year, "SYNTH"), seconds=0.5)
    print(f"Checking a clean year: {seconds * 1e3:.2f} ms")
