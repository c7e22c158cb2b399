from pathlib import Path

import pytest

from backtest import simulate_bars


@pytest.fixture(scope="session")
def bars():
    """Five hours of M1 on either side of a midnight, on days that cannot be taken for months."""
    return simulate_bars(start="2024-01-16", end="2024-01-18").loc["2024-01-16 22:00":"2024-01-17 02:59"]


@pytest.fixture
def write():
    """Writes a line for each bar. In `row`, t is the time in `zone`, and o, h, l, c and v are as usual."""

    def call(name, bars, row, header="", zone="UTC", encoding="utf-8"):
        times = bars.index.tz_convert(zone)
        lines = [
            row.format(t=time, e=int(time.timestamp()), o=bar[0], h=bar[1], l=bar[2], c=bar[3], v=int(bar[4]))
            for time, bar in zip(times, bars.to_numpy().tolist(), strict=True)
        ]
        (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes("\n".join([*filter(None, [header]), *lines, ""]).encode(encoding))
        return path

    return call
