"""What the benchmarks share, in our environment and in the peers'."""

import time
from pathlib import Path


def best_time(work, seconds=2.0, least=3):
    """The fastest of several warm calls, and what the last one returned."""
    work()
    times = []
    while len(times) < least or sum(times) < seconds:
        started = time.perf_counter()
        outcome = work()
        times.append(time.perf_counter() - started)
    return min(times), outcome


def peak_megabytes():
    """Of this process alone, on Linux. `getrusage` would count its parent's peak too."""
    status = Path("/proc/self/status")
    return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1e3 if status.exists() else float("nan")
