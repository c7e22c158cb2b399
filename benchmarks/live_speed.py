"""From the look that finds a closed bar to its first order, and the memory in use, on the fake terminal.

python -m benchmarks.live_speed EURUSD_M1.parquet [cross breakout duet] [--days 22] [--warm-up 1000]
"""

import argparse
import contextlib
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import torch

from backtest import load_bars
from backtest.live.dealer import Guards
from benchmarks.duet_speed import BRIEFLY
from tests.golden.runs import SHIPPED
from tests.live.fake_terminal import FakeTerminal
from tests.live.sessions import MAGIC, started

HISTORY = 50_000
# DUET has its full size. Without a threshold it trades all the time.
PARAMS = {"duet": BRIEFLY | {"epoch_size": 1024, "sequence_epoch_size": 512, "rule": "literal"}}


def measure(name, path, days, warm_up):
    """A row for each bar: milliseconds to its first order, by the clock and of CPU; and megabytes."""
    bars = load_bars(path)
    first = int(bars.index.searchsorted("2025-01-02"))
    bars = bars.iloc[first - HISTORY : first + 1440 * days]
    fake, process = FakeTerminal({"EURUSD": bars}, bars.index[HISTORY], pace=1), psutil.Process()
    rows, sent = np.full((len(bars) - HISTORY - 1, 3), np.nan), []
    send = fake.order_send

    def timed_send(request):
        sent.append((time.perf_counter(), time.process_time()))
        return send(request)

    fake.order_send, sections = timed_send, {"data": {"path": str(path)}, "params": PARAMS.get(name, {})}
    sections["warm_up"] = warm_up
    sections["train"] = {"start": "2024-11-01"} if name in PARAMS else {}
    with (
        fake.installed(),
        started(SHIPPED / f"{name}.yaml", name, guards=Guards(MAGIC), **sections) as (session, _),
    ):
        fake.pace = 60
        for row in rows:
            fake.sleep(0)
            del sent[:], fake.requests[:], fake.executed[:]
            began = time.perf_counter(), time.process_time()
            session.step()
            taken = 1e3 * np.subtract(sent[0], began) if sent else (np.nan, np.nan)
            row[:] = *taken, process.memory_info().rss / 1e6
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bars", type=lambda text: Path(text).resolve())
    parser.add_argument("names", nargs="*", default=["cross", "breakout", "duet"])
    parser.add_argument("--days", type=int, default=22)
    parser.add_argument("--warm-up", type=int)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as workspace, contextlib.chdir(workspace):
        for name in arguments.names:
            quarters = np.array_split(measure(name, arguments.bars, arguments.days, arguments.warm_up), 4)
            for label, rows in (("first quarter", quarters[0]), ("last quarter", quarters[-1])):
                clock, cpu = np.nanpercentile(rows[:, :2], [50, 99], axis=0).T
                print(
                    f"{name}, {label}: {np.isfinite(rows[:, 0]).sum():,} bars with orders; median and 99th percentile "
                    f"{clock[0]:.1f} and {clock[1]:.1f} ms, of CPU {cpu[0]:.1f} and {cpu[1]:.1f}; "
                    f"{np.median(rows[:, 2]):.1f} MB",
                    flush=True,
                )
