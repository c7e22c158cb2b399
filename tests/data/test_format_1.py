"""The files in format_1 are what `data import` stored at commit c8946bf, from simulated prices."""

from pathlib import Path

import pandas as pd
import pytest

from backtest.data.check import holds_ticks
from backtest.data.sources import Data, load_dataset

FOLDER = Path(__file__).with_name("format_1")


@pytest.mark.parametrize(
    ("symbol", "finding"),
    [
        (
            "EURUSD",
            "Repeated rows with equal prices, of which one was kept: 1, the first at 2024-01-16 10:05 UTC.",
        ),
        ("GBPUSD", None),
        ("AAPL", "Lasting steps in price that were taken as real: 1, the first at 2024-01-30 00:00 UTC."),
    ],
)
def test_imported_bars_open_whole(symbol, finding):
    dataset = load_dataset(Data(symbols=symbol, path=FOLDER, timezone="NY+7", spread_unit="points"))
    stored = pd.read_parquet(dataset.files[symbol]).set_index("time")
    pd.testing.assert_frame_equal(dataset.bars[symbol], stored, check_exact=True)
    assert (len(stored), holds_ticks(stored)) == (20, symbol == "GBPUSD")
    assert dataset.findings(symbol, "stocks", 0, 2**62) == ([finding] if finding else [])
